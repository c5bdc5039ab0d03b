"""Photos with a face box, and how they are cropped to a camera frame."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from padtf.simulate.image_ops import Rng, Size, get_size

FACE_ASPECT_RATIO = 1.3  # the usual height / width of the detector's box


class Photo(NamedTuple):
    rgb: np.ndarray  # uint8, [height, width, 3]
    box: np.ndarray  # the detector's face box: x1, y1, x2, y2 in pixels

    @property
    def face_center(self) -> np.ndarray:
        return (self.box[:2] + self.box[2:]) / 2

    @property
    def face_size(self) -> np.ndarray:
        return self.box[2:] - self.box[:2]


def convert_scene_to_photo(scene: np.ndarray, scene_box: np.ndarray) -> Photo:
    """Stretch a record's square `scene` so that the face has its usual proportions. `scene_box` is in fractions."""
    width, height = scene_box[2:] - scene_box[:2]
    aspect_ratio = float(np.clip(height / (FACE_ASPECT_RATIO * width), 0.4, 2.5))
    size = round(len(scene) * max(1, aspect_ratio)), round(len(scene) / min(1, aspect_ratio))
    return Photo(cv2.resize(scene, size, interpolation=cv2.INTER_CUBIC), scene_box.astype(float) * np.tile(size, 2))


def place_face(photo: Photo, size: Size, center: np.ndarray, face_width: float, rng: Rng) -> Photo:
    """Scale and slightly rotate `photo` so that its face is at `center`. Its borders are reflected."""
    scale = face_width / photo.face_size[0]
    angle = 0.2 * rng.uniform(-1, 1) ** 3
    rgb, source_center, face_size = photo.rgb, photo.face_center, scale * photo.face_size
    if scale < 0.8:  # warpAffine does not average when it shrinks
        rgb = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        source_center, scale = source_center * scale, 1.0
    linear = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = np.column_stack([linear, center - linear @ source_center])
    rgb = cv2.warpAffine(rgb, matrix, size, borderMode=cv2.BORDER_REFLECT)
    return Photo(rgb, np.concatenate([center - face_size / 2, center + face_size / 2]))


def crop_to_frame(photo: Photo, size: Size, face_width: float, rng: Rng, zoom: float = 1.0) -> Photo:
    """Crop `photo` to `size`, with a face of `face_width` pixels, or a larger one if the photo would not cover it.

    The face is then scaled by `zoom`. Below 1, reflected borders fill what the photo does not cover.
    """
    if rng.random() < 0.5:
        photo = mirror_photo(photo)
    photo_size, frame_size = np.array(get_size(photo.rgb)), np.array(size)
    cover_scale = min((frame_size / photo_size).max(), 0.7 * min(size) / photo.face_size[0])
    scale = zoom * max(face_width / photo.face_size[0], cover_scale)
    slack = np.maximum(frame_size - scale * photo.face_size, 0)
    center = frame_size / 2 + slack * rng.normal(0, 0.13, 2).clip(-0.4, 0.4)
    center = center.clip(frame_size - scale * (photo_size - photo.face_center), scale * photo.face_center)
    return place_face(photo, size, center, scale * photo.face_size[0], rng)


def mirror_photo(photo: Photo) -> Photo:
    x1, y1, x2, y2 = photo.box
    width = photo.rgb.shape[1]
    return Photo(cv2.flip(photo.rgb, 1), np.array([width - x2, y1, width - x1, y2]))


def crop_background(photo: Photo, size: Size) -> np.ndarray:
    """Return an image of `size` without a face: the wider strip beside the face of `photo`, reflected to fit."""
    height, width, _ = photo.rgb.shape
    margins = np.array([photo.box[0], width - photo.box[2]]) - 0.2 * photo.face_size[0]
    left, right = np.maximum(margins, 1 + width / 8).astype(int)
    strip = photo.rgb[:, :left] if left > right else photo.rgb[:, -right:]
    scale = max(size[1] / height, size[0] / (2 * strip.shape[1]))
    return cv2.warpAffine(strip, scale * np.eye(2, 3), size, borderMode=cv2.BORDER_REFLECT)
