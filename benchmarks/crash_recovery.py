"""Kills `prepare` and `train` at random times, and compares the resumed result with that of an uninterrupted job.

Usage: crash_recovery.py [KILLS]. The default is 20 kills of each, on simulated frames. Timeouts count from a job's
first progress line. After a kill the same command runs again; when it completes, a new job starts.
"""

from __future__ import annotations

import hashlib
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from padtf.records.dataset import Records
from padtf.runs.run import WEIGHTS_FILE, Run
from padtf.simulate.frames import write_simulated_dataset

PREPARE_COMMAND = "prepare --dataset folder --root data --records {}"
TRAIN_COMMAND = "train --dataset few --backbone mobilenet-short --steps 75 --out {}"


def run_command(directory: Path, line: str, timeout: float | None) -> tuple[float | None, str]:
    """Return the duration (None if it was killed after `timeout` seconds) and the first progress line."""
    arguments = [sys.executable, "-m", "padtf", *line.split()]
    with subprocess.Popen(
        arguments, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr is not None
        first_line = next(
            text for text in process.stderr if "files to read" in text or text.startswith(("training", "error"))
        )
        start_time = time.monotonic()
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            return None, first_line.strip()
        if process.returncode and "already holds a finished run" not in first_line:  # killed after finishing
            sys.exit(f"`padtf {line}` failed: {first_line}{process.stderr.read()}")
    return time.monotonic() - start_time, first_line.strip()


def read_records_state(directory: Path) -> object:
    records = Records.find("data", directory)
    shards = tf.data.TFRecordDataset([str(file) for file in records.directory.glob("*.tfrecord")])
    digests = sorted(hashlib.sha256(record).digest() for record in shards.as_numpy_iterator())
    return digests, records.manifest["counts"], [(entry.sample, entry.digest) for entry in records.entries]


def read_run_state(directory: Path) -> object:
    """Return the weights and results. Equal weights imply equal optimizer state, schedule and batches."""
    result = Run(directory).result
    return (directory / WEIGHTS_FILE).read_bytes(), result["thresholds"], result["training"]


def check_recovery(directory: Path, line: str, read_state: Callable[[Path], object], kill_count: int) -> None:
    """Kill the command `line` `kill_count` times, and exit if a resumed job differs from an uninterrupted one."""
    name, rng, job_count = line.split()[0], random.Random(0), 0
    full_duration, _ = run_command(directory, line.format(name), None)
    assert full_duration is not None
    expected, remaining_kills = read_state(directory / name), kill_count
    while remaining_kills:
        job_count += 1
        while True:
            timeout = (
                rng.uniform(0, 0.6 * full_duration) if remaining_kills else None
            )  # keeps timeouts below a resumed job's duration
            duration, first_line = run_command(directory, line.format(f"{name}-{job_count}"), timeout)
            print(
                f"{name} {job_count}: {first_line}; {f'killed after {timeout:.1f} s' if duration is None else 'ended'}",
                flush=True,
            )
            if duration is not None:
                break
            remaining_kills -= 1
        if read_state(directory / f"{name}-{job_count}") != expected:
            sys.exit(f"{name} {job_count} differs from the uninterrupted job")
    print(f"{name}: {kill_count} kills in {job_count} jobs, and each matched the uninterrupted job")


def main(kill_count: str = "20") -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_simulated_dataset(directory / "data", {"train": 500})
        write_simulated_dataset(directory / "few", {"train": 16, "dev": 6, "test": 1})
        check_recovery(directory, PREPARE_COMMAND, read_records_state, int(kill_count))
        run_command(directory, "prepare --dataset folder --root few", None)
        check_recovery(directory, TRAIN_COMMAND, read_run_state, int(kill_count))


if __name__ == "__main__":
    main(*sys.argv[1:])
