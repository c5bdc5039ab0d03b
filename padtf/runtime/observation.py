"""What a liveness session measures on one frame: head yaw from the landmarks, and appearance for cut detection."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from padtf.runtime.results import Box, Result

SIGNATURE_SAMPLES = 32  # Sampled pixels per side.
SIGNATURE_BANDS = 4  # Horizontal bands, each with its own histogram. A turn moves pixels within a band.
SIGNATURE_BINS = 6  # Per color coordinate.
SIGNATURE_LENGTH = SIGNATURE_BANDS * SIGNATURE_BINS**3
LUMINANCE_OFFSET = 8.0  # Bounds the chroma noise of dark pixels.
SIGNATURE_SCALE = 2.0  # Side of the sampled square, in box heights: it includes the hair and some background.
MIN_FRAME_BRIGHTNESS = 28.0  # Mean level, of 255. Below it, a missing face is attributed to the light.
TRACKABLE_ISSUES = (None, "too_blurred", "too_close")  # With any other, the landmarks are missing or unreliable.


@dataclass(frozen=True, eq=False)
class Face:
    """A tracked face.

    Attributes:
        landmarks: Shape [5, 2]: the eyes, the nose and the mouth corners, the image's left first.
        signature: From `compute_signature`.
    """

    box: Box
    landmarks: np.ndarray = field(repr=False)
    signature: np.ndarray = field(repr=False)

    @cached_property
    def parallax(self) -> float:
        """x in `nose - eyes = x * (second eye - first eye) + y * (mouth - eyes)`, where eyes and mouth are midpoints.

        No affine map of a flat image changes it. It is positive when the nose moves to the image's right, which in an
        unmirrored frame is a turn to the subject's own left. It is NaN if the eyes and the mouth are collinear.
        """
        eye_axis, nose_offset = self._normalize_landmarks()
        return nose_offset / eye_axis if eye_axis else math.nan

    @cached_property
    def aspect_ratio(self) -> float:
        """The eye distance, perpendicular to the line from the eyes to the mouth, in lengths of that line."""
        return self._normalize_landmarks()[0]

    def _normalize_landmarks(self) -> tuple[float, float]:
        """Return the horizontal components of the eye axis and of the nose offset, in the face's coordinates."""
        first_eye, second_eye, nose, first_corner, second_corner = (complex(*xy) for xy in self.landmarks.tolist())
        eyes = (first_eye + second_eye) / 2
        down = (first_corner + second_corner) / 2 - eyes
        # A complex division removes rotation and scale.
        return (-((second_eye - first_eye) / down).imag, -((nose - eyes) / down).imag) if down else (0.0, 0.0)


@dataclass(frozen=True)
class Observation:
    """One frame of a session.

    Attributes:
        issue: None if the frame can be scored; else "no_face", "multiple_faces", or the reason for `low_quality`.
        face: None unless the frame has exactly one face with reliable landmarks.
    """

    timestamp: float
    issue: str | None
    face: Face | None


def create_observation(rgb: np.ndarray, detection: Result, timestamp: float) -> Observation:
    """Measure the frame `rgb`. The score of `detection` is ignored."""
    issue = detection.verdict if detection.verdict in ("no_face", "multiple_faces") else detection.reason
    if issue == "no_face" and is_dark_frame(rgb):
        issue = "too_dark"
    if issue not in TRACKABLE_ISSUES or detection.box is None or detection.landmarks is None:
        return Observation(timestamp, issue, None)
    return Observation(
        timestamp, issue, Face(detection.box, detection.landmarks, compute_signature(rgb, detection.box))
    )


def compute_signature(rgb: np.ndarray, box: Box) -> np.ndarray:
    """Return the square root of a normalized color histogram of the head. It does not depend on the exposure.

    It detects cuts. It is not a face embedding, and does not identify a person.
    """
    x1, y1, x2, y2 = box
    offsets = ((np.arange(SIGNATURE_SAMPLES) + 0.5) / SIGNATURE_SAMPLES - 0.5) * SIGNATURE_SCALE * (y2 - y1)
    rows = np.clip((y1 + y2) / 2 + offsets, 0, rgb.shape[0] - 1).astype(int)
    columns = np.clip((x1 + x2) / 2 + offsets, 0, rgb.shape[1] - 1).astype(int)
    samples = np.atleast_3d(rgb)[rows[:, None], columns, :3] * np.ones(3)  # The product broadcasts grayscale.
    red, green, blue = samples.reshape(SIGNATURE_BANDS, -1, 3).transpose(2, 0, 1)
    luminance = (red + green + blue) / 3 + LUMINANCE_OFFSET
    coordinates = np.stack(
        [luminance / (luminance + luminance.mean()), 0.5 + (red - green) / luminance, 0.5 + (blue - green) / luminance]
    )
    # Each pixel is split between the two nearest bins of each coordinate, so that noise changes the result smoothly.
    positions = coordinates.clip(0, 1)[..., None] * (SIGNATURE_BINS - 1)
    first, second, third = np.maximum(0, 1 - abs(positions - np.arange(SIGNATURE_BINS)))
    pair_weights = (first[..., None] * second[..., None, :]).reshape(SIGNATURE_BANDS, -1, SIGNATURE_BINS**2)
    return np.sqrt((pair_weights.mT @ third).ravel() / SIGNATURE_SAMPLES**2)


def compute_signature_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the squared Hellinger distance: 0 for equal histograms, and 1 for disjoint ones."""
    return 1.0 - float(first @ second)


def is_dark_frame(rgb: np.ndarray) -> bool:
    return bool(np.atleast_3d(rgb)[::16, ::16, :3].mean() < MIN_FRAME_BRIGHTNESS)
