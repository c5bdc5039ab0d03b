"""`prepare` against a plain loop over `MTCNN().detect_faces`. Usage: prepare_speed.py NUAA_ROOT [FRAMES [LOOP_FRAMES]]

Both are measured in CPU time, on even samples of NUAA. `prepare` runs as a command, start-up included. The loop, which
writes records without the scene, is timed after start-up. Their eye points are compared on the loop's sample.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import tensorflow as tf
from mtcnn import MTCNN

from padtf.datasets import scan_dataset
from padtf.datasets.base import BONA_FIDE, Sample
from padtf.face.cache import load_aligner_tflite
from padtf.geometry import Geometry, View
from padtf.media.image import read_image
from padtf.records.schema import encode_example
from padtf.runtime.interpreter import FrameInterpreter

KEYPOINTS = ("left_eye", "right_eye", "nose", "mouth_left", "mouth_right")


def crop_view(rgb: np.ndarray, eyes: np.ndarray, view: View) -> np.ndarray:
    return cv2.warpAffine(rgb, cv2.estimateAffinePartial2D(eyes, np.array(view.eyes))[0], (view.size, view.size))


def measure_prepare(root: Path, samples: list[Sample]) -> tuple[float, float]:
    """Prepare copies of `samples`. Return the CPU seconds per frame, and the fraction of frames with a face."""
    with tempfile.TemporaryDirectory() as directory:
        for index, sample in enumerate(samples):
            target = Path(directory, "frames", "real" if sample.label == BONA_FIDE else "fake", f"{index}.jpg")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / sample.path, target)
        start_times = os.times()
        command = [sys.executable, "-m", "padtf", "prepare", "--dataset", "folder", "--root", "frames"]
        subprocess.run(command, cwd=directory, check=True)
        end_times = os.times()
        counts = json.loads(Path(directory, "records", "frames", "manifest.json").read_text())["counts"]
    seconds = end_times.children_user + end_times.children_system
    seconds -= start_times.children_user + start_times.children_system
    return seconds / len(samples), 1 - counts["frames_without_face"] / counts["frames"]


def main(nuaa: str, frame_count: str = "12000", loop_frame_count: str = "300") -> None:
    root, samples = scan_dataset("nuaa", Path(nuaa))
    selected_samples = samples[:: len(samples) // int(loop_frame_count)]
    detector, geometry, eyes = MTCNN(), Geometry(), {}
    detector.detect_faces(read_image(root / selected_samples[0].path))
    with tempfile.TemporaryDirectory() as temporary_directory:
        start_time = time.process_time()
        with tf.io.TFRecordWriter(f"{temporary_directory}/loop.tfrecord") as writer:
            for sample in selected_samples:
                rgb = read_image(root / sample.path)
                faces = detector.detect_faces(rgb)
                detection = {"faces": np.array(len(faces))}
                if faces:
                    face = max(faces, key=lambda face: face["box"][2])
                    detection |= {
                        "box": np.array(face["box"]),
                        "landmarks": np.array([face["keypoints"][k] for k in KEYPOINTS], float),
                    }
                    eyes[sample.path] = detection["landmarks"][:2]
                    detection |= {
                        view: crop_view(rgb, eyes[sample.path], getattr(geometry, view)) for view in ("face", "context")
                    }
                writer.write(encode_example(sample, 0, (rgb.shape[1], rgb.shape[0]), detection, None))
        loop_seconds = (time.process_time() - start_time) / len(selected_samples)
    prepared_samples = samples[:: max(1, len(samples) // int(frame_count))]
    prepare_seconds, face_fraction = measure_prepare(root, prepared_samples)
    aligner = FrameInterpreter(load_aligner_tflite(geometry))
    errors = [
        np.linalg.norm(aligner(read_image(root / path))["landmarks"][:2] - reference_eyes, axis=1).mean()
        / np.linalg.norm(reference_eyes[1] - reference_eyes[0])
        for path, reference_eyes in eyes.items()
    ]
    print(
        f"loop {1000 * loop_seconds:.1f} ms a frame, "
        f"prepare {1000 * prepare_seconds:.2f} ms: {loop_seconds / prepare_seconds:.1f} times as fast"
    )
    print(f"a face in {face_fraction:.2%} of {len(prepared_samples)} frames")
    print(f"eyes differ from mtcnn's by {np.median(errors):.1%} of the eye distance (median of {len(errors)})")


if __name__ == "__main__":
    main(*sys.argv[1:])
