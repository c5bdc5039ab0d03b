"""Runs another system as a subprocess, which prints milliseconds and a score for each image path on its stdin.

The time covers pixels to score. The score is from 0 to 1, bona fide from 0.5, and nan if no face is detected.
"""

from __future__ import annotations

import contextlib
import shlex
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

THRESHOLD = 0.5


@contextlib.contextmanager
def start_line_protocol(command: str) -> Iterator[Callable[[str], str]]:
    """Start `command`, and yield a function that writes a line to its stdin and returns the next line of its stdout."""
    with subprocess.Popen(shlex.split(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def send_request(line: str) -> str:
            assert process.stdout is not None
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline()

        yield send_request


@contextlib.contextmanager
def start_baseline(command: str) -> Iterator[Callable[[Path], tuple[float, float]]]:
    """Start `command`, and yield a function from an image path to (milliseconds, score)."""
    with start_line_protocol(command) as send_request:

        def score_image(file: Path) -> tuple[float, float]:
            milliseconds, score = map(float, send_request(str(file.resolve())).split())
            return milliseconds, score

        yield score_image
