"""The SVM recipes: an SVM on micro-texture, one on stereo depth, or both with their scores fused."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import tensorflow as tf

from padtf.datasets.base import BONA_FIDE
from padtf.errors import ConfigurationError, DatasetError
from padtf.geometry import Geometry
from padtf.logging_utils import logger, track_progress
from padtf.recipes.base import Fitted, Shipping, Tensors, Training, Weights
from padtf.recipes.settings import require_in_range
from padtf.recipes.svm.classifier import FittedSvm, compute_decision_values, fit_svm
from padtf.recipes.svm.features import (
    DEPTH_METHODS,
    TEXTURE_METHODS,
    DepthExtractor,
    FeatureExtractor,
    TextureExtractor,
)
from padtf.recipes.svm.out_of_fold import (
    compute_out_of_fold_scores,
    get_group_key,
    is_dev_from_official_train,
    merge_train_and_dev,
)
from padtf.records.loader import Loader
from padtf.runs.schema import TrainingSummary
from padtf.runtime.results import REASONS

MAX_FRAMES = 4000  # for train and for dev each: an SVM's time and memory are quadratic in the frame count
DEFAULT_SLOPE = 2  # maps an SVM's margin, at decision value 1, to a score of 0.88
MIN_FUSION_SLOPE = 0.1

CueName = Literal["texture", "depth"]
Extractors = dict[CueName, FeatureExtractor]


@dataclass(frozen=True)
class SvmRecipe:
    """One SVM for each of `texture` and `depth` that names a method."""

    name: str
    texture: str | None = None
    depth: str | None = None
    crop: float = 4.0  # the texture crop's width, in eye distances
    coarse: bool = False  # crop from the context view only, as 0.3.0 did
    landmarks: str | None = None  # dlib's model file, for the paper's depth
    wide_crop: float | None = 6.0  # the width of a second crop, which only the texture method "spmt" reads

    shipping: ClassVar[Shipping] = Shipping()

    def __post_init__(self) -> None:
        for option, choices in {"texture": TEXTURE_METHODS, "depth": DEPTH_METHODS}.items():
            if (method := getattr(self, option)) not in (None, *choices):
                raise ConfigurationError(f"--{option} must be one of {', '.join(choices)}, not {method!r}")
        if self.landmarks and self.depth not in ("paper", "raw"):
            raise ConfigurationError(f"--landmarks requires --depth paper or raw, not {self.depth!r}")
        if not (self.texture or self.depth):
            raise ConfigurationError(f"the recipe {self.name} needs --texture or --depth")
        require_in_range(self, 0.5, 16, "crop", "wide_crop")

    @property
    def views(self) -> tuple[str, ...]:
        texture = TextureExtractor.get_views(coarse=self.coarse) if self.texture else ()
        return texture + (DepthExtractor.views if self.depth else ())

    @property
    def stereo(self) -> bool:
        return self.depth is not None

    def cues(self, geometry: Geometry) -> Extractors:
        """Return the feature extractor of each enabled cue."""
        extractors: Extractors = {}
        if self.texture:
            crop_widths = [self.crop, self.wide_crop] if self.texture == "spmt" and self.wide_crop else [self.crop]
            extractors["texture"] = TextureExtractor(self.texture, geometry, crop_widths, coarse=self.coarse)
        if self.depth:
            extractors["depth"] = DepthExtractor(self.depth, geometry, self.landmarks)
        return extractors

    def fit(self, training: Training) -> Fitted:
        """Fit one SVM for each cue and, if there are two, their fusion. See `Recipe.fit`."""
        if training.start:
            raise ConfigurationError("an SVM cannot be fine-tuned: train on both datasets, or use --threshold-only")
        rng = np.random.default_rng(training.seed)
        extractors = self.cues(training.train.geometry)
        # The fusion of two cues is fitted on dev, so it needs SVMs that were not trained on dev.
        if len(extractors) == 1 and is_dev_from_official_train(training.dev):
            if fitted := _fit_on_train_and_dev(extractors, training, rng):
                return fitted
            logger.info("too few subjects for cross-validation, so the SVM is retrained without dev")
        svms = {name: _fit_cue(name, extractor, training.train, rng) for name, extractor in extractors.items()}
        weights = _merge_weights({name: svm.weights for name, svm in svms.items()})
        if len(extractors) > 1:
            weights |= _fit_fusion(SvmModel(extractors, weights), training.dev, rng)
        return Fitted(weights, _build_summary(svms))

    def load(self, weights: Mapping[str, np.ndarray], geometry: Geometry) -> SvmModel:
        return SvmModel(self.cues(geometry), weights)


SPMT = SvmRecipe("spmt", texture="spmt")
TFBD = SvmRecipe("tfbd", depth="epipolar")
STEREO = SvmRecipe("stereo", texture="spmt", depth="epipolar")


class SvmModel:
    """The TrainedModel of an SvmRecipe: the sigmoid of a weighted sum of the SVMs' decision values."""

    batch = 1  # stereo crops differ in size

    def __init__(self, extractors: Extractors, weights: Mapping[str, np.ndarray]) -> None:
        self._extractors, self._weights = extractors, weights
        self.views = tuple(view for extractor in extractors.values() for view in extractor.views)
        self._score = _trace_once(lambda batch: self._compute_outputs(batch, portable=False))

    def score(self, batch: Tensors) -> Tensors:
        return self._score(batch)

    def serve(self, batch: Tensors) -> Tensors:
        outputs = self._compute_outputs(batch, portable=True)
        return {name: outputs[name] for name in outputs if name != "decisions"}

    def _compute_outputs(self, batch: Tensors, *, portable: bool) -> Tensors:
        decisions, reason = [], tf.constant(0)
        for name, extractor in self._extractors.items():
            prefix = f"{name}/"
            weights = {
                key.removeprefix(prefix): value for key, value in self._weights.items() if key.startswith(prefix)
            }
            measurement, cue_reason = extractor.measure(batch, portable=portable)
            decisions.append(compute_decision_values(extractor.features(measurement, weights), weights))
            reason = tf.maximum(reason, cue_reason)
        stacked = tf.stack(decisions, 1)
        score = tf.sigmoid(tf.reduce_sum(stacked * self._weights["fusion/weights"], 1) + self._weights["fusion/bias"])
        cue_scores = {
            f"cue_{name}": tf.sigmoid(DEFAULT_SLOPE * stacked[:, index]) for index, name in enumerate(self._extractors)
        }
        outputs = {"score": score, "reason": reason[None], "decisions": stacked}
        return outputs | cue_scores if len(decisions) > 1 else outputs


def _trace_once(function: Any) -> Any:
    """Wrap `function` in a `tf.function` that is traced once for all sizes of stereo crops, and runs on the CPU."""
    traced: list[Any] = []

    def call_traced(batch: Tensors) -> Any:
        if not traced:
            specs = {
                name: tf.TensorSpec([1, None, None, 3] if name in ("left", "right") else value.shape, value.dtype)
                for name, value in batch.items()
            }
            traced.append(tf.function(function, autograph=False).get_concrete_function(specs))
        with tf.device("/CPU:0"):  # a GPU can multiply in TF32, which would change gray levels and ties
            return traced[0](batch)

    return call_traced


def _fit_on_train_and_dev(extractors: Extractors, training: Training, rng: np.random.Generator) -> Fitted | None:
    """Fit one SVM on both splits, with out-of-fold dev scores. Return None if no fold holds out some dev subject."""
    ((name, extractor),) = extractors.items()
    loader = merge_train_and_dev(training.train, training.dev)
    logger.info(f"dev is part of the official train set, so the SVM trains on all {len(loader)} frames")
    svm = _fit_cue(name, extractor, loader, rng)
    models = [
        (training_groups, SvmModel(extractors, _merge_weights({name: svm.weights | fold_weights})))
        for training_groups, fold_weights in svm.folds
    ]
    if (scores := compute_out_of_fold_scores(models, training.dev)) is None:
        return None
    note = f"The threshold is from {len(models)} folds of the official train set that keep each subject whole."
    return Fitted(
        _merge_weights({name: svm.weights}), _build_summary({name: svm}), threshold_from=note, dev_scores=scores
    )


def _fit_cue(name: str, extractor: FeatureExtractor, loader: Loader, rng: np.random.Generator) -> FittedSvm:
    """Fit the parameters of `extractor`, and an SVM on its features. The returned weights include both."""
    measurements, is_bona_fide, groups = _measure_frames(extractor, loader, rng, name)
    parameters, rows = extractor.fit_parameters(measurements, is_bona_fide, rng)
    if len(set(is_bona_fide[rows])) < 2:
        raise DatasetError(
            f"too few usable frames in train for the {name} SVM ({len(rows)}): record more of both classes"
        )
    svm = fit_svm(_extract_features(extractor, measurements[rows], parameters), is_bona_fide[rows], groups[rows])
    logger.info(f"{name}: {svm.summary['support_vectors']} support vectors from {len(rows)} frames")
    return svm._replace(weights=parameters | svm.weights)


def _merge_weights(weights_by_cue: Mapping[CueName, Weights]) -> Weights:
    """Prefix each cue's weights with its name, and add the default fusion weights."""
    merged = {f"{name}/{key}": value for name, weights in weights_by_cue.items() for key, value in weights.items()}
    slopes = np.full(len(weights_by_cue), DEFAULT_SLOPE, np.float32)
    return merged | {"fusion/weights": slopes, "fusion/bias": np.zeros((), np.float32)}


def _build_summary(svms: Mapping[CueName, FittedSvm]) -> TrainingSummary:
    summary: TrainingSummary = {}
    for name, svm in svms.items():
        summary[name] = svm.summary
    return summary


def _limit_frames(loader: Loader, rng: np.random.Generator) -> Loader:
    """Subsample `loader` to at most MAX_FRAMES frames, balanced by class."""
    if len(loader) > MAX_FRAMES:
        logger.info(f"using {MAX_FRAMES} of {len(loader)} frames, the limit for an SVM")
    return loader.subsample(MAX_FRAMES, rng)


def _measure_frames(
    extractor: FeatureExtractor, loader: Loader, rng: np.random.Generator, description: str
) -> tuple[np.ndarray, ...]:
    """Return the successful measurements, their bona fide mask, and their cross-validation groups."""
    loader = _limit_frames(loader, rng)
    measure = _trace_once(lambda batch: extractor.measure(batch, portable=False))
    batches = track_progress(loader.batches(extractor.views, 1), description, total=len(loader), unit="frame")
    results = [measure(batch) for batch in batches]
    measurements, reasons = (np.stack(column) for column in zip(*results, strict=True))
    if (mismatch_rate := np.mean(reasons == REASONS.index("rig_mismatch"))) > 0.5:
        raise DatasetError(
            f"{mismatch_rate:.0%} of the pairs do not fit the rig: "
            "check that left and right are not swapped, and that --rig names this rig's file"
        )
    samples = [entry.sample for subset in loader.subsets for entry, _ in subset.iter_single_face_frames()]
    is_bona_fide = np.array([sample.label == BONA_FIDE for sample in samples])
    groups = np.array([get_group_key(sample) for sample in samples])
    is_usable = reasons == 0
    if len(set(is_bona_fide[is_usable])) < 2:
        raise DatasetError("stereo matching failed for every pair of one class: calibrate the rig again")
    return measurements[is_usable], is_bona_fide[is_usable], groups[is_usable]


def _extract_features(extractor: FeatureExtractor, measurements: np.ndarray, parameters: Weights) -> np.ndarray:
    extract = tf.function(lambda measurement: extractor.features(measurement, parameters), autograph=False)
    return np.concatenate([extract(measurement) for measurement in measurements])


def _fit_fusion(model: SvmModel, dev: Loader, rng: np.random.Generator) -> Weights:
    """Fit logistic regression on dev's decision values. Slopes are positive, so attack evidence never adds score."""
    from sklearn.linear_model import LogisticRegression

    results = [(model.score(batch), batch["label"][0]) for batch in _limit_frames(dev, rng).batches(model.views, 1)]
    usable = [(outputs["decisions"][0], bool(label)) for outputs, label in results if outputs["reason"][0] == 0]
    if len({label for _, label in usable}) < 2:
        raise DatasetError("stereo matching failed for every dev pair of one class, so the scores cannot be fused")
    regression = LogisticRegression(class_weight="balanced").fit(*map(np.array, zip(*usable, strict=True)))
    slopes = np.maximum(regression.coef_[0], MIN_FUSION_SLOPE)
    return {
        "fusion/weights": slopes.astype(np.float32),
        "fusion/bias": np.asarray(regression.intercept_[0], np.float32),
    }
