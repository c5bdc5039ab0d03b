"""Golden cases for on-device tests: simulated frames, and the export's predictions for them."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
from PIL import Image

from padtf.media.stereo_pairs import split_stereo_pair
from padtf.runtime.model import ExportedModel
from padtf.simulate import stereo
from padtf.simulate.frames import FRAME_KINDS, simulate_frame
from padtf.simulate.portraits import load_portraits
from padtf.simulate.stereo import render_pair

DEFAULT_FRAME_SIZE = (320, 240)


def write_golden_cases(model: ExportedModel, directory: Path) -> None:
    """Create `directory`, and write one PNG file for each case and expected.json.

    Each frame is stored with a different rotation, as camera buffers are. For a static export, the stored frames have
    its input size. For a stereo model, they are upright side-by-side pairs that are rendered with its rig.
    """
    rig = model.geometry.rig
    if rig:
        frames = {kind: np.hstack(render_pair(kind, load_portraits()[0], 0, rig)) for kind in ("live", *stereo.ATTACKS)}
    else:
        frames = {
            kind: simulate_frame(kind, index, _get_upright_size(model, index)) for index, kind in enumerate(FRAME_KINDS)
        }
    noise_shape = frames["live"].shape if rig else (*_get_upright_size(model, len(frames))[::-1], 3)
    frames["noise"] = np.random.default_rng(0).integers(0, 256, noise_shape, np.uint8)
    directory.mkdir()
    cases = []
    for index, (name, upright_frame) in enumerate(frames.items()):
        quarter_turns = 0 if rig else index
        rotation, buffer = 90 * quarter_turns, np.rot90(upright_frame, quarter_turns)
        Image.fromarray(buffer).save(directory / f"{name}.png")
        if rig:
            result = model.predict_frame(*split_stereo_pair(name, buffer, None, rig))
        else:
            result = model.predict_frame(buffer, None, rotation)
        cases.append({"file": f"{name}.png", "rotation": rotation, "verdict": result.verdict, "score": result.score})
    (directory / "expected.json").write_text(json.dumps({"simulated": True, "cases": cases}, indent=1))


def _get_upright_size(model: ExportedModel, quarter_turns: int) -> tuple[int, int]:
    """Return the (width, height) that fits `model`'s input after a rotation by `quarter_turns`."""
    if model.frame is None:
        return DEFAULT_FRAME_SIZE
    return model.frame[::-1] if quarter_turns % 2 else model.frame
