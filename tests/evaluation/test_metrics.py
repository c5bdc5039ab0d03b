"""Metrics, thresholds and confidence intervals against direct implementations of their definitions."""

import json
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from padtf.errors import PadError
from padtf.evaluation.bootstrap import compute_confidence_intervals
from padtf.evaluation.metrics import aggregate_folds, compute_metrics, summarize_scores
from padtf.evaluation.roc import compute_roc
from padtf.evaluation.scores import Scores
from padtf.evaluation.thresholds import select_far_threshold, select_threshold
from padtf.reporting.metric_tables import format_metrics

tied_scores = st.integers(0, 8).map(lambda n: n / 8)
score_lists = st.lists(tied_scores, min_size=1, max_size=25)
score_tables = st.lists(
    st.tuples(tied_scores | st.just(math.nan), st.sampled_from(["", "", "print", "replay"])), min_size=1, max_size=30
)


def compute_fraction(flags):
    flags = list(flags)
    return Fraction(sum(flags), len(flags)) if flags else None


@given(score_lists, score_lists)
def test_compute_roc_matches_exhaustive_sweep(attacks, bona_fide):
    values = sorted({*attacks, *bona_fide})
    candidates = [values[0], *((a + b) / 2 for a, b in zip(values, values[1:], strict=False))]  # noqa: RUF007
    errors = {
        candidate: (
            compute_fraction(value >= candidate for value in attacks),
            compute_fraction(value < candidate for value in bona_fide),
        )
        for candidate in candidates
    }
    curve = compute_roc(np.array(attacks), np.array(bona_fide))
    for actual, cost in (
        (curve.compute_eer(), lambda far, frr: abs(far - frr)),
        (curve.compute_min_hter(), lambda far, frr: far + frr),
    ):
        best = min(reversed(candidates), key=lambda candidate, cost=cost: cost(*errors[candidate]))
        assert actual == pytest.approx((best, float(sum(errors[best]) / 2)))
    assert curve.compute_auc() == pytest.approx(
        roc_auc_score([0] * len(attacks) + [1] * len(bona_fide), attacks + bona_fide)
    )


@given(score_lists, st.sampled_from([0, 0.01, 0.1, 0.25, 0.5, 1]))
def test_select_far_threshold_returns_lowest_attack_score_within_rate(attacks, rate):
    within = [candidate for candidate in attacks if sum(value >= candidate for value in attacks) / len(attacks) <= rate]
    assert select_far_threshold(np.array(attacks), rate) == min(within, default=math.nextafter(max(attacks), 2))


@given(score_tables, tied_scores)
def test_compute_metrics_matches_definitions_with_nan_and_missing_classes(table, threshold):
    result = compute_metrics(Scores.from_columns(*zip(*table, strict=True)), threshold)
    scored = [(score, species) for score, species in table if not math.isnan(score)]
    apcer_by_species = {
        name: compute_fraction(value >= threshold for value, species in scored if species == name)
        for _, name in table
        if name
    }
    apcer = max((rate for rate in apcer_by_species.values() if rate is not None), default=None)
    pooled = compute_fraction(value >= threshold for value, species in scored if species)
    bpcer = compute_fraction(value < threshold for value, species in scored if not species)
    has_both_classes = apcer is not None and bpcer is not None
    expected = {
        "apcer": apcer,
        "bpcer": bpcer,
        "acer": (apcer + bpcer) / 2 if has_both_classes else None,
        "hter": (pooled + bpcer) / 2 if has_both_classes else None,
        "fta": 1 - len(scored) / len(table),
    }
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert result["apcer_by_species"] == pytest.approx(apcer_by_species)
    assert (result["eer"] is not None) == has_both_classes
    assert result["with_refusals"]["bpcer"] == pytest.approx(
        compute_fraction(not value >= threshold for value, species in table if not species)
    )
    json.dumps(result, allow_nan=False)


def test_select_threshold_with_target_apcer_equals_default_on_separable_dev():
    dev = Scores.from_columns([*np.linspace(0.01, 0.2, 100), 0.7, 0.9], ["print"] * 100 + ["", ""])
    assert select_threshold(dev, 0.02) == select_threshold(dev) == pytest.approx(0.45)
    assert [point["threshold"] for point in summarize_scores(dev, dev)["operating_points"]] == [
        select_threshold(dev)
    ] * 3


@given(score_lists, score_lists, st.sampled_from([0.01, 0.1, 0.25, 0.5, 0.9]))
def test_select_threshold_goes_below_default_only_to_accept_bona_fide(attacks, bona_fide, rate):
    dev = Scores.from_columns(attacks + bona_fide, ["print"] * len(attacks) + [""] * len(bona_fide))
    default, threshold, minimum = (
        select_threshold(dev),
        select_threshold(dev, rate),
        select_far_threshold(np.array(attacks), rate),
    )
    assert compute_fraction(value >= threshold for value in attacks) <= rate
    assert compute_fraction(value < threshold for value in bona_fide) == compute_fraction(
        value < minimum for value in bona_fide
    )
    if threshold < default:
        assert threshold in bona_fide  # so any higher threshold would raise BPCER
    else:
        assert threshold == max(default, minimum)


def test_format_metrics_uses_iso_fta_names_and_puts_notes_first():
    score = [0.9, 0.9, 0.9, math.nan, 0.1, math.nan, 0.1]
    scores = Scores.from_columns(score, ["", "", "", "", "print", "print", "mask"])
    result = summarize_scores(scores, scores)
    test, text = result["test"], format_metrics(result | {"notes": ["Look."]})
    assert (test["apnrr"], test["apnrr_by_species"], test["bpnrr"]) == (0.5, {"mask": 0, "print": 0.5}, 0.25)
    assert test["fta"] == 2 / 7
    assert ["print", "0.00", "0.00", "50.00", "50.00"] in [line.split() for line in text.splitlines()]
    assert text.index("Note: Look.") < text.index("Per sample") < text.index("BPNRR %")


def test_compute_eer_separates_adjacent_floats():
    low = 0.3
    threshold, rate = compute_roc(np.array([low]), np.array([math.nextafter(low, 1)])).compute_eer()
    assert (threshold > low, rate) == (True, 0)


def test_select_threshold_requires_both_classes():
    with pytest.raises(PadError, match="no attack score"):
        select_threshold(Scores.from_columns([0.5, math.nan], ["", "print"]))


def test_summarize_scores_selects_threshold_on_dev_only():
    dev = Scores.from_columns([0.2, 0.4], ["print", ""])
    result = summarize_scores(dev, Scores.from_columns([0.6, 0.8], ["print", ""]))
    assert result["threshold"] == pytest.approx(0.3)
    assert (result["test"]["apcer"], result["test"]["eer"], result["threshold_on_test"]["acer"]) == (1, 0, 0)


def test_summarize_scores_averages_video_frames_and_counts_fta():
    frames = Scores.from_columns(
        [0.9, 0.5, math.nan, 0.1, 0.8, math.nan], ["", "", "", "print", "print", "print"], video=list("aaaaab")
    )
    np.testing.assert_allclose(frames.average_by_video().score, [0.7, 0.45, math.nan])
    result = summarize_scores(frames, frames)
    assert (result["unit"], result["test"]["acer"], result["per_frame"]["test"]["acer"]) == ("video", 0, 0.5)
    assert result["test"]["fta"] == result["per_frame"]["test"]["fta"] == pytest.approx(1 / 3)


def test_summarize_scores_measures_groups_at_common_threshold():
    scores = Scores.from_columns([0.9, 0.1, 0.2, 0.1], ["", "x", "", "x"], group=["a", "a", "b", "b"])
    groups = summarize_scores(Scores.from_columns([0.9, 0.1], ["", "x"]), scores)["test"]["by_group"]
    assert {name: result["bpcer"] for name, result in groups.items()} == {"a": 0, "b": 1}


def test_confidence_intervals_match_reference_bootstrap_over_subjects():
    rng = np.random.default_rng(1)
    subject = np.repeat(np.arange(20), 40)
    is_bona_fide = np.arange(800) % 2 == 0
    score = rng.normal(is_bona_fide * 1.5 + rng.normal(0, 1, 20)[subject], 0.5)
    species = ["" if flag else "print" for flag in is_bona_fide]
    intervals = compute_confidence_intervals(
        Scores.from_columns(score, species, [str(value) for value in subject]), 0.7
    )
    rejected = (score < 0.7)[is_bona_fide].reshape(20, -1).mean(1)
    expected = np.percentile(rng.choice(rejected, (4000, 20)).mean(1), [2.5, 97.5])
    assert (intervals["resampled"], intervals["bpcer"]) == ("subjects", pytest.approx(expected, abs=0.02))
    by_frame = compute_confidence_intervals(Scores.from_columns(score, species), 0.7)
    assert np.ptp(by_frame["bpcer"]) < np.ptp(intervals["bpcer"]) / 2


def test_aggregate_folds_returns_mean_and_sample_std():
    dev = Scores.from_columns([0.9, 0.1], ["", "x"])
    folds = [summarize_scores(dev, Scores.from_columns([bona_fide, 0.1], ["", "x"])) for bona_fide in (0.9, 0.2)]
    result = aggregate_folds(folds)
    assert (result["test"]["bpcer"], result["std"]["test"]["bpcer"]) == pytest.approx((0.5, math.sqrt(0.5)))
