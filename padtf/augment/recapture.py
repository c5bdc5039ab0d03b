"""Applies the attack simulator's screens, prints and cameras to aligned faces.

The `face` view ends at the cheeks, so it shows no bezel, paper edge or hand, and those are not simulated.
"""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from padtf.simulate.camera import apply_good_camera, apply_poor_camera
from padtf.simulate.reproduction import recapture_bright_screen, recapture_print

FRAME_WIDTH = 640  # The simulator scales its blur, moire and noise to the long side of the image.
FACE_SIZE_RANGE = (96, 256)  # of the face view within such a frame, in pixels
POOR_CAMERA_PROBABILITY = 0.3
# A good screen changes a 32 px patch too little: its label would be noise, and lower the scores of bona fide faces.
_PROBABILITY_BY_RECAPTURE = {recapture_bright_screen: 0.8, recapture_print: 0.2}


def simulate_capture(face: np.ndarray, rng: Generator, *, recapture: bool) -> np.ndarray:
    """Return the square uint8 `face` as a random camera records it. With `recapture`, it is on a screen or on paper."""
    size = int(rng.integers(*FACE_SIZE_RANGE))
    resized = cv2.resize(face, (size, size), interpolation=cv2.INTER_AREA)
    strip = cv2.copyMakeBorder(resized, 0, 0, 0, FRAME_WIDTH - size, cv2.BORDER_REFLECT)
    if recapture:
        methods, probabilities = zip(*_PROBABILITY_BY_RECAPTURE.items(), strict=True)
        strip = methods[rng.choice(len(methods), p=probabilities)](strip, np.rot90(face), rng)
    strip = (apply_poor_camera if rng.random() < POOR_CAMERA_PROBABILITY else apply_good_camera)(strip, rng)
    return cv2.resize(strip[:, :size], face.shape[:2])
