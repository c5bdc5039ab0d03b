"""The simulator's settings for the training frames of `ready-small` and `mobile`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from padtf.simulate.framing import Photo
from padtf.simulate.simulator import SimulatedFrame, Simulator

# The simulated attacks, in their proportions.
ATTACK_CYCLE = ("screen", "recapture", "print", "screen", "mask", "recapture", "screen", "cutout", "print", "screen")
_FRAME_SIZE = 256  # the long side, in pixels
_DISTANT_PROBABILITY, _DISTANT_ZOOM_RANGE = 0.35, (0.35, 0.8)  # A face on a phone is often smaller than a live one.


def simulate_training_frame(
    simulator: Simulator, kind: str, seed: Sequence[int], subject: Photo | None = None
) -> SimulatedFrame:
    """Simulate one frame. Calls that differ only in `kind` share the subject and the framing."""
    rng = np.random.default_rng(seed)
    zoom = rng.uniform(*_DISTANT_ZOOM_RANGE) if rng.random() < _DISTANT_PROBABILITY else 1.0
    # A poor camera's haze and blur resemble a recapture's. Trained on both together, a model rejects live webcams.
    poor_cameras = kind != "recapture"
    return simulator.simulate_frame(kind, seed, _FRAME_SIZE, subject=subject, poor_cameras=poor_cameras, zoom=zoom)
