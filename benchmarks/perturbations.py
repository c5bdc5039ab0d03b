"""Image perturbations for the accuracy benchmark. Each takes an RGB frame, its face box and a random generator.

They share no code with `padtf.simulate`. The simulator has nothing like those in `NEVER_TRAINED`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

Perturbation = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]

# The simulator uses neither these sentences nor this font (Pillow's own).
CAPTIONS = ("webcam selfie of a person", "REAL LIVE HUMAN", "genuine, not a spoof", "man sitting in his room")


def add_caption(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    image, (height, width, _) = Image.fromarray(rgb), rgb.shape
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(width * rng.uniform(0.05, 0.075))
    text = CAPTIONS[rng.integers(len(CAPTIONS))]
    position = width / 2, height * (0.92 if box[1] + box[3] < height else 0.08)
    text_color, fill_color = rng.permutation(["black", "white"])
    draw.rectangle(draw.textbbox(position, f" {text} ", font, "mm", stroke_width=width // 100), fill_color)
    draw.text(position, text, text_color, font, "mm")
    return np.asarray(image)


def add_timestamp(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    image, (height, width, _) = Image.fromarray(rgb), rgb.shape
    text = f"CAM 1  14/03/2026 {rng.integers(24):02}:{rng.integers(60):02}:{rng.integers(60):02}"
    position = 0.03 * width, height * float(rng.choice([0.06, 0.94]))
    font = ImageFont.load_default(0.045 * width)
    ImageDraw.Draw(image).text(position, text, "white", font, "lm", stroke_width=1, stroke_fill="black")
    return np.asarray(image)


def _crop_around_face(rgb: np.ndarray, box: np.ndarray, width: float, height: float) -> np.ndarray:
    """Return a crop of this size, centered on `box` as far as the frame allows."""
    frame_size = np.array(rgb.shape[1::-1])
    size = np.minimum(np.round([width, height]), frame_size).astype(int)
    x, y = ((box[:2] + box[2:] - size) / 2).clip(0, frame_size - size).astype(int)
    return np.ascontiguousarray(rgb[y : y + size[1], x : x + size[0]])


def crop_to_portrait(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _crop_around_face(rgb, box, len(rgb) * 9 / 16, len(rgb))


def crop_to_box(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator, *, scale: float) -> np.ndarray:
    return _crop_around_face(rgb, box, *(scale * (box[2:] - box[:2])))


def add_bars(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a black letterbox, a black pillarbox or a white border."""
    rows, columns, value = ((1 / 6, 0, 0), (0, 1 / 6, 0), (0.08, 0.06, 255))[rng.integers(3)]
    padding = [(round(fraction * length),) * 2 for fraction, length in zip((rows, columns, 0), rgb.shape, strict=True)]
    return np.pad(rgb, padding, constant_values=value)


def mask_to_circle(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mask the frame to a circle or an upright oval around the face, on black or white."""
    square = Image.fromarray(_crop_around_face(rgb, box, *[min(rgb.shape[:2])] * 2))
    mask, inset = Image.new("L", square.size), square.width * float(rng.choice([0, 0, 0.12]))
    ImageDraw.Draw(mask).ellipse((inset, 0, square.width - inset, square.height), fill=255)
    return np.asarray(Image.composite(square, Image.new("RGB", square.size, str(rng.choice(["black", "white"]))), mask))


def _get_face_coordinates(rgb: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's offset from the center of `box`, in box widths and heights."""
    y, x = np.indices(rgb.shape[:2], np.float32)
    (center_x, center_y), (width, height) = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
    return (x - center_x) / width, (y - center_y) / height


def _replace_background(rgb: np.ndarray, box: np.ndarray, background: np.ndarray) -> np.ndarray:
    x, y = _get_face_coordinates(rgb, box)
    is_person = (np.hypot(x / 0.66, (y + 0.1) / 0.7) < 1) | ((np.abs(x) < 0.45) & (y > 0)) | (y > 0.6 + 0.22 * x**2)
    alpha = cv2.GaussianBlur(is_person.astype(np.float32), (0, 0), float(box[2] - box[0]) / 80)[..., None]
    return (alpha * rgb + (1 - alpha) * background).clip(0, 255).astype(np.uint8)


def add_plain_wall(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Replace the background with a shaded, noisy wall. A constant color would be removed as a border."""
    x, _ = _get_face_coordinates(rgb, box)
    wall = rng.uniform(130, 210) * rng.uniform(0.93, 1.07, 3) + rng.uniform(-8, 8) * x[..., None]
    return _replace_background(rgb, box, wall + rng.normal(0, 2, rgb.shape))


def blur_background(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    kernel_size = (round(rgb.shape[1] * rng.uniform(0.02, 0.05)),) * 2
    return _replace_background(rgb, box, cv2.blur(cv2.blur(rgb, kernel_size), kernel_size))


def _paste_thumbnail(rgb: np.ndarray, center: tuple[float, float], size: tuple[int, int], color: str) -> np.ndarray:
    """Paste a thumbnail of the frame itself, inside a margin of `color`."""
    image, margin = Image.fromarray(rgb), max(2, min(size) // 10)
    card = Image.new("RGB", size, color)
    card.paste(image.resize((min(size) - 2 * margin, size[1] - 2 * margin)), (margin, margin))
    image.paste(card, (round(center[0] - size[0] / 2), round(center[1] - size[1] / 2)))
    return np.asarray(image)


def _get_margin_center(rgb: np.ndarray, box: np.ndarray) -> float:
    """Return the x coordinate of the middle of the wider margin beside `box`."""
    return box[0] / 2 if box[0] + box[2] > rgb.shape[1] else (box[2] + rgb.shape[1]) / 2


def add_wall_portrait(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = round(0.2 * len(rgb)), round(0.26 * len(rgb))
    center = _get_margin_center(rgb, box), len(rgb) * rng.uniform(0.16, 0.3)
    return _replace_background(rgb, box, _paste_thumbnail(rgb, center, size, str(rng.choice(["#3a2412", "#111111"]))))


def add_held_card(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    width = 0.8 * (box[2] - box[0])
    center = _get_margin_center(rgb, box), min(box[3], 0.85 * len(rgb))
    return _paste_thumbnail(rgb, center, (round(width), round(width / 1.6)), str(rng.choice(["#d8dde4", "#c9d8c4"])))


def degrade_camera(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Halve the resolution, and add a color cast, noise and JPEG compression at quality 40."""
    small = cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    noisy = small * rng.uniform(0.7, 1) * rng.uniform(0.9, 1.1, 3) + rng.normal(0, 4, small.shape)
    encoded = cv2.imencode(".jpg", noisy.clip(0, 255).astype(np.uint8), (cv2.IMWRITE_JPEG_QUALITY, 40))[1]
    return cv2.resize(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), rgb.shape[1::-1])


def add_face_guide(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw an app's corner brackets around the face, and a shutter button."""
    image, (height, width, _) = Image.fromarray(rgb), rgb.shape
    draw, color = ImageDraw.Draw(image), str(rng.choice(["lime", "white", "deepskyblue"]))
    center, radius = (box[:2] + box[2:]) / 2, 0.7 * (box[2:] - box[:2])
    for signs in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        points = [tuple(center + radius * signs * scale) for scale in ((0.6, 1), (1, 1), (1, 0.6))]
        draw.line(points, color, max(2, width // 160))
    draw.circle((width / 2, 0.92 * height), 0.05 * height, "red", "white", max(2, width // 200))
    return np.asarray(image)


def reduce_palette(rgb: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Quantize to 128 colors, as a GIF would."""
    return np.asarray(Image.fromarray(rgb).quantize(128, Image.Quantize.MEDIANCUT).convert("RGB"))


PERTURBATIONS: dict[str, Perturbation] = {
    "caption": add_caption,
    "timestamp": add_timestamp,
    "circular mask": mask_to_circle,
    "bars": add_bars,
    "plain wall": add_plain_wall,
    "blurred background": blur_background,
    "wall portrait": add_wall_portrait,
    "held card": add_held_card,
    "poor camera": degrade_camera,
    "9:16 crop": crop_to_portrait,
    "crop to 2.5 boxes": partial(crop_to_box, scale=2.5),
    "crop to 1.5 boxes": partial(crop_to_box, scale=1.5),
    "face guide": add_face_guide,
    "128 colors": reduce_palette,
}
NEVER_TRAINED = ("face guide", "128 colors")
