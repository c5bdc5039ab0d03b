"""Crops directories of photos to their faces, and loads the crops for the attack simulator."""

from __future__ import annotations

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

from padtf.simulate.framing import Photo

INDEX_FILE = "boxes.csv"
MIN_FACE_SIZE = 42  # pixels
MAX_FACE_WIDTH = 200  # Photos with a wider face are downscaled.
CROP_RADIUS = 3  # face widths around the face's center that are kept


def crop_photos(directories: Sequence[Path], output_directory: Path) -> None:
    """Write a crop of each JPEG under `directories` that shows exactly one face. Do nothing if that is complete."""
    if (output_directory / INDEX_FILE).exists():
        return
    output_directory.mkdir(parents=True, exist_ok=True)
    rows = []
    for index, photo in enumerate(_detect_faces(directories)):
        crop, name = _crop_photo(photo), f"{index:05}.jpg"
        Image.fromarray(crop.rgb).save(output_directory / name, quality=88, optimize=True)
        rows.append(f"{name},{','.join(f'{value:.1f}' for value in crop.box)}\n")
    (output_directory / INDEX_FILE).write_text("".join(rows))


def load_photos(directory: Path) -> list[Photo]:
    """Load what `crop_photos` wrote."""
    rows = csv.reader((directory / INDEX_FILE).read_text().splitlines())
    return [Photo(np.asarray(Image.open(directory / name)), np.array(box, float)) for name, *box in rows]


def _detect_faces(directories: Sequence[Path]) -> Iterator[Photo]:
    # Only cropping needs TensorFlow and LiteRT. A machine that trains on the crops does not.
    from padtf.face.cache import load_aligner_tflite
    from padtf.geometry import Geometry
    from padtf.media.image import read_image
    from padtf.runtime.interpreter import FrameInterpreter

    aligner = FrameInterpreter(load_aligner_tflite(Geometry()))
    files = [file for directory in directories for file in sorted(directory.rglob("*.jpg"))]
    for file in tqdm(files, "detect faces", unit="photo", disable=None):
        rgb = read_image(file)
        detection = aligner(rgb)
        photo = Photo(rgb, detection["box"].astype(float))
        if detection["faces"] == 1 and photo.face_size.max() >= MIN_FACE_SIZE:
            yield photo


def _crop_photo(photo: Photo) -> Photo:
    radius = CROP_RADIUS * photo.face_size[0]
    (x1, y1), (x2, y2) = ((photo.face_center + offset).clip(0, None).astype(int) for offset in (-radius, radius))
    scale = min(1.0, MAX_FACE_WIDTH / photo.face_size[0])
    rgb = cv2.resize(photo.rgb[y1:y2, x1:x2], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return Photo(rgb, scale * (photo.box - (x1, y1, x1, y1)))
