"""Augments a batch of recorded scenes for `mobile`, with the shared simulator."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from padtf.recipes.ready_small.network import HEADS, get_head_labels
from padtf.recipes.ready_small.simulation import ATTACK_CYCLE, simulate_training_frame
from padtf.simulate.camera import apply_good_camera, apply_poor_camera
from padtf.simulate.framing import convert_scene_to_photo, mirror_photo
from padtf.simulate.simulator import BONA_FIDE, Simulator

_RECORDED_PROBABILITY = 0.5  # that a frame keeps its own framing and surroundings


class AugmentedBatch(NamedTuple):
    scenes: np.ndarray  # uint8, [n, size, size, 3]
    boxes: np.ndarray  # [n, 4], as fractions of the scene's sides
    labels: np.ndarray  # [n]: 1 for bona fide, 0 for an attack
    head_labels: np.ndarray  # [n, heads]: see `get_head_labels`. A recorded attack has -1 for each head.


def augment_batch(
    scenes: np.ndarray, boxes: np.ndarray, labels: np.ndarray, size: int, rng: np.random.Generator, *, simulate: bool
) -> AugmentedBatch:
    """Vary the camera of each frame. With `simulate`, also replace frames with simulated ones.

    Simulated attacks show the batch's bona fide subjects. They replace half of the recorded attacks, and as many bona
    fide frames as it takes for attacks to be half of the batch.
    """
    photos = [convert_scene_to_photo(scene, box) for scene, box in zip(scenes, boxes, strict=True)]
    bona_fide_indices, is_attack = np.flatnonzero(labels > 0), labels <= 0
    subjects = [photos[index] for index in bona_fide_indices]
    simulator = Simulator(subjects) if simulate and subjects else None
    if simulator:
        is_attack[rng.permutation(bona_fide_indices)[len(labels) // 2 :]] = True
    rows = []
    for photo, label, needs_attack in zip(photos, labels, is_attack, strict=True):
        if simulator and ((needs_attack and label > 0) or rng.random() > _RECORDED_PROBABILITY):
            kind = str(rng.choice(ATTACK_CYCLE)) if needs_attack else BONA_FIDE
            subject = photo if label > 0 else subjects[rng.integers(len(subjects))]
            rgb, box, *_ = simulate_training_frame(simulator, kind, (int(rng.integers(2**63)),), subject)
            head_labels = get_head_labels(kind)
        else:
            rgb, box = mirror_photo(photo) if rng.random() < 0.5 else photo
            rgb = (apply_poor_camera if rng.random() < 0.3 else apply_good_camera)(rgb, rng)
            head_labels = np.full(len(HEADS), -1 if needs_attack else 1, np.float32)
        scene = cv2.resize(rgb, (size, size), interpolation=cv2.INTER_AREA)
        rows.append((scene, (box / np.tile(rgb.shape[1::-1], 2)).astype(np.float32), head_labels))
    new_scenes, new_boxes, new_head_labels = map(np.stack, zip(*rows, strict=True))
    return AugmentedBatch(new_scenes, new_boxes, (~is_attack).astype(np.float32), new_head_labels)
