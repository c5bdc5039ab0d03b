"""Subsets of records, and the score table of their frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from padtf.datasets.base import ATTACK, BONA_FIDE
from padtf.errors import DatasetError
from padtf.evaluation.scores import Scores
from padtf.records.dataset import Records
from padtf.records.shard_index import Entry, StoredFrame


@dataclass(frozen=True)
class Subset:
    records: Records
    entries: Sequence[Entry]
    first_frames: int | None = None  # use this many leading frames instead of the evenly sampled ones

    def get_frames(self, entry: Entry) -> list[StoredFrame]:
        first = self.first_frames
        return [frame for frame in entry.frames if (frame.frame_index < first if first else not frame.is_extra)]

    def iter_single_face_frames(self) -> Iterator[tuple[Entry, StoredFrame]]:
        """Yield the frames with exactly one face: with several, the label is ambiguous."""
        return ((entry, frame) for entry in self.entries for frame in self.get_frames(entry) if frame.faces == 1)

    def require_classes(self, split: str, *, require_attacks: bool = True) -> None:
        """Raise unless there is a single-face bona fide frame and, with `require_attacks`, an attack frame."""
        required_labels = {BONA_FIDE, ATTACK} if require_attacks else {BONA_FIDE}
        if missing_labels := required_labels - {entry.sample.label for entry, _ in self.iter_single_face_frames()}:
            raise DatasetError(
                f"the {split} split of {self.records.name} has no frame of the class {min(missing_labels)} "
                "with exactly one face: add such recordings"
            )


def count_nonempty_subsets(subsets: Sequence[Subset]) -> int:
    """Count the datasets that contribute to a split. The dev subset of a train-only dataset is empty."""
    return sum(bool(subset.entries) for subset in subsets)


def build_frame_scores(subsets: Sequence[Subset], values: np.ndarray, *, all_frames: bool = False) -> Scores:
    """Return a row for each frame and each unreadable file.

    `values` has a score for each single-face frame, and other rows get NaN. With `all_frames`, it has a score for every
    row.
    """
    rows, has_score, has_several_datasets = [], [], count_nonempty_subsets(subsets) > 1
    for subset in subsets:
        prefix = f"{subset.records.name}/" if has_several_datasets else ""
        for entry in subset.entries:
            sample = entry.sample
            subject, video, path = (
                sample.subject and prefix + sample.subject,
                prefix + (sample.clip or sample.path),
                prefix + sample.path,
            )
            for frame in subset.get_frames(entry) or [StoredFrame(0, 0, False, 0)]:
                rows.append((sample.species, subject, sample.group, video, frame.frame_index, path))
                has_score.append(all_frames or frame.faces == 1)
    score = np.full(len(rows), np.nan)
    score[has_score] = values
    return Scores.from_columns(score, *zip(*rows, strict=True))
