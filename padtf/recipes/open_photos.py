"""Adds photos of bona fide faces, and attacks that are simulated from them, to the frames of `patch-shuffle`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from padtf.augment.recapture import simulate_capture
from padtf.datasets.base import ATTACK, BONA_FIDE
from padtf.recipes.base import Tensors
from padtf.records.loader import Loader
from padtf.records.subset import Subset

CAMERA_PROBABILITY = 0.5  # that a recorded frame gets a simulated camera. A photo always gets one.


class PhotoLoader(Loader):
    """The `recorded` frames, followed by each of the `photos` twice: as bona fide, and as an attack.

    `read` sets the `label` and `is_photo`. `simulate_frame` must then make the attack.
    """

    def __init__(self, recorded: Sequence[Subset], photos: Sequence[Subset]) -> None:
        super().__init__([*recorded, *map(_label_as_both_classes, photos)])
        flags = [
            (entry.sample.label == BONA_FIDE, index >= len(recorded))
            for index, subset in enumerate(self.subsets)
            for entry, _ in subset.iter_single_face_frames()
        ]
        self._flags = tf.constant(flags)

    def read(self, frame_index: tf.Tensor, views: Sequence[str]) -> Tensors:
        is_bona_fide, is_photo = tf.unstack(tf.gather(self._flags, frame_index))
        return super().read(frame_index, views) | {"label": tf.cast(is_bona_fide, tf.float32), "is_photo": is_photo}


def simulate_frame(frame: Tensors, seed: tf.Tensor) -> Tensors:
    """Return `frame` with a simulated camera. A photo with the label of an attack is first recaptured."""
    arguments = [frame["face"], frame["label"], frame.get("is_photo", False), seed]
    face = tf.numpy_function(_simulate_face, arguments, tf.uint8, stateful=False)
    return frame | {"face": tf.ensure_shape(face, frame["face"].shape)}


def _simulate_face(face: np.ndarray, label: np.ndarray, is_photo: np.ndarray, seed: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(seed.tolist()).spawn(1)[0]  # `regrade` draws from the parent stream
    if is_photo or rng.random() < CAMERA_PROBABILITY:
        return simulate_capture(face, rng, recapture=bool(is_photo and label == 0))
    return face


def _label_as_both_classes(subset: Subset) -> Subset:
    entries = [
        replace(entry, sample=replace(entry.sample, label=label))
        for label in (BONA_FIDE, ATTACK)
        for entry in subset.entries
    ]
    return replace(subset, entries=entries)
