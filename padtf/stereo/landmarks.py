"""The paper's 68 landmarks, detected independently in each camera. dlib replaces the paper's CLM."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from padtf.errors import ConfigurationError
from padtf.extras import require_extras

BOX_SCALE = 1.9  # half the box size / the RMS radius of MTCNN's landmarks


def load_landmark_detector(model_path: str | None) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Return a function that maps an RGB image and its five MTCNN landmarks to [68, 2] points."""
    if model_path is None or not Path(model_path).is_file():
        raise ConfigurationError(
            "the paper's depth needs --landmarks, the path of shape_predictor_68_face_landmarks.dat"
        )
    with require_extras("dlib", feature="the paper's depth"):
        import dlib
    try:
        predictor = dlib.shape_predictor(model_path)
    except RuntimeError:
        raise ConfigurationError(f"{model_path} is not a dlib shape predictor") from None

    def detect_landmarks(rgb: np.ndarray, mtcnn_landmarks: np.ndarray) -> np.ndarray:
        # The predictor was trained on the square boxes of dlib's own detector.
        center, half_side = (
            mtcnn_landmarks.mean(0),
            BOX_SCALE * np.linalg.norm(mtcnn_landmarks - mtcnn_landmarks.mean(0)) / np.sqrt(5),
        )
        box = dlib.rectangle(*(round(value) for value in (*(center - half_side), *(center + half_side))))
        return np.array([(point.x, point.y) for point in predictor(rgb, box).parts()], np.float32)

    return detect_landmarks
