"""Measures `--depth epipolar` on the University of Twente's real stereo faces. Usage: stereo_faces.py TWENTE_ROOT

Uses the left and middle cameras and the second calibration. The size of its squares is not given, and is taken as
10 mm. The set has no attacks, so each face is also reprojected onto a plane, which simulates a flat print.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import tensorflow as tf

from padtf.face.cache import load_aligner_tflite
from padtf.face.sampler import FrameSampler
from padtf.geometry import Geometry
from padtf.jobs.calibrate import calibrate
from padtf.media.image import read_image
from padtf.rig import Rig, read_rig
from padtf.runtime.interpreter import FrameInterpreter, build_frame_inputs
from padtf.stereo.cameras import CameraImage, build_cameras
from padtf.stereo.mean_shape import MEAN_SHAPE, NOSE_TIP_INDEX
from padtf.stereo.reconstruction import reconstruct_surface

CAMERAS = ("Left", "Middle")
SQUARE_MILLIMETERS = 10
EXPRESSION_COUNT = 5
EYE_RADIUS = 0.22  # in eye distances: includes the six points of an eye's contour
PRINT_DISTANCE_MILLIMETERS = 520  # approximately that of the faces


def list_expressions(directory: Path) -> list[Path]:
    """Return one file of each expression, by frame number. The numbers differ between cameras; 2 repeats 1."""
    files = {int(file.stem.rpartition("_")[2]): file for file in directory.glob("*.jpg")}
    return [files[number] for number in sorted(files) if number != 2][:EXPRESSION_COUNT]


def render_flat_print(right: np.ndarray, rig: Rig) -> np.ndarray:
    """Return the left camera's image of a plane that faces the right camera, and on which it sees `right`."""
    left_camera, right_camera = build_cameras(rig)
    pixels = np.indices(right.shape[:2], np.float32)[::-1].reshape(2, -1).T
    rays = left_camera.compute_rays(tf.constant(pixels)).numpy()
    points = left_camera.center + rays * (PRINT_DISTANCE_MILLIMETERS - left_camera.center[2]) / rays[:, 2:]
    x, y = (np.reshape(axis, right.shape[:2]) for axis in right_camera.project(*tf.unstack(points, axis=1)))
    return cv2.remap(right, x, y, cv2.INTER_LINEAR)


def measure_pair(pair: list[np.ndarray], rig: Rig, aligner: FrameInterpreter) -> tuple[float, ...] | None:
    """Return None if `pair` does not match. Otherwise return the values of the columns that `main` prints."""
    left, right = (
        CameraImage(
            FrameSampler(**{name: tf.constant(value) for name, value in build_frame_inputs(rgb).items()}),
            tf.zeros(2),
            tf.constant(aligner(rgb)["landmarks"]),
        )
        for rgb in pair
    )
    points, reason = map(np.asarray, reconstruct_surface(left, right, rig))
    if reason:
        return None
    left_eye, right_eye = (
        points[np.linalg.norm(MEAN_SHAPE - (x, 0), axis=1) < EYE_RADIUS].mean(0) for x in (-0.5, 0.5)
    )
    eye_distance = np.linalg.norm(left_eye - right_eye)
    plane = np.column_stack([points[:, :2], np.ones(len(points))])
    relief = (points[:, 2] - plane @ np.linalg.lstsq(plane, points[:, 2])[0]) / eye_distance
    return eye_distance, -relief[NOSE_TIP_INDEX], relief.std()


def main(root: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        left, right = (str(root / "Calibratie 2" / f"calibration2{camera}") for camera in CAMERAS)
        calibrate(left, right, board="9x6", square=SQUARE_MILLIMETERS, out=Path(directory, "rig.yml"))
        rig = read_rig([Path(directory, "rig.yml")])
    aligner = FrameInterpreter(load_aligner_tflite(Geometry()))
    pairs = [
        [read_image(file) for file in files]
        for subject in sorted(root.glob("subject*"))
        for files in zip(*(list_expressions(subject / f"{subject.name}{camera}") for camera in CAMERAS), strict=True)
    ]
    prints = [[render_flat_print(right_rgb, rig), right_rgb] for _, right_rgb in pairs]
    print("Eye distance in mm; distance from the best plane in eye distances, of the nose tip and as an RMS")
    for name, kind_pairs in {"Faces": pairs, "SIMULATED flat prints": prints}.items():
        rows = [row for pair in kind_pairs if (row := measure_pair(pair, rig, aligner))]
        ranges = "; ".join(f"{min(column):.3f} to {max(column):.3f}" for column in zip(*rows, strict=True))
        print(f"{name}: {len(rows)} of {len(kind_pairs)} pairs match. {ranges}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
