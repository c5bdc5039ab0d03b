"""Fits the ready model's head: the sum of two ridge regressions on simulated frames, and of the prompts' direction.

The constants were chosen on the tuning half of the development sets. No real attack is among the inputs.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from sklearn.linear_model import Ridge

from padtf.recipes.base import Weights
from padtf.simulate.distractors import SCENE_DISTRACTORS, SOFTWARE_DISTRACTORS
from padtf.simulate.simulator import BONA_FIDE
from tools.ready_head.samples import Samples

# L2 penalties, per sample and per feature. Simulated edges and fingers are less realistic than simulated tone curves,
# so the regression on held-up attacks keeps only their coarsest directions.
RECAPTURE_PENALTY, HELD_UP_PENALTY = 0.0015, 0.015
COARSE_RECAPTURE_WEIGHT = 0.2  # of frame-filling prints and overexposed screens, where a good screen has 1
# Logits between the class means of each regression, and per unit of cosine for the prompts.
RECAPTURE_GAIN, HELD_UP_GAIN, PROMPT_GAIN = 4.5, 5.5, 20.0
MASK_PROMPT_FRACTION = 0.3  # of the attack prompts' mean
# How strongly the prompts' direction avoids differences in wording, between people, and from distractors.
WORDING_SHRINKAGE, PEOPLE_SHRINKAGE, DISTRACTOR_SHRINKAGE = 100.0, 1000.0, 300.0
BONA_FIDE_LOGIT = 1.5  # the mean of the simulated bona fide frames. It sets the operating point
ADAPTATION_GAIN = 60.0  # logits per standard deviation, for a change of unit norm during `train --init ready`


def fit_head(samples: Samples, prompts: Mapping[str, np.ndarray]) -> Weights:
    """Return the head's weights. `prompts` maps the name of each prompt file to its embeddings."""
    features, width = samples.features.astype(np.float64), prompts["attack"].shape[1]
    embeddings, tokens = features[:, :width], features[:, width:]
    is_bona_fide, is_recapture = samples.kinds == BONA_FIDE, samples.kinds == "recapture"
    is_good_screen = np.strings.find(samples.effects, "recapture_good_screen") >= 0
    recapture_weights = is_bona_fide + is_recapture * np.where(is_good_screen, 1, COARSE_RECAPTURE_WEIGHT)
    token_direction = RECAPTURE_GAIN * fit_direction(tokens, is_bona_fide, recapture_weights, RECAPTURE_PENALTY)
    token_direction += HELD_UP_GAIN * fit_direction(tokens, is_bona_fide, 1.0 * ~is_recapture, HELD_UP_PENALTY)
    prompt_direction = compute_prompt_direction(prompts, estimate_distractor_shifts(embeddings, samples))
    direction = np.concatenate([PROMPT_GAIN * prompt_direction, token_direction])
    weights = {
        "head/direction": direction,
        "head/bias": BONA_FIDE_LOGIT - features[is_bona_fide].mean(0) @ direction,
        "head/feature_scale": ADAPTATION_GAIN / (features.std(0) * np.sqrt(len(direction))),
    }
    return {name: np.asarray(value, np.float32) for name, value in weights.items()}


def fit_direction(features: np.ndarray, is_bona_fide: np.ndarray, weights: np.ndarray, penalty: float) -> np.ndarray:
    """Return the ridge direction for standardized `features`, scaled so that the class means are 1 apart."""
    features, is_bona_fide, weights = (values[weights > 0] for values in (features, is_bona_fide, weights))
    std = features.std(0)
    ridge = Ridge(penalty * weights.sum() * features.shape[1]).fit(features / std, is_bona_fide, weights)
    direction = ridge.coef_ / std
    bona_fide_mean, attack_mean = (np.average(features, 0, weights * mask) for mask in (is_bona_fide, ~is_bona_fide))
    return direction / ((bona_fide_mean - attack_mean) @ direction)


def estimate_distractor_shifts(embeddings: np.ndarray, samples: Samples) -> np.ndarray:
    """Return the mean shift of an embedding under each distractor and the poor camera, by least squares."""
    names = [*(distractor.__name__ for distractor in SCENE_DISTRACTORS | SOFTWARE_DISTRACTORS), "apply_poor_camera"]
    indicators = [np.strings.find(samples.effects, name) >= 0 for name in names]
    indicators += [samples.kinds == kind for kind in np.unique(samples.kinds)]
    return np.linalg.lstsq(np.array(indicators, float).T, embeddings)[0][: len(names)]


def compute_prompt_direction(prompts: Mapping[str, np.ndarray], distractor_shifts: np.ndarray) -> np.ndarray:
    """Return the unit vector from the attack prompts to the bona fide prompts, shrunk along irrelevant directions."""
    bona_fide, attack, mask = prompts["bona-fide"], prompts["attack"], prompts["mask"]
    attack_mean = (1 - MASK_PROMPT_FRACTION) * attack.mean(0) + MASK_PROMPT_FRACTION * mask.mean(0)
    covariance = np.eye(len(attack_mean)) + WORDING_SHRINKAGE * (np.cov(bona_fide.T) + np.cov(attack.T)) / 2
    covariance += PEOPLE_SHRINKAGE * np.cov(prompts["people"].T)
    covariance += DISTRACTOR_SHRINKAGE * distractor_shifts.T @ distractor_shifts
    direction = np.linalg.solve(covariance, bona_fide.mean(0) - attack_mean)
    return direction / np.linalg.norm(direction)
