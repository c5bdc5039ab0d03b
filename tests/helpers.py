"""Writes the media files and directory trees that tests need."""

import os
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
from PIL import Image

from padtf.simulate.frames import simulate_frame

REPOSITORY = Path(__file__).parents[1]
LEGACY_FIXTURES = REPOSITORY / "tests" / "fixtures" / "legacy"
FAST_TRAINING_OPTIONS = ("--backbone", "mobilenet-short", "--steps", 1, "--set", "batch=2")


def save_image(path, rgb, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rgb).save(path, **options)
    return path


def save_face(path, kind, seed, size=(160, 120)):
    return save_image(path, simulate_frame(kind, seed, size))


def save_video(path, frames, *, turns=0, mirrored=False, rate=10, codec="libx264", aspect=None, coding=(), **options):
    """Encode upright `frames` rotated clockwise by `turns` quarter turns, with a display matrix that undoes it."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    stored_frames = [np.ascontiguousarray(np.rot90(frame[:, ::-1] if mirrored else frame, -turns)) for frame in frames]
    with av.open(str(path), "w", options=options) as container:
        coding = {"crf": "12", "preset": "ultrafast", "bf": "2", **dict(coding)}
        stream = container.add_stream(codec, rate=rate, options=coding)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        stream.codec_context.height, stream.codec_context.width = stored_frames[0].shape[:2]
        stream.codec_context.bit_rate = 0 if codec == "libx264" else 2_000_000
        if turns or mirrored:
            stream.set_display_rotation(90 * turns, hflip=mirrored)
        for frame in stored_frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return path


def add_camera_motion(frames):
    """Pans by up to 1% of the width, as a hand-held camera does. Identical frames are refused as `frozen`."""
    amplitude = max(2, frames[0].shape[1] // 100)
    padded = (np.pad(frame, ((0, 0), (amplitude, amplitude), (0, 0)), mode="edge") for frame in frames)
    offsets = (round(amplitude * (1 + np.sin(index))) for index in range(len(frames)))
    return [frame[:, offset : offset + frames[0].shape[1]] for frame, offset in zip(padded, offsets, strict=True)]


def touch_files(root, paths):
    for path in paths:
        (Path(root) / path).parent.mkdir(parents=True, exist_ok=True)
        (Path(root) / path).touch()
    return Path(root)


def run_python(*arguments, **environment):
    options = {"env": os.environ | {"PADTF_DEBUG": ""} | environment, "timeout": 300}
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result
