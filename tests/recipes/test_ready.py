"""The real ready model on simulated frames. They are all made from published photographs, so few are accepted."""

import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import logit

import padtf
from padtf.geometry import Geometry
from padtf.recipes.ready.features import pool_features
from padtf.recipes.ready.image_encoder import EncoderOutput
from padtf.recipes.ready.model import ReadyModel
from padtf.recipes.ready.recipe import fit_linear_head
from padtf.runs.ready import open_run
from padtf.simulate.frames import simulate_frame
from tests.helpers import add_camera_motion, run_python, save_image, save_video
from tools.ready_head.fit import BONA_FIDE_LOGIT, PROMPT_GAIN, fit_head
from tools.ready_head.samples import Samples

BONA_FIDE_FRAME = simulate_frame("live", 0)


def crop_around_box(frame, box, width_factor, height_factor):
    """Crop `frame` around `box`, to these multiples of its width and height."""
    center, half = np.add(box[:2], box[2:]) / 2, np.subtract(box[2:], box[:2]) * (width_factor, height_factor) / 2
    (x1, y1), (x2, y2) = (center - half).clip(0).astype(int), (center + half).astype(int)
    return np.ascontiguousarray(frame[y1:y2, x1:x2])


def test_ready_model_scores_attacks_below_bona_fide(ready):
    bona_fide, attacks = ([ready.predict(simulate_frame(kind, seed)) for seed in (0, 2)] for kind in ("live", "screen"))
    attacks += [ready.predict(simulate_frame("print", seed)) for seed in (0, 2)]
    assert {result.verdict for result in attacks} == {"attack"}
    assert max(logit(result.score) for result in attacks) < min(logit(result.score) for result in bona_fide) - 1


def test_ready_result_has_cues_and_consistent_map(ready):
    result = ready.predict(np.pad(simulate_frame("screen", 0), ((0, 0), (100, 100), (0, 0))))
    assert result.cues == {"scene": result.score}
    assert result.map_box == pytest.approx((100, 0, 740, 480), abs=0)
    assert logit(result.map).mean() == pytest.approx(logit(result.score) / 2, abs=0.1)
    assert np.ptp(logit(result.map)) > 1


def test_ready_logit_is_stable_under_resolution_and_letterbox(ready):
    large = simulate_frame("print", 0, (4000, 3000))
    frames = [cv2.resize(large, (h * 4 // 3, h), interpolation=cv2.INTER_AREA) for h in (480, 1080, 3000)]
    logits = [logit(ready.predict(frame).score) for frame in frames]
    assert np.ptp(logits) < 0.8  # bona fide and attack logits differ by about 8
    letterboxed = ready.predict(np.pad(frames[0], ((80, 80), (0, 0), (0, 0))))
    assert logit(letterboxed.score) == pytest.approx(logits[0], abs=0.3)


@pytest.mark.parametrize("kind", ["print", "screen"])
def test_ready_model_rejects_captioned_attack(ready, kind):
    frame = cv2.rectangle(simulate_frame(kind, 0), (0, 420), (640, 480), (255, 255, 255), -1)
    cv2.putText(frame, "webcam selfie of a person", (20, 465), cv2.FONT_HERSHEY_SIMPLEX, 1.4, (0, 0, 0), 3)
    assert ready.predict(frame).verdict == "attack"


@pytest.mark.parametrize("name", ["ready_export", "exported"])
@pytest.mark.slow
def test_scene_models_return_low_quality_for_close_ups_and_blur(name, request):
    model = padtf.load(request.getfixturevalue(name))
    box = model.predict(BONA_FIDE_FRAME).box
    tight, selfie = crop_around_box(BONA_FIDE_FRAME, box, 1.1, 1.1), crop_around_box(BONA_FIDE_FRAME, box, 1 / 0.7, 1.8)
    low_quality_frames = [
        tight,
        np.pad(tight, ((60, 60), (90, 90), (0, 0))),
        cv2.GaussianBlur(BONA_FIDE_FRAME, (0, 0), 5),
    ]
    assert [model.predict(frame).reason for frame in low_quality_frames] == ["too_close", "too_close", "too_blurred"]
    assert model.predict(selfie).score is not None


@pytest.mark.slow
def test_predict_command_defaults_to_ready_without_tensorflow():
    padtf.load()  # builds the model in the user's cache, which does need TensorFlow
    save_image("a.png", simulate_frame("print", 0))
    save_video("b.mp4", add_camera_motion([simulate_frame("screen", 0)] * 30))
    program = "import sys, padtf.cli\ntry: padtf.cli.main()\nfinally: assert 'tensorflow' not in sys.modules"
    lines = map(json.loads, run_python("-c", program, "predict", "a.png", "b.mp4", "--json").stdout.splitlines())
    assert [line["verdict"] for line in lines] == ["attack", "attack"]


def test_ready_export_is_under_size_limit_and_has_notices(ready, ready_export):
    assert (ready_export / "model.tflite").stat().st_size <= 100_000_000
    assert (ready.info["precision"], ready.info["trained_on"], ready.clip_frames) == ("int8", [], 8)
    for text in (" ".join(ready.info["notices"]), (ready_export / "NOTICES.txt").read_text("utf-8")):
        assert all(word in text for word in ("SigLIP 2", "Apache", "HaGRID", "en_us.pdf", "mtcnn", "MIT"))


def test_fit_linear_head_trades_accuracy_against_l2_penalty():
    rng = np.random.default_rng(0)
    is_bona_fide = np.arange(200) % 2 == 0
    embeddings = rng.normal(0, 0.02, (200, 16)) + np.outer(is_bona_fide - 0.5, [0.02, 0.1, *[0] * 14])
    initial_weights = {"head/direction": np.float32(100 * np.eye(16)[0]), "head/bias": np.float32(3)}

    def fit_and_measure(l2_penalty):
        weights = fit_linear_head(initial_weights, embeddings, np.zeros(200), is_bona_fide, l2_penalty)
        is_correct = (embeddings @ weights["head/direction"] + weights["head/bias"] >= 0) == is_bona_fide
        return is_correct.mean(), np.linalg.norm(weights["head/direction"] - initial_weights["head/direction"]) / 100

    (rigid_accuracy, rigid_shift), (default_accuracy, default_shift), (free_accuracy, free_shift) = map(
        fit_and_measure, (1e6, 3, 1e-3)
    )
    assert rigid_accuracy < 0.8 < default_accuracy < free_accuracy
    assert rigid_shift < 1e-4 < default_shift < 0.3 < free_shift


def test_pool_features_averages_all_tokens_and_those_under_the_face():
    tokens = np.random.default_rng(0).normal(size=(14, 14, 3))
    features = pool_features(np.ones(2), tokens.reshape(196, 3), np.array([2, 4, 6.5, 7]) / 14)
    expected_face_mean = tokens.repeat(2, axis=1)[4:7, 4:13].mean((0, 1))
    np.testing.assert_allclose(features, [1, 1, *tokens.mean((0, 1)), *expected_face_mean], atol=1e-3)


@pytest.mark.parametrize("reads_tokens", [True, False])
def test_ready_model_logit_equals_the_linear_head(reads_tokens):
    """A head of 0.4.0 reads the embedding alone, and keeps its close-up penalty and its limit for `too_close`."""
    rng, box = np.random.default_rng(0), np.float32([0.3, 0.2, 0.68, 0.58])
    output = EncoderOutput(*(rng.normal(size=shape).astype(np.float32) for shape in ((50, 4), (196, 6))))
    features = pool_features(output.embeddings[0], output.tokens, box) if reads_tokens else output.embeddings[0]
    weights = {"head/direction": np.float32(rng.normal(size=len(features))), "head/bias": np.float32(0.5)}
    weights |= {"head/feature_scale": np.ones(len(features))} if reads_tokens else {}
    model = ReadyModel(SimpleNamespace(encode=lambda _: [output]), weights, ("scene",), Geometry())
    score = model.score({"scene": tf.zeros([1, 224, 224, 3]), "scene_box": tf.constant(box[None])})["score"]
    expected = features @ weights["head/direction"] + 0.5 - (0 if reads_tokens else 1.3)
    assert logit(score[0]) == pytest.approx(expected, abs=1e-3)
    assert model.max_face_fraction == (0.85 if reads_tokens else 0.75)


def test_fit_head_separates_attacks_and_ignores_distractors():
    """Axis 0 of the embedding is the prompts', and a caption moves axis 1. Features 4 and 5 show the attacks."""
    rng, axes = np.random.default_rng(0), np.eye(4)
    kinds, has_caption = np.tile(["bona_fide", "recapture", "screen"], 200), rng.random(600) < 0.3
    features = rng.normal(0, 0.05, (600, 8))
    features[:, [1, 4, 5, 6]] += np.column_stack([has_caption, kinds == "recapture", kinds == "screen", has_caption])
    samples = Samples(features, kinds, np.where(has_caption, "add_caption", ""))
    signs = {"bona-fide": 1, "attack": -1, "mask": -1, "people": 0}
    prompts = {name: sign * (axes[0] + axes[1]) + rng.normal(0, 1e-3, (9, 4)) for name, sign in signs.items()}
    weights = fit_head(samples, prompts)
    direction = weights["head/direction"]
    assert direction[0] > 10 and direction[4:6].max() < -4 and np.abs(direction[[1, 6]]).max() < 0.3
    logits = features @ direction + weights["head/bias"]
    assert logits[kinds == "bona_fide"].mean() == pytest.approx(BONA_FIDE_LOGIT, abs=1e-3)


def test_packaged_head_is_not_fitted_to_dataset():
    """`fit_head` gives the embedding's part of the direction the norm PROMPT_GAIN. Adaptation changes that."""
    packaged = open_run("ready").load_weights()
    features = np.random.default_rng(0).normal(0, 0.02, (40, len(packaged["head/direction"])))
    adapted = fit_linear_head(packaged, features, np.zeros(40), np.arange(40) % 2 == 0, 3.0)
    packaged_norm, adapted_norm = (np.linalg.norm(weights["head/direction"][:768]) for weights in (packaged, adapted))
    assert packaged_norm == pytest.approx(PROMPT_GAIN, rel=1e-6)
    assert adapted_norm != pytest.approx(PROMPT_GAIN, rel=1e-6)
    assert adapted.keys() == packaged.keys()
