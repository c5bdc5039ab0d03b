"""Simulates the head's training frames, and caches their features with one file for each seed."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from padtf.files.atomic import atomic_file
from padtf.geometry import SCENE_SIZE
from padtf.logging_utils import track_progress
from padtf.recipes.ready.features import pool_features
from padtf.recipes.ready.image_encoder import ImageEncoder, get_image_encoder
from padtf.simulate.simulator import BONA_FIDE, Simulator
from tools.open_photos import load_photos

HELD_UP_KINDS = ("screen", "print", "screen", "mask", "screen", "cutout", "print", "mask")


class Samples(NamedTuple):
    features: np.ndarray  # [n, features]
    kinds: np.ndarray  # [n] names from the simulator's KINDS
    effects: np.ndarray  # [n] strings: the simulator's effects, separated by spaces


def compute_samples(simulator: Simulator, encoder: ImageEncoder, seed: int) -> Samples:
    """Return a bona fide frame, its recapture and one held-up attack, which share the framing and the camera."""
    kinds = BONA_FIDE, "recapture", HELD_UP_KINDS[seed % len(HELD_UP_KINDS)]
    frames = [simulator.simulate_frame(kind, seed) for kind in kinds]
    scenes = [cv2.resize(frame.rgb, (SCENE_SIZE, SCENE_SIZE), interpolation=cv2.INTER_AREA) for frame in frames]
    features = [
        pool_features(output.embeddings[0], output.tokens, frame.box / np.tile(frame.rgb.shape[1::-1], 2))
        for frame, output in zip(frames, encoder.encode(scenes), strict=True)
    ]
    effects = [" ".join(frame.effects) for frame in frames]
    return Samples(np.array(features, np.float16), np.array(kinds), np.array(effects))


def load_samples(cache_directory: Path, seed_count: int) -> Samples:
    """Return the samples of the first `seed_count` seeds. Those that are not in the cache are computed and added."""
    paths = [cache_directory / "features" / f"{seed:06}.npz" for seed in range(seed_count)]
    if missing_seeds := [seed for seed, path in enumerate(paths) if not path.exists()]:
        paths[0].parent.mkdir(exist_ok=True)
        simulator = Simulator(load_photos(cache_directory / "photos"), load_photos(cache_directory / "portraits"))
        encoder = get_image_encoder()
        for seed in track_progress(missing_seeds, "encode", total=len(missing_seeds), unit="seed"):
            with atomic_file(paths[seed]) as temporary_path, temporary_path.open("wb") as file:
                np.savez(file, **compute_samples(simulator, encoder, seed)._asdict())
    shards = [Samples(**np.load(path)) for path in paths]
    return Samples(*map(np.concatenate, zip(*shards, strict=True)))
