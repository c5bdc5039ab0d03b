"""Synthetic observations, and the table of cases that the Python and Kotlin state machines share.

Each row of session_cases.csv is `frame_count` equal frames and the expected state after the last of them. `frame` holds
keywords of `SyntheticFrame`, or `include=CASE` for all frames of an earlier case.
"""

import csv
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from padtf.runtime.challenge import Challenge, Step
from padtf.runtime.observation import Face, Observation
from padtf.runtime.session_machine import SessionMachine

THRESHOLD = 0.5
POSE_PARALLAXES = {"center": 0.0, "turn_left": 0.35, "turn_right": -0.35}
CENTER_STEP = Step("center", 0.5, (0.0, 0.25))
TABLE_CHALLENGE = Challenge(
    (CENTER_STEP, Step("turn_left", 0.5), Step("turn_right", 0.5), CENTER_STEP, Step("turn_left", 2.0), CENTER_STEP),
    (Step("turn_right", 0.5), CENTER_STEP),
)


@dataclass(frozen=True)
class SyntheticFrame:
    parallax: float | None = None  # None: no tracked face.
    issue: str | None = None
    appearance: float = 0.0  # The angle of a two-dimensional signature, in degrees.
    left: float = 0.0  # Of the box, which is 100 pixels wide.
    height: float = 100.0  # Of the box.
    width: float = 1.0  # The horizontal scale of the landmarks.
    score: float = 0.9
    interval: float = 0.125  # Seconds since the previous frame.

    def create_face(self):
        if self.parallax is None:
            return None
        landmarks = np.array([[30, 40], [70, 40], [50 + 40 * self.parallax, 60], [35, 80], [65, 80]], np.float32)
        landmarks[:, 0] *= self.width
        angle = math.radians(self.appearance)
        return Face(
            (self.left, 0, self.left + 100, self.height), landmarks, np.array([math.cos(angle), math.sin(angle)])
        )


class MachineDriver:
    """Feeds `SyntheticFrame`s to a machine, and records them with the resulting states."""

    def __init__(self, challenge=TABLE_CHALLENGE, frame_threshold=THRESHOLD):
        self.challenge, self.machine = challenge, SessionMachine(challenge, frame_threshold, THRESHOLD)
        self.timestamp = 0.0
        self.history = []

    def send_frame(self, frame):
        self.timestamp += frame.interval
        state = self.machine.update(Observation(self.timestamp, frame.issue, frame.create_face()), lambda: frame.score)
        self.history.append((self.timestamp, frame, state, len(self.machine.scores)))
        return state

    def follow_instructions(self, rng, frame_rate, modify_frame=lambda frame: frame):
        """Run to the end as a subject who reacts within 0.4 to 1.2 s."""
        state, pose, reaction_timestamp = self.machine.state, "center", 0.0
        while state.status == "running":
            if self.timestamp >= reaction_timestamp:
                pose = state.instruction
            frame = SyntheticFrame(POSE_PARALLAXES[pose] + rng.gauss(0, 0.02), interval=1 / frame_rate)
            previous_state, state = state, self.send_frame(modify_frame(frame))
            if state.instruction != previous_state.instruction:
                reaction_timestamp = self.timestamp + rng.uniform(0.4, 1.2)
        return state


def simulate_head_turn(rgb, landmarks, pose):
    """Wrap the face in `rgb` around an ellipsoid with a nose, and rotate that to `pose`."""
    yaw = 2 * POSE_PARALLAXES[pose]  # radians
    y, x = (np.indices(rgb.shape[:2]) - landmarks[2, ::-1, None, None]) / math.dist(*landmarks[:2])
    depth = 1.2 * np.sqrt(np.clip(1 - (x / 1.2) ** 2 - (y / 2) ** 2, 0, 1))
    depth += 0.5 * np.exp(-((x / 0.45) ** 2) - (y / 0.5) ** 2)
    rotated_x = x + depth * math.sin(yaw) - (1 - math.cos(yaw)) * x * np.exp(-((x / 1.5) ** 2))
    columns = [np.interp(x[0], row, np.arange(len(row))) for row in np.maximum.accumulate(rotated_x, 1)]
    return np.take_along_axis(rgb, np.round(columns).astype(int)[..., None], 1)


def read_cases():
    """Return, by case name, a list of (frames, expected fields)."""
    cases = {}
    with Path(__file__).with_name("session_cases.csv").open(encoding="utf-8", newline="") as file:
        for name, frame_count, description, *expected in list(csv.reader(file))[1:]:
            keywords = dict(item.split("=") for item in description.split())
            if "include" in keywords:
                frames = [frame for frames, _ in cases[keywords["include"]] for frame in frames]
            else:
                frames = [SyntheticFrame(**{k: v if k == "issue" else float(v) for k, v in keywords.items()})]
            cases.setdefault(name, []).append((frames * int(frame_count), expected))
    return cases


def format_state(state, score_count):
    return [state.status, state.instruction or "", state.guidance or "", state.reason or "", str(score_count)]
