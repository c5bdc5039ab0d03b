"""Image changes that say nothing about the class. Both classes get each of them equally often."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np

from padtf.simulate import image_ops as ops
from padtf.simulate.framing import Photo, crop_background, crop_to_frame
from padtf.simulate.image_ops import Rng
from padtf.simulate.instruments import draw_fingers

# A distractor takes the frame and an unrelated photo, and returns the changed pixels.
Distractor = Callable[[Photo, Photo, Rng], np.ndarray]

# Words for both classes, so that a model that can read learns to ignore them.
_WORDS = (
    *("a", "the", "of", "my", "is", "live", "real", "person", "selfie", "authentic", "face", "video", "call"),
    *("camera", "verified", "human", "me", "at", "home", "woman", "fake", "photo", "screen", "print", "replay"),
    *("picture", "phone", "recording", "meeting", "hello", "news"),
)
_FONTS = (cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_TRIPLEX)


def replace_background(frame: Photo, other: Photo, rng: Rng) -> np.ndarray:
    """Put another room, or a plain wall, behind the person."""
    size = ops.get_size(frame.rgb)
    if rng.random() < 0.4:
        return _composite_person(frame, crop_background(other, size), rng)
    wall = ops.fill_color(rng.uniform(70, 240) * ops.sample_factors(rng, 1.12), size)
    return _composite_person(frame, ops.apply_gain(wall, ops.sample_field(rng, size, 0.88, 1.08)), rng)


def blur_background(frame: Photo, other: Photo, rng: Rng) -> np.ndarray:
    return _composite_person(frame, ops.blur(frame.rgb, max(frame.rgb.shape) * rng.uniform(0.006, 0.03)), rng)


def add_furniture(frame: Photo, other: Photo, rng: Rng) -> np.ndarray:
    """Put a door frame or a dark television behind the person."""
    size, unit = ops.get_size(frame.rgb), frame.face_size[0]
    center = frame.face_center + unit * rng.uniform(-0.7, 0.7, 2)
    bounds = np.tile(center, 2) + unit * rng.uniform(0.7, 1.8, 4) * (-1, -1, 1, 1)
    is_door = rng.random() < 0.5
    bounds[3] += is_door * size[1]
    alpha = ops.draw_mask(ops.make_rectangle(bounds), size, 1)
    if is_door:
        opening = bounds + unit * rng.uniform(0.08, 0.3) * np.array([1, 1, -1, 0])
        alpha -= ops.draw_mask(ops.make_rectangle(opening), size, 1)
    color = (200 if is_door else 70) * rng.uniform(0.3, 1) ** 2 * np.array([1, 0.8, 0.6]) ** rng.uniform(0, 1.5)
    return _composite_person(frame, ops.blend(ops.fill_color(color, size), frame.rgb, alpha), rng)


def add_wall_portrait(frame: Photo, other: Photo, rng: Rng) -> np.ndarray:
    width = frame.face_size[0] * rng.uniform(0.4, 1)
    rgb, _ = _paste_picture(frame, other, (width, 1.3 * width), rng.uniform(-0.9, 0), rng.uniform(10, 200), rng)
    return _composite_person(frame, rgb, rng)


def add_held_card(frame: Photo, other: Photo, rng: Rng) -> np.ndarray:
    width = frame.face_size[0] * rng.uniform(0.55, 1)
    rgb, center = _paste_picture(frame, other, (width, 0.63 * width), rng.uniform(0, 0.9), rng.uniform(170, 245), rng)
    return draw_fingers(rgb, center + np.array([0, 0.35 * width]), np.array([0, -1]), 0.17 * width, rng)


def add_caption(frame: Photo, other: Photo, rng: Rng) -> np.ndarray:
    text = " ".join(rng.choice(_WORDS, rng.integers(1, 6)))
    return _draw_text(frame.rgb, text.upper() if rng.random() < 0.3 else text, rng.uniform(0.04, 0.11), rng)


def add_timestamp(frame: Photo, other: Photo, rng: Rng) -> np.ndarray:
    text = "20{:02}-{:02}-{:02} {:02}:{:02}:{:02}".format(*rng.integers(1, (40, 13, 29, 24, 60, 60)))
    return _draw_text(frame.rgb, text, rng.uniform(0.025, 0.06), rng)


def mask_to_oval(frame: Photo, other: Photo, rng: Rng) -> np.ndarray:
    size = ops.get_size(frame.rgb)
    half_size = np.array(size) / 2
    radii = np.minimum(half_size, half_size.min() * rng.uniform((0.75, 1), (1.4, 1.4)))
    radii = np.maximum(radii * min(1, rng.uniform(0.85, 1.2)), 0.65 * frame.face_size)
    center = frame.face_center.clip(np.minimum(radii, half_size), np.maximum(size - radii, half_size))
    return ops.blend(frame.rgb, _sample_matte(size, rng), ops.draw_mask(ops.make_ellipse(center, radii), size))


def add_bars(frame: Photo, other: Photo, rng: Rng) -> np.ndarray:
    """Cover opposite sides of the frame with bars of a constant color."""
    size = ops.get_size(frame.rgb)
    margins = np.minimum(frame.box[:2], size - frame.box[2:]).clip(0, None) * rng.uniform(0.2, 0.7)
    x, y = (margins * ((1, 0), (0, 1))[rng.integers(2)]).astype(int)
    rgb = _sample_matte(size, rng)
    rgb[y : size[1] - y, x : size[0] - x] = frame.rgb[y : size[1] - y, x : size[0] - x]
    return rgb


def _sample_matte(size: ops.Size, rng: Rng) -> np.ndarray:
    return ops.fill_color((0, 255, rng.uniform(0, 255, 3))[rng.choice(3, p=(0.45, 0.4, 0.15))], size)


def _composite_person(frame: Photo, background: np.ndarray, rng: Rng) -> np.ndarray:
    """Keep the head and shoulders of `frame`, as a video call's segmentation would."""
    size, center, face_size = ops.get_size(frame.rgb), frame.face_center, frame.face_size
    head = ops.make_ellipse(center - (0, 0.1 * face_size[1]), face_size * rng.uniform((0.6, 0.66), (0.8, 0.82)))
    neck, shoulder, drop = rng.uniform((0.35, 1.1, 0.75), (0.55, 1.7, 1.1))
    right_half = np.array([[neck, 0], [neck, 0.55], [shoulder, drop], [shoulder + 0.4, 1.8], [shoulder + 0.5, 9]])
    body = center + face_size * np.concatenate([right_half, right_half[::-1] * (-1, 1)])
    sigma = face_size[0] * rng.uniform(0.005, 0.04)
    return ops.blend(frame.rgb, background, ops.draw_mask(head, size, sigma) + ops.draw_mask(body, size, sigma))


def _paste_picture(
    frame: Photo, other: Photo, size: tuple[float, float], y_offset: float, border_level: float, rng: Rng
) -> tuple[np.ndarray, np.ndarray]:
    """Paste `other` with a border beside the face, `y_offset` face heights lower. Return the image and its center."""
    picture_size = max(8, int(min(size))), max(8, int(size[1]))
    picture = crop_to_frame(other, picture_size, 0.4 * picture_size[0], rng).rgb
    border, color = 1 + picture_size[0] // 12, (border_level * ops.sample_factors(rng, 1.1)).tolist()
    padding = max(0, int(size[0]) - picture_size[0])
    picture = cv2.copyMakeBorder(picture, border, border, border, border + padding, cv2.BORDER_CONSTANT, value=color)
    side = 1 if 2 * frame.face_center[0] < frame.rgb.shape[1] else -1
    center = frame.face_center + frame.face_size * (side * rng.uniform(0.6, 1), y_offset) + (side * size[0] / 2, 0)
    picture_center = np.array(ops.get_size(picture)) / 2
    matrix = cv2.getRotationMatrix2D(tuple(picture_center), rng.normal(0, 4), 1)
    matrix[:, 2] = matrix[:, 2] + center - picture_center
    rgb = cv2.warpAffine(picture, matrix, ops.get_size(frame.rgb), frame.rgb.copy(), borderMode=cv2.BORDER_TRANSPARENT)
    return rgb, center


def _draw_text(rgb: np.ndarray, text: str, relative_height: float, rng: Rng) -> np.ndarray:
    """Draw `text` near the top or the bottom edge, often on a strip."""
    rgb, (width, height), font = rgb.copy(), ops.get_size(rgb), _FONTS[rng.integers(len(_FONTS))]
    (unit_width, unit_height), _ = cv2.getTextSize(text, font, 1, 1)
    scale, thickness = min(relative_height * height / unit_height, 0.95 * width / unit_width), int(rng.integers(1, 3))
    (text_width, text_height), _ = cv2.getTextSize(text, font, scale, thickness)
    x = int(rng.random() * max(0, width - text_width))
    y = int(height * rng.normal(rng.choice([0.07, 0.92]), 0.02) + text_height / 2)
    text_color, strip_color = rng.permutation([[0] * 3, [255] * 3]).tolist()
    if rng.random() < 0.6:
        padding = text_height // 3
        corners = (x - padding, y - text_height - padding), (x + text_width + padding, y + padding)
        cv2.rectangle(rgb, *corners, strip_color, cv2.FILLED)
    elif rng.random() < 0.4:
        text_color = rng.uniform(0, 255, 3).tolist()
    cv2.putText(rgb, text, (x, y), font, scale, text_color, thickness, cv2.LINE_AA)
    return rgb


# Each with its probability. The first group is in front of the camera, and software adds the second.
SCENE_DISTRACTORS: dict[Distractor, float] = {add_furniture: 0.07, add_wall_portrait: 0.05, add_held_card: 0.05}
SOFTWARE_DISTRACTORS: dict[Distractor, float] = {
    replace_background: 0.1,
    blur_background: 0.06,
    add_caption: 0.1,
    add_timestamp: 0.06,
    mask_to_oval: 0.07,
    add_bars: 0.02,
}
