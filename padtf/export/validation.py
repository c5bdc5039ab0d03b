"""Compares an export's verdicts with those of its run, on dev or on a sample of unlabelled frames."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from padtf.errors import ArtifactError, DatasetError
from padtf.evaluation.scores import Scores
from padtf.records.source_files import SourceFiles
from padtf.records.subset import Subset
from padtf.runtime.metadata import ExportCheck

MAX_CHANGED_FRACTION = 0.005
SAMPLED_FRAME_COUNT = 400
MAX_SAMPLED_FRAMES_PER_VIDEO = 10
_NOT_ACQUIRED = "not_acquired"


def sample_subset(subset: Subset, frame_count: int) -> Subset:
    """Sample about `frame_count` single-face frames from many files. Deleted source files are skipped."""
    settings = subset.records.settings
    entries_by_digest = {entry.digest: entry for entry, _ in subset.iter_single_face_frames()}
    sampled_entries = []
    remaining_count = frame_count
    for digest in sorted(entries_by_digest):  # a deterministic shuffle
        entry = entries_by_digest[digest]
        if remaining_count <= 0:
            break
        if not all(path.is_file() for path in SourceFiles(entry.sample, settings).files):
            continue
        frames = [frame for frame in subset.get_frames(entry) if frame.faces == 1]
        sampled_frames = tuple(frames[:: math.ceil(len(frames) / MAX_SAMPLED_FRAMES_PER_VIDEO)])
        sampled_entries.append(replace(entry, frames=sampled_frames))
        remaining_count -= len(sampled_frames)
    if not sampled_entries:
        raise DatasetError(
            f"{settings.root} holds none of the files that the run was trained on: an export is validated on them"
        )
    return replace(subset, entries=sampled_entries)


def compare_export_with_run(
    run_scores: Scores, run_threshold: float, export_scores: Scores, export_verdicts: np.ndarray, set_name: str = "dev"
) -> ExportCheck:
    """Count the verdicts that differ, and raise ArtifactError if they exceed MAX_CHANGED_FRACTION.

    Frames for which the export returns `low_quality` are counted separately, since a run has no quality check.
    """
    is_low_quality = export_verdicts == "low_quality"
    run_verdicts = np.where(run_scores.score >= run_threshold, "bona_fide", "attack")
    expected = np.where(run_scores.is_acquired, run_verdicts, _NOT_ACQUIRED)
    actual = np.where(export_scores.is_acquired, export_verdicts, _NOT_ACQUIRED)
    changed_count = int(((expected != actual) & ~is_low_quality).sum())
    compared_count = int((~is_low_quality).sum())
    is_acquired_by_both = run_scores.is_acquired & export_scores.is_acquired
    if not is_acquired_by_both.any():
        raise DatasetError(
            f"the export scores none of {set_name}'s frames: the faces are too small, dark, blurred or cut off"
        )
    if changed_count > MAX_CHANGED_FRACTION * compared_count:
        raise ArtifactError(
            f"the export changes {changed_count} of {compared_count} verdicts on {set_name}, more than "
            f"{MAX_CHANGED_FRACTION:.1%}, and was not written: use a higher --precision, or train longer"
        )
    score_differences = np.abs(run_scores.score - export_scores.score)[is_acquired_by_both]
    return {
        "frames": compared_count,
        "changed_verdicts": changed_count,
        "refused_for_quality": int(is_low_quality.sum()),
        "largest_score_difference": float(score_differences.max()),
    }
