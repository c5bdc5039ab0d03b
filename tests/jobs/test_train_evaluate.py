"""`train` and `evaluate`, end to end."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from padtf.errors import PadError
from padtf.evaluation.metrics import compute_error_rates
from padtf.evaluation.score_files import read_scores
from padtf.jobs.evaluate import evaluate
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.recipes import RECIPES, configure_recipe
from padtf.runs.run import Run, read_seen_digests
from padtf.simulate.frames import simulate_frame
from padtf.training import loop
from padtf.training.loop import Schedule
from tests.helpers import FAST_TRAINING_OPTIONS, REPOSITORY, run_python, save_video
from tests.jobs.stub_recipe import CenteringRecipe

METRIC_KEYS = {"apcer", "apcer_by_species", "bpcer", "acer", "hter", "eer", "auc", "fta"}


def save_clip(path, kind, seed, quarter_turns=0):
    save_video(path, [simulate_frame(kind, seed, (96, 128))] * 2, turns=quarter_turns)


def test_schedule_matches_paper():
    assert Schedule.from_settings(3200, batch=32, epochs=30, steps=None) == Schedule(3000, 32, 100)
    for options, steps in (({}, 3000), ({"steps": 300}, 300)):
        rate = configure_recipe("patch-shuffle", **options).learning_rate(steps)
        assert [float(rate(step)) for step in (0, steps // 3 - 1, steps // 3, steps - 1)] == pytest.approx(
            [1e-3, 1e-3, 5e-4, 2.5e-4]
        )


def test_evaluate_metrics_match_its_score_files(run, records, cli):
    result = cli(
        "evaluate", "--dataset", "sim", "--records", records.directory, "--model", run.directory, "--out", "e", "--json"
    )
    metrics = json.loads(result.out)
    assert metrics["test"].keys() >= METRIC_KEYS
    assert metrics["test"]["auc"] > 0.9
    assert metrics["threshold"] == run.result["thresholds"]["frame"]
    assert "protects nothing" in metrics["notes"][0]
    recomputed = json.loads(cli("metrics", "--dev", "e/scores-dev.csv", "--test", "e/scores-test.csv", "--json").out)
    for split in ("dev", "test"):  # `metrics` selects the EER threshold, not the recipe's
        assert [recomputed[split][key] for key in ("eer", "auc")] == [metrics[split][key] for key in ("eer", "auc")]
        error_rates = compute_error_rates(read_scores(Path(f"e/scores-{split}.csv")), metrics["threshold"])
        assert error_rates == {key: metrics[split][key] for key in error_rates}
    assert "image/png" not in Path("e/report.html").read_text()
    assert list((run.directory / "logs").glob("events.*"))
    assert (run.directory / ".gitignore").read_text() == "*\n"


def test_evaluate_includes_faces_in_report_only_with_errors_option(run, exported, records):
    root = Path(records.settings.root, "test")
    shutil.copytree(root / "real", "swapped/fake")
    for species in (root / "fake").iterdir():
        shutil.copytree(species, "swapped/real", dirs_exist_ok=True)
    prepare("folder", "swapped")
    metrics = evaluate("swapped", model=run.directory, out="e", errors=3)
    assert {"The dev figures are from sim, and test is swapped.", run.result["threshold_from"]} <= set(metrics["notes"])
    assert metrics["test"]["counts"] == {"bona_fide": 10, "attack": 10, "failed": 0}
    assert metrics["threshold"] == run.result["thresholds"]["frame"]
    assert Path("e/report.html").read_text().count("image/png") == 3
    (svm,) = train("sim", records=records.directory, recipe="spmt", texture="lbp")
    for model in (svm.directory, exported):
        evaluate("swapped", model=model, out="e", errors=2)
        assert Path("e/report.html").read_text().count("image/png") == 2


def test_evaluate_rejects_test_files_seen_in_training(run, exported, records):
    shutil.copytree(Path(records.settings.root, "dev"), "leaky/test")
    prepare("folder", "leaky")
    for model in (run.directory, exported):
        with pytest.raises(PadError, match="trained or tuned on test files"):
            evaluate("leaky", model=model)


def test_evaluate_names_missing_prerequisite_command(records, cli):
    assert "`padtf prepare --dataset replay_mobile --root DIR`" in cli.fails("evaluate", "--dataset", "replay_mobile")
    line = cli.fails("evaluate", "--dataset", "sim", "--records", records.directory)
    assert f"`padtf train --dataset sim --records {records.directory}`" in line


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("--recipe", "best"), "choose from"),
        (("--backbone", "resnet"), "no backbone 'resnet': choose from"),
        (("--steps", 0), "at least 1"),
        (("--steps", 1, "--epochs", 1), "not both"),
        (("--recipe", "deeppixbis", "--stitch", "random"), "cannot stitch"),
        (("--recipe", "spmt", "--steps", 5), "no setting 'steps'"),
        (("--recipe", "stereo"), "needs stereo pairs"),
        (("--steps", 1, "--set", "epochs=1"), "not both"),
        (("--set", "pretrained=false", "--weights", REPOSITORY / "README.md"), "takes no --weights"),
        (("--strategy", "tpu"), "no TPU"),
        (("--weights", REPOSITORY / "README.md"), "not a valid safetensors"),
    ],
)
def test_train_rejects_invalid_options(records, cli, arguments, expected_message):
    assert expected_message in cli.fails("train", "--dataset", "sim", "--records", records.directory, *arguments)


def test_train_does_not_overwrite_finished_run(run, records, cli):
    line = cli.fails("train", "--dataset", "sim", "--records", records.directory, "--out", run.directory)
    assert "already holds a finished run" in line


@pytest.mark.slow
def test_train_resumes_interrupted_run_to_same_weights(records, monkeypatch, caplog):
    def run_training(**overrides):
        options = {"recipe": "deeppixbis", "backbone": "mobilenet-short", "steps": 6, "batch": 4, **overrides}
        return train("sim", records=records.directory, **options)[0]

    def interrupt_after_three_steps(steps, *_, **__):
        yield from steps[:3]
        raise KeyboardInterrupt

    caplog.set_level(logging.INFO, "padtf")
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL", 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "track_progress", interrupt_after_three_steps)
        run_training()
    with pytest.raises(PadError, match="no finished run"):
        evaluate("sim", records=records.directory)
    with pytest.raises(PadError, match="other settings"):
        run_training(seed=1, out="runs/sim-deeppixbis-001")
    resumed, uninterrupted = run_training(), run_training()
    assert "resuming at 2" in caplog.text
    assert (resumed.directory.name, uninterrupted.directory.name) == ("sim-deeppixbis-001", "sim-deeppixbis-002")
    for name, value in uninterrupted.load_weights().items():
        np.testing.assert_allclose(resumed.load_weights()[name], value, atol=1e-5, err_msg=name)


@pytest.mark.slow
def test_train_reports_full_disk_in_one_line_and_can_be_rerun(records, cli, monkeypatch):
    def raise_disk_full(*_):
        message = "{{function_node __wrapped__SaveV2}} run/checkpoints/ckpt-1; No space left on device [Op:SaveV2]"
        raise tf.errors.ResourceExhaustedError(None, None, message)

    command = ("train", "--dataset", "sim", "--records", records.directory, "--out", "run", *FAST_TRAINING_OPTIONS)
    with monkeypatch.context() as patch:
        patch.setattr(tf.train.CheckpointManager, "save", raise_disk_full)
        assert cli.fails(*command) == "error: run/checkpoints/ckpt-1; No space left on device"
    assert cli(*command).out == "run\n"


@pytest.mark.slow
def test_scripts_train_and_evaluate_replay_mobile_from_rotated_videos(cli):
    for client, split in enumerate(("train", "devel", "test"), 1):
        for index, device in enumerate(("mobile", "tablet")):
            base, seed = f"download/database/{split}", 2 * client + index
            save_clip(
                f"{base}/real/client00{client}_session02_authenticate_{device}_direct.mov",
                "live",
                seed,
                quarter_turns=1,
            )
            name = (
                f"attack_client00{client}_session01_{('print', 'mattescreen')[index]}_fixed_{device}_photo_lighton.mov"
            )
            save_clip(f"{base}/attack/{name}", ("print", "screen")[index], seed, quarter_turns=3)
    assert "0 frames without face" in cli("prepare", "--dataset", "replay_mobile", "--root", "download").out
    trained = run_python(REPOSITORY / "train.py", "--dataset", "replay_mobile", "--steps", 1, "--set", "batch=2")
    assert trained.stdout == "runs/replay_mobile-patch-shuffle-001\n"
    assert "training on" in trained.stderr
    assert "oneDNN" not in trained.stderr
    text = run_python(REPOSITORY / "evaluate.py", "--dataset", "replay_mobile").stdout
    for fragment in (
        "patch-shuffle, densenet121, 1 steps",
        "Per video",
        "Per frame",
        "mattescreen",
        "tablet",
        "Published",
    ):
        assert fragment in text


@pytest.mark.slow
def test_train_and_evaluate_oulu_protocol_4_folds_and_cross_dataset(cli, records, monkeypatch):
    monkeypatch.setattr(RECIPES, "_added", {})
    RECIPES.add("centering", CenteringRecipe())
    for split, user, session, access in (("Train", "01", 1, 2), ("Dev", "21", 2, 4), ("Test", "36", 3, 3)):
        for phone in range(1, 7):
            for code, kind in ((1, "live"), (access, "print")):
                save_clip(f"oulu/{split}_files/{phone}_{session}_{user}_{code}.avi", kind, 10 * session + phone)
    cli("prepare", "--dataset", "oulu_npu", "--root", "oulu")
    run_directories = cli("train", "--dataset", "oulu_npu", "--protocol", 4, "--recipe", "centering").out.split()
    assert [Path(directory).name for directory in run_directories] == [f"fold-{number}" for number in range(1, 7)]
    metrics = json.loads(cli("evaluate", "--dataset", "oulu_npu", "--protocol", 4, "--json").out)
    thresholds = [fold["threshold"] for fold in metrics["folds"]]
    acers = [fold["test"]["acer"] for fold in metrics["folds"]]
    assert len(set(thresholds)) == 6
    assert [list(fold["test"]["by_group"]) for fold in metrics["folds"]] == [
        [f"phone {number}"] for number in range(1, 7)
    ]
    assert (metrics["test"]["acer"], metrics["std"]["test"]["acer"]) == pytest.approx(
        (np.mean(acers), np.std(acers, ddof=1))
    )
    assert "±" in Path(metrics["folder"], "report.html").read_text()
    assert "trained for protocol 4, fold 1" in cli.fails(
        "evaluate", "--dataset", "oulu_npu", "--model", run_directories[0], "--protocol", 1
    )

    shutil.copytree(records.directory, "records/sim")
    (combined_run,) = train(["oulu_npu", "sim"], recipe="spmt", texture="lbp")
    assert len(combined_run.dev) == 12 * 2 + 24
    cross_dataset_metrics = evaluate("sim", model=run_directories[0])
    assert (cross_dataset_metrics["test"]["counts"]["attack"], cross_dataset_metrics["published"]) == (10, None)
    assert cross_dataset_metrics["dev"] == metrics["folds"][0]["per_frame"]["dev"]


def test_train_with_init_inherits_weights_and_seen_digests(run, records):
    shutil.copytree(Path(records.settings.root, "test"), "custom")
    prepare("folder", "custom")
    (refitted,) = train("custom", init=run.directory, threshold_only=True)
    (tuned,) = train("custom", init=run.directory, steps=1, batch=4)
    changes = [
        max(np.abs(weights[name] - value).max() for name, value in run.load_weights().items())
        for weights in (refitted.load_weights(), tuned.load_weights())
    ]
    assert changes[0] == 0 < changes[1] < 4 * run.settings["recipe"]["rate"]  # one step, and rounding
    assert refitted.result["thresholds"] != run.result["thresholds"]
    assert len(refitted.dev) == 16
    assert (tuned.provenance["simulated"], tuned.provenance["init"]["datasets"][0]["name"]) == (True, "sim")
    assert read_seen_digests(tuned.directory).items() > read_seen_digests(run.directory).items()


@pytest.mark.slow
def test_train_accepts_gfile_uris_for_records_and_runs(records):
    for file in records.directory.iterdir():
        tf.io.gfile.copy(str(file), f"ram://bucket/sim/{file.name}")
    options = {"backbone": "mobilenet-short", "steps": 1, "batch": 4, "out": f"file://{Path.cwd()}/output"}
    (run,) = train("sim", records="ram://bucket", **options)
    assert (run.is_finished, run.settings["datasets"][0]["records"]) == (True, "ram://bucket/sim")
    assert [path.name for path in Path().iterdir()] == ["output"]
    assert Run(Path("output")).result == run.result
    for name in ("run.json", "weights.safetensors", "seen.json"):
        tf.io.gfile.copy(f"output/{name}", f"ram://bucket/start/{name}")
    (tuned,) = train("sim", records="ram://bucket", init="ram://bucket/start", out="ram://bucket/tuned")
    assert str(tuned.directory) == "ram://bucket/tuned"
    assert tuned.provenance["init"] == run.provenance
    with pytest.raises(PadError, match="cannot write checkpoints to memory://"):
        train("sim", records="ram://bucket", init="output", out="memory://bucket/tuned")
