"""A dev split with no attacks, or very few, cannot lower a threshold below its floor, by any command."""

import json
import logging
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import padtf
from padtf.errors import DeploymentWarning
from padtf.evaluation.scores import Scores
from padtf.export.thresholds import ErrorRateTarget
from padtf.jobs.export import export
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.recipes import RECIPES
from padtf.recipes.base import Training
from padtf.recipes.ready import recipe as ready_recipe
from padtf.records.loader import Loader
from padtf.records.subset import Subset
from padtf.runs.ready import open_run
from padtf.runs.run import RUN_FILE, Run
from padtf.simulate.frames import simulate_frame
from tests.helpers import add_camera_motion, save_face, save_video
from tests.jobs.stub_recipe import StubRecipe

INITIAL_THRESHOLD = 0.999  # far above every score of StubRecipe
FLOOR = 499.5 / 500.5  # half of the odds 999


@pytest.fixture(scope="module")
def records_directory(tmp_path_factory):
    """Contains the datasets `attacks-0`, `attacks-1` and `duplicates`, each with 5 bona fide photos in dev."""
    directory = tmp_path_factory.mktemp("floor")
    for seed in range(5):
        save_face(directory / f"attacks-0/dev/real/{seed}.png", "live", 700 + seed, (320, 240))
    shutil.copytree(directory / "attacks-0", directory / "attacks-1")
    attack_file = save_face(directory / "attacks-1/dev/fake/0.png", "print", 710, (320, 240))
    shutil.copytree(directory / "attacks-1", directory / "duplicates")
    for index in range(1, 25):
        shutil.copy(attack_file, directory / f"duplicates/dev/fake/{index}.png")
    for name in ("attacks-0", "attacks-1", "duplicates"):
        prepare("folder", directory / name, records=directory / "records")
    return directory / "records"


@pytest.fixture
def initial_run(records):
    yield train("sim", records=records.directory, recipe=StubRecipe(threshold=INITIAL_THRESHOLD))[0]
    RECIPES._added.clear()


@pytest.fixture
def refitter(records_directory):
    def refit_thresholds(run, dataset="attacks-0", target_bpcer=0.2):
        options = {"init": run.directory, "threshold_only": True, "target_bpcer": target_bpcer}
        return Run(train(dataset, records=records_directory, **options)[0].directory)

    return refit_thresholds


def assert_at_floor(thresholds, floor=FLOOR):
    assert thresholds == pytest.approx({"frame": floor, "video": floor})


@pytest.mark.parametrize(
    ("dataset", "target_bpcer"), [("attacks-0", 0.2), ("attacks-1", 0.2), ("attacks-1", None), ("duplicates", None)]
)
def test_threshold_only_applies_floor_and_logs_old_and_new_thresholds(
    initial_run, refitter, caplog, dataset, target_bpcer
):
    with pytest.warns(DeploymentWarning) as warning_records:
        run = refitter(initial_run, dataset, target_bpcer)
    assert_at_floor(run.result["thresholds"])
    # WARNING is the lowest level that reaches stderr if logging is not configured.
    log_text = "\n".join(record.message for record in caplog.records if record.levelno >= logging.WARNING)
    warning_text = "\n".join(str(record.message) for record in warning_records)
    for unit in ("frame", "video"):
        assert f"{unit} threshold: 0.999 -> 0.998002; on dev, APCER" in log_text
        assert f"The {unit} threshold is held at 0.998002" in warning_text
    assert any("needs 20 attack videos or photos" in note for note in run.result["notes"])


def test_repeated_refits_do_not_lower_floor(initial_run, refitter):
    run = initial_run
    for _ in range(3):
        run = refitter(run)
    assert_at_floor(run.result["thresholds"])


@pytest.mark.parametrize(
    "target", [ErrorRateTarget(bpcer=0.2), ErrorRateTarget(bpcer=0.4), ErrorRateTarget(apcer=0.9), ErrorRateTarget()]
)
def test_export_target_keeps_floor_of_refitted_run(initial_run, refitter, target):
    assert_at_floor(target.get_run_thresholds(refitter(initial_run, "attacks-1"), 5))


def test_fine_tuning_and_targets_apply_floor_on_small_dev_split(initial_run, records):
    """The dev split of `sim` has 12 attacks."""
    assert_at_floor(ErrorRateTarget(bpcer=0.25).get_run_thresholds(initial_run, 5))
    for options in (
        {"init": initial_run.directory, "assignments": ["threshold=None"]},
        {"recipe": StubRecipe(threshold=INITIAL_THRESHOLD), "target_bpcer": 0.25},
    ):
        assert_at_floor(train("sim", records=records.directory, **options)[0].result["thresholds"])


def test_threshold_only_applies_no_floor_with_enough_attacks(initial_run, records, caplog):
    """With --threshold-only, the train split of `sim` joins dev, and this run has not trained on its 32 attacks."""
    seen_file = initial_run.directory / "seen.json"
    seen_file.write_text(json.dumps(json.loads(seen_file.read_text()) | {"digests": {}}))
    (run,) = train("sim", records=records.directory, init=initial_run.directory, threshold_only=True)
    threshold = run.result["thresholds"]["frame"]
    assert threshold < 0.9
    assert f"frame threshold: 0.999 -> {threshold:.6g}" in caplog.text
    assert ErrorRateTarget().get_run_thresholds(run, 5)["frame"] == pytest.approx(threshold)


def test_floor_counts_frames_of_one_attack_video_once(initial_run):
    scores = [*np.linspace(0.01, 0.02, 40), 0.1, 0.2]
    initial_run.dev = Scores.from_columns(scores, ["print"] * 40 + [""] * 2, video=[*"a" * 40, "b", "c"])
    assert_at_floor(ErrorRateTarget(bpcer=0.5).get_run_thresholds(initial_run, 5))


def test_floor_applies_to_legacy_run_refitted_from_ready_model(initial_run, refitter):
    run_file = refitter(initial_run).directory / RUN_FILE
    content = json.loads(run_file.read_text())
    content["result"].pop("threshold_floors", None)
    content["result"]["thresholds"] = {"frame": 0.007, "video": 0.007}
    content["settings"]["init"]["provenance"] = open_run("ready").provenance
    run_file.write_text(json.dumps(content))
    run = Run(run_file.parent)
    run.dev = Scores.from_columns([0.007] * 5, [""] * 5)
    assert_at_floor(ErrorRateTarget(bpcer=0.2).get_run_thresholds(run, 5), 1 / 3)


@pytest.mark.parametrize(("attack_count", "is_bounded"), [(1, True), (20, False)])
def test_ready_recipe_bounds_bias_with_too_few_attacks(records, monkeypatch, attack_count, is_bounded):
    """The image encoder is a stub: bona fide frames get a logit of about -5, and attacks one of about -12."""
    attacks, bona_fide = (
        [entry for entry in records.entries if bool(entry.sample.species) == is_attack] for is_attack in (True, False)
    )
    loader = Loader([Subset(records, [*attacks[:attack_count], *bona_fide[:10]])])
    is_bona_fide = np.concatenate([batch["label"] for batch in loader.batches(("scene",))]) > 0
    embeddings = np.random.default_rng(0).normal(0, 0.002, (len(is_bona_fide), 8))
    embeddings[:, 0] += np.where(is_bona_fide, -0.05, -0.12)
    outputs = [SimpleNamespace(embeddings=embedding[None]) for embedding in embeddings]
    monkeypatch.setattr(ready_recipe, "get_image_encoder", lambda: SimpleNamespace(encode=lambda _: outputs))
    initial_weights = {"head/direction": np.float32(100 * np.eye(8)[0]), "head/bias": np.float32(0)}
    head = ready_recipe.READY.fit(Training(loader, loader, "unused", 0, None, None, initial_weights, None)).weights
    shift = np.mean(embeddings @ (head["head/direction"] - initial_weights["head/direction"]) + head["head/bias"])
    assert shift < 1e-3 if is_bounded else shift > 5


@pytest.mark.slow
def test_export_keeps_floor_for_frames_and_videos(initial_run):
    for seed in range(2):
        save_video(f"videos/dev/real/{seed}.mp4", add_camera_motion([simulate_frame("live", seed, (320, 240))] * 6))
    prepare("folder", "videos")
    (run,) = train("videos", init=initial_run.directory, threshold_only=True, target_bpcer=0.5)
    with pytest.warns(DeploymentWarning, match="The video threshold is held at 0.998002"):
        model = padtf.load(export(run.directory, precision="float16"))
    assert_at_floor(model.info["thresholds"])
    assert model.predict(Path("videos/dev/real/0.mp4")).verdict == "attack"
