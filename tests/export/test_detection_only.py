"""The `rotation` flag that skips an export's network, and sessions on a real export."""

import random

import numpy as np
import pytest
import tensorflow as tf

import padtf
from padtf.export.signatures import FrameToVerdictModule
from padtf.runtime.challenge import generate_challenge
from padtf.runtime.checksum import build_checksum_trailer
from padtf.runtime.interpreter import DETECTION_ONLY_FLAG
from padtf.simulate.frames import simulate_frame
from padtf.tflite.convert import convert_to_tflite
from tests.export.test_export_file import STUB_METADATA
from tests.runtime.session_helpers import POSE_PARALLAXES, simulate_head_turn


class BrightnessModel:
    views = ("face",)

    def serve(self, batch):
        return {"score": 0.9 + tf.reduce_mean(batch["face"], (1, 2, 3)) / 2550}


def write_brightness_export(directory, **metadata):
    path = directory / "model.tflite"
    content = convert_to_tflite(lambda: FrameToVerdictModule(BrightnessModel(), STUB_METADATA | metadata))
    path.write_bytes(content + build_checksum_trailer(content))
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return padtf.load(write_brightness_export(tmp_path_factory.mktemp("export")))


@pytest.mark.parametrize("quarter_turns", range(4))
def test_flag_skips_network_and_keeps_landmarks(model, quarter_turns):
    rgb = np.ascontiguousarray(np.rot90(simulate_frame("live", 1), quarter_turns))
    full_result = model.predict_frame(rgb, None, 90 * quarter_turns)
    detection = model.predict_frame(rgb, None, 90 * quarter_turns + DETECTION_ONLY_FLAG)
    assert full_result.verdict == "bona_fide"
    assert (detection.verdict, detection.score, detection.box) == ("attack", 0, full_result.box)
    np.testing.assert_array_equal(detection.landmarks, full_result.landmarks)


@pytest.mark.slow
def test_flagged_frame_is_attack_in_static_export_with_zero_threshold(tmp_path):
    metadata = {"frame": [320, 240], "thresholds": {"frame": 0.0, "video": 0.0}}
    model, rgb = padtf.load(write_brightness_export(tmp_path, **metadata)), simulate_frame("live", 1, (320, 240))
    assert (model.predict(rgb).verdict, model.detect_face(rgb).verdict) == ("bona_fide", "attack")


def test_predict_rejects_flag(model):
    with pytest.raises(padtf.ConfigurationError, match="rotation"):
        model.predict(simulate_frame("live", 1), rotation=DETECTION_ONLY_FLAG)


@pytest.mark.parametrize(("is_mirrored", "expected_status"), [(False, "passed"), (True, "failed")])
def test_session_on_simulated_head_requires_unmirrored_turns(model, is_mirrored, expected_status):
    frontal = simulate_frame("live", 2, (320, 240))
    frames = {pose: simulate_head_turn(frontal, model.detect_face(frontal).landmarks, pose) for pose in POSE_PARALLAXES}
    session = model.start_session(challenge=generate_challenge(random.Random(0)))
    instructions = ["center"] * 2  # The subject reacts after two frames.
    while instructions[-1]:
        rgb = frames[instructions[-2]]
        instructions.append(session.update(rgb[:, ::-1] if is_mirrored else rgb, len(instructions) / 4).instruction)
    assert session.state.status == expected_status
    np.testing.assert_array_equal(session.reference_image, None if is_mirrored else frontal)


def test_session_on_still_image_fails(model):
    session, rgb = model.start_session(), simulate_frame("live", 1)
    for frame_index in range(60):
        state = session.update(rgb, frame_index / 5)
    assert (state.status, state.reason) == ("failed", "moved_late")
    assert len(session.scores) == 2
    assert min(session.scores) > 0.9


def test_session_requests_more_light_for_black_frame(model):
    assert model.start_session().update(np.zeros((480, 640, 3), np.uint8), 0).guidance == "more_light"


@pytest.mark.parametrize("frame", [b"jpeg", np.zeros((9, 9, 3)), np.zeros((0, 0, 3), np.uint8)])
def test_session_rejects_invalid_frame(model, frame):
    with pytest.raises(padtf.PadError, match="array"):
        model.start_session().update(frame, 0)
