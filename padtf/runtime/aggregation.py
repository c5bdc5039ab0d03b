"""Aggregates frame results into one result for a video or a live stream.

`Padtf.Stream` in android/ is a port of `Stream`. Both are tested with tests/runtime/stream_cases.csv.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from padtf.runtime.results import Box, Result, classify_score

DEFAULT_CLIP_FRAMES = 20  # frames per verdict, unless the export's metadata sets `clip_frames`
MIN_CLIP_FRAMES = 5
MIN_GAP_FRAMES = 3  # consecutive unusable frames; shorter runs are blinks
# A frame is a clear attack if its odds, score / (1 - score), are lower than the threshold's odds by this factor.
ATTACK_ODDS_RATIO = 3
MAX_MISSING_FRAMES = 20  # consecutive frames without a face that end a stream's attempt
MIN_TRACKING_IOU = 0.3  # intersection over union with the previous box; a lower value restarts tracking


def aggregate_scores(scores: Sequence[float]) -> float:
    """Return the video score for the frame `scores`.

    It is below a threshold if more than a quarter of `scores` are, or if a quarter are clear attacks, but never because
    of one frame. It uses order statistics: near a threshold of 0 or 1, one outlier would dominate a mean.
    """
    sorted_scores = sorted(scores)
    quartile_score = sorted_scores[max(2, math.ceil(len(scores) / 4)) - 1]
    odds_scaled_score = ATTACK_ODDS_RATIO * quartile_score / (1 + (ATTACK_ODDS_RATIO - 1) * quartile_score)
    above_quartile_score = sorted_scores[max(1, len(scores) // 4)]
    return float(np.float32(min(above_quartile_score, odds_scaled_score)))  # the model's thresholds are float32


def aggregate_video_results(frames: Sequence[Result], threshold: float) -> Result:
    """Return one result for the sampled `frames`. Its box, cues and map come from a frame with the same verdict."""
    if (failure := _find_failure_to_acquire(frames)) is not None:
        failed = next(frame for frame in frames if frame.score is None and (frame.verdict, frame.reason) == failure)
        result = Result(failed.verdict, None, threshold, reason=failed.reason, boxes=failed.boxes)
        return replace(result, frame=failed.frame, frame_time=failed.frame_time)
    scored_frames = sorted((frame for frame in frames if frame.score is not None), key=lambda frame: frame.score or 0)
    if len(scored_frames) < MIN_CLIP_FRAMES:
        return _build_pending_result(scored_frames[len(scored_frames) // 2], threshold)
    score = aggregate_scores([frame.score for frame in scored_frames if frame.score is not None])
    is_bona_fide = score >= threshold
    candidates = [frame for frame in scored_frames if _is_accepted(frame, threshold) == is_bona_fide] or scored_frames
    return _build_scored_result(candidates[len(candidates) // 2], score, threshold)


class Stream:
    """Applies the video rule to a sliding window of camera frames. Create one with `model.stream()`.

    An `attack` verdict is latched until the attempt ends: on `reset`, or after `MAX_MISSING_FRAMES` consecutive frames
    without a face.

    Args:
        threshold: The video threshold.
        window_size: The number of scored frames that a `bona_fide` verdict requires.
    """

    def __init__(self, threshold: float, window_size: int = DEFAULT_CLIP_FRAMES) -> None:
        self._threshold, self._window_size = threshold, window_size
        self.reset()

    def reset(self) -> None:
        """Start a new attempt. Call it when the camera pauses or the user changes."""
        # Only scored frames evict scores, so hiding or moving the face does not erase evidence of an attack.
        self._scores: deque[float] = deque(maxlen=self._window_size)
        self._recent_frames: deque[Result] = deque(maxlen=self._window_size)
        self._tracked_frame_count = 0  # scores that certainly belong to the face that is currently in view
        self._missing_frame_count = 0
        self._attack_score: float | None = None
        self._previous_box: Box | None = None

    def update(self, frame: Result) -> Result:
        """Add one frame to the window.

        Args:
            frame: The result of `model.predict` for the latest camera frame.

        Returns:
            The stream's current result. It is `low_quality` with the reason `too_few_frames` while the evidence is
            insufficient. A frame without a score keeps its verdict.
        """
        was_previous_rejected = bool(self._recent_frames) and not _is_accepted(self._recent_frames[-1], self._threshold)
        self._recent_frames.append(frame)
        self._missing_frame_count = self._missing_frame_count + 1 if frame.verdict == "no_face" else 0
        if frame.score is None:
            if self._missing_frame_count >= MAX_MISSING_FRAMES:
                self.reset()
            elif _find_failure_to_acquire(self._recent_frames):
                self._tracked_frame_count = 0
            return replace(frame, threshold=self._threshold)
        if self._previous_box and frame.box and compute_iou(self._previous_box, frame.box) < MIN_TRACKING_IOU:
            self._tracked_frame_count = 0
        self._previous_box = frame.box
        self._tracked_frame_count = min(self._tracked_frame_count + 1, self._window_size)
        self._scores.append(frame.score)
        # Pad with the maximum score, so that an attack is reported as soon as no future frame could change the verdict.
        padding = [1.0] * (self._window_size - len(self._scores))
        score = aggregate_scores([*self._scores, *padding])
        if self._attack_score is None and score < self._threshold:
            self._attack_score = score
        if self._attack_score is not None:
            return _build_scored_result(frame, self._attack_score, self._threshold)
        # One outlier is tolerated. Two consecutive rejected frames may be a photo that has replaced the face.
        is_rejected_twice = was_previous_rejected and not _is_accepted(frame, self._threshold)
        if self._tracked_frame_count < self._window_size or is_rejected_twice:
            return _build_pending_result(frame, self._threshold)
        return _build_scored_result(frame, score, self._threshold)


def _is_accepted(frame: Result, threshold: float) -> bool:
    return frame.score is not None and frame.score >= threshold


def _find_failure_to_acquire(frames: Sequence[Result]) -> tuple[str, str | None] | None:
    """Return (verdict, reason) if a quarter of `frames` have multiple faces or too many are unusable, else None.

    Too many is more than half, or a consecutive run of more than a quarter and at least `MIN_GAP_FRAMES`.
    """
    failure_counts = Counter((frame.verdict, frame.reason) for frame in frames if frame.score is None)
    if 4 * failure_counts["multiple_faces", None] >= len(frames):
        return "multiple_faces", None
    runs = itertools.groupby(frame.score is None for frame in frames)
    longest_gap = max(sum(run) for _, run in runs)
    has_long_gap = longest_gap >= MIN_GAP_FRAMES and 4 * longest_gap > len(frames)
    if 2 * failure_counts.total() > len(frames) or has_long_gap:
        return failure_counts.most_common(1)[0][0]
    return None


def _build_pending_result(frame: Result, threshold: float) -> Result:
    return replace(frame, verdict="low_quality", score=None, threshold=threshold, reason="too_few_frames", cues={})


def _build_scored_result(frame: Result, score: float, threshold: float) -> Result:
    """Return `frame` with the aggregate `score`. Its cues and map are dropped if they contradict the verdict."""
    if _is_accepted(frame, threshold) != (score >= threshold):
        frame = replace(frame, cues={}, map=None, map_box=None)
    return replace(frame, verdict=classify_score(score, threshold), score=score, threshold=threshold)


def compute_iou(first: Box, second: Box) -> float:
    """Return the intersection over union of two (x1, y1, x2, y2) boxes."""
    width = max(0.0, min(first[2], second[2]) - max(first[0], second[0]))
    height = max(0.0, min(first[3], second[3]) - max(first[1], second[1]))
    first_area, second_area = ((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (first, second))
    return width * height / (first_area + second_area - width * height)
