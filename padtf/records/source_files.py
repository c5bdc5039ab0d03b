"""Access to the media files of a sample."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from padtf.datasets.base import Sample
from padtf.files.digest import compute_file_digest
from padtf.media.stereo_pairs import read_stereo_frames
from padtf.records.manifest import RecordSettings, get_file_signature, get_sample_paths


class SourceFiles:
    """The file of a sample, or the right and left files of a stereo pair."""

    def __init__(self, sample: Sample, settings: RecordSettings) -> None:
        self.files = get_sample_paths(sample, Path(settings.root))
        self.sampling = settings.sampling if sample.split == "train" else replace(settings.sampling, first=0)
        self._rig = settings.geometry.rig

    def read_frames(self) -> Iterator[tuple[int, np.ndarray, np.ndarray | None, bool]]:
        return read_stereo_frames(self.files[0], self.files[1] if self.files[1:] else None, self.sampling, self._rig)

    def get_file_signature(self) -> tuple[int, int]:
        return get_file_signature(self.files)

    def compute_digest(self) -> str:
        return "".join(map(compute_file_digest, self.files))
