"""Reads and writes an evaluation directory: figures.json and the score files."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from padtf.errors import ArtifactError
from padtf.evaluation.figures import Figures
from padtf.evaluation.score_files import read_scores, write_scores
from padtf.evaluation.scores import Scores
from padtf.files.directories import create_gitignored_directory, require_unused_directory
from padtf.files.paths import AnyPath
from padtf.files.versioned_json import VersionedFormat

EVALUATION_FORMAT = VersionedFormat("padtf-evaluation", 1, has_headerless_files=True)
METRICS_FILE, REPORT_FILE = "figures.json", "report.html"
_SCORE_FILE_PATTERN = re.compile(r"scores-(dev|test)(-videos)?(-fold-\d+)?\.csv")


class SplitScores(NamedTuple):
    """The (dev, test) scores of one fold."""

    frames: tuple[Scores, Scores]
    videos: tuple[Scores, Scores] | None = None  # None if a video's score is the mean of its frame scores


class Trial(NamedTuple):
    """One model's scores on one test split."""

    scores: Scores
    threshold: float | None

    def reject_failures_to_acquire(self) -> Trial:
        """Return a copy in which each NaN is replaced by a score below the threshold and all other scores."""
        values = self.scores.score
        minimum = float(np.nanmin(values, initial=self.threshold or 0.0))
        filled = np.where(self.scores.is_acquired, values, minimum - max(1.0, abs(minimum)))
        return Trial(replace(self.scores, score=filled), self.threshold)


class System(NamedTuple):
    """The test scores of one evaluation or score file, with one trial per seed and fold."""

    name: str
    unit: str
    trials: Sequence[Trial]  # per video if `unit` is "video"
    frames: Sequence[Trial]
    dataset: str = ""
    notes: Sequence[str] = ()


class _StoredThreshold(TypedDict):
    threshold: float | None


class _StoredSetup(TypedDict):
    model: str
    test_dataset: str


class _StoredResult(_StoredThreshold):
    """The keys of figures.json that `read_evaluation` uses."""

    unit: str
    per_frame: NotRequired[_StoredThreshold]
    fold: NotRequired[int]
    seed: NotRequired[int]
    folds: NotRequired[list[_StoredResult]]
    seeds: NotRequired[list[_StoredResult]]
    setup: NotRequired[_StoredSetup]
    about: NotRequired[dict[str, str]]
    notes: NotRequired[list[str]]


def get_seed_directory(parent_directory: AnyPath, seed: int) -> AnyPath:
    return parent_directory / f"seed-{seed}"


def require_replaceable(directory: AnyPath) -> None:
    """Raise unless `directory` is unused or holds an evaluation, which may be incomplete."""
    has_evaluated_seed = directory.is_dir() and any((path / METRICS_FILE).exists() for path in directory.glob("seed-*"))
    if not has_evaluated_seed and not (directory / METRICS_FILE).exists():
        require_unused_directory(directory)


def write_evaluation(directory: AnyPath, result: Figures, splits: Sequence[SplitScores]) -> None:
    """Write `result`, and the score files of each fold in `splits`, replacing a previous evaluation.

    `splits` is empty for a mean over seeds, whose scores are in the seed subdirectories.
    """
    create_gitignored_directory(directory)
    EVALUATION_FORMAT.write(directory / METRICS_FILE, result)
    for stale_file in [file for file in directory.iterdir() if _SCORE_FILE_PATTERN.fullmatch(file.name)]:
        stale_file.unlink()
    for fold_result, fold_scores in zip(result.get("folds", [result]), splits, strict=False):
        fold = fold_result["fold"] if "folds" in result else None
        for suffix, pair in {"": fold_scores.frames, "-videos": fold_scores.videos}.items():
            for split, scores in zip(("dev", "test"), pair or (), strict=False):
                write_scores(_get_score_path(directory, split + suffix, fold), scores)


def read_evaluation(directory: AnyPath, system_name: str = "") -> System:
    """Load the test scores and thresholds in `directory`. `system_name` defaults to the evaluated model's name."""
    path = directory / METRICS_FILE
    try:
        result = EVALUATION_FORMAT.load(path, _StoredResult)
        video_trials, frame_trials = zip(*_read_trials(directory, result), strict=True)
    except (ValueError, KeyError, RecursionError) as error:
        raise ArtifactError(f"{path} is corrupt: {error}") from None
    setup = result.get("setup") or _migrate_legacy_setup(result.get("about", {}), directory.resolve().name)
    return System(
        system_name or setup["model"],
        result["unit"],
        video_trials,
        frame_trials,
        setup["test_dataset"],
        result.get("notes", ()),
    )


def _migrate_legacy_setup(about: dict[str, str], default_model: str) -> _StoredSetup:
    """Recover `setup` from the display text that releases up to 0.4.0 stored. `padtf metrics` stores neither."""
    test_dataset = about.get("Tested on", "").partition(", protocol ")[0]
    return {"model": about.get("Model", default_model), "test_dataset": test_dataset}


def make_system_from_scores(name: str, scores: Scores) -> System:
    """Wrap the `scores` of one score file as a system without a threshold."""
    videos = scores.average_by_video()
    return System(
        name, "video" if len(videos) < len(scores) else "sample", [Trial(videos, None)], [Trial(scores, None)]
    )


def _read_trials(directory: AnyPath, result: _StoredResult) -> list[tuple[Trial, Trial]]:
    """Return the (per-video, per-frame) trials of each seed and fold in `result`."""
    if "seeds" in result:
        return [
            pair
            for child in result["seeds"]
            for pair in _read_trials(get_seed_directory(directory, child["seed"]), child)
        ]
    pairs = []
    for child in result.get("folds", [result]):
        fold = child["fold"] if "folds" in result else None
        frames, videos_path = (
            read_scores(_get_score_path(directory, "test", fold)),
            _get_score_path(directory, "test-videos", fold),
        )
        videos = read_scores(videos_path) if videos_path.exists() else frames.average_by_video()
        pairs.append((Trial(videos, child["threshold"]), Trial(frames, child.get("per_frame", child)["threshold"])))
    return pairs


def _get_score_path(directory: AnyPath, split: str, fold: int | None) -> AnyPath:
    return directory / (f"scores-{split}.csv" if fold is None else f"scores-{split}-fold-{fold}.csv")
