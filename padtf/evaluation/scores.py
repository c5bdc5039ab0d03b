"""The in-memory table of scores. A high score means bona fide, and NaN is a failure to acquire."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class TextColumn:
    """A dictionary-encoded column: `codes` index the distinct `values`. The empty string means unknown or none."""

    codes: np.ndarray
    values: Sequence[str]

    @classmethod
    def from_strings(cls, strings: Sequence[str]) -> TextColumn:
        codes_by_value = {name: code for code, name in enumerate(dict.fromkeys(strings))}
        return cls(np.fromiter(map(codes_by_value.__getitem__, strings), np.intp, len(strings)), list(codes_by_value))

    def __getitem__(self, rows: Any) -> TextColumn:
        return TextColumn(self.codes[rows], self.values)

    @property
    def is_present(self) -> np.ndarray:
        return self.codes != (self.values.index("") if "" in self.values else -1)

    def to_list(self) -> list[str]:
        return [self.values[code] for code in self.codes.tolist()]

    def get_row_masks(self) -> dict[str, np.ndarray]:
        """Return a boolean row mask for each non-empty value that occurs, sorted by value."""
        names = sorted((self.values[code], code) for code in np.flatnonzero(np.bincount(self.codes)).tolist())
        return {name: self.codes == code for name, code in names if name}


@dataclass(frozen=True)
class Scores:
    """Columns of equal length, with one row per frame or per video."""

    score: np.ndarray
    species: TextColumn  # empty for bona fide
    subject: TextColumn
    group: TextColumn
    video: TextColumn  # a video, or a clip of images; empty for an independent image
    frame: np.ndarray
    path: TextColumn  # the row's file

    @classmethod
    def from_columns(
        cls,
        score: Sequence[float] | np.ndarray,
        species: Sequence[str],
        subject: Sequence[str] = (),
        group: Sequence[str] = (),
        video: Sequence[str] = (),
        frame: Sequence[int] = (),
        path: Sequence[str] = (),
    ) -> Scores:
        """Build a table from sequences. An omitted column is filled with empty strings, or with zeros for `frame`."""
        zeros = np.zeros(len(score), np.intp)
        species_column, subjects, groups, videos, paths = (
            TextColumn.from_strings(strings) if strings else TextColumn(zeros, [""])
            for strings in (species, subject, group, video, path)
        )
        frames = np.asarray(frame) if frame else zeros
        return cls(np.asarray(score, float), species_column, subjects, groups, videos, frames, paths)

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: Any) -> Scores:
        return Scores(**{name: column[rows] for name, column in vars(self).items()})

    @property
    def is_attack(self) -> np.ndarray:
        return self.species.is_present

    @property
    def is_acquired(self) -> np.ndarray:
        return ~np.isnan(self.score)

    @property
    def has_both_classes(self) -> bool:
        return all(map(len, self.split_by_class()))

    def split_by_class(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the attack scores and the bona fide scores, without NaN."""
        return self.score[self.is_attack & self.is_acquired], self.score[~self.is_attack & self.is_acquired]

    def split_by_species(self) -> dict[str, np.ndarray]:
        """Return the scores of each attack species, without NaN."""
        return {name: self.score[rows & self.is_acquired] for name, rows in self.species.get_row_masks().items()}

    def get_video_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the first row of each video, and the video index of each row.

        Datasets reuse video names across classes, subjects and cameras, so those are part of a video's identity.
        """
        keys = np.where(self.video.is_present, self.video.codes, len(self.video.values) + np.arange(len(self)))
        for column in (self.species, self.subject, self.group):
            if len(column.values) > 1:
                keys = np.unique(keys * len(column.values) + column.codes, return_inverse=True)[1]
        _, first_rows, video_indices = np.unique(keys, return_index=True, return_inverse=True)
        return first_rows, video_indices

    def average_by_video(self) -> Scores:
        """Return one row per video, with the mean of its frame scores that are not NaN."""
        first_rows, video_indices = self.get_video_indices()
        if len(first_rows) == len(self):
            return self
        with np.errstate(invalid="ignore"):
            means = np.bincount(video_indices, np.nan_to_num(self.score)) / np.bincount(video_indices, self.is_acquired)
        return replace(self[first_rows], score=means)
