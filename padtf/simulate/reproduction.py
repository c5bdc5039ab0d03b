"""What showing an image on a screen or on paper, and photographing it again, does to its pixels."""

from __future__ import annotations

import cv2
import numpy as np

from padtf.simulate import image_ops as ops
from padtf.simulate.image_ops import LEVELS, Rng

_SCREEN_BLUR_RANGE = (0.5, 1.6)  # sigma, in pixels of a 640 px frame
_SHOULDER_RANGE = (0.6, 2.2)
_SCREEN_BLACK_RANGE = (0.08, 0.36)
_MOIRE_PROBABILITY = 0.25


def recapture_good_screen(rgb: np.ndarray, reflected: np.ndarray, rng: Rng) -> np.ndarray:
    """Simulate a good screen and a good camera. `reflected` is the room that the glass reflects."""
    size, pixel = ops.get_size(rgb), max(rgb.shape) / 640
    rgb = ops.blur(rgb, pixel * rng.uniform(*_SCREEN_BLUR_RANGE))
    if rng.random() < _MOIRE_PROBABILITY:
        rgb = _add_moire(rgb, rng.uniform(0.005, 0.04), rng)
    gamut = np.eye(3) + rng.normal(0, 0.035, (3, 3))
    rgb = cv2.transform(ops.adjust_saturation(rgb, rng.uniform(1, 1.45)), gamut / gamut.sum(1, keepdims=True))
    # The second tone curve lifts the midtones and compresses the highlights. The screen's white is not clipped.
    shoulder = rng.uniform(*_SHOULDER_RANGE)
    curve = LEVELS ** rng.uniform(1, 1.35)
    curve = (1 + shoulder) * curve / (1 + shoulder * curve)
    rgb = ops.apply_curve(rgb, curve * rng.uniform(0.82, 0.95) * ops.sample_factors(rng, 1.04))
    rgb = ops.apply_gain(rgb, ops.sample_field(rng, size, 0.92, 1.05))
    rgb = _add_reflection(rgb, reflected, rng.uniform(*_SCREEN_BLACK_RANGE), rng)
    rgb = ops.sharpen(rgb, pixel * rng.uniform(15, 50), rng.uniform(-0.15, 0.1))  # local tone mapping
    return ops.sharpen(rgb, pixel * rng.uniform(1.5, 3), rng.uniform(0, 0.8))


def recapture_bright_screen(rgb: np.ndarray, reflected: np.ndarray, rng: Rng) -> np.ndarray:
    """Simulate a screen that is much brighter than the room: overexposed, bluish, out of focus and with bloom."""
    size, pixel = ops.get_size(rgb), max(rgb.shape) / 640
    if rng.random() < 0.3:
        rgb = _add_moire(rgb, rng.uniform(0.02, 0.1), rng)
    rgb = ops.blur(ops.adjust_saturation(rgb, rng.uniform(0.7, 1.5)), pixel * rng.uniform(0.4, 2.5))
    tint = ops.sample_factors(rng, 1.06) * np.array([0.93, 0.97, 1.22]) ** rng.uniform(-0.2, 1.2)
    rgb = ops.apply_curve(rgb, LEVELS ** rng.uniform(0.8, 1.6) * rng.uniform(0.9, 1.6) * tint)
    rgb = ops.apply_gain(rgb, ops.sample_field(rng, size, 0.8, 1.1))
    rgb = ops.sharpen(rgb, pixel * rng.uniform(8, 30), -rng.uniform(0, 0.3))
    return _add_reflection(rgb, reflected, rng.uniform(0.02, 0.4), rng)


def recapture_print(rgb: np.ndarray, reflected: np.ndarray, rng: Rng) -> np.ndarray:
    """Simulate paper: a narrow range and gamut, uneven light, and glare if it is glossy."""
    size, pixel = ops.get_size(rgb), max(rgb.shape) / 640
    saturation = 0 if rng.random() < 0.04 else rng.uniform(0.6, 1.4)
    rgb = ops.blur(ops.adjust_saturation(rgb, saturation), pixel * rng.uniform(0.4, 1.6))
    black = rng.uniform(0.04, 0.25) * ops.sample_factors(rng, 1.15)
    white = rng.uniform(0.65, 1) * ops.sample_factors(rng, 1.06)
    ink = (LEVELS ** ops.sample_factor(rng, 1.4) * rng.uniform(1, 1.3)).clip(0, 1)
    rgb = ops.apply_gain(ops.apply_curve(rgb, black + (white - black) * ink), ops.sample_field(rng, size, 0.75, 1.15))
    return _add_reflection(rgb, reflected, rng.uniform(0.1, 0.4), rng) if rng.random() < 0.3 else rgb


def _add_reflection(rgb: np.ndarray, reflected: np.ndarray, level: float, rng: Rng) -> np.ndarray:
    """Add reflected light, which raises black to about `level`. Light adds linearly, here with a gamma of 2."""
    size, low_resolution = ops.get_size(rgb), (64, 64)
    room = ops.blur(cv2.resize(reflected, low_resolution) * np.float32(1 / 128), rng.uniform(0.5, 2.9))
    light = (1 + rng.random() ** 3 * (room - 1)) * ops.sample_field(rng, low_resolution, 0.3, 1.4, 2)[..., None]
    light = (light * level * ops.sample_factors(rng, 1.13)) ** 2
    if rng.random() < 0.2:  # a lamp
        y, x = (np.indices(low_resolution) / 64 - rng.random((2, 1, 1))) / rng.uniform(0.04, 0.25, (2, 1, 1))
        light += (rng.uniform(0.1, 0.6) * np.exp(-(x**2 + y**2)))[..., None]
    linear = cv2.LUT(rgb, (LEVELS**2).astype(np.float32))
    return cv2.convertScaleAbs(cv2.sqrt(linear + cv2.resize(light.astype(np.float32), size)), alpha=255)


def _add_moire(rgb: np.ndarray, amplitude: float, rng: Rng) -> np.ndarray:
    width, height = size = ops.get_size(rgb)
    angle, frequency = rng.normal(np.pi / 2 * rng.integers(2), 0.4), rng.uniform(100, 600) / max(size)
    x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    phase = x * float(frequency * np.cos(angle)) + y * float(frequency * np.sin(angle))
    return ops.apply_gain(rgb, 1 + amplitude * np.sin(phase + ops.sample_field(rng, size, 0, rng.uniform(0, 40))))
