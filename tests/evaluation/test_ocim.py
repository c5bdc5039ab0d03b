"""The OCIM metrics against independent implementations of the literature's definitions."""

import csv
import math

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from padtf.evaluation.ocim import OcimTarget, summarize_ocim
from padtf.evaluation.scores import Scores
from padtf.evaluation.storage import Trial


def compute_reference_hter(is_bona_fide, values, threshold=None):
    """Return the HTER at `threshold`, or else as SA-FAS defines it: at scikit-learn's ROC point nearest the EER."""
    if threshold is not None:
        return (np.mean(values[~is_bona_fide] >= threshold) + np.mean(values[is_bona_fide] < threshold)) / 2
    far, tpr, _ = roc_curve(is_bona_fide, values, drop_intermediate=False)
    index = np.argmin(np.abs(far - (1 - tpr)).round(12))
    return (far[index] + 1 - tpr[index]) / 2


def compute_grid_hter(is_bona_fide, values):
    """Return the HTER as SSDG defines it: at the last of the thresholds 0, 0.0001, ..., 1 that is nearest the EER."""
    is_accepted = values >= np.arange(10_000, -1, -1)[:, None] / 10_000
    far, frr = is_accepted[:, ~is_bona_fide].mean(1), 1 - is_accepted[:, is_bona_fide].mean(1)
    index = np.argmin(np.abs(far - frr).round(12))
    return (far[index] + frr[index]) / 2


def make_trial(is_bona_fide, values, threshold, paths=()):
    species = ["" if flag else ("print", "replay")[index % 2] for index, flag in enumerate(is_bona_fide)]
    return Trial(Scores.from_columns(values, species, path=list(paths)), threshold)


def test_summarize_ocim_matches_references_for_each_target_seed_and_convention():
    rng, is_bona_fide, is_dev = np.random.default_rng(0), np.arange(140) % 4 == 0, np.arange(140) >= 100
    paths = np.arange(140).astype(str)
    # [target, seed, video]. Two decimals give ties, and lie on SSDG's grid.
    values = rng.normal(0.4 + 0.2 * is_bona_fide, 0.12, (2, 3, 140)).clip(0, 1).round(2)
    thresholds = (0.35, 0.5, 0.62)
    targets = {
        letter: OcimTarget(
            [make_trial(is_bona_fide, *pair, paths) for pair in zip(by_seed, thresholds, strict=True)], paths[is_dev]
        )
        for letter, by_seed in zip("MC", values, strict=True)
    }
    references = {
        ("sources", "all"): lambda row, seed: compute_reference_hter(is_bona_fide, row, thresholds[seed]),
        ("target", "all"): lambda row, _: compute_reference_hter(is_bona_fide, row),
        ("target", "without_dev"): lambda row, _: compute_grid_hter(is_bona_fide[~is_dev], row[~is_dev]),
    }

    def summarize_seeds(seed_values):
        return pytest.approx({"mean": np.mean(seed_values), "std": np.std(seed_values, ddof=1)})

    rows = summarize_ocim(targets)
    assert [(row["threshold_from"], row["videos"]) for row in rows] == list(references)
    assert len({row["mean_hter"]["mean"] for row in rows}) == 3
    for row, compute_hter in zip(rows, references.values(), strict=True):
        hters = np.array([[compute_hter(by_seed[seed], seed) for seed in range(3)] for by_seed in values])
        mask = slice(None) if row["videos"] == "all" else ~is_dev
        aucs = [[roc_auc_score(is_bona_fide[mask], scores[mask]) for scores in by_seed] for by_seed in values]
        for index, letter in enumerate("MC"):
            assert row["targets"][letter] == {
                "hter": summarize_seeds(hters[index]),
                "auc": summarize_seeds(aucs[index]),
            }
        assert row["mean_hter"] == summarize_seeds(hters.mean(0))


def test_summarize_ocim_matches_references_on_real_oulu_scores(reference):
    files = [reference / f"scores/gradgpad/oulu_npu-{split}.csv" for split in ("devel", "test")]
    rows = [row for file in files for row in csv.DictReader(file.read_text().splitlines())]
    paths = np.array([row["filename"] for row in rows])
    is_bona_fide, is_dev = np.array([row["is_bonafide"] == "True" for row in rows]), np.strings.startswith(paths, "Dev")
    values = np.array([float(row["score"]) for row in rows])
    target = OcimTarget([make_trial(is_bona_fide, values, -0.5, paths)], set(paths[is_dev]))
    expected = [
        compute_reference_hter(is_bona_fide, values, -0.5),
        compute_reference_hter(is_bona_fide, values),
        compute_reference_hter(is_bona_fide[~is_dev], values[~is_dev]),
    ]
    assert min(expected) > 0
    actual = [row["targets"]["O"]["hter"]["mean"] for row in summarize_ocim({"O": target})]
    assert actual == pytest.approx(expected, abs=1e-12)


def test_summarize_ocim_returns_none_if_a_class_has_no_score():
    targets = {
        letter: OcimTarget([make_trial([True, False], values, 0.5)], ())
        for letter, values in {"M": [0.9, 0.1], "C": [math.nan, 0.1]}.items()
    }
    for row in summarize_ocim(targets):
        assert row["targets"]["M"]["hter"] == {"mean": 0, "std": None}
        assert row["targets"]["C"]["auc"] == row["mean_hter"] == {"mean": None, "std": None}
