"""`padtf list`: the samples that a reader finds."""

from __future__ import annotations

from pathlib import Path

from padtf.datasets import scan_dataset, select_folds
from padtf.datasets.base import Sample
from padtf.datasets.stereo_pairs import pair_stereo_samples
from padtf.errors import ConfigurationError, PadError
from padtf.files.paths import require_local_path
from padtf.logging_utils import emit_warning
from padtf.records.splits import SUBJECT_OVERLAP_NOTE


def list_samples(
    dataset: str,
    root: str | Path,
    *,
    protocol: str | None = None,
    fold: int | None = None,
    bona_fide: int | None = None,
    unlabelled: bool = False,
) -> list[Sample]:
    """Return one fold's samples with their splits, without opening media. A stereo pair is one sample.

    Args:
        dataset: The reader's name.
        root: The dataset's directory, CSV manifest or YOLO YAML file.
        protocol: The protocol's name. Defaults to the reader's first.
        fold: The 1-based fold. Required if the protocol has several.
        bona_fide: The numeric label, 0 or 1, of the bona fide class.
        unlabelled: Whether to list all media under `root` without labels.

    Returns:
        The samples. If there are too few to generate splits, they keep the dataset's own, with a warning.

    Raises:
        ConfigurationError: If an argument is invalid.
        DatasetError: If the dataset is missing, malformed or ambiguous.
    """
    _, samples = scan_dataset(dataset, require_local_path(root, "--root"), bona_fide, unlabelled=unlabelled)
    try:
        samples = pair_stereo_samples(samples)
    except PadError as error:  # left/ and right/ may denote head poses
        emit_warning(f"not listed as stereo pairs: {error}")
    selection, *other_folds = select_folds(dataset, protocol, fold)
    if other_folds:
        raise ConfigurationError(
            f"{dataset}, protocol {selection.protocol}, has {len(other_folds) + 1} folds: select one with --fold"
        )
    if unlabelled:
        return samples
    if mismatch := selection.describe_count_mismatch(samples):
        emit_warning(mismatch)
    try:
        samples, grouping_key = selection.assign_splits(samples)
    except PadError as error:  # the dataset is still usable as a test set
        emit_warning(f"not enough to train on: {error}")
        return selection.filter_samples(samples)
    if grouping_key not in (None, "subject"):
        emit_warning(f"this dataset {SUBJECT_OVERLAP_NOTE}")
    return samples
