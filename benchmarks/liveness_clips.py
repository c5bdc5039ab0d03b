"""Per-frame observations for liveness_sessions.py, computed once so that a simulated session reads no pixels."""

from __future__ import annotations

import dataclasses
import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import padtf.runtime.observation
from padtf.media.image import read_image
from padtf.media.video import Video
from padtf.runtime.model import ExportedModel
from padtf.runtime.observation import SIGNATURE_LENGTH, Face, Observation, create_observation

SCORED_FRAMES_PER_CLIP = 8
NUAA_FRAME_RATE = 20.0
PHOTO_SIDE = 480  # pixels
WARP_YAWS = np.radians(np.arange(-70, 71, 2.5))
BEND_RADIUS = 2.0  # Of a bent photo, in eye distances: about 12 cm at life size.
CAMERA_DISTANCE = 5.0  # From a flat photo, in eye distances: about 30 cm at life size.


@dataclass
class Clip:
    """`scores` holds the passive scores of a few frontal frames, by frame index."""

    frame_rate: float
    observations: list[Observation]
    scores: dict[int, float]

    @cached_property
    def parallaxes(self) -> np.ndarray:
        """NaN where no face is tracked."""
        return np.array([item.face.parallax if item.face else math.nan for item in self.observations])

    def get_score(self, frame_index: int) -> float:
        """Return the score of the nearest scored frame."""
        return self.scores[min(self.scores, key=lambda index: abs(index - frame_index))]

    def remove_appearance(self) -> Clip:
        """Return a copy with one box and one signature, so that only parallax and timing can fail a session."""
        observations = [
            Observation(0.0, None, Face((0, 0, 1, 1), item.face.landmarks, np.ones(1)))
            for item in self.observations
            if item.face
        ]
        return dataclasses.replace(self, observations=observations)


class ClipLoader:
    """Runs `model` on frames. The files in `cache_directory` derive from faces: keep it outside the checkout."""

    def __init__(self, model: ExportedModel, cache_directory: Path) -> None:
        self._model = model
        self._model_key = zlib.crc32(repr(model.info).encode())
        # All exports share one detector, so observations depend only on the quality checks.
        rejects_close_ups = bool(model.info.get("refuses_close_ups"))
        key = zlib.crc32(Path(padtf.runtime.observation.__file__).read_bytes(), rejects_close_ups)
        self._cache_directory = cache_directory / f"{key:08x}"
        self._cache_directory.mkdir(parents=True, exist_ok=True)

    def load_video(self, path: Path) -> Clip:
        video = Video(path)
        observations = self._observe_frames(
            path.name, lambda: (rgb for _, rgb in video.read_frames(range(video.frame_count)))
        )
        return Clip(video.frame_count / video.duration_seconds, observations, {})

    def score_video(self, path: Path, clip: Clip) -> None:
        """Fill `clip.scores`."""
        cache_path = self._cache_directory / f"{path.name}-scores-{self._model_key:08x}.npy"
        if not cache_path.exists():
            # Simulated users show only the frames between the two extreme turns.
            start, stop = sorted((np.nanargmin(clip.parallaxes), np.nanargmax(clip.parallaxes)))
            frontal = [
                i for i in range(start, stop) if abs(clip.parallaxes[i]) < 0.15 and not clip.observations[i].issue
            ]
            indices = {frontal[i] for i in np.linspace(0, len(frontal) - 1, SCORED_FRAMES_PER_CLIP, dtype=int)}
            np.save(
                cache_path, [(i, self._model.predict(rgb).score or 0.0) for i, rgb in Video(path).read_frames(indices)]
            )
        clip.scores = {int(index): score for index, score in np.load(cache_path).tolist()}

    def load_warps(self, path: Path, warp_name: str) -> Clip:
        """Return the photo at `path` under `WARPS[warp_name]`, with one frame for each of `WARP_YAWS`."""

        def generate_frames() -> Iterator[np.ndarray]:
            rgb = np.asarray(ImageOps.contain(Image.fromarray(read_image(path)), (PHOTO_SIDE, PHOTO_SIDE)))
            landmarks = self._model.detect_face(rgb).landmarks
            if landmarks is None:
                return
            eye_distance, center = math.dist(*landmarks[:2]), landmarks.mean(0)
            y, x = (np.indices(rgb.shape[:2]) - center[::-1, None, None]) / eye_distance
            for yaw in WARP_YAWS:
                columns, rows = np.array(WARPS[warp_name](x, y, yaw)) * eye_distance + center[:, None, None]
                yield rgb[rows.clip(0, rgb.shape[0] - 1).astype(int), columns.clip(0, rgb.shape[1] - 1).astype(int)]

        return Clip(1.0, self._observe_frames(f"photo-{path.name}-{warp_name}", generate_frames), {})

    def load_nuaa_prints(self, root: Path) -> Iterator[Clip]:
        paths = sorted(root.glob("**/ImposterRaw/*/*.jpg"), key=_parse_nuaa_name)
        for name, sequence in itertools.groupby(paths, lambda path: _parse_nuaa_name(path)[0]):
            frames = map(read_image, sequence)
            yield Clip(NUAA_FRAME_RATE, self._observe_frames(name, frames.__iter__), {})

    def _observe_frames(self, name: str, read_frames: Callable[[], Iterable[np.ndarray]]) -> list[Observation]:
        cache_path = self._cache_directory / f"{name}.npz"
        if not cache_path.exists():
            items = [create_observation(rgb, self._model.detect_face(rgb), 0.0) for rgb in read_frames()]
            no_face = np.full(4 + 10 + SIGNATURE_LENGTH, math.nan)
            rows = [
                np.r_[item.face.box, item.face.landmarks.ravel(), item.face.signature] if item.face else no_face
                for item in items
            ]
            np.savez(cache_path, issues=[item.issue or "" for item in items], rows=rows)
        with np.load(cache_path) as arrays:
            return [
                Observation(0.0, issue or None, _unpack_face(row))
                for issue, row in zip(arrays["issues"].tolist(), arrays["rows"], strict=True)
            ]


def _unpack_face(row: np.ndarray) -> Face | None:
    return None if math.isnan(row[0]) else Face(tuple(row[:4].tolist()), row[4:14].reshape(5, 2), row[14:])


def _parse_nuaa_name(path: Path) -> tuple[str, int]:
    sequence_name, _, frame_index = path.stem.rpartition("_")
    return sequence_name, int(frame_index)


# Each maps output coordinates to the photo's, in eye distances from the center of the face.
def rotate_plane(x: np.ndarray, y: np.ndarray, yaw: float) -> tuple[np.ndarray, np.ndarray]:
    scale = CAMERA_DISTANCE / np.maximum(CAMERA_DISTANCE * math.cos(yaw) - x * math.sin(yaw), 1e-3)
    return x * scale, y * scale * math.cos(yaw)


def rotate_cylinder(x: np.ndarray, y: np.ndarray, yaw: float) -> tuple[np.ndarray, np.ndarray]:
    return BEND_RADIUS * (np.arcsin(np.clip(x / BEND_RADIUS + math.sin(yaw), -1, 1)) - yaw), y


WARPS = {"flat": rotate_plane, "bent": rotate_cylinder}
