"""An RBF SVM: fitted with scikit-learn, and evaluated in TensorFlow from its support vectors."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from padtf.recipes.base import Weights
from padtf.runs.schema import SvmSummary

COSTS = (1.0, 10.0, 100.0)
GAMMAS = (0.1, 0.3, 1.0)  # for features that are scaled to a mean squared distance of 1 from their mean
MAX_FOLD_COUNT = 4
OUTLIER_DISTANCE_FACTOR = 3.0  # times the largest squared distance of a training sample from the mean
OUTLIER_PENALTY_SLOPE = 10


class FittedSvm(NamedTuple):
    weights: Weights
    summary: SvmSummary
    folds: list[tuple[set[str], Weights]]  # for each fold, its training groups and its SVM


def fit_svm(features: np.ndarray, is_bona_fide: np.ndarray, groups: np.ndarray) -> FittedSvm:
    """Fit an SVM, with the cost and gamma that minimize the hinge loss in cross-validation by `groups`."""
    from sklearn.metrics.pairwise import euclidean_distances
    from sklearn.model_selection import StratifiedGroupKFold
    from sklearn.svm import SVC

    mean = features.mean(0)
    scale = np.sqrt(np.square(features - mean).sum(1).mean()) + 1e-12
    scaled = (features - mean) / scale
    squared_distances = euclidean_distances(scaled, squared=True)
    fold_count = min(MAX_FOLD_COUNT, len(set(groups)), int(is_bona_fide.sum()), int((~is_bona_fide).sum()))
    splits = StratifiedGroupKFold(fold_count).split(scaled, is_bona_fide, groups) if fold_count > 1 else ()
    folds = [(train, held_out) for train, held_out in splits if len(held_out) and len(set(is_bona_fide[train])) == 2]

    def fit_classifier(rows: np.ndarray, cost: float, gamma: float) -> SVC:
        kernel = np.exp(-gamma * squared_distances[np.ix_(rows, rows)])
        return SVC(C=cost, kernel="precomputed", class_weight="balanced").fit(kernel, is_bona_fide[rows])

    def compute_hinge_loss(hyperparameters: tuple[float, float]) -> float:
        cost, gamma = hyperparameters
        total = 0.0
        for train, held_out in folds:
            kernel = np.exp(-gamma * squared_distances[np.ix_(held_out, train)])
            decisions = fit_classifier(train, cost, gamma).decision_function(kernel)
            total += np.maximum(0, 1 - np.where(is_bona_fide[held_out], decisions, -decisions)).sum()
        return total

    cost, gamma = min(itertools.product(COSTS, GAMMAS), key=compute_hinge_loss) if folds else (COSTS[1], GAMMAS[1])
    outlier_distance = OUTLIER_DISTANCE_FACTOR * np.square(scaled).sum(1).max()
    shared_weights = {"centre": mean, "spread": scale, "gamma": gamma, "reach": outlier_distance}  # stored keys

    def fit_weights(rows: np.ndarray) -> Weights:
        classifier = fit_classifier(rows, cost, gamma)
        weights = shared_weights | {
            "vectors": scaled[rows[classifier.support_]],
            "coefficients": classifier.dual_coef_[0],
            "intercept": classifier.intercept_[0],
        }
        return {name: np.asarray(value, np.float32) for name, value in weights.items()}

    weights = fit_weights(np.arange(len(is_bona_fide)))
    summary: SvmSummary = {
        "cost": cost,
        "gamma": gamma,
        "support_vectors": len(weights["vectors"]),
        "folds": len(folds),
    }
    return FittedSvm(weights, summary, [(set(groups[train]), fit_weights(train)) for train, _ in folds])


def compute_decision_values(features: tf.Tensor, svm: Mapping[str, np.ndarray]) -> tf.Tensor:
    """Return the decision value of each row of `features`, positive for bona fide, with a penalty for outliers."""
    x, vectors = (features - svm["centre"]) / svm["spread"], svm["vectors"]
    squared_norms = tf.reduce_sum(x * x, 1, keepdims=True)
    squared_distances = squared_norms - 2 * tf.matmul(x, vectors, transpose_b=True) + np.square(vectors).sum(1)
    values = tf.reduce_sum(tf.exp(-svm["gamma"] * squared_distances) * svm["coefficients"], 1) + svm["intercept"]
    # Far from all training data the value tends to the intercept, which can be positive.
    return values - OUTLIER_PENALTY_SLOPE * tf.nn.relu(squared_norms[:, 0] / svm["reach"] - 1)
