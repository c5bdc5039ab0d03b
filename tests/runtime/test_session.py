"""`Session` on pixels, with a stub detector that reads the parallax from a frame's first pixel."""

import dataclasses

import numpy as np
import pytest

from padtf.runtime.results import Result
from padtf.runtime.session import Session
from padtf.runtime.session_machine import SessionMachine
from tests.runtime.session_helpers import POSE_PARALLAXES, TABLE_CHALLENGE, THRESHOLD, SyntheticFrame

POSES = list(POSE_PARALLAXES)


def detect_face(rgb):
    face = SyntheticFrame(POSE_PARALLAXES[POSES[rgb[0, 0, 0]]]).create_face()
    return Result("attack", 0.0, THRESHOLD, face.box, landmarks=face.landmarks)


def run_session(scores, frame_count=100, detect=detect_face):
    """Return the session and copies of the frames that it scored. All frames share one buffer."""
    scored_frames = []

    def predict(rgb):
        scored_frames.append(rgb.copy())
        return Result("bona_fide", scores[len(scored_frames) - 1], THRESHOLD)

    session = Session(SessionMachine(TABLE_CHALLENGE, THRESHOLD, THRESHOLD), detect, predict)
    buffer = np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8)
    instructions = ["center"] * 4  # The subject reacts after four frames.
    for frame_index in range(frame_count):
        buffer[0, 0, :2] = POSES.index(instructions[-4]), frame_index
        instructions.append(session.update(buffer, frame_index / 8).instruction or "center")
    return session, scored_frames


def test_reference_image_is_copy_of_highest_scoring_frame():
    scores = (0.6, 0.7, 0.95, 0.2, 0.8, 0.9)
    session, scored_frames = run_session(scores)
    assert (session.state.status, session.scores) == ("passed", scores)
    np.testing.assert_array_equal(session.reference_image, scored_frames[2])


@pytest.mark.parametrize("score", [0.1, None])
def test_failed_session_has_no_reference_image(score):
    session, _ = run_session([0.99] + [score] * 5)
    assert session.state.reason == "attack"
    assert session.reference_image is None


def test_export_that_ignores_detection_flag_runs_network_once_per_frame():
    def detect_and_score(rgb):
        return dataclasses.replace(detect_face(rgb), verdict="bona_fide", score=0.75)

    session, scored_frames = run_session([], detect=detect_and_score)
    assert (session.state.status, session.scores, scored_frames) == ("passed", (0.75,) * 6, [])


def test_running_and_expired_sessions_have_no_reference_image():
    session, scored_frames = run_session([0.9] * 6, frame_count=12)
    assert len(scored_frames) == 2
    assert session.reference_image is None
    assert session.expire().status == "expired"
    assert session.reference_image is None
