"""Simulated webcam frames of a portrait: bona fide, printed, or displayed on a screen."""

from __future__ import annotations

import itertools
from pathlib import Path

import cv2
import numpy as np

from padtf.simulate import SIMULATED_MARKER_FILE, image_ops
from padtf.simulate.portraits import load_portraits

FRAME_KINDS = ("live", "print", "screen")
PAPER_LEVEL = 235
BEZEL_LEVEL = 15
BORDER_WIDTH = 0.15  # in eye distances


def simulate_frame(kind: str, seed: int, size: tuple[int, int] = (640, 480)) -> np.ndarray:
    """Return a uint8 RGB frame. `seed` selects the portrait, pose and lighting; `size` only scales the scene."""
    rng = np.random.default_rng([seed, FRAME_KINDS.index(kind)])
    portrait = load_portraits()[seed % len(load_portraits())]
    image = portrait.rgb.astype(np.float32)
    eyes = portrait.landmarks[:2]
    center, eye_distance = eyes.mean(0), float(np.linalg.norm(eyes[1] - eyes[0]))
    if kind != "live":
        image = add_attack_border(simulate_recapture(image, kind, eye_distance, rng), kind, center, eye_distance, rng)
    frame_size = min(size)
    matrix = cv2.getRotationMatrix2D(
        tuple(center), rng.uniform(-8, 8), rng.uniform(0.11, 0.17) * frame_size / eye_distance
    )
    matrix[:, 2] += np.array(size) * (0.5, 0.42) + rng.uniform(-0.07, 0.07, 2) * frame_size - center
    frame: np.ndarray = cv2.warpAffine(image, matrix, size, flags=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    frame *= (rng.uniform(0.75, 1.1) * rng.uniform(0.94, 1.06, 3)).astype(np.float32)
    frame += rng.uniform(1, 3) * rng.standard_normal(frame.shape, np.float32)
    return frame.clip(0, 255).astype(np.uint8)


def simulate_dim_selfie() -> np.ndarray:
    """Return a live frame with the dim colors of a room. The ready model accepts it, unlike the studio portraits."""
    dim_frame = image_ops.apply_curve(simulate_frame("live", 2), 0.7 * image_ops.LEVELS**2)
    return image_ops.sharpen(image_ops.adjust_saturation(dim_frame, 0.4), 0.8, 0.5)


def simulate_recapture(image: np.ndarray, kind: str, eye_distance: float, rng: np.random.Generator) -> np.ndarray:
    """Apply the artifacts of a print (fading, blur) or of a screen (color cast, moire) to a float `image`."""
    gray = image.mean(2, keepdims=True)
    if kind == "print":
        faded = (gray + (image - gray) * rng.uniform(0.4, 0.7)) * rng.uniform(0.6, 0.8) + rng.uniform(25, 50)
        return cv2.GaussianBlur(faded, (0, 0), eye_distance * rng.uniform(0.015, 0.03))
    y, x = np.indices(image.shape[:2], np.float32) / eye_distance
    angle, frequency = rng.uniform(0, np.pi), rng.uniform(40, 70)
    moire = 1 + rng.uniform(0.05, 0.12) * np.sin(frequency * (x * np.cos(angle) + y * np.sin(angle)))
    return np.asarray((image * (0.85, 0.95, 1.1) + 12) * moire[..., None], np.float32)


def add_attack_border(
    image: np.ndarray, kind: str, center: np.ndarray, eye_distance: float, rng: np.random.Generator
) -> np.ndarray:
    """Surround the face in `image`, in place, with a paper margin or a black bezel, on a uniform background."""
    y, x = np.indices(image.shape[:2], np.float32)
    signed_distance = np.maximum(
        np.abs(x - center[0]) - 1.6 * eye_distance, np.abs(y - center[1] - 0.4 * eye_distance) - 2.1 * eye_distance
    )
    image[signed_distance > 0] = PAPER_LEVEL if kind == "print" else BEZEL_LEVEL
    image[signed_distance > BORDER_WIDTH * eye_distance] = rng.uniform(60, 180, 3)
    return image


def write_simulated_dataset(root: Path, attack_counts: dict[str, int]) -> None:
    """Write a `folder` dataset. Each split has `attack_counts[split]` attacks per species, and balanced classes."""
    seeds = itertools.count()
    for split, attack_count in attack_counts.items():
        for kind, subdirectory, sample_count in (
            ("live", "real", 2 * attack_count),
            ("print", "fake/print", attack_count),
            ("screen", "fake/screen", attack_count),
        ):
            (root / split / subdirectory).mkdir(parents=True)
            for seed in itertools.islice(seeds, sample_count):
                jpeg = cv2.imencode(".jpg", simulate_frame(kind, seed)[..., ::-1])[1]
                (root / split / subdirectory / f"{seed:04d}.jpg").write_bytes(jpeg.tobytes())
    (root / SIMULATED_MARKER_FILE).write_text("These captures are simulated from two public-domain portraits.\n")
