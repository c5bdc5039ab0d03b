"""Trains `ready-small`: python -m tools.ready_small WORK_DIRECTORY --photos DIRECTORY...

Each stage is kept in WORK_DIRECTORY, and the same command resumes. With photos.npz there, the remaining stages need
neither the photos nor TensorFlow, and run on any KERAS_BACKEND. The result is WORK_DIRECTORY/weights.safetensors,
which `python -m tools.ready_small.install` puts into the package.
"""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

import safetensors.numpy

from tools.ready_small.config import Config
from tools.ready_small.frames import simulate_shards
from tools.ready_small.photos import write_archive


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--photos", type=Path, nargs="+", help="directories of bona fide photos")
    parser.add_argument("--weights", type=Path, help="the backbone's ImageNet weights, instead of their download")
    parser.add_argument("--config", type=json.loads, default={}, help="a JSON object that overrides fields of Config")
    arguments = parser.parse_args()
    directory, config = arguments.work_directory, Config(**arguments.config)
    directory.mkdir(parents=True, exist_ok=True)
    config_path = directory / "config.json"
    if config_path.exists():
        previous = Config(**json.loads(config_path.read_text()))
        if replace(previous, cycle_count=max(previous.cycle_count, config.cycle_count)) != config:
            parser.error(f"{directory} was started with another config: see {config_path}")
    config_path.write_text(json.dumps(asdict(config)))

    archive_path = directory / "photos.npz"
    if not archive_path.exists():
        if not arguments.photos:
            parser.error(f"--photos is required, because {archive_path} does not exist")
        from tools.open_photos import crop_photos, load_photos

        crop_photos(arguments.photos, directory / "photos")
        write_archive(archive_path, load_photos(directory / "photos"))
    shards = simulate_shards(archive_path, directory / "frames", config.shard_count, config.seed)

    from tools.ready_small.training import train_network  # The simulation's processes must not import Keras.

    weights = train_network(shards, config, directory, arguments.weights)
    safetensors.numpy.save_file(weights, directory / "weights.safetensors")


if __name__ == "__main__":
    main()
