"""Two public-domain portraits that ship inside our dependencies."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np


class Portrait(NamedTuple):
    rgb: np.ndarray
    landmarks: np.ndarray  # [5, 2]: eyes, nose, mouth corners


@functools.cache
def load_portraits() -> tuple[Portrait, ...]:
    """Return Eileen Collins (NASA) from scikit-image, and Grace Hopper (US Navy) from matplotlib."""
    from matplotlib.cbook import get_sample_data
    from PIL import Image
    from skimage.data import astronaut

    with Image.open(str(get_sample_data("grace_hopper.jpg", asfileobj=False))) as hopper:
        return (
            Portrait(astronaut(), np.array([[204.0, 101], [247, 104], [224, 127], [202, 141], [245, 143]])),
            Portrait(np.asarray(hopper), np.array([[222.0, 190], [305, 186], [267, 237], [230, 277], [303, 274]])),
        )
