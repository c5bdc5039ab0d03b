"""Detects features that predict the label but are unrelated to attacks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from padtf.datasets.base import ATTACK, BONA_FIDE
from padtf.evaluation.roc import compute_roc
from padtf.records.shard_index import Entry

MIN_LEAKAGE_ACCURACY = 0.85  # a feature with at least this accuracy is reported
MIN_FACES_PER_CLASS = 16  # smaller samples are too often separable by chance


def detect_size_leakage(entries: Sequence[Entry]) -> str | None:
    """Return a warning if the frame orientation or resolution alone predicts the label, or else None."""
    readable_entries = [entry for entry in entries if entry.frames]
    totals = Counter(entry.sample.label for entry in readable_entries)
    for feature, get_feature in {
        "orientation": lambda size: size[0] > size[1],
        "resolution": lambda size: size,
    }.items():
        counts = Counter((get_feature(entry.size), entry.sample.label) for entry in readable_entries)
        # A value that occurs only once counts as chance level.
        l1_distance = sum(
            abs(counts[value, BONA_FIDE] / totals[BONA_FIDE] - counts[value, ATTACK] / totals[ATTACK])
            for value in {value for value, _ in counts}
            if len(totals) == 2 and counts[value, BONA_FIDE] + counts[value, ATTACK] > 1
        )
        if (accuracy := 0.5 + l1_distance / 4) >= MIN_LEAKAGE_ACCURACY:
            return (
                f"{feature} alone predicts the label of {accuracy:.0%} of the files. A model will learn the camera, "
                "not the attack: record both classes with the same cameras, held the same way."
            )
    return None


def detect_color_leakage(faces: np.ndarray, is_bona_fide: np.ndarray) -> str | None:
    """Return a warning if one global color statistic of `faces` predicts the label, or else None."""
    if min(is_bona_fide.sum(), (~is_bona_fide).sum()) < MIN_FACES_PER_CLASS:
        return None
    accuracies = {}
    for feature, values in compute_color_statistics(faces).items():
        accuracies[feature] = 1 - min(
            compute_roc(scores[~is_bona_fide], scores[is_bona_fide]).compute_eer()[1] for scores in (values, -values)
        )
    feature = max(accuracies, key=accuracies.__getitem__)
    if accuracies[feature] < MIN_LEAKAGE_ACCURACY:
        return None
    return (
        f"The faces' {feature} alone predicts the label of {accuracies[feature]:.0%} of the training frames. "
        "Dev metrics may not generalize to other lighting or cameras, and may vary widely between seeds: "
        "compare several with --seed."
    )


def compute_color_statistics(faces: np.ndarray) -> dict[str, np.ndarray]:
    """Return the brightness, contrast and saturation of each of the [n, height, width, 3] `faces`."""
    pixels = faces[:, ::4, ::4].astype(float)
    gray = pixels.mean(3)
    brightness = gray.mean((1, 2)) + 1
    return {
        "brightness": brightness,
        "contrast": gray.std((1, 2)) / brightness,
        "saturation": np.ptp(pixels, axis=3).mean((1, 2)) / brightness,
    }
