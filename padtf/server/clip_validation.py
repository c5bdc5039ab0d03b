"""Rejects a recorded clip that would be useless as training data, before the recorder stores it."""

from __future__ import annotations

import numpy as np

from padtf.errors import MediaError
from padtf.media.video import Video
from padtf.runtime.model import ExportedModel
from padtf.runtime.observation import is_dark_frame

SAMPLED_FRAME_COUNT = 8
MIN_DURATION_FRACTION = 0.75
MAX_FRAME_SECONDS = 0.5  # `prepare` takes two frames per second, so a frame that lasts longer is a stall.


def validate_clip(video: Video, model: ExportedModel, expected_seconds: float) -> None:
    """Raise `MediaError` if `video` is much shorter than `expected_seconds`, or if most frames lack a single face."""
    seconds = float(np.minimum(video.durations, MAX_FRAME_SECONDS).sum())
    if seconds < MIN_DURATION_FRACTION * expected_seconds:
        raise MediaError(
            f"the clip has {seconds:.1f} s of video, expected {expected_seconds:g} s: "
            "close other programs, and record again"
        )
    indices = set(np.linspace(0, video.frame_count - 1, SAMPLED_FRAME_COUNT, dtype=int).tolist())
    problems = []
    for _, rgb in video.read_frames(indices):
        verdict = model.detect_face(rgb).verdict
        if verdict == "multiple_faces":
            problems.append("more than one face: keep others out of view")
        elif verdict == "no_face":
            problems.append("no face: add light" if is_dark_frame(rgb) else "no face: keep one in view")
    if 2 * len(problems) > len(indices):
        raise MediaError(f"most of the clip shows {max(problems, key=problems.count)}, and record again")
