import dataclasses
import itertools
import math
import random

import numpy as np
import pytest

from padtf.errors import ConfigurationError
from padtf.runtime.aggregation import MIN_CLIP_FRAMES
from padtf.runtime.challenge import HOLD_SECONDS, LONG_HOLD_SECONDS, POSE_SEQUENCES, generate_challenge
from padtf.runtime.observation import Face, Observation, compute_signature, compute_signature_distance
from padtf.runtime.session_machine import (
    MAX_CONSECUTIVE_DISTANCE,
    MIN_RESPONSE_SECONDS,
    RESPONSE_TIMEOUT_SECONDS,
    SessionMachine,
)
from tests.runtime.session_helpers import TABLE_CHALLENGE, MachineDriver, SyntheticFrame, format_state, read_cases

CASES = read_cases()
# Millimeters: x to the image's right, y down, z toward the camera.
HEAD_LANDMARKS = np.array([[-31, 0, 0], [31, 0, 0], [0, 35, 28], [-25, 68, 0], [25, 68, 0]], float)


def compute_parallax(landmarks):
    return Face((0, 0, 1, 1), landmarks, np.ones(1)).parallax


@pytest.mark.parametrize("name", CASES)
def test_machine_matches_case_table(name):
    driver = MachineDriver()
    for row_index, (frames, expected) in enumerate(CASES[name]):
        states = [driver.send_frame(frame) for frame in frames]
        assert format_state(states[-1], len(driver.machine.scores)) == expected, f"row {row_index}"


def test_parallax_is_positive_for_turn_to_subjects_own_left():
    # The subject faces the camera, so their own left is the unmirrored image's right, and the nose rotates toward +x.
    yaw = math.radians(30)
    projection = np.array([[math.cos(yaw), 0], [0, 1], [math.sin(yaw), 0]])
    assert compute_parallax(HEAD_LANDMARKS @ projection) == pytest.approx(28 / 62 * math.tan(yaw))


def test_parallax_matches_linear_solver_and_is_affine_invariant():
    rng = np.random.default_rng(0)
    for _ in range(100):
        landmarks = HEAD_LANDMARKS[:, :2] + rng.normal(0, 5, (5, 2))
        eyes, mouth = landmarks[:2].mean(0), landmarks[3:].mean(0)
        expected, _ = np.linalg.solve(np.stack([landmarks[1] - landmarks[0], mouth - eyes], 1), landmarks[2] - eyes)
        assert compute_parallax(landmarks) == pytest.approx(expected)
        assert compute_parallax(landmarks @ rng.normal(size=(2, 2)) + rng.normal(0, 99, 2)) == pytest.approx(expected)


def test_degenerate_landmarks_are_not_tracked():
    driver, face = MachineDriver(), SyntheticFrame(0).create_face()
    for _ in range(9):
        driver.send_frame(SyntheticFrame(0))
    face = dataclasses.replace(face, landmarks=np.zeros((5, 2)))
    states = [driver.machine.update(Observation(2 + index / 8, None, face), lambda: 1.0) for index in range(9)]
    assert states[-1].reason == "face_lost"


def test_signature_ignores_exposure_translation_and_channel_layout():
    rng = np.random.default_rng(0)
    image, other_image = rng.integers(40, 120, (2, 5, 5, 3), np.uint8).repeat(64, 1).repeat(64, 2)
    box = (100, 100, 200, 200)
    signature = compute_signature(image, box)
    assert compute_signature_distance(compute_signature(2 * image, box), signature) < 0.01
    np.testing.assert_allclose(compute_signature(image[:, 30:], (70, 100, 170, 200)), signature)
    np.testing.assert_allclose(compute_signature(np.dstack([image, image[..., 0]]), box), signature)
    gray = image[..., 0]
    np.testing.assert_allclose(compute_signature(gray, box), compute_signature(np.dstack([gray] * 3), box), atol=1e-9)
    assert compute_signature_distance(compute_signature(other_image, box), signature) > MAX_CONSECUTIVE_DISTANCE


def test_generated_challenges_cover_all_sequences_and_satisfy_invariants():
    challenges = [generate_challenge(random.Random(seed)) for seed in range(300)]
    assert {tuple(step.pose for step in challenge.steps) for challenge in challenges} == set(POSE_SEQUENCES)
    for challenge in challenges:
        steps = challenge.steps + challenge.penalty_steps
        assert all(first.pose != second.pose for first, second in itertools.pairwise(steps))
        assert sum(step.hold_seconds >= LONG_HOLD_SECONDS[0] for step in challenge.steps[:-1]) == 1
        assert sum(len(step.score_offsets) for step in challenge.steps) >= MIN_CLIP_FRAMES


def test_no_move_time_fits_both_short_and_long_holds():
    latest_after_short_hold = HOLD_SECONDS[1] + RESPONSE_TIMEOUT_SECONDS
    assert LONG_HOLD_SECONDS[0] + MIN_RESPONSE_SECONDS >= latest_after_short_hold


def test_default_challenge_does_not_depend_on_global_seed():
    challenges = []
    for _ in range(2):
        random.seed(0)
        challenges.append(generate_challenge())
    assert challenges[0] != challenges[1]


@pytest.mark.parametrize("frame_rate", [5, 12, 30])
def test_compliant_subject_passes_and_only_few_frontal_frames_are_scored(frame_rate):
    for seed in range(10):
        rng = random.Random(seed)
        driver = MachineDriver(generate_challenge(rng))
        assert driver.follow_instructions(rng, frame_rate).status == "passed"
        scored_frames = [new[1] for old, new in itertools.pairwise(driver.history) if new[3] > old[3]]
        assert MIN_CLIP_FRAMES <= len(scored_frames) <= 6
        assert all(abs(frame.parallax) < 0.15 for frame in scored_frames)


@pytest.mark.parametrize(
    "get_changes",
    [
        pytest.param(lambda frame: {"parallax": -frame.parallax}, id="mirrored"),
        pytest.param(lambda frame: {"parallax": frame.parallax / 4}, id="bent_print"),
        pytest.param(lambda frame: {"width": 1 - 1.2 * abs(frame.parallax)}, id="steeply_rotated_photo"),
        pytest.param(lambda frame: {"score": 0.4}, id="passive_attack"),
        pytest.param(lambda frame: {"appearance": 90 * (abs(frame.parallax) > 0.2)}, id="other_face_turns"),
    ],
)
def test_attack_that_follows_instructions_fails(get_changes):
    for seed in range(10):
        rng = random.Random(seed)
        driver = MachineDriver(generate_challenge(rng))
        state = driver.follow_instructions(rng, 10, lambda frame: dataclasses.replace(frame, **get_changes(frame)))
        assert state.status == "failed"
        assert not state


def test_session_fails_if_no_frame_reaches_frame_threshold():
    assert MachineDriver(frame_threshold=0.95).follow_instructions(random.Random(0), 10).reason == "attack"


def test_steady_sweeps_rarely_pass():
    rng, pass_count = random.Random(0), 0
    for _ in range(200):
        driver, period = MachineDriver(generate_challenge(rng)), rng.uniform(2, 9)
        while driver.machine.state.status == "running":
            phase = 2 * math.pi * max(0, driver.timestamp - 1) / period
            driver.send_frame(SyntheticFrame(0.4 * math.sin(phase), interval=0.2))
        pass_count += bool(driver.machine.state)
    assert pass_count <= 2


@pytest.mark.parametrize("timestamp", [0.5, math.nan, math.inf])
def test_invalid_timestamp_is_rejected_without_changing_state(timestamp):
    driver = MachineDriver()
    for _ in range(9):
        driver.send_frame(SyntheticFrame(0))
    with pytest.raises(ConfigurationError, match="timestamp"):
        driver.machine.update(Observation(timestamp, "no_face", None), lambda: 1.0)
    assert driver.follow_instructions(random.Random(0), 10).status == "passed"


@pytest.mark.parametrize("timeout_seconds", [0, -1, math.nan, math.inf])
def test_invalid_timeout_is_rejected(timeout_seconds):
    with pytest.raises(ConfigurationError, match="timeout_seconds"):
        SessionMachine(TABLE_CHALLENGE, 0.5, 0.5, timeout_seconds)


def test_expire_ends_only_running_sessions():
    driver = MachineDriver()
    driver.follow_instructions(random.Random(0), 10)
    assert driver.machine.expire().status == "passed"
    assert MachineDriver().machine.expire().status == "expired"
