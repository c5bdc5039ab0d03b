"""Matches the rows of two systems by name, and groups them into independent resampling units."""

from __future__ import annotations

import itertools
import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from padtf.evaluation.figures import ResamplingUnit
from padtf.evaluation.scores import Scores
from padtf.evaluation.storage import System, Trial
from padtf.files.text import normalize_nfc
from padtf.media.discovery import has_media_suffix


class RowMatchError(Exception):
    """The rows cannot be matched. The message completes the sentence "These two cannot be paired, as ..."."""


class MatchedTrials(NamedTuple):
    trials: Sequence[Trial]  # restricted to the matched rows
    unit_indices: Sequence[np.ndarray]  # per trial: the resampling unit of each row
    unmatched_count: int  # rows that the other system lacks


class RowMatch(NamedTuple):
    systems: tuple[MatchedTrials, MatchedTrials]
    granularity: str  # "video", "frame" or "sample"
    row_count: int
    resampling_unit: ResamplingUnit
    unit_count: int


class _RowAttributes(NamedTuple):
    is_attack: bool
    subject: str
    video: str


def match_rows(first: System, second: System) -> RowMatch:
    """Match the videos of `first` and `second`, or else their files. Raise `RowMatchError` if neither works."""
    if first.dataset and second.dataset and first.dataset != second.dataset:
        raise RowMatchError(f"one was tested on {first.dataset} and the other on {second.dataset}")
    has_videos = "video" in (first.unit, second.unit)
    try:
        return _match_at_granularity((first, second), "video" if has_videos else "sample")
    except RowMatchError as error:
        if not has_videos:
            raise
        try:  # One system may list the frames of a clip without a video key.
            return _match_at_granularity((first, second), "frame")
        except RowMatchError:
            raise error from None


def _match_at_granularity(systems: tuple[System, System], granularity: str) -> RowMatch:
    """Match the rows of `systems` at `granularity`, and drop the unmatched ones."""
    trials = [system.frames if granularity == "frame" else system.trials for system in systems]
    names = [
        [_get_row_names(system.name, trial.scores, granularity) for trial in system_trials]
        for system, system_trials in zip(systems, trials, strict=True)
    ]
    first, second = itertools.starmap(_index_rows, zip(trials, names, strict=True))
    matches = sorted(_match_names(first, second))
    if conflicts := [
        first_name
        for first_name, second_name in matches
        if first[first_name].is_attack != second[second_name].is_attack
    ]:
        raise RowMatchError(f"they give different labels to {len(conflicts)} of their rows, such as {conflicts[0]}")
    if len({first[first_name].is_attack for first_name, _ in matches}) < 2:
        raise RowMatchError("the rows that they share are all of one class")
    resampling_unit, unit_indices = _assign_resampling_units(
        [(first[first_name], second[second_name]) for first_name, second_name in matches], granularity
    )
    matched_systems = []
    for system_trials, system_names, rows, matched_names in zip(
        trials, names, (first, second), zip(*matches, strict=True), strict=True
    ):
        unit_by_name = dict(zip(matched_names, unit_indices.tolist(), strict=True))
        trial_units = [
            np.array([unit_by_name.get(name, -1) for name in trial_names], np.intp) for trial_names in system_names
        ]
        matched_trials = [
            trial._replace(scores=trial.scores[indices >= 0])
            for trial, indices in zip(system_trials, trial_units, strict=True)
        ]
        matched_systems.append(
            MatchedTrials(matched_trials, [indices[indices >= 0] for indices in trial_units], len(rows) - len(matches))
        )
    return RowMatch(
        (matched_systems[0], matched_systems[1]),
        granularity,
        len(matches),
        resampling_unit,
        int(unit_indices.max()) + 1,
    )


def _get_row_names(system_name: str, scores: Scores, granularity: str) -> list[str]:
    """Return a unique, normalized name for each row of `scores`."""
    videos, paths = scores.video.to_list(), scores.path.to_list()
    names = [
        _normalize_row_name(path if granularity == "frame" else video or path)
        for video, path in zip(videos, paths, strict=True)
    ]
    if not all(names):
        raise RowMatchError(f"{system_name} has rows without a name: it needs a column 'test_label' or 'video_key'")
    if len(set(names)) < len(names):  # Datasets reuse video names across classes, subjects and cameras.
        columns = scores.species.to_list(), scores.subject.to_list(), scores.group.to_list(), names
        qualified_names = ["/".join(values) for values in zip(*columns, strict=True)]
        if len(set(qualified_names)) < len(qualified_names):
            raise RowMatchError(f"{system_name} has several rows named {Counter(names).most_common(1)[0][0]}")
        return qualified_names
    return names


def _normalize_row_name(name: str) -> str:
    """Normalize the Unicode form and the slashes of `name`, and remove a media suffix: systems differ in these."""
    name = normalize_nfc(name).replace("\\", "/").removeprefix("./")
    return posixpath.splitext(name)[0] if has_media_suffix(name) else name


def _index_rows(trials: Sequence[Trial], names: Sequence[list[str]]) -> dict[str, _RowAttributes]:
    """Return the attributes of each row of `trials`, keyed by its name."""
    rows: dict[str, _RowAttributes] = {}
    for (scores, _), trial_names in zip(trials, names, strict=True):
        values = itertools.starmap(
            _RowAttributes,
            zip(scores.is_attack.tolist(), scores.subject.to_list(), scores.video.to_list(), strict=True),
        )
        rows |= zip(trial_names, values, strict=True)
    return rows


def _match_names(first: dict[str, _RowAttributes], second: dict[str, _RowAttributes]) -> list[tuple[str, str]]:
    """Pair equal names. If there are none, pair the names that differ only by leading directories."""
    if exact_matches := [(name, name) for name in first if name in second]:
        return exact_matches
    matches = max(
        _match_suffixes(first, second),
        [(suffix, name_with_prefix) for name_with_prefix, suffix in _match_suffixes(second, first)],
        key=len,
    )
    if not matches:
        raise RowMatchError(f"no name is in both: one has {next(iter(first))}, and the other {next(iter(second))}")
    for names in zip(*matches, strict=True):
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise RowMatchError(f"the name {name} matches several rows of the other system: include its directories")
    return matches


def _match_suffixes(names: Iterable[str], suffixes: dict[str, _RowAttributes]) -> list[tuple[str, str]]:
    """Pair each of `names` with its longest trailing path that is in `suffixes`."""
    matches = []
    for name in names:
        suffix = name
        while suffix and suffix not in suffixes:
            suffix = suffix.partition("/")[2]
        if suffix:
            matches.append((name, suffix))
    return matches


def _assign_resampling_units(
    rows: Sequence[tuple[_RowAttributes, _RowAttributes]], granularity: str
) -> tuple[ResamplingUnit, np.ndarray]:
    """Return the kind of resampling unit, and the unit index of each matched row.

    Errors are correlated within a subject and within a video. Either system may supply those columns.
    """
    columns: dict[ResamplingUnit, str] = {"subjects": "subject"}
    if granularity == "frame":
        columns["videos"] = "video"
    for resampling_unit, column in columns.items():
        values_by_system = [[getattr(row, column) for row in system_rows] for system_rows in zip(*rows, strict=True)]
        if complete_columns := [values for values in values_by_system if all(values) and len(set(values)) > 1]:
            return resampling_unit, np.unique(
                min(complete_columns, key=lambda values: len(set(values))), return_inverse=True
            )[1]
    return "videos" if granularity == "video" else "files", np.arange(len(rows))
