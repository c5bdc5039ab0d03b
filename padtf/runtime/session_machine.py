"""The rules of a liveness session, as a deterministic state machine without pixels, a clock or a random generator.

`SessionMachine` in android/ implements the same rules, and both pass tests/runtime/session_cases.csv.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Literal

from padtf.errors import ConfigurationError
from padtf.runtime.aggregation import MIN_CLIP_FRAMES, MIN_TRACKING_IOU, aggregate_scores, compute_iou
from padtf.runtime.challenge import TURNS, Challenge, Pose
from padtf.runtime.observation import Face, Observation, compute_signature_distance

Status = Literal["running", "passed", "failed", "expired"]

DEFAULT_TIMEOUT_SECONDS = 45.0
POSITIONING_SECONDS = 0.3  # How long a frontal face must be steady before the challenge starts.
MIN_RESPONSE_SECONDS = 0.3  # A move that is sooner after its instruction was not a reaction to it.
RESPONSE_TIMEOUT_SECONDS = 2.3  # From an instruction until the previous pose is left.
CROSSING_TIMEOUT_SECONDS = 3.3  # From an instruction until the opposite side is reached.
RECOVERY_TIMEOUT_SECONDS = 4.0  # From a mistake until the requested pose is reached.
TRACKING_TIMEOUT_SECONDS = 1.5  # The longest interval without a tracked face, whether or not frames arrive.
MAX_MISTAKES = 1
# Of the box's height when it was last too close. Just inside that limit, the passive model has little scene to score.
MOVE_BACK_SCALE = 0.75
MIN_VIOLATION_SECONDS = 0.12  # How long a wrong pose must persist to be a mistake. Less may be landmark noise.
MAX_IGNORED_VIOLATIONS = 3  # Without a limit, a recording that alternates poses frame by frame matches any of them.
MAX_HOLD_INCREMENT_SECONDS = 0.25  # What one frame adds to a hold, so that withheld frames do not complete it.

# In units of `Face.parallax`. All but the first are relative to the subject's frontal baseline.
MAX_BASELINE_PARALLAX = 0.15
MIN_TURN_PARALLAX = 0.2
MAX_CENTER_PARALLAX = 0.12  # Between this and MIN_TURN_PARALLAX the previous pose persists.
MIN_PARALLAX_RANGE = 0.36  # Between the medians of the left and the right turns.
# MTCNN reports some parallax on a steeply rotated photo too, but with more foreshortening than a head has.
MIN_PARALLAX_PER_FORESHORTENING = 1.0
MIN_FRONTAL_ASPECT_RATIO = 0.8  # A floor, so that a photo that is already rotated at the center gains nothing.

# In units of `compute_signature_distance`.
MAX_POSITIONING_DISTANCE = 0.04  # A camera that has just started is still adjusting its exposure.
MAX_CONSECUTIVE_DISTANCE = 0.08
MAX_FRONTAL_DISTANCE = 0.07  # From the previous scored frame.
MAX_DRIFT_DISTANCE = 0.14  # From the frame at the start of the challenge. It limits a slow cross-fade.

# By `Observation.issue`.
GUIDANCE = {
    "no_face": "show_face",
    "multiple_faces": "one_face",
    "too_small": "move_closer",
    "too_dark": "more_light",
    "cut_off": "center_face",
    "too_close": "move_back",
}


@dataclass(frozen=True)
class SessionState:
    """The state after a frame. It contains no score and no later step.

    Attributes:
        instruction: The pose to move to or to keep. None once the session has ended.
        guidance: What to correct: a value of `GUIDANCE`, "hold_still", "face_camera" or "turn_less".
        reason: Why the session failed: "moved_early", "moved_late", "wrong_direction", "face_lost", "multiple_faces",
            "face_changed", "flat_face" or "attack". It names the check to evade, so keep it from the client.
        progress: The fraction of the steps that are complete. A mistake adds steps.
        is_holding: Whether the requested pose has been reached.
    """

    status: Status = "running"
    instruction: Pose | None = "center"
    guidance: str | None = None
    reason: str | None = None
    progress: float = 0.0
    is_holding: bool = False

    def __bool__(self) -> bool:
        return self.status == "passed"


class SessionMachine:
    """Positions the subject, runs `challenge`, and reaches one final state.

    Attributes:
        scores: The passive scores so far.
    """

    def __init__(
        self,
        challenge: Challenge,
        frame_threshold: float,
        video_threshold: float,
        timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        if not 0 < timeout_seconds < math.inf:
            raise ConfigurationError(f"timeout_seconds must be positive and finite, not {timeout_seconds!r}")
        self.state = SessionState()
        self.scores: list[float] = []
        self._steps, self._penalty_steps = challenge.steps, challenge.penalty_steps
        self._frame_threshold, self._video_threshold = frame_threshold, video_threshold
        self._timeout_seconds = timeout_seconds
        self._deadline = math.inf
        self._timestamp = -math.inf

        self._positioning_start = 0.0
        self._positioning_faces: list[Face] = []
        self._max_face_height = math.inf
        self._baseline = 0.0
        self._frontal_face: Face | None = None  # Set when the challenge starts.
        self._last_scored_face: Face | None = None
        self._last_face: Face | None = None
        self._last_face_timestamp = -math.inf
        self._is_last_face_skipped = False
        self._pose: Pose = "center"

        self._step_index = 0
        self._move_start = 0.0
        self._move_deadline = math.inf
        self._held_seconds: float | None = None  # None until the requested pose is reached.
        self._step_score_count = 0
        self._parallaxes: defaultdict[Pose, list[float]] = defaultdict(list)
        self._aspect_ratios: defaultdict[Pose, list[float]] = defaultdict(list)
        self._violation_start = math.inf
        self._violation_count = 0
        self._mistake_count = 0
        self._is_recovering = False

    def update(self, observation: Observation, compute_score: Callable[[], float]) -> SessionState:
        """Advance by one frame. `compute_score` returns its passive score, and is called on a few frontal frames."""
        if self.state.status != "running":
            return self.state
        timestamp = observation.timestamp
        if not math.isfinite(timestamp) or timestamp < self._timestamp:
            raise ConfigurationError(
                f"timestamp must be finite and must not decrease: got {timestamp} after {self._timestamp}"
            )
        self._timestamp = timestamp
        self._deadline = min(self._deadline, timestamp + self._timeout_seconds)
        if timestamp > self._deadline:
            return self.expire()
        if self._frontal_face is None:
            self.state = self._update_positioning(observation)
        else:
            self.state = self._update_challenge(observation, self._frontal_face, compute_score)
        return self.state

    def expire(self) -> SessionState:
        """End a running session as expired, such as when frames have stopped arriving."""
        if self.state.status == "running":
            self.state = self._create_final_state("expired")
        return self.state

    def _update_positioning(self, observation: Observation) -> SessionState:
        face, issue, faces = observation.face, observation.issue, self._positioning_faces
        if face is not None:
            face_height = face.box[3] - face.box[1]
            if issue == "too_close":
                self._max_face_height = MOVE_BACK_SCALE * face_height
            elif face_height > self._max_face_height:
                issue = "too_close"
        if face is None or issue or not abs(face.parallax) <= MAX_BASELINE_PARALLAX:
            faces.clear()
            return SessionState(guidance=_get_guidance(issue) or "face_camera")
        is_steady = bool(faces) and _is_same_face(face, faces[0], MAX_POSITIONING_DISTANCE)
        if not is_steady or self._is_tracking_timed_out():
            faces.clear()
            self._positioning_start = self._timestamp
        faces.append(face)
        self._last_face, self._last_face_timestamp = face, self._timestamp
        if self._timestamp - self._positioning_start >= POSITIONING_SECONDS:
            self._baseline = median(each_face.parallax for each_face in faces)
            self._frontal_face, self._held_seconds = face, 0.0
        return self._create_running_state(None)

    def _update_challenge(
        self, observation: Observation, frontal_face: Face, compute_score: Callable[[], float]
    ) -> SessionState:
        face, issue = observation.face, observation.issue
        if self._is_tracking_timed_out():
            return self._create_final_state("failed", "multiple_faces" if issue == "multiple_faces" else "face_lost")
        if face is None or not math.isfinite(face.parallax):
            is_profile = issue == "no_face" and self._pose != "center"
            return self._create_running_state("turn_less" if is_profile else _get_guidance(issue))
        # The last tracked face is compared, so that frames without a face do not hide a cut. At a low frame rate, a
        # face that returns to the center is closer to the frontal face.
        tracked_faces = (self._last_face or frontal_face, frontal_face)
        if not any(_is_same_face(face, other, MAX_CONSECUTIVE_DISTANCE) for other in tracked_faces):
            # One such frame may be a detector error. It counts for nothing.
            if self._is_last_face_skipped:
                return self._create_final_state("failed", "face_changed")
            self._is_last_face_skipped = True
            return self._create_running_state(None)
        self._is_last_face_skipped = False
        interval_seconds = self._timestamp - self._last_face_timestamp
        self._last_face, self._last_face_timestamp = face, self._timestamp
        parallax = face.parallax - self._baseline
        self._pose = _classify_pose(parallax, self._pose)
        self._parallaxes[self._pose].append(parallax)
        self._aspect_ratios[self._pose].append(face.aspect_ratio)

        if mistake := self._detect_mistake():
            self._mistake_count += 1
            if self._mistake_count > MAX_MISTAKES:
                return self._create_final_state("failed", mistake)
            self._steps += self._penalty_steps
            self._start_move(RECOVERY_TIMEOUT_SECONDS)
            self._is_recovering = True

        step = self._steps[self._step_index]
        guidance = _get_guidance(issue) if step.pose == "center" else None  # Only frontal frames are scored.
        if self._pose != step.pose:
            if self._pose == "center":  # Halfway from one side to the other, or still at the start of a turn.
                self._extend_deadline_if_crossing()
            return self._create_running_state(guidance)
        held_seconds = self._held_seconds or 0.0
        if not guidance:
            held_seconds += min(interval_seconds, MAX_HOLD_INCREMENT_SECONDS)
        self._held_seconds, self._is_recovering = held_seconds, False
        pending_offsets = step.score_offsets[self._step_score_count :]
        if pending_offsets and held_seconds >= pending_offsets[0] and not issue:
            if not (
                _compute_distance(face, self._last_scored_face or frontal_face) <= MAX_FRONTAL_DISTANCE
                and _compute_distance(face, frontal_face) <= MAX_DRIFT_DISTANCE
            ):
                return self._create_final_state("failed", "face_changed")
            self._last_scored_face = face
            score = compute_score()
            self.scores.append(score if score >= 0 else 0.0)  # NaN counts as an attack.
            self._step_score_count += 1
        if held_seconds < step.hold_seconds or self._step_score_count < len(step.score_offsets):
            return self._create_running_state(guidance)

        self._step_index += 1
        if self._step_index == len(self._steps):
            return self._decide_result()
        self._start_move(RESPONSE_TIMEOUT_SECONDS)
        self._step_score_count = 0
        return self._create_running_state(None)

    def _start_move(self, timeout_seconds: float) -> None:
        self._move_start, self._move_deadline = self._timestamp, self._timestamp + timeout_seconds
        self._held_seconds, self._violation_start = None, math.inf

    def _extend_deadline_if_crossing(self) -> None:
        if self._steps[self._step_index - 1].pose != "center":
            self._move_deadline = max(self._move_deadline, self._move_start + CROSSING_TIMEOUT_SECONDS)

    def _detect_mistake(self) -> str | None:
        source, target = self._steps[self._step_index - 1].pose, self._steps[self._step_index].pose
        if self._held_seconds is not None:
            mistake, is_violation = "moved_early", self._pose != target
        elif self._timestamp > self._move_deadline:
            return "moved_late"
        elif self._is_recovering:
            return None
        elif self._pose != source and self._timestamp - self._move_start < MIN_RESPONSE_SECONDS:
            return "moved_early"
        else:
            mistake, is_violation = "wrong_direction", self._pose not in (source, "center", target)
        if not is_violation:
            self._violation_start = math.inf
            return None
        if self._violation_start == math.inf:
            self._violation_start, self._violation_count = self._timestamp, self._violation_count + 1
        is_persistent = self._timestamp - self._violation_start >= MIN_VIOLATION_SECONDS
        return mistake if is_persistent or self._violation_count > MAX_IGNORED_VIOLATIONS else None

    def _is_tracking_timed_out(self) -> bool:
        return self._timestamp - self._last_face_timestamp > TRACKING_TIMEOUT_SECONDS

    def _is_solid(self) -> bool:
        if not all(self._parallaxes[pose] for pose in ("center", *TURNS)):
            return False
        parallaxes = {pose: abs(median(self._parallaxes[pose])) for pose in TURNS}
        frontal_ratio = max(median(self._aspect_ratios["center"]), MIN_FRONTAL_ASPECT_RATIO)
        foreshortenings = {pose: 1 - median(self._aspect_ratios[pose]) / frontal_ratio for pose in TURNS}
        return sum(parallaxes.values()) >= MIN_PARALLAX_RANGE and all(
            parallaxes[pose] >= MIN_PARALLAX_PER_FORESHORTENING * foreshortenings[pose] for pose in TURNS
        )

    def _decide_result(self) -> SessionState:
        if not self._is_solid():
            return self._create_final_state("failed", "flat_face")
        if (
            len(self.scores) >= MIN_CLIP_FRAMES
            and aggregate_scores(self.scores) >= self._video_threshold
            and max(self.scores) >= self._frame_threshold  # The reference image must be bona fide by itself.
        ):
            return self._create_final_state("passed")
        return self._create_final_state("failed", "attack")

    def _create_running_state(self, guidance: str | None) -> SessionState:
        pose, progress = self._steps[self._step_index].pose, self._step_index / len(self._steps)
        return SessionState("running", pose, guidance, None, progress, self._held_seconds is not None)

    def _create_final_state(self, status: Status, reason: str | None = None) -> SessionState:
        return SessionState(status, None, None, reason, self._step_index / len(self._steps))


def _compute_distance(first: Face, second: Face) -> float:
    return compute_signature_distance(first.signature, second.signature)


def _is_same_face(first: Face, second: Face, max_distance: float) -> bool:
    return compute_iou(first.box, second.box) >= MIN_TRACKING_IOU and _compute_distance(first, second) <= max_distance


def _classify_pose(parallax: float, previous_pose: Pose) -> Pose:
    turn: Pose = "turn_left" if parallax > 0 else "turn_right"
    is_turned = abs(parallax) >= MIN_TURN_PARALLAX or (abs(parallax) > MAX_CENTER_PARALLAX and previous_pose == turn)
    return turn if is_turned else "center"


def _get_guidance(issue: str | None) -> str | None:
    return GUIDANCE.get(issue, "hold_still") if issue else None
