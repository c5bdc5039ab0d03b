"""Stores the source photos in one archive that is small enough to copy to a training machine."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from padtf.simulate.framing import Photo

_MAX_FACE_WIDTH = 112  # pixels. The network sees faces of up to 90.
_RADIUS = 3.0  # of the retained region, in face widths
_MAX_PIXEL_COUNT = 420**2
_WEBP_QUALITY = 65


def write_archive(output_path: Path, photos: Sequence[Photo]) -> None:
    files, boxes = zip(*map(_compress_photo, photos), strict=True)
    ends, partial_path = np.cumsum([len(file) for file in files]), output_path.with_suffix(".partial.npz")
    np.savez(partial_path, photos=np.concatenate(files), photos_ends=ends, photos_boxes=np.array(boxes))
    partial_path.replace(output_path)


def read_archive(path: Path) -> list[Photo]:
    with np.load(path) as archive:
        files = np.split(archive["photos"], archive["photos_ends"][:-1])
        images = (np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR_RGB)) for file in files)
        return list(map(Photo, images, archive["photos_boxes"]))


def _compress_photo(photo: Photo) -> tuple[np.ndarray, np.ndarray]:
    """Return the WebP file of the region around the face, and the face's box in it."""
    corners = (photo.face_center + sign * _RADIUS * photo.face_size[0] for sign in (-1, 1))
    (x1, y1), (x2, y2) = (corner.clip(0, None).astype(int) for corner in corners)
    region = photo.rgb[y1:y2, x1:x2]
    scale = min(1.0, _MAX_FACE_WIDTH / photo.face_size[0], (3 * _MAX_PIXEL_COUNT / region.size) ** 0.5)
    bgr = cv2.cvtColor(cv2.resize(region, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    file = cv2.imencode(".webp", bgr, (cv2.IMWRITE_WEBP_QUALITY, _WEBP_QUALITY))[1]
    return file.ravel(), scale * (photo.box - (x1, y1, x1, y1))
