"""The capturing camera. Both classes get it, so that none of its effects is a cue."""

from __future__ import annotations

import cv2
import numpy as np

from padtf.simulate import image_ops as ops
from padtf.simulate.image_ops import LEVELS, Rng


def apply_good_camera(rgb: np.ndarray, rng: Rng) -> np.ndarray:
    """Simulate a phone: small changes of exposure and white balance, sharpening, and little noise."""
    pixel = max(rgb.shape) / 640
    curve = LEVELS ** ops.sample_factor(rng, 1.25) * rng.uniform(0.95, 1.18) * ops.sample_factors(rng, 1.04)
    rgb = ops.apply_curve(ops.adjust_saturation(rgb, ops.sample_factor(rng, 1.2)), curve)
    rgb = ops.sharpen(rgb, pixel * rng.uniform(1, 3.5), rng.uniform(0, 1.0))
    return ops.compress_jpeg(ops.add_noise(rgb, rng.uniform(0, 2), rng), int(rng.integers(75, 98)))


def apply_poor_camera(rgb: np.ndarray, rng: Rng) -> np.ndarray:
    """Simulate a webcam: wrong exposure and white balance, lens flare, a low resolution, noise and compression."""
    size, pixel = ops.get_size(rgb), max(rgb.shape) / 640
    rgb = ops.adjust_saturation(rgb, 0 if rng.random() < 0.03 else rng.uniform(0.5, 1.3))
    rgb = ops.apply_gain(rgb, ops.sample_field(rng, size, 0.8, 1.2))
    gamma, mean_level = ops.sample_factor(rng, 1.4), max(0.1, sum(cv2.mean(rgb)[:3]) / 765)
    exposure = min(1.5, rng.uniform(0.3, 0.7) / mean_level**gamma) ** 0.7
    curve = LEVELS**gamma * exposure * ops.sample_factors(rng, 1.07)
    if rng.random() < 0.4:  # haze
        curve += rng.uniform(0, 0.3) * (rng.uniform(0.5, 1) * ops.sample_factors(rng, 1.08) - curve)
    rgb = ops.apply_curve(rgb, curve)
    if rng.random() < 0.3:  # flare around windows and lamps
        rgb = cv2.addWeighted(rgb, 1, ops.blur(ops.apply_curve(rgb, LEVELS**6), 50 * pixel), rng.uniform(0.15, 0.5), 0)
    scale = min(1, rng.uniform(0.45, 1.2) / pixel)
    rgb = cv2.resize(ops.blur(rgb, pixel * rng.uniform(0.3, 1.1)), None, fx=scale, fy=scale)
    rgb = ops.add_noise(rgb, 8 * rng.random() ** 2, rng)
    if rng.random() < 0.5:
        rgb = ops.sharpen(rgb, pixel * rng.uniform(1, 2.5), rng.uniform(0.3, 1.5))
    return cv2.resize(ops.compress_jpeg(rgb, int(rng.integers(35, 95))), size)
