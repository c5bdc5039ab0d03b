"""Measures the time and peak memory of every command and of the Python API on simulated inputs, start-up included.

Each command runs once on a small input. Commands whose work depends on the input size run again on SCALE times more.
"""

from __future__ import annotations

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from timing import run_in_subprocess, time_command, time_program

from padtf.cli import cli

API_PROGRAM = "import padtf, numpy, PIL.Image as I; m = padtf.load('export'); f = numpy.asarray(I.open('live.png'))"
NETWORK_OPTIONS = "--backbone mobilenet-short --steps 10"
SVM_OPTIONS = "--recipe spmt --texture lbp"
IMAGE_COUNT, SCORE_COUNT, FRAME_COUNT = 200, 20_000, 200  # at a scale of 1. Half of the images are test


def write_scaled_inputs(directory: Path, scale: int) -> None:
    """Write a dataset and two score files whose sizes are proportional to `scale`."""
    import numpy as np
    from PIL import Image

    from padtf.simulate.frames import simulate_frame, write_simulated_dataset

    write_simulated_dataset(directory / f"data{scale}", {"train": 15 * scale, "dev": 10 * scale, "test": 25 * scale})
    Image.fromarray(simulate_frame("live", 0)).save(directory / "live.png")
    rng = np.random.default_rng(0)
    for name in ("a", "b"):
        rows = (
            f"{n % 50},{n}.jpg,{n % 3 == 0},{('', 'print', 'replay')[n % 3]},{rng.normal(2 * (n % 3 == 0))}"
            for n in range(SCORE_COUNT * scale)
        )
        (directory / f"{name}.csv").write_text(
            "\n".join(["claimed_id,test_label,is_bonafide,attack_type,score", *rows])
        )


def write_small_inputs(directory: Path) -> None:
    """Write 60 images in NUAA's layout, and six chessboard pairs."""
    import cv2
    import numpy as np

    from padtf.simulate.frames import simulate_frame

    kinds = {"live": "Client", "print": "Imposter"}
    for seed, (session, subject, kind) in enumerate(itertools.product((1, 2, 3), range(10), kinds), 100_000):
        file = directory / f"nuaa/{kinds[kind]}Raw/{subject:04d}/{subject:04d}_00_00_0{session}_0.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(file), simulate_frame(kind, seed)[..., ::-1])
    board = np.kron(np.indices((7, 10)).sum(0) % 2 * 255, np.ones((25, 25))).astype(np.uint8)  # a pixel is 1 mm
    camera, rng = np.array([[600, 0, 320], [0, 600, 240], [0, 0, 1.0]]), np.random.default_rng(0)
    for index in range(6):
        rotation = cv2.Rodrigues(rng.uniform(-0.4, 0.4, 3))[0]
        for camera_name, x in {"left": -95, "right": -155}.items():
            plane = camera @ np.column_stack([rotation[:, 0], rotation[:, 1], [x, -90, 550]])
            image = cv2.warpPerspective(board, plane, (640, 480), borderValue=(255,))
            cv2.imwrite(str(directory / f"{camera_name}{index}.png"), image)


def get_fixed_size_commands(network: str) -> dict[str, str]:
    return {
        "preview": "preview --dataset data1",
        f"train {network}": f"train --dataset data1 {network} --out run",
        "export, 40 dev images": "export run --out export",
        "train, 3 seeds of lbp": f"train --dataset data1 {SVM_OPTIONS} --seed 0 --seed 1 --seed 2",
        "prepare, 60 images": "prepare --dataset nuaa --root nuaa",
        "cross, 2 datasets, lbp": f"cross --dataset data1 --dataset nuaa {SVM_OPTIONS}",
        "reproduce, 2 rows on 60 images": "reproduce binocular --dataset nuaa",
        "calibrate, 6 pairs": "calibrate --left left*.png --right right*.png --square 25",
        "predict, 1 image": "predict --model export live.png",
    }


def get_dataset_commands(scale: int) -> dict[str, str]:
    return {
        f"{name}, {IMAGE_COUNT * scale} images": f"{name} --dataset folder --root data{scale}"
        for name in ("list", "prepare")
    }


def get_scoring_commands(scale: int) -> dict[str, str]:
    # A larger dataset's test holds none of the images that were trained on: their seeds are all lower.
    image_count, score_count = IMAGE_COUNT * scale, SCORE_COUNT * scale
    return {
        f"evaluate a run, {image_count // 2} images": f"evaluate --dataset data{scale} --model run",
        f"evaluate an export, {image_count // 2} images": f"evaluate --dataset data{scale} --model export",
        f"predict, {image_count} images": f"predict --model export data{scale}",
        f"metrics, 2 x {score_count} scores": "metrics --dev a.csv --test b.csv",
        f"compare, 2 x {score_count} scores": f"compare a.csv b.csv --report compared{scale}.html",
    }


def time_server_start(directory: Path) -> None:
    """Print the time from starting the server to its first prediction."""
    start_time, arguments = (
        time.perf_counter(),
        [sys.executable, "-m", "padtf", "serve", "--model", "export", "--port", "0"],
    )
    with subprocess.Popen(arguments, cwd=directory, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        try:
            url = next(match[0] for line in server.stderr if (match := re.search(r"http://\S+/predict", line)))
            request = urllib.request.Request(url, (directory / "live.png").read_bytes(), {"Content-Type": "image/png"})
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
            seconds = time.perf_counter() - start_time
        finally:
            server.terminate()
        megabytes = os.wait4(server.pid, 0)[2].ru_maxrss / 1024
    print(f"{'serve, to the first verdict':<52}{seconds:8.2f} s{megabytes:8.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scale", nargs="?", type=int, default=5)
    parser.add_argument(
        "--network", default=NETWORK_OPTIONS, help="Options of train, such as '--recipe mobile --steps 25'."
    )
    parser.add_argument("--no-demo", action="store_true", help="It is the slowest, and uses the ready model.")
    options = parser.parse_args()
    measured_commands = {"serve"}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        run_in_subprocess(write_small_inputs, directory)
        for scale in sorted({1, options.scale}):
            run_in_subprocess(write_scaled_inputs, directory, scale)
            for name, line in (
                get_dataset_commands(scale)
                | (get_fixed_size_commands(options.network) if scale == 1 else {})
                | get_scoring_commands(scale)
            ).items():
                time_command(name, directory, line)
                measured_commands.add(line.split()[0])
            frame_count = FRAME_COUNT * scale
            time_program(
                f"padtf.load and {frame_count} frames",
                directory,
                "-c",
                f"{API_PROGRAM}\nfor _ in range({frame_count}): m.predict(f)",
            )
        time_server_start(directory)
        if not options.no_demo:
            time_command("demo", directory, "demo")
            measured_commands.add("demo")
    print("not measured:", ", ".join(sorted(cli.commands.keys() - measured_commands)) or "none")


if __name__ == "__main__":
    main()
