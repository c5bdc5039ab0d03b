"""Makes bona fide frames and presentation attacks from bona fide photos."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from padtf.simulate import camera, instruments, reproduction
from padtf.simulate.distractors import SCENE_DISTRACTORS, SOFTWARE_DISTRACTORS, Distractor
from padtf.simulate.framing import Photo, crop_background, crop_to_frame, place_face
from padtf.simulate.image_ops import Rng, Size, get_size

BONA_FIDE = "bona_fide"
ATTACK_KINDS = ("screen", "print", "cutout", "mask", "recapture")  # a recapture fills the frame
KINDS = (BONA_FIDE, *ATTACK_KINDS)

_ASPECT_RATIOS = {4 / 3: 0.33, 16 / 9: 0.1, 1.0: 0.09, 3 / 4: 0.3, 9 / 16: 0.18}  # width / height: probability
_FACE_WIDTH_RANGE = (0.2, 0.8)  # as a fraction of the frame's short side
_MIN_SOURCE_RESOLUTION = 200  # A photo is preferred if its crop has at least this many pixels on its short side.
_MIN_CANDIDATE_FRACTION = 0.15


class SimulatedFrame(NamedTuple):
    rgb: np.ndarray  # uint8, [height, width, 3]
    box: np.ndarray  # the presented face: x1, y1, x2, y2 in pixels
    kind: str  # one of KINDS
    effects: tuple[str, ...]  # the names of the functions that reproduced, captured and changed it


class Simulator:
    """Simulates camera frames from photos of people.

    Args:
        photos: Bona fide photos. They supply the subjects, the backgrounds and the wearers of masks.
        portraits: Photos that appear only on held-up instruments, such as studio portraits.
    """

    def __init__(self, photos: Sequence[Photo], portraits: Sequence[Photo] = ()) -> None:
        if not photos:
            raise ValueError("photos is empty: the simulator needs at least one bona fide photo")
        self._photos, self._portraits = sorted(photos, key=lambda photo: photo.face_size[0]), portraits
        self._face_widths = np.array([photo.face_size[0] for photo in self._photos])

    def simulate_frame(
        self,
        kind: str,
        seed: int | Sequence[int],
        size: int | Size = 448,
        *,
        subject: Photo | None = None,
        distractors: bool = True,
        poor_cameras: bool = True,
        zoom: float = 1.0,
    ) -> SimulatedFrame:
        """Simulate one frame. Calls that differ only in `kind` share the subject, framing, distractors and camera.

        Args:
            kind: One of `KINDS`.
            seed: Determines the result.
            size: The frame's (width, height), or its long side, in which case the aspect ratio is sampled.
            subject: The photo to present. By default it is sampled, for some held-up attacks from `portraits`.
            distractors: Whether captions, oval masks, replaced backgrounds and the like may be added.
            poor_cameras: Whether the camera may be a webcam. Otherwise it is a phone's.
            zoom: Scales the sampled framing. Below 1, the subject is farther away.
        """
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
        framing_rng, attack_rng, distractor_rng, camera_rng = np.random.default_rng(seed).spawn(4)
        size = _sample_size(size, framing_rng) if isinstance(size, int) else size
        is_landscape = size[0] > size[1]
        face_fraction = framing_rng.uniform(*_FACE_WIDTH_RANGE) * (0.75 if is_landscape else 1)
        if subject is None:
            subject = self._sample_photo(zoom * face_fraction, framing_rng)
            if self._portraits and kind not in (BONA_FIDE, "recapture") and attack_rng.random() < 0.2:
                subject = self._portraits[int(attack_rng.integers(len(self._portraits)))]
        frame, effects = crop_to_frame(subject, size, face_fraction * min(size), framing_rng, zoom), list[str]()
        if kind != BONA_FIDE:
            frame = self._simulate_attack(kind, frame, effects, attack_rng)
        if distractors:
            frame = self._add_distractors(frame, SCENE_DISTRACTORS, effects, distractor_rng)
        is_poor = camera_rng.random() < (0.7 if is_landscape else 0.3) and poor_cameras
        capture = camera.apply_poor_camera if is_poor else camera.apply_good_camera
        frame = Photo(capture(frame.rgb, camera_rng), frame.box)
        effects.append(capture.__name__)
        if distractors:
            frame = self._add_distractors(frame, SOFTWARE_DISTRACTORS, effects, distractor_rng)
        return SimulatedFrame(frame.rgb, frame.box, kind, tuple(effects))

    def _sample_photo(self, face_fraction: float, rng: Rng) -> Photo:
        """Sample a photo whose face has enough pixels to fill `face_fraction` of a frame's short side."""
        start = int(np.searchsorted(self._face_widths, face_fraction * _MIN_SOURCE_RESOLUTION))
        start = min(start, int((1 - _MIN_CANDIDATE_FRACTION) * len(self._photos)))
        return self._photos[rng.integers(start, len(self._photos))]

    def _simulate_attack(self, kind: str, frame: Photo, effects: list[str], rng: Rng) -> Photo:
        size, center, face_width = get_size(frame.rgb), frame.face_center, frame.face_size[0]
        other = self._sample_photo(face_width / min(size), rng)
        methods = reproduction.recapture_good_screen, reproduction.recapture_bright_screen, reproduction.recapture_print
        weights = {"screen": (0.3, 0.7, 0), "recapture": (0.65, 0.25, 0.1)}.get(kind, (0, 0, 1))
        # Some held-up instruments keep their tone and sharpness. Otherwise a model never learns their edges.
        if kind == "recapture" or rng.random() < 0.7:
            reproduce = methods[rng.choice(3, p=weights)]
            frame = Photo(reproduce(frame.rgb, self._sample_photo(0, rng).rgb, rng), frame.box)
            effects.append(reproduce.__name__)
        if kind == "recapture":
            return instruments.apply_keystone(frame, rng)
        if kind == "mask":
            wearer = place_face(other, size, center, face_width * rng.uniform(0.85, 1), rng)
            return instruments.composite_mask(frame, wearer.rgb, rng)
        if rng.random() < 0.6:  # The holder's face is hidden behind the instrument.
            background = place_face(other, size, center, face_width * rng.uniform(0.6, 1), rng).rgb
        else:
            background = crop_background(other, size)
        composite = {
            "screen": instruments.composite_screen,
            "print": instruments.composite_print,
            "cutout": instruments.composite_cutout,
        }[kind]
        return composite(frame, background, rng)

    def _add_distractors(
        self, frame: Photo, probabilities: Mapping[Distractor, float], effects: list[str], rng: Rng
    ) -> Photo:
        for distractor, probability in probabilities.items():
            if rng.random() < probability:
                (child_rng,) = rng.spawn(1)
                frame = Photo(distractor(frame, self._sample_photo(0, child_rng), child_rng), frame.box)
                effects.append(distractor.__name__)
        return frame


def _sample_size(long_side: int, rng: Rng) -> Size:
    aspect_ratio = float(rng.choice(list(_ASPECT_RATIOS), p=list(_ASPECT_RATIOS.values())))
    return round(long_side * min(1, aspect_ratio)), round(long_side / max(1, aspect_ratio))
