"""Photometric augmentation: tone, color, blur and noise. It is applied to both classes, so it predicts neither.

Images are square uint8 RGB. A tone curve is a 256-entry lookup table, which is far faster than per-pixel arithmetic.
"""

from __future__ import annotations

import functools

import cv2
import numpy as np
from numpy.random import Generator

INTENSITY_LEVELS = np.linspace(0, 1, 256)[:, None]
BRIGHTNESS_RANGE = (50 / 255, 225 / 255)  # a face's mean intensity, from backlit to overexposed
CONTRAST_RANGE = (0.16, 0.42)  # a face's standard deviation divided by its mean
SKIN_TINT_DIRECTION = np.array([1, -0.2, -0.8])  # in log RGB, from gray
NOISE_MEAN, NOISE_STD = 128, 32


def sample_noise(size: int, rng: Generator) -> np.ndarray:
    """Return a random crop of cached Gaussian noise: sampling it for each image would be the slowest step."""
    y, x = rng.integers(size, size=2)
    return _generate_noise(size)[y : y + size, x : x + size]


@functools.cache
def _generate_noise(size: int) -> np.ndarray:
    return np.random.default_rng(0).normal(NOISE_MEAN, NOISE_STD, (2 * size, 2 * size, 3)).clip(0, 255).astype(np.uint8)


def _add_noise(rgb: np.ndarray, noise: np.ndarray, amplitude: float) -> np.ndarray:
    return cv2.addWeighted(rgb, 1, noise, amplitude, -NOISE_MEAN * amplitude)


def apply_tone_curve(rgb: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """Map INTENSITY_LEVELS to `curve`, of shape [256, 1] for all channels or [256, 3] for each."""
    table = np.empty((1, 256, 3), np.uint8)
    table[0] = 255 * curve.clip(0, 1) + 0.5
    return cv2.LUT(rgb, table)


def adjust_saturation(rgb: np.ndarray, factor: float) -> np.ndarray:
    """Scale the saturation by `factor`; 0 gives a gray image."""
    return cv2.transform(rgb, factor * np.eye(3) + (1 - factor) / 3)


def randomize_color_grade(face: np.ndarray, rng: Generator) -> np.ndarray:
    """Resample the brightness, contrast and mean color, independently of their values in `face`."""
    face = adjust_saturation(face, rng.uniform(0.3, 1.3))
    mean_color = _compute_mean_color(face)
    contrast = (cv2.meanStdDev(face)[1].mean() + 1) / 255 / mean_color.mean()
    tint = np.exp(rng.uniform(-0.05, 0.3) * SKIN_TINT_DIRECTION + rng.normal(0, 0.04, 3))
    gamma = np.clip(rng.uniform(*CONTRAST_RANGE) / contrast, 0.4, 2.5)
    return _simulate_exposure(face, rng, mean_color, gamma, tint)


def _compute_mean_color(face: np.ndarray) -> np.ndarray:
    return (np.array(cv2.mean(face)[:3]) + 1) / 255


def _simulate_exposure(
    face: np.ndarray, rng: Generator, mean: np.ndarray, gamma: float, tint: np.ndarray
) -> np.ndarray:
    """Map `mean` to a random brightness times `tint`, with exponent `gamma`.

    Amplified noise would reveal that a face was dark, so the face is blurred first, and new noise is added.
    """
    size = len(face)
    if (blur_sigma := rng.uniform(0, 1.2)) > 0.3:
        face = cv2.GaussianBlur(face, (0, 0), blur_sigma)
    face = apply_tone_curve(face, (INTENSITY_LEVELS / mean) ** gamma * rng.uniform(*BRIGHTNESS_RANGE) * tint)
    noise = sample_noise(size, rng)
    crop_size = int(size / rng.uniform(1, 2.5))
    coarse_noise = adjust_saturation(cv2.resize(noise[:crop_size, :crop_size], (size, size)), rng.random())
    return _add_noise(face, coarse_noise, rng.uniform(0, 0.22))
