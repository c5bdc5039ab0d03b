"""Pixel operations on uint8 RGB images. A tone curve is a lookup table, which is much faster than float arithmetic."""

from __future__ import annotations

import functools

import cv2
import numpy as np
from numpy.typing import ArrayLike

Rng = np.random.Generator
Size = tuple[int, int]  # width, height

LEVELS = np.linspace(0, 1, 256)[:, None]
_NOISE_TILE_SIZE = 256


def get_size(image: np.ndarray) -> Size:
    return image.shape[1], image.shape[0]


def sample_factors(rng: Rng, limit: float, count: int = 3) -> np.ndarray:
    """Sample `count` factors log-uniformly between 1 / `limit` and `limit`."""
    return limit ** rng.uniform(-1, 1, count)


def sample_factor(rng: Rng, limit: float) -> float:
    return float(limit ** rng.uniform(-1, 1))


def sample_field(rng: Rng, size: Size, low: float, high: float, cell_count: int = 3) -> np.ndarray:
    """Sample a smooth float32 field of shape [height, width], with values between about `low` and `high`."""
    cells = rng.uniform(low, high, (cell_count, cell_count)).astype(np.float32)
    return cv2.resize(cv2.resize(cells, (32, 32), interpolation=cv2.INTER_CUBIC), size)


def fill_color(color: ArrayLike, size: Size) -> np.ndarray:
    row = np.broadcast_to(color, (1, size[0], 3)).clip(0, 255).astype(np.uint8)
    return cv2.repeat(row, size[1], 1)


def apply_curve(rgb: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """Map `LEVELS` to `curve`, which has shape [256, 1], or [256, 3] for one curve per channel."""
    table = np.empty((1, 256, 3), np.uint8)
    table[0] = 255 * curve.clip(0, 1) + 0.5
    return cv2.LUT(rgb, table)


def adjust_saturation(rgb: np.ndarray, factor: float) -> np.ndarray:
    return cv2.transform(rgb, factor * np.eye(3) + (1 - factor) * np.array([0.3, 0.59, 0.11]))


def apply_gain(rgb: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Multiply by the float32 field `gain`, which must stay below 2."""
    fixed_point = cv2.cvtColor(cv2.convertScaleAbs(gain, alpha=128), cv2.COLOR_GRAY2RGB)
    return cv2.multiply(rgb, fixed_point, scale=1 / 128)


def blend(foreground: np.ndarray, background: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Composite with the per-pixel opacity `alpha`, which is clipped to [0, 1]."""
    alpha = alpha.clip(0, 1).astype(np.float32, copy=False)
    return cv2.blendLinear(foreground, background, alpha, 1 - alpha)


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian blur. For a large `sigma` it runs at a lower resolution, so that its cost stays constant."""
    if sigma < 3:
        return cv2.GaussianBlur(image, (0, 0), max(sigma, 0.1))
    width, height = get_size(image)
    step = int(sigma / 1.5)
    small = cv2.resize(image, (max(1, width // step), max(1, height // step)), interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(small, (0, 0), sigma / step), (width, height))


def sharpen(rgb: np.ndarray, sigma: float, amount: float) -> np.ndarray:
    """Apply an unsharp mask. A negative `amount` lowers the local contrast."""
    return cv2.addWeighted(rgb, 1 + amount, blur(rgb, sigma), -amount, 0)


def add_noise(rgb: np.ndarray, std: float, rng: Rng) -> np.ndarray:
    """Add Gaussian noise of `std` levels, from a cached tile: sampling every pixel would be the slowest step."""
    (width, height), (y, x) = get_size(rgb), rng.integers(_NOISE_TILE_SIZE, size=2)
    noise = _get_noise(max(width, height) // _NOISE_TILE_SIZE + 2)[y : y + height, x : x + width]
    return cv2.addWeighted(rgb, 1, noise, std / 32, -128 * std / 32)


@functools.cache
def _get_noise(tile_count: int) -> np.ndarray:
    """Return noise with mean 128 and standard deviation 32, most of it in the luminance."""
    rng, shape = np.random.default_rng(0), (_NOISE_TILE_SIZE, _NOISE_TILE_SIZE)
    tile = 128.5 + rng.normal(0, 27, (*shape, 1)) + rng.normal(0, 17, (*shape, 3))
    return np.tile(tile.clip(0, 255).astype(np.uint8), (tile_count, tile_count, 1))


def compress_jpeg(rgb: np.ndarray, quality: int) -> np.ndarray:
    encoded = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
    return cv2.cvtColor(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)


def draw_mask(polygon: np.ndarray, size: Size, sigma: float = 0.6) -> np.ndarray:
    """Rasterize the [n, 2] `polygon` as float32 opacity, with edges blurred by `sigma` pixels."""
    mask = np.zeros(size[::-1], np.uint8)
    cv2.fillPoly(mask, [np.round(16 * polygon).astype(np.int32)], (255,), cv2.LINE_AA, 4)
    return blur(mask, sigma) * np.float32(1 / 255)


def make_rectangle(bounds: np.ndarray, corner_radius: float = 0.0) -> np.ndarray:
    """Return the outline of `bounds` (x1, y1, x2, y2) as a polygon with 6 vertices per rounded corner."""
    x1, y1, x2, y2 = bounds + corner_radius * np.array([1, 1, -1, -1])
    angles = (np.arange(4)[:, None] + np.linspace(0, 1, 6)) * np.pi / 2
    centers = np.array([[x2, y2], [x1, y2], [x1, y1], [x2, y1]])[:, None]
    return (centers + corner_radius * np.stack([np.cos(angles), np.sin(angles)], -1)).reshape(-1, 2)


def make_ellipse(center: ArrayLike, radii: ArrayLike, vertex_count: int = 64) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    return np.asarray(center) + np.asarray(radii) * np.column_stack([np.cos(angles), np.sin(angles)])
