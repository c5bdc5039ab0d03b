"""Stub recipes that need no training. `StubRecipe` records the `Training` that each `fit` call receives."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from padtf.recipes.base import Fitted, Shipping

STUB_THRESHOLD_NOTE = "The threshold follows a made-up teacher."
RECORDED_TRAININGS = []


def compute_redness(batch):
    red, _, blue = tf.unstack(tf.reduce_mean(tf.cast(batch["face"], tf.float32), (1, 2)), axis=1)
    return (red - blue) / 32


class RednessModel:
    """Scores a face by its redness: simulated attacks are less red than simulated bona fide frames."""

    batch, views = 16, ("face",)

    def __init__(self, bias=-1.0):
        self.bias = bias

    def score(self, batch):
        return {"score": tf.sigmoid(compute_redness(batch) + self.bias)}

    serve = score


def get_held_out_scores(dev):
    """Return scores that RednessModel cannot produce: bona fide from 0.91, and attacks from 0.81."""
    is_bona_fide = np.array(
        [not entry.sample.species for subset in dev.subsets for entry, _ in subset.iter_single_face_frames()]
    )
    return 0.81 + 0.1 * is_bona_fide + np.arange(len(is_bona_fide)) / 1000


@dataclass(frozen=True)
class StubRecipe:
    name: str = "tiny"
    threshold: float | None = None
    learns_dev: bool = False
    learns_unlabelled: bool = False

    views, stereo, shipping = ("face",), False, Shipping(("float32", "float16"))

    def fit(self, training):
        RECORDED_TRAININGS.append(training)
        threshold_note = "" if self.threshold is None else STUB_THRESHOLD_NOTE
        dev_scores = get_held_out_scores(training.dev) if self.learns_dev else None
        return Fitted({"none": np.zeros(1)}, {}, self.threshold, threshold_note, dev_scores)

    def load(self, weights, geometry):
        return RednessModel()


@dataclass(frozen=True)
class CenteringRecipe(StubRecipe):
    """Centers the logits on the training data, so that each fold has different weights."""

    name: str = "centering"

    def fit(self, training):
        redness = np.concatenate([compute_redness(batch) for batch in training.train.batches(self.views)])
        return Fitted({"bias": -redness.mean(keepdims=True)}, {})

    def load(self, weights, geometry):
        return RednessModel(weights["bias"].item())
