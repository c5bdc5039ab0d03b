"""Measures how prepare, train and evaluate scale with the dataset. Usage: scalability.py NUAA_ROOT [COPIES]

NUAA is copied once, and then COPIES times (default 10), with a few bytes appended so that no file is a duplicate.
`train` is one epoch of `mobile`. Each copy needs 1.7 GB of temporary disk space.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from timing import run_in_subprocess, time_command

COMMANDS = {
    "prepare": "prepare --dataset folder --root copies",
    "train": "train --dataset copies --recipe mobile --epochs 1",
    "evaluate": "evaluate --dataset copies",
}


def write_copies(nuaa: Path, directory: Path, copy_count: int) -> int:
    from padtf.datasets import scan_dataset

    root, samples = scan_dataset("nuaa", nuaa)
    rows = ["path,label,subject,split"]
    for copy in range(copy_count):
        (directory / str(copy)).mkdir(parents=True)
        for index, sample in enumerate(samples):
            (directory / f"{copy}/{index}.jpg").write_bytes((root / sample.path).read_bytes() + b"%d" % copy)
            rows.append(f"{copy}/{index}.jpg,{sample.label},{copy}-{sample.split}-{sample.subject},{sample.split}")
    (directory / "manifest.csv").write_text("\n".join(rows))
    return len(rows) - 1


def time_commands(nuaa: Path, copy_count: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        image_count = run_in_subprocess(write_copies, nuaa, Path(temporary_directory, "copies"), copy_count)
        return {
            name: time_command(f"{name}, {image_count} images", Path(temporary_directory), line)
            for name, line in COMMANDS.items()
        }


def main(nuaa: str, copy_count: str = "10") -> None:
    small, large = time_commands(Path(nuaa), 1), time_commands(Path(nuaa), int(copy_count))
    for name in COMMANDS:
        seconds, memory = (after / before for before, after in zip(small[name], large[name], strict=True))
        print(f"{name}: {seconds:.2f} times the time, and {memory:.2f} times the memory")


if __name__ == "__main__":
    main(*sys.argv[1:])
