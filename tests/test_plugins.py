"""Plug-ins. The example files and the commands are the code blocks of docs/extending.md."""

import json
import re
import shlex
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from padtf.backbones import BACKBONES
from padtf.datasets import DATASETS, get_dataset
from padtf.errors import PadError
from padtf.plugins import load_plugin
from padtf.recipes import RECIPES, load_model
from padtf.runs.run import Run
from padtf.simulate.frames import simulate_frame
from tests.helpers import LEGACY_FIXTURES, REPOSITORY, run_python, save_image, touch_files

DOC_PAGE = (REPOSITORY / "docs" / "extending.md").read_text()
EXAMPLES = {name: code for code, name in re.findall(r"```python\n(# (\S+)\n.*?)```", DOC_PAGE, re.DOTALL)}
INTRODUCTION = DOC_PAGE.partition("\n## ")[0]
COMMANDS = {line.split()[0]: shlex.split(line) for line in re.findall(r"^padtf (.*)", INTRODUCTION, re.MULTILINE)}
READER_SOURCE = "from padtf.datasets.base import Dataset\nDATASET = Dataset(print)\n"


def reset_registries():
    for registry in (RECIPES, BACKBONES, DATASETS):
        registry._added.clear()
        vars(registry).pop("_entry_points", None)


@pytest.fixture(autouse=True)
def examples(temporary_working_directory):
    for name, code in EXAMPLES.items():
        Path(name).write_text(code)
    reset_registries()
    yield
    reset_registries()


def install_package(monkeypatch, package, name, code):
    metadata_directory = Path("site", f"{package}-1.dist-info")
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(f"[padtf.datasets]\n{name} = {package}:DATASET\n")
    Path("site", f"{package}.py").write_text(code)
    monkeypatch.syspath_prepend(Path("site").resolve())
    reset_registries()


def test_documented_examples_have_at_most_30_lines():
    assert {name for name, code in EXAMPLES.items() if len(code.splitlines()) <= 30} == {
        "focal.py",
        "rex.py",
        "v2.py",
        "lab.py",
    }


@pytest.mark.slow
def test_documented_plugins_train_evaluate_export_and_predict(cli, monkeypatch):
    import keras

    from padtf.jobs.evaluate import evaluate
    from padtf.jobs.train import train

    def run_documented_command(command, *extra_arguments):
        reset_registries()
        return cli(*(argument.replace("~/", "") for argument in COMMANDS[command]), *extra_arguments)

    faces = []
    for person in range(6):
        for kind in ("live", "print"):
            faces.append(simulate_frame(kind, person))
            save_image(f"data/lab/{person // 2 + 1}_p{person}_{kind}.png", faces[-1])
    keras.utils.set_random_seed(1)
    pretrained = keras.applications.MobileNetV2(alpha=0.35, include_top=False, weights=None)
    for layer in pretrained.layers:  # with batch norm's initial statistics, every image would get the same score
        layer.momentum = 0.0
    pretrained(np.float32(faces[:4]) / 127.5 - 1, training=True)
    pretrained.save_weights("v2.weights.h5")
    stem = pretrained.get_layer("Conv1").kernel.numpy()

    run_documented_command("prepare")
    # This decay shrinks each weight by 1% in a step. The head starts at zero, so the backbone has no gradient yet.
    settings = ("--set", "batch=2", "--set", "rate=0.05", "--set", "decay=0.2")
    run_documented_command("train", "--steps", 1, "--weights", "v2.weights.h5", *settings)
    run = Run(Path("mine"))
    assert run.settings["recipe"].items() >= {"name": "focal", "backbone": "v2", "gamma": 1.5, "batch": 2}.items()
    np.testing.assert_allclose(run.load_weights()["trunk/functional/Conv1/kernel"], 0.99 * stem, atol=1.1e-4)
    assert json.loads(run_documented_command("evaluate", "--json").out)["test"]["counts"]["attack"] == 2
    run_documented_command("export")

    shutil.copy("data/lab/2_p2_live.png", "photo.png")
    line = json.loads(run_python("-m", "padtf", "predict", "--model", "shipped", "photo.png", "--json").stdout)
    assert line["score"] == pytest.approx(run.dev.score[run.dev.path.to_list().index("2_p2_live.png")], abs=1e-3)
    assert np.ptp(run.dev.score) > 0.01

    for plugin_options, expected_message in (
        ((), "reader 'lab'"),
        (("--plugin", "lab.py"), "recipe 'focal' from focal.py"),
        (("--plugin", "lab.py", "--plugin", "focal.py"), "backbone 'v2' from v2.py"),
    ):
        reset_registries()
        line = cli.fails("evaluate", "--dataset", "lab", "--model", "mine", *plugin_options)
        assert expected_message in line and "--plugin" in line and "corrupt" not in line

    # A recipe object, from scratch. With no loss, only the decay moves its weights, and that is 0 too.
    @dataclass(frozen=True)
    class ZeroLossRecipe(type(RECIPES["focal"])):
        def loss(self, logits, targets):
            return 0 * super().loss(logits, targets)

    monkeypatch.setattr(
        "padtf.backbones.timm.download_checkpoint", lambda _: pytest.fail("nothing is to be downloaded")
    )
    recipe = ZeroLossRecipe("idle", backbone="mobilenet-short", decay=0, pretrained=False, batch=2)
    (idle,) = train("lab", recipe=recipe, steps=1)
    assert (idle.load_weights()["head/kernel"].any(), idle.result["training"]["steps"]) == (False, 1)
    assert run.load_weights()["head/kernel"].any()
    assert evaluate("lab", model=idle.directory)["about"]["Recipe"].startswith("idle, mobilenet-short")
    with pytest.raises(PadError, match="padtf already has a recipe 'patch-shuffle': rename"):
        train("lab", recipe=ZeroLossRecipe("patch-shuffle"))


@pytest.mark.slow
def test_documented_domain_loss_trains_on_dataset_indices(cli):
    import tensorflow as tf

    from padtf.jobs.prepare import prepare
    from padtf.records.loader import Loader
    from padtf.records.subset import Subset

    sources = []
    for number, name in enumerate(("office", "kiosk")):
        for seed, split in enumerate(("train", "dev", "test"), 3 * number):
            for kind, label in {"live": "real", "print": "fake"}.items():
                save_image(f"{name}/{split}/{label}/{seed}.png", simulate_frame(kind, seed, (160, 120)))
        sources.append(prepare("folder", name))
    (command,) = re.findall(r"^padtf (train --plugin rex\.py .*)", DOC_PAGE, re.MULTILINE)
    settings = ("--backbone", "mobilenet-short", "--steps", 1, "--set", "batch=4", "--set", "pretrained=false")
    cli(*shlex.split(command), *settings, "--out", "run")
    assert Run(Path("run")).load_weights()["head/bias"] != 0

    # One dataset has only bona fide frames and the other only attacks, so a frame's label tells its dataset.
    recipe = replace(RECIPES["rex"], batch=6, penalty=3.0)
    subsets = [
        Subset(source, [entry for entry in source.entries if entry.sample.label == label])
        for source, label in zip(sources, ("attack", "bona_fide"), strict=True)
    ]
    _, targets = next(iter(recipe.batches(Loader(subsets), seed=0)))
    assert targets["dataset_index"].numpy().tolist() == targets["map"][:, 0, 0].numpy().tolist() == [0, 1] * 3
    risks = np.log1p(np.exp([2.0, -2.0]))  # the cross-entropy of the logit 2, for an attack and a bona fide frame
    loss = recipe.loss({"map": tf.fill(targets["map"].shape, 2.0)}, targets)
    assert float(loss) == pytest.approx(risks.mean() + 3.0 * risks.var(), rel=1e-5)


def test_help_lists_registries_without_tensorflow():
    program = "import sys, padtf.cli\ntry: padtf.cli.main()\nfinally: assert 'tensorflow' not in sys.modules"
    text = "".join(run_python("-c", program, "train", "--help", "--plugin", "lab.py").stdout.split())
    assert ",".join(RECIPES) in text
    assert ",".join(BACKBONES) in text


def test_plugin_reader_appears_in_help_and_lists_samples(cli):
    assert "folder,lab." in "".join(cli("list", "--help", "--plugin", "lab.py").out.split())
    touch_files("d", [f"{session}_p{session}_{kind}.png" for session in (1, 2, 3) for kind in ("live", "mask")])
    assert (
        "3_p3_mask.png,attack,mask,p3,test" in cli("list", "--plugin", "lab.py", "--dataset", "lab", "--root", "d").out
    )
    Path("lab.py").write_text(EXAMPLES["lab.py"].replace('"dev"', '"val"'))
    assert "the splits are" in cli.fails("list", "--plugin", "lab.py", "--dataset", "lab", "--root", "d")


@pytest.mark.parametrize("command", ["list", "prepare", "train", "evaluate", "export"])
def test_commands_accept_plugin_option(cli, command):
    assert cli.fails(command, "--plugin", "gone.py") == "error: there is no plug-in file gone.py"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("x = 1\nx / 0", "line 2: ZeroDivisionError"),
        ("def", "SyntaxError"),
        ("from padtf.recipes import RECIPES", "adds nothing"),
        ("DATASETS = {'mine': print}", "is not a reader"),
        (READER_SOURCE + "DATASETS = {'nuaa': DATASET}", "padtf already has a reader 'nuaa'"),
        (READER_SOURCE + "DATASETS = {'lab': DATASET}", "lab.py already has a reader 'lab'"),
        (READER_SOURCE + "DATASETS = {'../up': DATASET}", "cannot name a reader"),
    ],
)
def test_invalid_plugin_prints_one_error_line(cli, code, cause):
    Path("bad.py").write_text(code)
    assert cause in cli.fails("list", "--plugin", "lab.py", "--plugin", "bad.py")


def test_entry_point_is_imported_on_first_use(monkeypatch):
    install_package(monkeypatch, "lab_reader", "theirs", READER_SOURCE)
    assert list(DATASETS)[-1] == "theirs"
    assert "lab_reader" not in sys.modules
    assert get_dataset("theirs") is sys.modules["lab_reader"].DATASET
    assert DATASETS.get_origin("theirs") == "the package lab_reader"
    install_package(monkeypatch, "broken_reader", "broken", "import no_such_module")
    with pytest.raises(PadError, match=r"broken_reader did not load.*no_such_module"):
        get_dataset("broken")
    install_package(monkeypatch, "second_reader", "theirs", READER_SOURCE)
    with pytest.raises(PadError, match="several installed packages"):
        get_dataset("theirs")


@pytest.mark.parametrize("name", ["mine", "mine:RECIPE", "mine.py"])
def test_load_model_never_imports_stored_plugin_name(monkeypatch, name):
    Path("mine.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    content = json.loads((LEGACY_FIXTURES / "mobile" / "run.json").read_text())
    content["settings"] |= {"recipe": {"name": name}, "plugins": {"recipe": "mine.py"}}
    Path("run.json").write_text(json.dumps(content))
    with pytest.raises(PadError, match=rf"needs the recipe '{name}' from mine\.py: pass its file with --plugin"):
        load_model(Run(Path()))
    assert not Path("imported").exists()
    with pytest.raises(PadError, match="adds nothing"):
        load_plugin("mine.py")
    assert Path("imported").exists()
