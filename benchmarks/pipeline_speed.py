"""Measures the training input pipeline alone, in images per CPU second, which is the throughput of one core.

Usage: pipeline_speed.py DATASET [RECORDS]. Each recipe is measured with the frame cache disabled, as in the first
epoch, and with all frames cached. At most MAX_FRAME_COUNT frames of the train split are used.
"""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

import numpy as np

from padtf.datasets import select_folds
from padtf.recipes import configure_recipe
from padtf.recipes.network import NetworkRecipe
from padtf.records.dataset import Records
from padtf.records.loader import Loader
from padtf.records.splits import select_training_splits
from padtf.training.frame_cache import CACHE_SIZE_VARIABLE, DEFAULT_CACHE_MEGABYTES

MAX_FRAME_COUNT = 640
MEASURED_CPU_SECONDS = 4


def load_training_splits(dataset: str, directory: Path) -> tuple[Loader, Loader]:
    """Return the train and dev splits of the default protocol."""
    records = Records.find(dataset, directory)
    subsets = select_training_splits(records, select_folds(records.settings.reader)[0]).subsets
    return Loader([subsets["train"]]), Loader([subsets["dev"]])


def measure_throughput(recipe: NetworkRecipe, loader: Loader, warmup_epochs: int) -> float:
    batches = iter(recipe.batches(loader, seed=0))
    for _ in range(1 + warmup_epochs * len(loader) // recipe.batch):
        next(batches)
    start_time, image_count = time.process_time(), 0
    while (seconds := time.process_time() - start_time) < MEASURED_CPU_SECONDS:
        next(batches)
        image_count += recipe.batch
    return image_count / seconds


def main(dataset: str, directory: str = "records") -> None:
    loader = load_training_splits(dataset, Path(directory))[0].subsample(MAX_FRAME_COUNT, np.random.default_rng(0))
    for name in ("patch-shuffle", "mobile"):
        recipe = configure_recipe(name)
        assert isinstance(recipe, NetworkRecipe)
        for state, megabytes, warmup_epochs in (("not cached", 0, 0), ("cached", DEFAULT_CACHE_MEGABYTES, 3)):
            os.environ[CACHE_SIZE_VARIABLE] = str(megabytes)
            print(f"{name}, {state}: {measure_throughput(recipe, loader, warmup_epochs):.0f} images per CPU second")


if __name__ == "__main__":
    main(*sys.argv[1:])
