"""The `Result` of a prediction, and the position of its score map in the upright frame."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from padtf.geometry import View

# The model's `verdict` and `reason` outputs are indices into these tuples.
VERDICTS = ("no_face", "multiple_faces", "low_quality", "attack", "bona_fide")
REASONS = (None, "too_small", "too_dark", "cut_off", "no_match", "rig_mismatch", "too_close", "too_blurred")

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Result:
    """The prediction for an image, a video or a stream. It is truthy only if `verdict` is `bona_fide`.

    Attributes:
        verdict: One of `VERDICTS`.
        score: From 0 (attack) to 1 (bona fide), or None for a failure to acquire.
        threshold: The minimum `score` for `bona_fide`.
        box: The face's (x1, y1, x2, y2) in pixels of the upright frame.
        reason: The cause of a `low_quality` verdict.
        map: A 14x14 score map, on the scale of `score`.
        landmarks: The facial landmarks as (x, y) rows, eyes first.
        cues: The score of each branch of the model. Empty if `score` is None.
        map_box: The region that `map` covers. None means the aligned face crop.
        boxes: For `multiple_faces`, the two largest boxes in descending order of size.
        frame: For a video, the index of the frame that `box`, `map` and `cues` describe.
        frame_time: The time of `frame` in seconds, relative to the first frame.
    """

    verdict: str
    score: float | None
    threshold: float
    box: Box | None = None
    reason: str | None = None
    map: np.ndarray | None = field(default=None, repr=False, compare=False)
    landmarks: np.ndarray | None = field(default=None, repr=False, compare=False)
    cues: dict[str, float] = field(default_factory=dict, hash=False)
    map_box: Box | None = field(default=None, repr=False)
    boxes: tuple[Box, ...] = ()
    frame: int | None = field(default=None, repr=False, compare=False)
    frame_time: float | None = field(default=None, repr=False, compare=False)

    def __bool__(self) -> bool:
        return self.verdict == "bona_fide"

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to JSON-serializable values.

        Returns:
            A dict with rounded boxes. It omits `map` and `landmarks`, so nothing in it depicts the face.
        """
        return {
            "verdict": self.verdict,
            "score": self.score,
            "threshold": self.threshold,
            "box": self.box and [round(value) for value in self.box],
            "reason": self.reason,
            "cues": dict(self.cues),
            "boxes": [[round(value) for value in box] for box in self.boxes],
            "frame_index": self.frame,
            "frame_time": self.frame_time,
        }

    def to_json(self) -> str:
        """Return `to_dict()` as one line of JSON."""
        return json.dumps(self.to_dict())


def classify_score(score: float, threshold: float) -> str:
    return "bona_fide" if score >= threshold else "attack"


def compute_map_transform(result: Result, face_view: View) -> np.ndarray | None:
    """Return the 2x3 affine matrix from the map's unit square to frame coordinates, or None if there is no map.

    Pixel centers are at half-integer coordinates.
    """
    if result.map is None:
        return None
    if result.map_box is not None:
        x1, y1, x2, y2 = result.map_box
        return np.array([[x2 - x1, 0, x1], [0, y2 - y1, y1]]) if x2 > x1 and y2 > y1 else None
    if result.landmarks is None:
        return None
    # With points as complex numbers, rotation and scaling are one multiplication.
    frame_eyes, crop_eyes = (
        [complex(x + 0.5, y + 0.5) for x, y in eyes] for eyes in (result.landmarks[:2].tolist(), face_view.eyes)
    )
    similarity = (frame_eyes[1] - frame_eyes[0]) / (crop_eyes[1] - crop_eyes[0])
    translation = frame_eyes[0] - similarity * crop_eyes[0]
    columns = np.array([similarity * face_view.size, 1j * similarity * face_view.size, translation])
    return np.array([columns.real, columns.imag]) if similarity else None
