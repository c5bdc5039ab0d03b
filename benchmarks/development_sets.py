"""Lists the frames of the development sets, each with its half: tuning, or held out.

The settings of the pretrained models were chosen on the tuning half. No person or camera is in both halves of a set.
"""

from __future__ import annotations

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

from padtf.datasets import scan_dataset
from padtf.media.discovery import has_media_suffix, has_video_suffix
from padtf.media.image import read_image
from padtf.media.video import Video

HELD_OUT_CAMERAS = ("camera_b", "camera_e", "camera_g", "camera_i", "camera_k")
# The file numbers of every second person. Some people have several selfies.
HELD_OUT_SELFIES = (1, 3, 5, 7, 8, 10, 11, 13, 17, 18, 19, 20, 21, 24, 25, 30, 31, 33, 37, 38, 39, 40, 43, 44, 47, 48)
FRAMES_PER_CLIP = {"phone_replay": 1, "paper_masks": 6}


class Frame(NamedTuple):
    path: Path
    position: float | None  # in a video, as a fraction of its length
    is_attack: bool
    is_held_out: bool


def read_frame(frame: Frame) -> np.ndarray:
    if frame.position is None:
        return read_image(frame.path)
    video = Video(frame.path)
    return next(video.read_frames([int(frame.position * video.frame_count)]))[1]


def list_frames(directory: Path) -> list[Frame]:
    """Return the images under the class directories of `directory`, and evenly spaced frames of its clips."""
    manifest_path, frames = directory / "manifest.csv", []
    rows = csv.DictReader(manifest_path.read_text("utf-8").splitlines()) if manifest_path.exists() else ()
    subject_numbers = {directory / row["path"]: int(row["subject"].lstrip("p")) for row in rows}
    count = FRAMES_PER_CLIP.get(directory.name, 1)
    for index, path in enumerate(sorted(filter(has_media_suffix, directory.rglob("*")), key=lambda path: path.name)):
        if directory.name.startswith("camera_"):
            is_held_out = directory.name in HELD_OUT_CAMERAS
        elif directory.name == "selfies":
            is_held_out = index in HELD_OUT_SELFIES
        else:
            is_held_out = subject_numbers.get(path, index) % 2 == 1
        positions = [(number + 0.5) / count for number in range(count)] if has_video_suffix(path) else [None]
        is_attack = "attack" in path.relative_to(directory).parts
        frames += [Frame(path, position, is_attack, is_held_out) for position in positions]
    return frames


def list_nuaa_frames(root: Path) -> list[Frame]:
    root, samples = scan_dataset("nuaa", root)
    return [Frame(root / sample.path, None, bool(sample.species), True) for sample in samples if sample.split == "test"]


def list_clips(data_directory: Path) -> list[tuple[Path, bool]]:
    """Return (path, is_attack) for the clips in head_turns, and for real.mp4 and fake.mp4 under videos."""
    clips = [(frame.path, frame.is_attack) for frame in list_frames(data_directory / "head_turns")]
    return clips + [(path, path.stem == "fake") for path in sorted(data_directory.glob("videos/*/*.mp4"))]
