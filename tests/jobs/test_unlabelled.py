"""Unlabelled datasets from `prepare` to `export`, with a stub recipe that records its inputs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from padtf.datasets import scan_dataset
from padtf.errors import PadError
from padtf.jobs.evaluate import evaluate
from padtf.jobs.export import export
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.recipes import RECIPES
from padtf.records.manifest import TEACHER_CACHE_DIRECTORY
from padtf.runs.run import Run, read_seen_digests
from padtf.simulate.frames import simulate_frame
from tests.helpers import save_face, save_video, touch_files
from tests.jobs.stub_recipe import RECORDED_TRAININGS, STUB_THRESHOLD_NOTE, StubRecipe

UNLABELLED_RECIPE = StubRecipe(threshold=0.25, learns_unlabelled=True)


@pytest.fixture(scope="module")
def unlabelled_records(records, tmp_path_factory):
    """Three photos, a video of four frames, and a photo that is also in the labelled test split."""
    root = tmp_path_factory.mktemp("kiosk")
    for seed, path in enumerate(["a.png", "monday/b.png", "fake/c.png"]):
        save_face(root / path, "live", 900 + seed)
    save_video(root / "d.mp4", [simulate_frame("live", 903, (160, 120))] * 4, rate=2)
    shutil.copy(min(Path(records.settings.root, "test/real").iterdir()), root / "shared.jpg")
    records_directory = shutil.copytree(records.directory, tmp_path_factory.mktemp("records") / "sim").parent
    yield prepare("folder", root, name="kiosk", records=records_directory, unlabelled=True)
    RECIPES._added.clear()


def train_run(unlabelled_records, names, **options):
    return Run(train(names, records=unlabelled_records.directory.parent, **options)[0].directory)


def read_labels(loader):
    return [int(label) for batch in loader.batches(("face",)) for label in batch["label"]]


def test_dataset_is_unlabelled_only_with_flag(cli):
    touch_files("data", ["rael/a.png", "test/b.mp4", "notes.txt"])
    assert "--unlabelled" in cli.fails("prepare", "--dataset", "folder", "--root", "data")
    rows = cli("list", "--dataset", "folder", "--root", "data", "--unlabelled").out.splitlines()
    assert rows[1:] == ["rael/a.png,unlabelled,,,train", "test/b.mp4,unlabelled,,,train"]
    assert "requires --dataset folder" in cli.fails("list", "--dataset", "nuaa", "--root", "data", "--unlabelled")
    with pytest.raises(PadError, match="no images or videos"):
        scan_dataset("folder", touch_files("empty", ["notes.txt"]), unlabelled=True)


@pytest.mark.slow
def test_unlabelled_run_exports_evaluates_and_refits_threshold(unlabelled_records, caplog):
    caplog.set_level("INFO", "padtf")
    run, training = train_run(unlabelled_records, "kiosk", recipe=UNLABELLED_RECIPE), RECORDED_TRAININGS[-1]
    assert (
        read_labels(training.unlabelled) == [-1] * 8 and read_labels(training.train) == read_labels(training.dev) == []
    )
    assert training.train.geometry == training.dev.geometry == unlabelled_records.settings.geometry
    assert len(training.unlabelled.subsample(6, np.random.default_rng(0))) == 6
    assert not len(run.dev) and run.result["thresholds"] == {"frame": 0.25, "video": 0.25}

    with pytest.raises(PadError, match="learned without labels"):
        export(run.directory, target_bpcer=0.1)
    export_directory = export(run.directory)
    metadata = json.loads((export_directory / "model.json").read_text())
    assert (metadata["trained_on"], metadata["thresholds_from"], metadata["threshold_from"]) == (
        ["kiosk"],
        [],
        STUB_THRESHOLD_NOTE,
    )
    assert (
        metadata["check"]["frames"] + metadata["check"]["refused_for_quality"],
        metadata["check"]["changed_verdicts"],
    ) == (8, 0)
    assert metadata["thresholds"] == run.result["thresholds"] and not list(export_directory.glob("scores*"))
    assert "error rates are unknown" in caplog.text

    with pytest.raises(PadError, match="kiosk has no labels"):
        evaluate("kiosk", records=unlabelled_records.directory, model=run.directory)
    with pytest.raises(PadError, match="trained or tuned on test files"):
        evaluate("sim", records=unlabelled_records.directory.parent, model=export_directory)
    for seed, kind in enumerate(["live", "print"]):
        save_face(f"sorted/{'fake' if seed else 'real'}/new.png", kind, 950 + seed, (320, 240))
    shutil.copy(Path(unlabelled_records.settings.root, "a.png"), "sorted/real")
    prepare("folder", "sorted")
    for model in (run.directory, export_directory):
        evaluation = evaluate("sorted", model=model)
        assert evaluation["test"]["counts"] == {"bona_fide": 1, "attack": 1, "failed": 0}
    assert STUB_THRESHOLD_NOTE in run.result["notes"]

    tuned = train_run(unlabelled_records, "sim", init=run.directory, threshold_only=True)
    assert tuned.result["thresholds"] != run.result["thresholds"]
    assert read_seen_digests(run.directory).items() <= read_seen_digests(tuned.directory).items()


def test_train_mixes_labelled_and_unlabelled_datasets_in_any_order(unlabelled_records):
    first, second = (
        train_run(unlabelled_records, names, recipe=UNLABELLED_RECIPE) for names in (["kiosk", "sim"], ["sim", "kiosk"])
    )
    assert first.settings == second.settings
    train_run(unlabelled_records, "sim", recipe=UNLABELLED_RECIPE)
    mixed, labelled_only = RECORDED_TRAININGS[-2:]
    assert (read_labels(mixed.train), read_labels(mixed.dev)) == (
        read_labels(labelled_only.train),
        read_labels(labelled_only.dev),
    )
    assert (len(mixed.unlabelled), labelled_only.unlabelled) == (7, None)  # without the copy of a test file
    assert [dataset["name"] for dataset in first.dev_datasets] == ["sim"]
    assert (
        evaluate("sim", records=unlabelled_records.directory.parent, model=first.directory)["test"]["counts"][
            "bona_fide"
        ]
        == 10
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"recipe": StubRecipe()}, "the recipe tiny learns only from labels"),
        ({"recipe": "spmt"}, "the recipe spmt learns only from labels"),
        ({"recipe": UNLABELLED_RECIPE, "target_bpcer": 0.1}, "needs a labelled dataset"),
        ({"init": "ready", "threshold_only": True}, "--threshold-only cannot use it"),
        ({"recipe": StubRecipe(learns_unlabelled=True)}, "gave no threshold"),
    ],
)
def test_train_rejects_options_that_need_labels(unlabelled_records, options, cause):
    with pytest.raises(PadError, match=cause):
        train_run(unlabelled_records, "kiosk", **options)


@pytest.mark.slow
def test_prepare_clears_teacher_cache_when_source_changes_or_is_deleted():
    def is_cache_kept_by_prepare():
        touch_files("records/data", [f"{TEACHER_CACHE_DIRECTORY}/entry"])
        prepare("folder", "data", unlabelled=True)
        return Path("records/data", TEACHER_CACHE_DIRECTORY).exists()

    save_face("data/real/a.png", "live", 1)
    prepare("folder", "data", unlabelled=True)
    save_face("data/real/b.png", "live", 2)
    assert is_cache_kept_by_prepare()
    save_face("data/real/b.png", "live", 3)
    assert not is_cache_kept_by_prepare()
    Path("data/real/b.png").unlink()
    assert not is_cache_kept_by_prepare()
    with pytest.raises(PadError, match="was made with --unlabelled"):
        prepare("folder", "data")
