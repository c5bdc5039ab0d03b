"""The training step on several devices and workers, and under XLA."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import pytest
import tensorflow as tf

from padtf.recipes import configure_recipe
from padtf.recipes.network import _dtype_policy_scope
from padtf.records.loader import Loader
from padtf.records.subset import Subset
from padtf.runs.run import Run
from padtf.training.step import build_training_step
from padtf.training.strategy import DeviceConfig
from tests.helpers import run_python

pytestmark = pytest.mark.slow

PROGRAM = Path(__file__).parent / "distributed.py"


def run_on_two_workers(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}

    def run_worker(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        return run_python(*arguments, TF_CONFIG=config, no_proxy="127.0.0.1")

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run_worker, (0, 1)))


def test_training_step_loss_is_equal_across_strategies():
    with ThreadPoolExecutor(2) as pool:
        single_device_result, *other_results = pool.map(lambda mode: run_python(PROGRAM, mode), ("one", "two-devices"))
    expected = json.loads(single_device_result.stdout)
    assert expected[-1] < 0.9 * expected[0]
    for result in other_results + run_on_two_workers(PROGRAM, "multi-worker"):
        assert json.loads(result.stdout) == pytest.approx(expected, abs=1e-4)


def test_train_on_two_workers_writes_one_run(records):
    options = (
        "--backbone",
        "mobilenet-short",
        "--steps",
        2,
        "--set",
        "batch=4",
        "--strategy",
        "multi-worker",
        "--out",
        "run",
    )
    chief, other = run_on_two_workers(
        "-m", "padtf", "train", "--dataset", "sim", "--records", records.directory, *options
    )
    assert (chief.stdout, other.stdout) == ("run\n", "")
    assert Run(Path("run")).result["training"]["devices"].startswith("2 x")


@pytest.mark.parametrize("name", ["deeppixbis", "mobile"])
def test_training_step_compiles_under_xla_in_bfloat16(records, name):
    recipe, loader = (
        configure_recipe(name, backbone="mobilenet-short", batch=2),
        Loader([Subset(records, records.entries)]),
    )
    with _dtype_policy_scope("mixed_bfloat16"):
        model = recipe.build(loader.geometry)
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)
    step = build_training_step(model, optimizer, DeviceConfig(tf.distribute.get_strategy(), xla=True), recipe.loss)
    batch = next(iter(recipe.batches(loader, 0)))
    assert "bf16" in step.experimental_get_compiler_ir(batch)(stage="hlo")
    assert float(step(batch)) > float(step(batch))
