"""Detects frozen and spliced videos. Every frame is checked, so the result is independent of sampling."""

from __future__ import annotations

import itertools
import statistics

import numpy as np

THUMBNAIL_SIZE = 32  # width and height in pixels
FROZEN, DISCONTINUOUS = "frozen", "discontinuous"

_MIN_CONTRAST = 3  # standard deviation in gray levels; a frame below it is blank
_MIN_BRIGHTNESS = 12  # mean gray level
_MAX_HOLD_SECONDS = 0.5
_MAX_HOLD_FRACTION = 0.25  # of the video's duration
_CODEC_NOISE = 2  # gray levels, in any thumbnail pixel
_MAX_CODEC_DRIFT = 4  # gray levels by which a constant image varies over a low-bitrate video
_MAX_FROZEN_FRACTION = 0.75  # of the video's duration
_MAX_SHIFT = 2  # thumbnail pixels of camera motion that are compensated
_CUT_DISTANCE = 0.5  # always a cut
_SPIKE_DISTANCE = 0.1  # a cut if it is also _SPIKE_RATIO times the median distance within _SPIKE_RADIUS frames
_SPIKE_RATIO = 8
# A recording and a replay of it differ only this much, but so does a dropped frame. Only repeated spikes count.
_MINOR_SPIKE_DISTANCE = 0.01
_MAX_MINOR_SPIKES = 5
_MAX_SPIKE_RATE = 0.01  # per frame, which allows more in a long video
_SPIKE_RADIUS = 4
_BATCH_SIZE = 64  # frames, whose float32 copies fit the L2 cache
_EPSILON = 1e-6  # prevents division by zero


def find_defect(thumbnails: np.ndarray, durations: np.ndarray) -> tuple[str, int] | None:
    """Return (`FROZEN` or `DISCONTINUOUS`, frame index), or None if the video is one continuous capture.

    `thumbnails` is uint8 [frame, y, x]. `durations` is the display time of each frame in seconds.
    """
    longest_index = int(durations.argmax())
    if durations[longest_index] > max(_MAX_HOLD_SECONDS, _MAX_HOLD_FRACTION * durations.sum()):
        return FROZEN, min(longest_index, len(thumbnails) - 1)
    indices = _select_lit_frames(thumbnails)
    if len(indices) < 2:
        return None
    thumbnails = thumbnails[indices]
    is_still = measure_deviations(thumbnails) <= _MAX_CODEC_DRIFT
    if np.average(is_still, weights=durations.take(indices, mode="clip") + _EPSILON) > _MAX_FROZEN_FRACTION:
        return FROZEN, int(indices[is_still.argmax()])
    distinct_indices = _select_distinct_frames(thumbnails)
    distances = measure_distances(thumbnails[distinct_indices])
    cut_index = _find_cut(distances)
    return None if cut_index is None else (DISCONTINUOUS, int(indices[distinct_indices[cut_index + 1]]))


def _find_cut(distances: np.ndarray) -> int | None:
    """Return the index in `distances` of the first cut, or else of the first of repeated minor spikes, or None."""
    minor_spikes = []
    for index in np.flatnonzero(distances > _MINOR_SPIKE_DISTANCE).tolist():
        window = distances[max(0, index - _SPIKE_RADIUS) : index + _SPIKE_RADIUS + 1]
        is_spike = distances[index] > _SPIKE_RATIO * statistics.median(window.tolist())
        if distances[index] > (_SPIKE_DISTANCE if is_spike else _CUT_DISTANCE):
            return int(index)
        if is_spike:
            minor_spikes.append(int(index))
    return minor_spikes[0] if len(minor_spikes) > max(_MAX_MINOR_SPIKES, _MAX_SPIKE_RATE * len(distances)) else None


def measure_deviations(thumbnails: np.ndarray) -> np.ndarray:
    """Return each frame's largest pixel difference from the temporal median."""
    median = np.median(thumbnails, axis=0)
    return np.array([np.abs(thumbnail - median).max() for thumbnail in thumbnails])


def measure_distances(thumbnails: np.ndarray) -> np.ndarray:
    """Return 1 minus the normalized cross-correlation of each consecutive pair, at its best shift.

    That ignores exposure and camera shake.
    """
    correlations, size = np.empty(len(thumbnails) - 1), thumbnails.shape[1] - 2 * _MAX_SHIFT
    shifts = list(itertools.product(range(2 * _MAX_SHIFT + 1), repeat=2))

    def normalize_windows(frames: np.ndarray, top: int, left: int) -> np.ndarray:
        vectors = frames[:, top : top + size, left : left + size].astype(np.float32).reshape(len(frames), -1)
        vectors -= vectors.mean(axis=1, keepdims=True)
        return vectors / (np.sqrt(np.vecdot(vectors, vectors))[:, None] + _EPSILON)

    for start in range(0, len(correlations), _BATCH_SIZE):
        batch = thumbnails[start : start + _BATCH_SIZE + 1]
        templates = normalize_windows(batch[:-1], _MAX_SHIFT, _MAX_SHIFT)
        by_shift = [np.vecdot(normalize_windows(batch[1:], *shift), templates) for shift in shifts]
        correlations[start : start + _BATCH_SIZE] = np.max(by_shift, axis=0)
    return 1 - correlations


def _select_distinct_frames(thumbnails: np.ndarray) -> list[int]:
    """Return the indices of the frames that are not duplicates.

    Recorders duplicate frames to reach a constant frame rate, which would make all motion a spike.
    """
    indices = [0]
    for index, thumbnail in enumerate(thumbnails):
        if np.abs(thumbnail.astype(np.int16) - thumbnails[indices[-1]]).max() > _CODEC_NOISE:
            indices.append(index)
    return indices


def _select_lit_frames(thumbnails: np.ndarray) -> np.ndarray:
    """Return the indices of the frames that are neither blank nor a single dark frame between illuminator pulses."""
    batches = [thumbnails[start : start + _BATCH_SIZE] for start in range(0, len(thumbnails), _BATCH_SIZE)]
    brightness, contrast = np.hstack([(batch.mean(axis=(1, 2)), batch.std(axis=(1, 2))) for batch in batches])
    padded = np.pad(brightness, 1, mode="reflect")
    is_unlit = 2 * brightness < np.minimum(padded[:-2], padded[2:])
    return np.flatnonzero((contrast >= _MIN_CONTRAST) & (brightness >= _MIN_BRIGHTNESS) & ~is_unlit)
