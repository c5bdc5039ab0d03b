"""The random sequence of head poses that a liveness session requests."""

from __future__ import annotations

import itertools
import random
import secrets
from dataclasses import dataclass
from typing import Literal

Pose = Literal["center", "turn_left", "turn_right"]  # Left and right are the subject's own.

TURNS: tuple[Pose, ...] = ("turn_left", "turn_right")
MOVE_COUNT = 6
HOLD_SECONDS = (0.0, 0.3)
# The earliest valid move after a long hold is no earlier than the latest valid move after a short one.
LONG_HOLD_SECONDS = (2.3, 2.6)
END_STEP_SCORE_COUNT = 2  # For the first and the last step. Any other step at the center has one score.


@dataclass(frozen=True)
class Step:
    """Move to `pose`, and stay there for `hold_seconds`.

    Attributes:
        score_offsets: Ascending seconds since the start of the hold at which the passive model scores a frame.
    """

    pose: Pose
    hold_seconds: float
    score_offsets: tuple[float, ...] = ()


@dataclass(frozen=True)
class Challenge:
    """`steps` start and end at the center. `penalty_steps` are appended after the first mistake."""

    steps: tuple[Step, ...]
    penalty_steps: tuple[Step, ...]


def list_pose_sequences() -> list[tuple[Pose, ...]]:
    """Return every sequence of `MOVE_COUNT` moves from center to center with both turns and a center in between.

    Two sweeps with a pause between them are excluded, because a loop of an ordinary head-turn clip resembles them.
    """
    poses: tuple[Pose, ...] = ("center", *TURNS)
    sequences: list[tuple[Pose, ...]] = [
        ("center", *inner_poses, "center")
        for inner_poses in itertools.product(poses, repeat=MOVE_COUNT - 1)
        if set(inner_poses) == set(poses) and inner_poses[len(inner_poses) // 2] != "center"
    ]
    return [sequence for sequence in sequences if all(a != b for a, b in itertools.pairwise(sequence))]


POSE_SEQUENCES = list_pose_sequences()


def generate_challenge(rng: random.Random | None = None) -> Challenge:
    """Sample a challenge. `rng` defaults to the operating system's secure generator; seed one only in tests."""
    rng = rng or secrets.SystemRandom()
    penalty_poses: tuple[Pose, ...] = (rng.choice(TURNS), "center", rng.choice(TURNS), "center")
    return Challenge(_generate_steps(rng.choice(POSE_SEQUENCES), rng), _generate_steps(penalty_poses, rng))


def _generate_steps(poses: tuple[Pose, ...], rng: random.Random) -> tuple[Step, ...]:
    long_hold_index = rng.randrange(len(poses) - 1)  # Never the last step: no move follows that could be early.
    steps = []
    for index, pose in enumerate(poses):
        hold_seconds = rng.uniform(*(LONG_HOLD_SECONDS if index == long_hold_index else HOLD_SECONDS))
        score_count = 0 if pose != "center" else END_STEP_SCORE_COUNT if index in (0, len(poses) - 1) else 1
        steps.append(Step(pose, hold_seconds, tuple(sorted(rng.uniform(0, hold_seconds) for _ in range(score_count)))))
    return tuple(steps)
