"""Every command on the ready model. For speed, its encoder has one layer here, so the scores are arbitrary."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import padtf
from padtf.backbones.siglip.checkpoint import get_checkpoint_path
from padtf.backbones.siglip.encoders import SiglipConfig
from padtf.evaluation.score_files import read_scores
from padtf.export.metadata import build_metadata
from padtf.jobs.evaluate import evaluate
from padtf.jobs.export import export
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.recipes import configure_recipe, load_recipe
from padtf.recipes.ready import recipe
from padtf.recipes.ready.image_encoder import ImageEncoder
from padtf.records.subset import Subset
from padtf.rig import write_rig
from padtf.runs.ready import open_run
from padtf.runtime.interpreter import build_frame_inputs
from padtf.simulate import stereo
from padtf.simulate.frames import simulate_frame
from padtf.simulate.portraits import load_portraits
from padtf.simulate.stereo import render_pair
from tests.helpers import save_face, save_image

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def one_layer_encoder():
    return ImageEncoder(get_checkpoint_path(), SiglipConfig(layers=1))


@pytest.fixture(autouse=True)
def patched_ready_model(one_layer_encoder, monkeypatch):
    monkeypatch.setattr(recipe, "get_image_encoder", lambda: one_layer_encoder)


def test_ready_exports_and_evaluates_like_any_model(records, cli):
    assert cli("export", "ready").out == "exports/ready\n"
    frame, model = simulate_frame("live", 0), padtf.load("exports/ready")
    module = tf.saved_model.load("exports/ready/saved_model")
    saved = module.signatures["serving_default"](**build_frame_inputs(frame))
    assert np.log(float(saved["score"])) == pytest.approx(np.log(model.predict(frame).score), abs=0.3)
    assert {"network.tflite", "golden", "NOTICES.txt"} < {path.name for path in Path("exports/ready").iterdir()}
    evaluation = evaluate("sim", records=records.directory, model="exports/ready", errors=1)
    assert (evaluation["threshold"], evaluation["test"]["counts"]["attack"]) == (0.5, 10)
    assert evaluation["about"]["Trained and tuned on"] == "no dataset"
    assert "has no dev split" in cli.fails("export", "ready", "--target-apcer", 0.1)


def test_evaluate_accepts_ready_by_name(ready, monkeypatch, cli):
    monkeypatch.setattr("padtf.jobs.common.scorers.load_export", lambda _: ready)
    for seed, (kind, directory) in enumerate({"live": "real", "print": "fake"}.items()):
        save_face(f"own/{directory}/a.png", kind, 2 * seed, (320, 240))
    prepare("folder", "own")
    evaluation = json.loads(cli("evaluate", "--dataset", "own", "--model", "ready", "--json").out)
    assert (evaluation["test"]["apcer"], evaluation["test"]["auc"]) == (0, 1)
    assert evaluation["folder"] == "runs/evaluations/ready-own-default"


def test_adapted_run_exports_with_identical_scores(records, run, cli):
    (adapted,) = train("sim", records=records.directory, init="ready", frames=32)
    initial_direction, adapted_direction = (
        source.load_weights()["head/direction"] for source in (open_run("ready"), adapted)
    )
    assert 0 < np.linalg.norm(adapted_direction - initial_direction) < 0.5 * np.linalg.norm(initial_direction)
    metadata = json.loads((export(adapted.directory) / "model.json").read_text())
    check = metadata["check"]
    assert metadata["trained_on"] == ["sim"]
    assert (check["changed_verdicts"], check["largest_score_difference"]) == (0, pytest.approx(0, abs=1e-3))
    assert "--rig is for the ready model" in cli.fails("export", run.directory, "--rig", "rig.yml")


def test_threshold_only_accepts_dataset_without_attacks(cli):
    for seed in range(10):
        save_face(f"own/real/{seed}.png", "live", seed, (320, 240))
    assert "can only set a threshold" in cli("prepare", "--dataset", "folder", "--root", "own").err
    command = ("train", "--dataset", "own", "--init", "ready")
    assert "no frame of the class attack" in cli.fails(*command)
    assert "needs 20 bona fide" in cli.fails(*command, "--threshold-only")
    result = cli(*command, "--threshold-only", "--target-bpcer", 0.2)
    assert "reject 20% of its bona fide" in result.err
    output = cli("export", result.out.strip(), "--out", "e").err
    scores, threshold = read_scores(Path("e/scores-dev.csv")).score, padtf.load("e").info["thresholds"]["frame"]
    assert threshold == pytest.approx(max(np.sort(scores)[2], 1 / 3))
    assert "frame threshold: 0.5 -> " in result.err
    assert f"APCER unknown and BPCER {np.mean(scores < threshold):.2%}" in output


def test_ready_with_rig_rejects_flat_attacks_by_depth(cli):
    write_rig(Path("rig.yml"), stereo.RIG)
    model = padtf.load(cli("export", "ready", "--rig", "rig.yml").out.strip())
    for seed in range(100, 104):
        for kind in ("live", *stereo.ATTACKS):
            left, right = render_pair(kind, load_portraits()[seed % 2], seed)
            result = model.predict(right, left=left)
            assert (result.cues["depth"] >= 0.5) == (kind == "live"), (kind, seed)
            assert result.score == pytest.approx(min(result.cues.values()))


def test_build_metadata_allows_close_ups_for_tightly_cropped_data(run, records, exported):
    box = np.array(padtf.load(exported).predict(simulate_frame("live", 0)).box).astype(int)
    for directory in ("real", "fake"):
        save_image(
            f"tight/{directory}/a.png", simulate_frame("live", 0)[box[1] - len(directory) : box[3], box[0] - 4 : box[2]]
        )
        save_image(
            f"tight/{directory}/b.png",
            simulate_frame("live", 0)[box[1] - 9 : box[3], box[0] - ord(directory[0]) % 9 : box[2]],
        )
    tight = prepare("folder", "tight")

    def rejects_close_ups(recipe, source):
        return build_metadata(run, recipe, [Subset(source, source.entries)], "float32")["refuses_close_ups"]

    assert rejects_close_ups(load_recipe(run), records)
    assert not rejects_close_ups(load_recipe(run), tight)
    assert not rejects_close_ups(configure_recipe("patch-shuffle"), records)
