import numpy as np
import pytest

from padtf.evaluation.scores import Scores
from padtf.evaluation.thresholds import select_midpoint_threshold, select_threshold


def make_scores(bona_fide, **scores_by_species):
    rows = [(score, name) for name, scores in {"": bona_fide, **scores_by_species}.items() for score in scores]
    return Scores.from_columns(*zip(*rows, strict=True))


def test_midpoint_is_geometric_mean_of_odds():
    dev = make_scores([0.9] * 10, screen=[0.2] * 10)  # odds of 9 and 1/4 give 3/2
    assert select_midpoint_threshold(dev) == pytest.approx(0.6)


def test_one_outlier_moves_eer_threshold_but_not_midpoint():
    dev = make_scores([0.9] * 100, screen=[0.1] * 99 + [0.88])
    assert select_threshold(dev) == pytest.approx(0.89)
    assert select_midpoint_threshold(dev) == pytest.approx(0.5, abs=0.01)


def test_midpoint_does_not_accept_rare_species():
    dev = make_scores([0.9] * 100, screen=[0.1] * 97, mask=[0.8] * 3)
    assert 0.8 < select_midpoint_threshold(dev) < 0.85


def test_midpoint_rejects_at_most_five_percent_of_bona_fide():
    dev = make_scores([0.3] * 10 + [0.99] * 90, screen=[0.1] * 100)
    assert select_midpoint_threshold(dev) == pytest.approx(0.3)


def test_overlapping_classes_keep_eer_threshold():
    rng = np.random.default_rng(0)
    dev = make_scores(rng.beta(3, 2, 200), screen=rng.beta(2, 3, 200))
    assert select_midpoint_threshold(dev) == select_threshold(dev)


def test_saturated_scores_give_threshold_between_classes():
    assert select_midpoint_threshold(make_scores([1.0] * 5, screen=[0.0] * 5)) == pytest.approx(0.5)
