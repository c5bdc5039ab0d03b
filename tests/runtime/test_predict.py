"""`predict` with a trained and exported model."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.special import logit

import padtf
from padtf.media import read_frames
from padtf.media.sampling import Sampling
from padtf.simulate.frames import simulate_frame
from tests.helpers import add_camera_motion, save_face, save_image, save_video
from tests.media.test_media import STORED_IMAGES, save_oriented_image

SCENES = [("live", 901, "bona_fide"), ("print", 902, "attack")]


@pytest.fixture(scope="module")
def model(exported):
    return padtf.load(exported)


@pytest.mark.parametrize(("kind", "seed", "verdict"), SCENES)
def test_verdict_is_invariant_to_orientation(model, kind, seed, verdict):
    rgb = simulate_frame(kind, seed)
    files = [save_oriented_image(f"{n}.jpg", rgb, n) for n in STORED_IMAGES]
    files += [save_video(f"{n}.mp4", add_camera_motion([rgb] * 5), turns=n) for n in range(4)]
    assert {model.predict(file).verdict for file in files} == {verdict}
    assert model.predict(np.rot90(rgb), rotation=90).box == pytest.approx(model.predict(rgb).box, abs=0.01)


@pytest.mark.parametrize(("kind", "seed", "verdict"), SCENES)
@pytest.mark.slow
def test_verdict_is_invariant_to_resolution(model, kind, seed, verdict):
    scene = simulate_frame(kind, seed, (4000, 3000))
    results = [
        model.predict(cv2.resize(scene, (h * 4 // 3, h), interpolation=cv2.INTER_AREA)) for h in (480, 1080, 3000)
    ]
    assert {result.verdict for result in results} == {verdict}
    # Scores near 0 and 1 hide any drift. A print's logit does drift, and must not do so towards bona fide.
    base_logit, *logits = logit([result.score for result in results])
    assert max(logits) < base_logit + 0.5
    assert min(logits) > base_logit - {"live": 0.5, "print": 2.5}[kind]


def test_unusable_frames_have_no_score(model):
    bona_fide = simulate_frame("live", 901)
    mouth_y = int(model.predict(bona_fide).landmarks[3:, 1].mean())
    frames = {
        ("no_face", None): np.random.default_rng(0).integers(0, 256, bona_fide.shape, np.uint8),
        ("multiple_faces", None): np.hstack([bona_fide[:, 120:520], simulate_frame("print", 902)[:, 120:520]]),
        ("low_quality", "too_small"): simulate_frame("live", 901, (96, 72)),
        ("low_quality", "too_dark"): bona_fide // 9,
        ("low_quality", "cut_off"): bona_fide[: mouth_y - 8],
    }
    for expected, frame in frames.items():
        result = model.predict(frame)
        assert ((result.verdict, result.reason), result.score) == (expected, None)


@pytest.mark.parametrize(
    "array", [np.zeros((9, 9, 3)), np.zeros((3, 9, 9), np.uint8), np.zeros((0, 9, 3), np.uint8), None]
)
def test_predict_rejects_invalid_array(model, array):
    with pytest.raises(padtf.PadError, match="expected"):
        model.predict(array)


def test_predict_command_continues_after_unreadable_file(exported, cli):
    save_face("in/ñ 顔.png", "live", 901, (640, 480))
    save_image("in/wall.jpg", np.zeros((9, 9, 3), np.uint8))
    Path("in/broken.jpg").write_bytes(b"\xff\xd8")
    result = cli("predict", "--model", exported, "in", "missing.mp4", "--json", status=1)
    records = [json.loads(record) for record in result.out.splitlines()]
    assert [record["verdict"] for record in records] == ["error", "no_face", "bona_fide", "error"]
    assert [record["score"] is None for record in records] == [True, True, False, True]
    assert records[2].keys() >= {"path", "verdict", "score", "threshold", "box"}
    assert "protects nothing" in result.err


def test_predict_command_names_cause_of_invalid_model(run, exported, cli):
    Path("cut.tflite").write_bytes((exported / "model.tflite").read_bytes()[:100_000])
    content = (exported / "model.tflite").read_bytes()
    Path("zeroed.tflite").write_bytes(content[:2_000_000] + bytes(4096) + content[2_004_096:])
    causes = {
        "zeroed.tflite": "corrupt",
        run.directory: "padtf export",
        "cut.tflite": "corrupt",
        exported / "network.tflite": "not a padtf",
        "x": "no export",
    }
    for model, cause in causes.items():
        assert cause in cli.fails("predict", "--model", model, "a.png")


def test_overlay_marks_face_and_does_not_overwrite(exported, model, cli):
    rgb = simulate_frame("live", 901, (320, 240))
    arguments = (
        "predict",
        "--model",
        exported,
        save_image("a.png", rgb),
        save_video("a.mov", [rgb] * 6, turns=1),
        "--overlay",
        "out",
    )
    cli(*arguments)
    x1, y1, x2, y2 = map(round, model.predict(rgb).box)
    for name, count in (("1-a.jpg", 1), ("2-a.mp4", 6)):
        frames = [frame for _, frame, _ in read_frames(Path("out", name), Sampling())]
        difference = np.abs(frames[-1].astype(int) - rgb)
        assert len(frames) == count
        tint_difference = difference[-30:].mean()  # the map covers the scene, which is the whole frame
        assert min(tint_difference, difference[y1:y2, x1:x2].mean()) > 20
        luma = frames[-1] @ (0.299, 0.587, 0.114)  # the chroma of a thin line is lost to subsampling
        banner_luma = luma[4, -4]
        assert np.abs(luma[y2 - 2 : y2 + 2, x1:x2] - banner_luma).mean(axis=1).min() < 8  # the box's lower edge
    assert "already exists" in cli.fails(*arguments)
