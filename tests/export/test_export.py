"""The contents and the numerical accuracy of exports."""

import json
import logging
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from scipy.special import logit

import padtf
from padtf.errors import PadError
from padtf.evaluation.score_files import read_scores
from padtf.evaluation.scores import Scores
from padtf.evaluation.thresholds import round_up_to_float32, select_threshold
from padtf.export.validation import compare_export_with_run
from padtf.jobs.evaluate import evaluate
from padtf.jobs.export import export
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.media.image import read_image
from padtf.recipes import RECIPES, configure_recipe, load_model, load_recipe
from padtf.records.loader import Loader
from padtf.records.subset import Subset
from padtf.runs.run import Run
from padtf.runtime.interpreter import build_frame_inputs
from padtf.simulate.frames import FRAME_KINDS, simulate_frame
from tests.helpers import LEGACY_FIXTURES, add_camera_motion, save_video
from tests.jobs.stub_recipe import StubRecipe


def test_saved_model_and_tflite_files_match_run_scores(run, records, exported):
    subset, model = Subset(records, records.entries[::12]), load_model(run)
    saved_model, tflite_model = (
        tf.saved_model.load(str(exported / "saved_model")).signatures["serving_default"],
        padtf.load(exported),
    )
    network = Interpreter(str(exported / "network.tflite")).get_signature_runner()
    for (entry, _), batch in zip(
        subset.iter_single_face_frames(), Loader([subset]).batches(model.views, 1), strict=True
    ):
        rgb = read_image(Path(records.settings.root, entry.sample.path))
        expected, result = model.score(batch), tflite_model.predict(rgb)
        network_outputs = network(**{view: np.asarray(batch[view], np.float32) for view in (*model.views, "scene_box")})
        scores = [result.score, float(saved_model(**build_frame_inputs(rgb))["score"]), network_outputs["score"][0]]
        assert scores == pytest.approx([float(expected["score"][0])] * 3, abs=1e-3)
        np.testing.assert_allclose(result.map, expected["map"][0], atol=1e-3)
        assert result.map_box is not None  # the map covers the scene


def test_tflite_file_is_small_standalone_and_uses_builtin_ops(run, exported):
    file = Path(shutil.copy(exported / "model.tflite", "standalone.tflite"))
    operations = {op["op_name"] for op in Interpreter(str(file))._get_ops_details()}
    assert all(name.isupper() for name in operations)  # custom and Select-TF ops have other names
    Interpreter(str(file)).allocate_tensors()  # as Android does, before any input is resized
    outputs = Interpreter(str(file)).get_signature_runner().get_output_details()
    assert len({detail["index"] for detail in outputs.values()}) == len(outputs)
    assert file.stat().st_size <= 4_000_000
    assert json.loads((exported / "model.json").read_text())["check"]["largest_score_difference"] < 1e-4
    metadata = padtf.load(file).info
    assert metadata["thresholds"] == pytest.approx(run.result["thresholds"])
    assert metadata["provenance"]["datasets"][0]["counts"]["train"] == {"bona_fide": 32, "attack": 32}
    assert "protects nothing" in metadata["warning"]


def find_strings(directory, strings):
    """Return those of `strings` that occur in any file below `directory`."""
    contents = [file.read_bytes() for file in directory.rglob("*") if file.is_file()]
    return {string for string in strings if any(string.encode() in content for content in contents)}


def test_export_contains_no_path_species_or_host_name(run, records, exported):
    host = socket.gethostname()
    paths = {"private-captures", "records/", "fake/", "0001.jpg"}
    assert find_strings(run.directory, paths) | find_strings(records.directory, paths) == paths
    assert find_strings(exported, [*paths, "site-packages", *[host] * (len(host) > 6)]) == set()
    assert {"print", "screen"} <= set(run.dev.species.values)
    assert not {"print", "screen"} & set(read_scores(exported / "scores-dev.csv").species.values)


@pytest.mark.slow
def test_export_contains_no_subject_group_or_species_name(monkeypatch):
    monkeypatch.setattr(RECIPES, "_added", {})
    rows = ["path,label,species,subject,group,split"]
    for seed, split in enumerate(("train", "dev", "test")):
        for kind, label in (("live", "bona_fide,"), ("print", "attack,private-species")):
            file_name = f"private-file-{split}-{kind}.mp4"
            save_video(f"data/{file_name}", add_camera_motion([simulate_frame(kind, seed, (320, 240))] * 6))
            rows.append(f"{file_name},{label},private-subject-{seed},private-group,{split}")
    Path("data/manifest.csv").write_text("\n".join(rows))
    prepare("folder", "data")
    (trained_run,) = train("data", recipe=StubRecipe())
    directory = export(trained_run.directory)
    names = {"private-subject", "private-group", "private-species", "private-file"}
    assert find_strings(trained_run.directory, names) == names
    assert find_strings(directory, names) == set()
    for file_name in ("scores-dev.csv", "scores-dev-videos.csv"):
        assert not read_scores(directory / file_name).subject.is_present.any()


def test_golden_cases_match_tflite_predictions(exported):
    model, cases = padtf.load(exported), json.loads((exported / "golden/expected.json").read_text())["cases"]
    assert [(case["rotation"], case["score"] is None) for case in cases] == [
        (0, False),
        (90, False),
        (180, False),
        (270, True),
    ]
    for case in cases:
        result = model.predict(np.rot90(read_image(exported / "golden" / case["file"]), -case["rotation"] // 90))
        assert (result.verdict, result.score) == (case["verdict"], pytest.approx(case["score"], abs=1e-3))


def test_evaluate_scores_export_like_run_without_modifying_it(run, records, exported):
    initial_paths = sorted(exported.rglob("*"))
    export_metrics, run_metrics = (
        evaluate("sim", records=records.directory, model=model, out=out)
        for model, out in ((exported, None), (run.directory, "e"))
    )
    scores = [
        read_scores(Path(metrics["folder"], "scores-test.csv")).score for metrics in (export_metrics, run_metrics)
    ]
    np.testing.assert_allclose(*scores, atol=1e-3)
    assert sorted(exported.rglob("*")) == initial_paths


def test_export_float16_at_target_apcer(run, exported, caplog):
    caplog.set_level(logging.INFO, "padtf")
    export_directory = export(run.directory, out="float16", precision="float16", target_apcer=0.2)
    dev, model = read_scores(export_directory / "scores-dev.csv"), padtf.load(export_directory)
    threshold = model.info["thresholds"]["frame"]
    assert threshold == pytest.approx(select_threshold(dev))  # dev is separable, so a lower one has no benefit
    assert f"frame threshold {threshold:.6g}: on dev, APCER 0.00% and BPCER 0.00%" in caplog.text
    assert (export_directory / "network.tflite").stat().st_size < 0.65 * (exported / "network.tflite").stat().st_size
    frame = exported / "golden" / "live.png"
    assert model.predict(frame).box == padtf.load(exported).predict(frame).box  # the detector is untouched


def test_export_writes_nothing_on_error(run, exported, cli):
    assert "needs 100 attacks of each species" in cli.fails("export", run.directory, "--target-apcer", 0.01)
    assert "already exists" in cli.fails("export", run.directory, "--out", exported)
    assert "no run at" in cli.fails("export", "nowhere")
    assert not list(Path().iterdir())


def test_compare_export_with_run_rejects_over_half_percent_changed_verdicts():
    scores = Scores.from_columns([0.9] * 400, [""] * 400)

    def compare_verdicts(changed_count):
        return compare_export_with_run(
            scores, 0.5, scores, np.array(["attack"] * changed_count + ["bona_fide"] * (400 - changed_count))
        )

    assert compare_verdicts(2)["changed_verdicts"] == 2
    with pytest.raises(PadError, match="changes 3 of 400"):
        compare_verdicts(3)


def test_round_up_to_float32_keeps_threshold_above_score():
    score = float(np.float32(0.3))
    assert np.float32(round_up_to_float32({"frame": np.nextafter(score, 1)})["frame"]) > np.float32(score)


def test_export_int8_preserves_logits_and_detector_outputs(run, exported):
    int8_directory = export(run.directory, out="int8", precision="int8")
    assert (int8_directory / "network.tflite").stat().st_size < 0.4 * (exported / "network.tflite").stat().st_size
    frames = [simulate_frame(kind, seed) for kind in FRAME_KINDS for seed in range(901, 905)]
    float_results, int8_results = (
        list(map(padtf.load(export_directory).predict, frames)) for export_directory in (exported, int8_directory)
    )
    assert [(result.verdict, result.box) for result in int8_results] == [
        (result.verdict, result.box) for result in float_results
    ]
    errors = np.abs(
        logit([result.score for result in int8_results]) - logit([result.score for result in float_results])
    )
    assert 0.001 < errors.mean() < 0.15
    assert errors.max() < 0.5


def test_export_fits_video_threshold_for_moved_project_with_parent_run(run, caplog):
    caplog.set_level(logging.INFO, "padtf")
    for split, seeds in {"train": (10, 11), "dev": (12, 13), "test": (14, 15)}.items():
        for seed in seeds:
            bona_fide, attack = (simulate_frame(kind, seed, (320, 240)) for kind in ("live", "print"))
            save_video(f"old/custom/{split}/real/{seed}.mp4", add_camera_motion([bona_fide] * 6))
            save_video(f"old/custom/{split}/fake/{seed}.mp4", add_camera_motion([attack] * 10))
    save_video("old/custom/test/fake/dark.mp4", add_camera_motion([bona_fide // 30] * 7 + [bona_fide] * 3))
    records = prepare("folder", "old/custom", records="old/records")
    train("custom", records=records.directory, init=run.directory, threshold_only=True, out="old/run")
    Path("old").rename("new")
    export_directory = export("new/run", out="export")
    model, metrics = (
        padtf.load(export_directory),
        evaluate("custom", records="new/records", model=export_directory, out="e", errors=1),
    )
    threshold = model.info["thresholds"]["video"]
    assert f"video threshold {threshold:.6g}: on dev, APCER 0.00% and BPCER 0.00%" in caplog.text
    assert threshold == pytest.approx(select_threshold(read_scores(export_directory / "scores-dev-videos.csv")))
    videos = read_scores(Path("e/scores-test-videos.csv"))
    expected = [model.predict(f"new/custom/{path}").score or np.nan for path in videos.path.to_list()]
    np.testing.assert_array_equal(videos.score, expected)
    assert (metrics["unit"], metrics["test"]["acer"], metrics["test"]["apnrr"]) == ("video", 0, 1 / 3)
    assert (model.info["trained_on"], model.info["thresholds_from"]) == (["sim"], ["custom"])
    assert (metrics["about"]["Trained and tuned on"], metrics["about"]["Dev from"]) == ("sim + custom", "custom")
    assert b"real/" not in (export_directory / "scores-dev-videos.csv").read_bytes()
    (export_directory / "scores-dev-videos.csv").unlink()  # as in format version 1
    assert evaluate("custom", records="new/records", model=export_directory, out="e")["test"] == metrics["test"]


def test_recipe_packs_kernels_only_if_training_rounded_them(run):
    model = load_model(run)
    kernel = model.network.get_layer("scene_mix").kernel.numpy()
    levels = kernel / np.abs(kernel).max((0, 1, 2)) * 127
    np.testing.assert_allclose(levels, np.round(levels), atol=1e-3)
    assert load_recipe(run).shipping.rounded
    for release in ("mobile", "patch-shuffle"):  # neither was rounded in format version 1
        assert not configure_recipe(**Run(LEGACY_FIXTURES / release).settings["recipe"]).round_kernels
