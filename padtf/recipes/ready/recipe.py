"""The `ready` recipe. Training adapts the linear head to a dataset, regularized toward the pretrained head."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy.optimize
import scipy.special

from padtf.backbones.siglip.checkpoint import CHECKPOINT_ENVIRONMENT_VARIABLE, SIGLIP_NOTICE
from padtf.datasets.base import ATTACK
from padtf.errors import ConfigurationError
from padtf.evaluation.thresholds import MIN_ATTACK_COUNT
from padtf.geometry import Geometry
from padtf.logging_utils import track_progress
from padtf.recipes.base import Fitted, Shipping, Training, Weights
from padtf.recipes.close_up_penalty import compute_close_up_penalty
from padtf.recipes.ready.features import pool_features
from padtf.recipes.ready.image_encoder import get_image_encoder
from padtf.recipes.ready.model import ReadyModel, has_token_weights
from padtf.recipes.settings import require_in_range
from padtf.records.loader import Loader
from padtf.runs.ready import READY_RUN_DIRECTORY
from padtf.runs.run import Run
from padtf.simulate import HAGRID_NOTICE, PORTRAITS_NOTICE

CLIP_FRAMES = 8
BIAS_L2_PENALTY = 1e-3  # the bias is almost unregularized


@dataclass(frozen=True)
class ReadyRecipe:
    """A frozen SigLIP 2 encoder with a trainable linear head."""

    name: str
    frames: int = 400  # the maximum number of training frames
    stiffness: float = 3.0  # the L2 penalty on the change of the head, against overfitting to one camera
    with_depth: bool = False  # a stereo rig's depth as a second cue

    shipping: ClassVar[Shipping] = Shipping(
        ("int8", "float32"), clip_frames=CLIP_FRAMES, notices=(SIGLIP_NOTICE, HAGRID_NOTICE, PORTRAITS_NOTICE)
    )

    def __post_init__(self) -> None:
        require_in_range(self, 16, 10**6, "frames")
        require_in_range(self, 0.001, 10**9, "stiffness")

    @property
    def views(self) -> tuple[str, ...]:
        return ("scene", "left", "right") if self.with_depth else ("scene",)

    @property
    def stereo(self) -> bool:
        return self.with_depth

    def fit(self, training: Training) -> Fitted:
        """Fit the linear head on the features of at most `frames` training frames. See `Recipe.fit`."""
        if training.pretrained:
            raise ConfigurationError(
                f"the recipe {self.name} takes SigLIP 2's file from {CHECKPOINT_ENVIRONMENT_VARIABLE}, not --weights"
            )
        loader = training.train.subsample(self.frames, np.random.default_rng(training.seed))
        batches = list(loader.batches(("scene",)))
        scenes, boxes, labels = (
            np.concatenate([batch[name] for batch in batches]) for name in ("scene", "scene_box", "label")
        )
        initial_weights = training.start or Run(READY_RUN_DIRECTORY).load_weights()
        # The bias acts as a threshold, so it must not rise if there are too few attacks.
        max_shift = np.inf if _count_attack_presentations(training.train) >= MIN_ATTACK_COUNT else 0.0
        outputs = track_progress(get_image_encoder().encode(scenes), "adapt the head", total=len(scenes), unit="frame")
        if has_token_weights(initial_weights):
            features = [
                pool_features(output.embeddings[0], output.tokens, box)
                for output, box in zip(outputs, boxes, strict=True)
            ]
            logit_offsets = np.zeros(len(boxes))
        else:
            features = [output.embeddings[0] for output in outputs]
            logit_offsets = -compute_close_up_penalty(boxes).numpy()
        weights = fit_linear_head(
            initial_weights, np.array(features), logit_offsets, labels > 0, self.stiffness, max_shift
        )
        return Fitted(weights, {})

    def load(self, weights: Mapping[str, np.ndarray], geometry: Geometry) -> ReadyModel:
        return ReadyModel(get_image_encoder(), weights, self.views, geometry)


def _count_attack_presentations(loader: Loader) -> int:
    """Count attack videos, clips and photos with a usable frame. Duplicates of one file count once."""
    entries = (entry for subset in loader.subsets for entry, _ in subset.iter_single_face_frames())
    return len({entry.sample.clip or entry.digest for entry in entries if entry.sample.label == ATTACK})


def fit_linear_head(
    initial_weights: Weights,
    features: np.ndarray,
    logit_offsets: np.ndarray,
    is_bona_fide: np.ndarray,
    l2_penalty: float,
    max_shift: float = np.inf,
) -> Weights:
    """Fit class-balanced logistic regression, with `l2_penalty` on the scaled distance from `initial_weights`.

    The mean logit of `features` rises by at most `max_shift`.
    """
    direction, bias = initial_weights["head/direction"], initial_weights["head/bias"]
    mean_features = features.mean(0)
    initial_logits = features @ direction + bias + logit_offsets
    scale = initial_weights.get("head/feature_scale", np.linalg.norm(direction))
    inputs = np.column_stack([scale * (features - mean_features), np.ones(len(is_bona_fide))]).astype(float)
    sample_weights = np.where(is_bona_fide, 0.5 / is_bona_fide.sum(), 0.5 / (~is_bona_fide).sum())
    signs = np.where(is_bona_fide, 1.0, -1.0)
    penalties = np.append(np.full(features.shape[1], l2_penalty), BIAS_L2_PENALTY)

    def compute_loss_and_gradient(delta: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signs * (initial_logits + inputs @ delta)
        likelihood_gradient = inputs.T @ (sample_weights * signs * scipy.special.expit(-margins))
        loss = sample_weights @ np.logaddexp(0, -margins) + penalties @ delta**2
        return loss, 2 * penalties * delta - likelihood_gradient

    bounds = scipy.optimize.Bounds(ub=np.append(np.full(features.shape[1], np.inf), max_shift))
    initial_delta = np.zeros(inputs.shape[1])
    delta = scipy.optimize.minimize(
        compute_loss_and_gradient, initial_delta, jac=True, method="L-BFGS-B", bounds=bounds
    ).x
    direction_delta = scale * delta[:-1]
    return initial_weights | {
        "head/direction": np.asarray(direction + direction_delta, np.float32),
        "head/bias": np.asarray(bias + delta[-1] - direction_delta @ mean_features, np.float32),
    }


READY = ReadyRecipe("ready")
