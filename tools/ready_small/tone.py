"""Trains the tone branch by itself. With the backbone's batches, it would see too few frames to converge."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import keras
import numpy as np

from padtf.recipes.ready_small.network import HEADS, compute_loss, get_head_labels
from padtf.recipes.ready_small.tone import ToneStatistics, build_tone_classifier
from tools.ready_small.config import Config

_BATCH_SIZE, _LEARNING_RATE = 512, 5e-3


def compute_statistics(shards: Sequence[np.ndarray], scene_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the tone statistics and the labels [n, 1] of the bona fide frames and the recaptures."""
    layer, rows = ToneStatistics(), []
    for shard in shards:
        labels = np.stack([get_head_labels(kind) for kind in shard["kind"]])[:, HEADS.index("recapture")]
        records = shard[labels >= 0]
        scenes = [cv2.resize(scene, (scene_size,) * 2, interpolation=cv2.INTER_AREA) for scene in records["scene"]]
        statistics = layer(np.stack(scenes), np.ascontiguousarray(records["box"]))
        rows.append((keras.ops.convert_to_numpy(statistics), labels[labels >= 0, None]))
    statistics, labels = map(np.concatenate, zip(*rows, strict=True))
    return statistics, labels


def fit_tone_classifier(statistics: np.ndarray, labels: np.ndarray, config: Config) -> keras.Model:
    keras.utils.set_random_seed(config.seed)
    classifier = build_tone_classifier()
    step_count = config.tone_epochs * -(-len(labels) // _BATCH_SIZE)
    schedule = keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, step_count)
    classifier.compile(keras.optimizers.AdamW(schedule, weight_decay=config.tone_weight_decay), compute_loss)
    classifier.fit(statistics, labels, _BATCH_SIZE, config.tone_epochs, verbose=0)
    return classifier
