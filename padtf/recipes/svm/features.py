"""The binocular paper's feature extractors: micro-texture (SPMT) and stereo depth (TFBD)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from padtf.errors import ConfigurationError, DatasetError
from padtf.geometry import Geometry
from padtf.recipes.base import Tensors, Weights
from padtf.rig import Rig
from padtf.runtime.results import REASONS
from padtf.stereo.cameras import compute_paper_depth, get_camera_images
from padtf.stereo.landmarks import load_landmark_detector
from padtf.stereo.reconstruction import is_consistent_with_rig, reconstruct_surface
from padtf.stereo.registration import register_points
from padtf.texture.codebook import (
    CODEBOOK_FACES,
    assign_visual_words,
    fit_paper_codebook,
    fit_word_table,
    look_up_visual_words,
)
from padtf.texture.grayscale_crop import crop_coarse_face, crop_grayscale_face
from padtf.texture.lbp import compute_lbp, compute_lbp_with_scikit_image
from padtf.texture.pyramid import (
    compute_class_average,
    compute_multi_scale_histograms,
    compute_pyramid_histograms,
    compute_spmt_features,
    count_words_by_quadrant,
)

TEXTURE_METHODS = ("spmt", "paper", "literal", "lbp")
DEPTH_METHODS = ("epipolar", "paper", "raw")
MATCH_PSEUDOCOUNT = 1
TEMPLATE_FACE_COUNT = 20
PAPER_REGISTRATION_ITERATIONS = 20


class FeatureExtractor(Protocol):
    """Measures frames, fits its parameters on the training measurements, and converts measurements to features."""

    views: tuple[str, ...]

    def measure(self, batch: Tensors, *, portable: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the measurement of a batch of one, and an index in REASONS. `portable` allows only TFLite ops."""

    def fit_parameters(
        self, measurements: np.ndarray, is_bona_fide: np.ndarray, rng: np.random.Generator
    ) -> tuple[Weights, np.ndarray]:
        """Return the parameters for `features`, and the indices of the rows that the SVM can train on."""

    def features(self, measurement: tf.Tensor, parameters: Mapping[str, np.ndarray]) -> tf.Tensor:
        """Return the feature vector [1, n] of one measurement."""


class TextureExtractor:
    """Histograms of the LBP maps of grayscale face crops. `method` is one of TEXTURE_METHODS.

    `crop_widths` are in eye distances. Only "spmt" accepts more than one, and adds the others' pyramid histograms.
    """

    def __init__(self, method: str, geometry: Geometry, crop_widths: Sequence[float], *, coarse: bool) -> None:
        self._method, self._geometry, self._crop_widths, self._coarse = method, geometry, crop_widths, coarse
        self.views = self.get_views(coarse=coarse)

    @staticmethod
    def get_views(*, coarse: bool) -> tuple[str, ...]:
        return ("context",) if coarse else ("face", "context")

    def measure(self, batch: Tensors, *, portable: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the [crop count, 72, 64, 3] LBP labels, and 0."""
        crops = [
            crop_coarse_face(batch["context"], self._geometry.context, width)
            if self._coarse
            else crop_grayscale_face(batch["face"], batch["context"], self._geometry, width)
            for width in self._crop_widths
        ]
        compute_maps = compute_lbp_with_scikit_image if self._coarse and not portable else compute_lbp
        return tf.cast(compute_maps(tf.concat(crops, 0)), tf.uint8), tf.constant(0)

    def fit_parameters(
        self, measurements: np.ndarray, is_bona_fide: np.ndarray, rng: np.random.Generator
    ) -> tuple[Weights, np.ndarray]:
        """Fit the codebook and the class averages. "lbp" has no parameters, and "spmt" does not use `rng`."""
        if self._method == "spmt":
            word_table = fit_word_table(measurements)
            class_maps = (measurements[is_bona_fide, 0], measurements[~is_bona_fide, 0])
            class_words = (word_table[tuple(np.moveaxis(maps, -1, 0))].astype(np.int32) for maps in class_maps)
            averages = np.stack([compute_class_average(words, literal=False) for words in class_words])
            return {"word_table": word_table, "averages": averages}, np.arange(len(is_bona_fide))
        order = rng.permutation(len(is_bona_fide))
        if self._method == "lbp":
            return {}, order
        codebook = fit_paper_codebook(measurements[order[:CODEBOOK_FACES]], int(rng.integers(2**31)))
        assign_words = tf.function(
            lambda maps: assign_visual_words(tf.cast(maps, tf.float32), codebook)[0], autograph=False
        )
        # The class averages use a fifth of each class, which is excluded from the SVM's training rows.
        held_out = [
            rows[: max(1, len(rows) // 5)] for rows in (order[is_bona_fide[order]], order[~is_bona_fide[order]])
        ]
        codes = [np.stack([assign_words(maps) for maps in measurements[rows]]) for rows in held_out]
        averages = np.stack(
            [compute_class_average(class_codes, literal=self._method == "literal") for class_codes in codes]
        )
        return {"codebook": codebook, "averages": averages}, np.setdiff1d(order, np.concatenate(held_out))

    def features(self, measurement: tf.Tensor, parameters: Mapping[str, np.ndarray]) -> tf.Tensor:
        maps = tf.cast(measurement, tf.float32)
        if self._method == "spmt":
            counts = count_words_by_quadrant(look_up_visual_words(maps, parameters["word_table"]))
            histograms = compute_spmt_features(counts[:1], parameters["averages"], MATCH_PSEUDOCOUNT)
            if len(self._crop_widths) > 1:
                histograms = tf.concat([histograms, tf.reshape(compute_pyramid_histograms(counts[1:]), [1, -1])], 1)
        elif self._method == "lbp":
            histograms = compute_multi_scale_histograms(maps)
        else:
            histograms = compute_spmt_features(
                count_words_by_quadrant(assign_visual_words(maps, parameters["codebook"])), parameters["averages"]
            )
        return tf.sqrt(histograms)  # Hellinger distance: otherwise the few largest bins dominate


class DepthExtractor:
    """The depths of 68 face points, registered to a template face. `method` is one of DEPTH_METHODS."""

    views: tuple[str, ...] = ("left", "right")

    def __init__(self, method: str, geometry: Geometry, landmarks: str | None) -> None:
        if geometry.rig is None:
            raise DatasetError("this recipe needs stereo pairs: run `padtf prepare` with --rig")
        self._method, self._rig = method, geometry.rig
        self._landmark_detector = None if method == "epipolar" else load_landmark_detector(landmarks)

    def measure(self, batch: Tensors, *, portable: bool) -> tuple[tf.Tensor, tf.Tensor]:
        if self._landmark_detector is None:
            return reconstruct_surface(*get_camera_images(batch), self._rig)
        if portable:
            raise ConfigurationError(
                "the paper's depth runs on dlib and cannot be exported: train with --depth epipolar"
            )
        return self._measure_dlib_points(batch, self._rig)

    def _measure_dlib_points(self, batch: Tensors, rig: Rig) -> tuple[tf.Tensor, tf.Tensor]:
        """Return dlib's 68 landmarks (right camera's x and y, mean-centered depth), and an index in REASONS."""
        camera_points = []
        for camera in ("left", "right"):
            offset = batch[f"{camera}_offset"][0]
            points = tf.numpy_function(
                self._landmark_detector, [batch[camera][0], batch[f"{camera}_landmarks"][0] - offset], tf.float32
            )
            camera_points.append(tf.ensure_shape(points, [68, 2]) + offset)
        depth = compute_paper_depth(camera_points[0], camera_points[1], rig)
        matches_rig = is_consistent_with_rig(batch["left_landmarks"][0], batch["right_landmarks"][0], rig)
        match_reason = tf.where(tf.reduce_all(tf.math.is_finite(depth) & (depth > 0)), 0, REASONS.index("no_match"))
        points = tf.concat([camera_points[1], (depth - tf.reduce_mean(depth))[:, None]], 1)
        return points, tf.where(matches_rig, match_reason, REASONS.index("rig_mismatch"))

    def fit_parameters(
        self, measurements: np.ndarray, is_bona_fide: np.ndarray, rng: np.random.Generator
    ) -> tuple[Weights, np.ndarray]:
        """Fit the template: the mean of the bona fide faces with the smallest depth tilt (the paper's equation 2)."""
        faces = measurements[is_bona_fide]
        centered_xy = faces[..., :2] - faces[..., :2].mean(1, keepdims=True)
        centered_xy /= np.linalg.norm(centered_xy, axis=(1, 2), keepdims=True)
        tilt = np.linalg.norm(np.einsum("npk,np->nk", centered_xy, faces[..., 2]), axis=1)
        return {"template": faces[np.argsort(tilt)[:TEMPLATE_FACE_COUNT]].mean(0)}, np.arange(len(is_bona_fide))

    def features(self, measurement: tf.Tensor, parameters: Mapping[str, np.ndarray]) -> tf.Tensor:
        if self._method != "raw":
            # The epipolar points contain no bad matches, and all 68 determine the pose better than the best 20.
            iteration_count = PAPER_REGISTRATION_ITERATIONS if self._method == "paper" else 1
            measurement = register_points(measurement, parameters["template"], iteration_count=iteration_count)
        return measurement[None, :, 2]
