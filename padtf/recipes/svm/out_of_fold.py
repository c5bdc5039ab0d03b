"""Training on train and dev together, with out-of-fold dev scores, for benchmarks without an official dev split."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from padtf.datasets import get_dataset
from padtf.datasets.base import Sample
from padtf.recipes.base import TrainedModel, score_frames
from padtf.records.loader import Loader


def is_dev_from_official_train(dev: Loader) -> bool:
    """Return whether each dataset's official counts have a train split and no dev. A custom dataset never does."""
    return all(
        "train" in counts and "dev" not in counts
        for subset in dev.subsets
        for protocol in get_dataset(subset.records.settings.reader).protocols.values()
        for counts in protocol.counts
    )


def merge_train_and_dev(train: Loader, dev: Loader) -> Loader:
    """Return one loader of both splits. A protocol's limit on training frames then applies to dev too."""
    return Loader(
        [
            replace(first, entries=[*first.entries, *second.entries])
            for first, second in zip(train.subsets, dev.subsets, strict=True)
        ]
    )


def get_group_key(sample: Sample) -> str:
    """Return the cross-validation group of `sample`: its subject, else its clip, else its path."""
    return sample.subject or sample.clip or sample.path


def compute_out_of_fold_scores(models: Sequence[tuple[set[str], TrainedModel]], dev: Loader) -> np.ndarray | None:
    """Score each frame with the first model that was not trained on its group. Return None if a group has none."""
    groups = [get_group_key(entry.sample) for subset in dev.subsets for entry, _ in subset.iter_single_face_frames()]
    scores, unscored_groups = np.full(len(groups), np.nan), set(groups)
    for training_groups, model in models:
        held_out_groups, unscored_groups = unscored_groups - training_groups, unscored_groups & training_groups
        if held_out_groups:
            subsets = [
                replace(
                    subset,
                    entries=[entry for entry in subset.entries if get_group_key(entry.sample) in held_out_groups],
                )
                for subset in dev.subsets
            ]
            scores[[group in held_out_groups for group in groups]] = score_frames(model, Loader(subsets), "dev")
    return None if unscored_groups else scores
