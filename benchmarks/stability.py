"""Measures how far JPEG re-encoding and a shift of one pixel move an export's logit.

Each SET is a directory of class directories. A frame counts only if it gets a score before and after the change.
"""

from __future__ import annotations

import argparse
import io
from collections import defaultdict
from pathlib import Path

import numpy as np
from accuracy import select_evenly
from development_sets import list_frames, read_frame
from PIL import Image
from scipy.special import logit

import padtf

JPEG_QUALITY = 90
MAX_CHANGE = 0.5  # logits


def reencode_jpeg(rgb: np.ndarray) -> np.ndarray:
    Image.fromarray(rgb).save(buffer := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
    return np.asarray(Image.open(buffer))


def shift_diagonally(rgb: np.ndarray) -> np.ndarray:
    return np.pad(rgb[:-1, :-1], ((1, 0), (1, 0), (0, 0)), "edge")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", metavar="SET")
    parser.add_argument("--model", default="ready-small")
    parser.add_argument("--frames", type=int, default=20, help="maximum frames per class of a set")
    arguments = parser.parse_args()
    model, changes = padtf.load(arguments.model), defaultdict(list)
    for directory in arguments.sets:
        for rgb in map(read_frame, select_evenly(list_frames(directory), arguments.frames)):
            score = model.predict(rgb).score
            for perturb in (reencode_jpeg, shift_diagonally):
                if score is not None and (new_score := model.predict(perturb(rgb)).score) is not None:
                    changes[perturb.__name__].append(abs(logit(new_score) - logit(score)))
    for name, values in changes.items():
        median, percentile_95 = np.percentile(values, [50, 95])
        fraction = np.mean(np.less_equal(values, MAX_CHANGE))
        print(f"{name}: {len(values)} frames, median {median:.2f}, 95th percentile {percentile_95:.2f}, ", end="")
        print(f"{fraction:.1%} at most {MAX_CHANGE}")


if __name__ == "__main__":
    main()
