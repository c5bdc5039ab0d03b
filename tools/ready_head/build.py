"""Builds the ready model's head from bona fide photos, simulated attacks and prompts. It downloads no photos.

Usage: python -m tools.ready_head.build CACHE_DIRECTORY --photos DIRECTORY... --portraits DIRECTORY...

It resumes from CACHE_DIRECTORY, which holds faces: keep it outside the checkout, and delete it after a change to the
photos, the simulator, the prompts or the features. Afterwards, run `python -m tools.build_templates ready`.
"""

from __future__ import annotations

import argparse
from dataclasses import asdict
from pathlib import Path

import numpy as np

from padtf.backbones.siglip.checkpoint import get_full_checkpoint_path
from padtf.evaluation.scores import Scores
from padtf.geometry import Geometry
from padtf.recipes.base import Weights
from padtf.recipes.ready.recipe import READY
from padtf.recipes.settings import serialize_settings
from padtf.runs.ready import READY_RUN_DIRECTORY
from padtf.runs.run import DEV_SCORES_FILE, Run
from padtf.runs.schema import RunOutcome
from tools.open_photos import crop_photos
from tools.ready_head.fit import fit_head
from tools.ready_head.prompts import embed_texts, read_prompts
from tools.ready_head.samples import load_samples

SEED_COUNT = 560  # Each seed gives three frames.
PROMPT_NAMES = ("bona-fide", "attack", "mask", "people")


def load_prompt_embeddings(cache_path: Path) -> dict[str, np.ndarray]:
    if not cache_path.exists():
        embeddings = {name: embed_texts(read_prompts(name), get_full_checkpoint_path()) for name in PROMPT_NAMES}
        np.savez(cache_path, allow_pickle=False, **embeddings)
    return dict(np.load(cache_path))


def write_run(weights: Weights) -> None:
    READY_RUN_DIRECTORY.mkdir(exist_ok=True)
    run = Run.start(
        READY_RUN_DIRECTORY,
        {
            "datasets": [],
            "recipe": serialize_settings(READY),
            "seed": 0,
            "weights": None,
            "geometry": asdict(Geometry(averages_scene=True)),
            "simulated": False,
        },
    )
    thresholds = {"frame": 0.5, "video": 0.5}
    outcome: RunOutcome = {"thresholds": thresholds, "training": {}, "notes": [], "split_by_subject": True}
    run.finish(weights, Scores.from_columns([], []), {}, outcome)
    (READY_RUN_DIRECTORY / DEV_SCORES_FILE).unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache_directory", type=Path)
    parser.add_argument("--photos", type=Path, nargs="+", required=True, help="directories of bona fide JPEGs")
    parser.add_argument("--portraits", type=Path, nargs="+", required=True, help="JPEGs for screens and prints to show")
    parser.add_argument("--seeds", type=int, default=SEED_COUNT, help="the number of simulated subjects")
    arguments = parser.parse_args()
    crop_photos(arguments.photos, arguments.cache_directory / "photos")
    crop_photos(arguments.portraits, arguments.cache_directory / "portraits")
    prompts = load_prompt_embeddings(arguments.cache_directory / "prompts.npz")
    write_run(fit_head(load_samples(arguments.cache_directory, arguments.seeds), prompts))


if __name__ == "__main__":
    main()
