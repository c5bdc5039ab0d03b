"""Runs and records from releases 0.1.0 and 0.2.0 still open. LEGACY_FIXTURES has them, from two simulated frames.

The runs' weights are too large to commit, so their names seed random values. Each release computed its scores.
`mobile-2` is from 0.2.0. Its renamed settings are not at their defaults, so that losing one would change the scores.
"""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from padtf.recipes import configure_recipe, load_model
from padtf.recipes.base import score_frames
from padtf.recipes.settings import serialize_settings
from padtf.recipes.weight_names import iter_named_variables
from padtf.records.dataset import Records
from padtf.records.loader import Loader
from padtf.records.subset import Subset
from padtf.runs.run import SEEN_FILE, SEEN_FORMAT, WEIGHTS_FILE, Run
from tests.helpers import LEGACY_FIXTURES


def generate_weight(name, shape):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if name.endswith("kernel"):
        return rng.normal(0, np.prod(shape[:-1] if shape[-1] > 1 or "head" in name else shape[:2]) ** -0.5, shape)
    return rng.uniform(0.8, 1.6, shape) if name.endswith(("gamma", "variance")) else rng.normal(0, 0.1, shape)


def score_legacy_run(name):
    run = Run(Path(shutil.copytree(LEGACY_FIXTURES / name, name)))
    network = configure_recipe(**run.settings["recipe"]).build(run.geometry)
    weights = {key: np.float32(generate_weight(key, variable.shape)) for key, variable in iter_named_variables(network)}
    if name == "mobile":  # in 0.1.0 it had no screen head
        weights = {key: value for key, value in weights.items() if not key.startswith("screen_head")}
    safetensors.numpy.save_file(weights, run.directory / WEIGHTS_FILE)
    records = Records(LEGACY_FIXTURES / "records")
    return score_frames(load_model(run), Loader([Subset(records, records.entries)])).tolist()


@pytest.mark.parametrize("name", ["mobile", "patch-shuffle", "mobile-2"])
@pytest.mark.slow
def test_legacy_run_reproduces_released_scores(name):
    assert score_legacy_run(name) == pytest.approx(
        json.loads((LEGACY_FIXTURES / "scores.json").read_text())[name], abs=1e-5
    )


@pytest.mark.slow
def test_mobile_run_of_0_4_0_reproduces_released_scores():
    """The legacy records have no scene view, so the inputs are seeded random images."""
    run = Run(LEGACY_FIXTURES / "mobile-4")
    recipe = configure_recipe(**run.settings["recipe"])
    variables = iter_named_variables(recipe.build(run.geometry))
    model = recipe.load({key: np.float32(generate_weight(key, value.shape)) for key, value in variables}, run.geometry)
    faces, scenes = np.random.RandomState(0).randint(256, size=(2, 2, 224, 224, 3)).astype(np.uint8)
    boxes = np.float32([[0.4, 0.3, 0.6, 0.7], [0.2, 0.1, 0.7, 0.8]])
    scores = model.score({"face": faces, "scene": scenes, "scene_box": boxes})["score"].numpy().tolist()
    assert scores == pytest.approx(json.loads((LEGACY_FIXTURES / "scores.json").read_text())["mobile-4"], abs=1e-5)


def test_migrate_recipe_settings_supplies_all_current_settings():
    """An interrupted run is resumed only if its settings equal those of the command."""
    recipe = Run(LEGACY_FIXTURES / "patch-shuffle").settings["recipe"]
    assert recipe == serialize_settings(configure_recipe(**recipe))


@pytest.mark.slow
def test_legacy_mobile_run_allows_threshold_refit_but_not_fine_tuning(records, cli):
    score_legacy_run("mobile-2")
    SEEN_FORMAT.write(Path("mobile-2", SEEN_FILE), {"digests": {}})
    file, thresholds = Path("mobile-2/run.json"), {"frame": 0.5, "video": 0.5}
    result = {"finished_at": "", "thresholds": thresholds, "training": {}, "notes": [], "split_by_subject": True}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"result": result}))
    command = ("train", "--dataset", "sim", "--records", records.directory, "--init", "mobile-2")
    assert "retrain with --recipe mobile" in cli.fails(*command)
    cli(*command, "--threshold-only", "--out", "refitted")
    assert Run(Path("refitted")).settings["recipe"]["name"] == "mobile-context"
