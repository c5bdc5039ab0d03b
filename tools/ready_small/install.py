"""Stores trained weights as the run of `ready-small`: python -m tools.ready_small.install WORK_DIRECTORY

Then run `python -m tools.build_templates ready-small`, which exports that run.
"""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

import safetensors.numpy

from padtf.geometry import Geometry
from padtf.recipes.mobile import MOBILE
from padtf.recipes.settings import serialize_settings
from padtf.recipes.weight_names import iter_named_variables
from padtf.runs.ready import READY_SMALL_RUN_DIRECTORY
from padtf.runs.run import Run
from padtf.runs.schema import RunOutcome, RunSettings
from padtf.tflite.quantization import round_kernels
from tools.ready_small.config import Config

GEOMETRY = Geometry(coarse_to_fine=True, min_decoded_size=960)


def install_run(work_directory: Path) -> None:
    config = Config(**json.loads((work_directory / "config.json").read_text()))
    recipe, geometry = replace(MOBILE, backbone=config.backbone, scene_size=config.scene_size), GEOMETRY
    network = recipe.load(safetensors.numpy.load_file(work_directory / "weights.safetensors"), geometry).network
    round_kernels(network)
    settings: RunSettings = {
        "datasets": [],
        "recipe": serialize_settings(recipe),
        "seed": config.seed,
        "weights": None,
        "geometry": asdict(geometry),
        "simulated": False,
    }
    outcome: RunOutcome = {
        "thresholds": {"frame": 0.5, "video": 0.5},
        "training": {"steps": config.cycle_count * config.epochs_per_cycle * config.steps_per_epoch},
        "notes": [],
        "split_by_subject": True,
    }
    READY_SMALL_RUN_DIRECTORY.mkdir(exist_ok=True)
    weights = {name: variable.numpy() for name, variable in iter_named_variables(network)}
    Run.start(READY_SMALL_RUN_DIRECTORY, settings).finish(weights, None, {}, outcome)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path)
    install_run(parser.parse_args().work_directory)
