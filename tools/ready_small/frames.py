"""Simulates the training frames in parallel, into shards that an interrupted run reuses."""

from __future__ import annotations

import functools
import multiprocessing
from pathlib import Path

import cv2
import numpy as np

from padtf.recipes.ready_small.simulation import ATTACK_CYCLE, simulate_training_frame
from padtf.simulate.simulator import BONA_FIDE, Simulator
from tools.ready_small.photos import read_archive

STORED_SIZE = 128  # Larger than the network's input, so that each random crop is reduced.
SHARD_SIZE = 480
# Each attack follows a bona fide frame with the same subject and framing.
_RECORD = np.dtype([("scene", "u1", (STORED_SIZE, STORED_SIZE, 3)), ("box", "f4", 4), ("kind", "U9")])


def simulate_shards(archive_path: Path, directory: Path, shard_count: int, seed: int) -> list[np.ndarray]:
    """Return `shard_count` memory-mapped arrays of records. Those that exist in `directory` are reused."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{index:05}.npy" for index in range(shard_count)]
    if tasks := [(archive_path, path, (seed, index)) for index, path in enumerate(paths) if not path.exists()]:
        with multiprocessing.get_context("spawn").Pool(initializer=cv2.setNumThreads, initargs=(1,)) as pool:
            pool.starmap(write_shard, tasks, chunksize=1)
    return [np.load(path, "r") for path in paths]


@functools.cache
def _create_simulator(archive_path: Path) -> Simulator:
    return Simulator(read_archive(archive_path))


def write_shard(archive_path: Path, output_path: Path, seed: tuple[int, int]) -> None:
    simulator, records = _create_simulator(archive_path), np.zeros(SHARD_SIZE, _RECORD)
    for index in range(SHARD_SIZE):
        pair_index, is_attack = divmod(index, 2)
        kind = ATTACK_CYCLE[pair_index % len(ATTACK_CYCLE)] if is_attack else BONA_FIDE
        frame = simulate_training_frame(simulator, kind, (*seed, pair_index))
        scene = cv2.resize(frame.rgb, (STORED_SIZE, STORED_SIZE), interpolation=cv2.INTER_AREA)
        records[index] = scene, frame.box / np.tile(frame.rgb.shape[1::-1], 2), kind
    np.save(partial_path := output_path.with_suffix(".partial.npy"), records)
    partial_path.replace(output_path)
