"""Measures the wall time and peak memory of a Python subprocess."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def time_program(name: str, directory: Path, *arguments: str) -> tuple[float, float]:
    """Run Python with `arguments` in `directory`; return its seconds and peak megabytes, start-up included."""
    start_time = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        assert process.stderr is not None
        stderr = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed: {stderr.decode()}")
    seconds, megabytes = time.perf_counter() - start_time, usage.ru_maxrss / 1024
    print(f"{name:<52}{seconds:8.2f} s{megabytes:8.0f} MB", flush=True)
    return seconds, megabytes


def time_command(name: str, directory: Path, line: str) -> tuple[float, float]:
    """Time the padtf command `line`."""
    return time_program(name, directory, "-m", "padtf", *line.split())


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in another process. A child inherits its parent's peak memory, so the parent must stay small."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()
