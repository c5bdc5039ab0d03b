"""Selects the frames of a video that are used for training and for prediction."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from padtf.files.digest import hash_file
from padtf.media.sources import MediaSource, open_source

_SCRYPT_SALT = b"padtf frame sampling"
_SCRYPT_COST = 2**12
_UINT32_BYTES = 4


@dataclass(frozen=True)
class Sampling:
    """Evenly spaced frame sampling. The field names are stored in records."""

    count: int | None = 20  # frames per video; None selects `per_second` frames per second
    per_second: float = 2.0
    first: int = 0  # number of leading frames that are selected in addition

    def select_indices(self, frame_count: int, duration_seconds: float) -> list[int]:
        """Return the index of the middle frame of each of several equal intervals, as the Bob toolkit does."""
        sample_count = min(frame_count, self.count or max(1, round(duration_seconds * self.per_second)))
        return [(2 * interval + 1) * frame_count // (2 * sample_count) for interval in range(sample_count)]


def derive_sampling_key(sources: Sequence[MediaSource]) -> bytes:
    """Derive a key from every byte of `sources`. scrypt slows a brute-force search for favorable sample indices."""
    digests = b""
    for source in sources:
        with open_source(source) as file:
            digests += hash_file(file)
    return hashlib.scrypt(digests, salt=_SCRYPT_SALT, n=_SCRYPT_COST, r=8, p=1, dklen=32)


def sample_by_time(durations: np.ndarray, sample_count: int, key: bytes) -> list[int]:
    """Return the sorted indices of the frames displayed at a keyed time in each of `sample_count` equal intervals.

    `durations` is each frame's display time in seconds. If intervals select the same frame, others complete the count.
    """
    frame_count, end_times = len(durations), np.cumsum(durations)
    # SHAKE's output is standardized, whereas NumPy's generators may change between releases.
    random_bytes = hashlib.shake_256(key).digest(_UINT32_BYTES * (sample_count + frame_count))
    uniform_values = np.frombuffer(random_bytes, "<u4") / 2**32
    times = (np.arange(sample_count) + uniform_values[:sample_count]) / sample_count * end_times[-1]
    indices = np.searchsorted(end_times, times, side="right").clip(max=frame_count - 1)
    priorities = uniform_values[sample_count:]
    priorities[indices] = -1
    return sorted(np.argsort(priorities, kind="stable")[:sample_count].tolist())
