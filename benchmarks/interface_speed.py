"""Measures one model through each interface, at 480p, 1080p and 12 MP. Usage: interface_speed.py IMAGE [MODEL]

IMAGE is a 640x480 photo with one face. It is upscaled with added noise, so that a JPEG is about as large as a camera's.
Everything runs on one core. The browser row is for ready-small, and needs Chromium and npm. Linux only.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import http.client
import http.server
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright
from predict_speed import resize_to_1080p, write_clip
from server_speed import post_image, read_cpu_seconds, start_server

import padtf
from padtf.media.image import read_image
from padtf.pretrained.exports import write_pretrained_export
from padtf.runs.ready import READY_SMALL_NAME

BROWSER_DOC = Path(__file__).parents[1] / "docs" / "browser.md"
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
NOISE_SIGMA = 3  # gray levels
MAX_CALL_COUNT, MIN_CALL_COUNT, MAX_CELL_SECONDS = 30, 3, 1.5
BROWSER_WARMUP_COUNT = 150
Clock = Callable[[], float]  # returns seconds
GetScore = Callable[[Path], float | None]


def write_images(image_path: Path, directory: Path) -> list[Path]:
    """Write JPEGs at the three sizes. A file's stem is its column's title."""
    rgb = read_image(image_path)
    frames = {"1080p": resize_to_1080p(rgb), "12 MP": np.asarray(Image.fromarray(rgb).resize((4000, 3000)))}
    for name, frame in frames.items():
        noise = NOISE_SIGMA * np.random.default_rng(0).standard_normal((*frame.shape[:2], 1), np.float32)
        frames[name] = (frame + noise).clip(0, 255).astype(np.uint8)
    for name, frame in (frames := {"480p": rgb} | frames).items():
        Image.fromarray(frame).save(directory / f"{name}.jpg", quality=92)
    return [directory / f"{name}.jpg" for name in frames]


def print_row(title: str, get_score: GetScore, paths: list[Path], read_clock: Clock) -> None:
    """Print the median milliseconds of `get_score` for each of `paths`, after one untimed call."""
    cells = []
    for path in paths:
        if get_score(path) is None:
            sys.exit(f"{title}: {path.name} got no score, expected one usable face")
        seconds: list[float] = []
        while len(seconds) < MIN_CALL_COUNT or (len(seconds) < MAX_CALL_COUNT and sum(seconds) < MAX_CELL_SECONDS):
            start_time = read_clock()
            get_score(path)
            seconds.append(read_clock() - start_time)
        cells.append(f"{path.stem} {1000 * median(seconds):.1f} ms")
    print(f"{title}: {', '.join(cells)}", flush=True)


def run_command(model_name: str, path: Path) -> float | None:
    command = [sys.executable, "-m", "padtf", "predict", "--model", model_name, str(path)]
    verdict, detail, *_ = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    return float(detail) if verdict in ("attack", "bona_fide") else None


def read_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextlib.contextmanager
def open_browser_example(model_name: str, directory: Path) -> Iterator[tuple[GetScore, Clock]]:
    """Run the code in BROWSER_DOC on decoded images in `directory`. The clock is the page thread's CPU time."""
    document = BROWSER_DOC.read_text("utf-8")
    package = re.findall(r"@litertjs/core@[\d.]+", document)[0]
    subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", directory, package], check=True)
    for name, code in re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", document, re.DOTALL):
        (directory / name).write_text(code, "utf-8")
    write_pretrained_export(model_name, directory / "export", static=True)
    handler = functools.partial(QuietHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"]).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.evaluate("async () => { self.predict = await (await import('./padtf.js')).load('export/model.tflite') }")
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")

        def get_score(path: Path) -> float | None:
            code = """async (url) => {
                self[url] ??= await createImageBitmap(await (await fetch(url)).blob());
                return (await predict(self[url])).score;
            }"""
            score: float | None = page.evaluate(code, path.name)
            return score

        def read_clock() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(float(metric["value"]) for metric in metrics if metric["name"] == "ThreadTime")

        for _ in range(BROWSER_WARMUP_COUNT):  # V8 optimizes WebAssembly only after it has run for a while.
            get_score(directory / "480p.jpg")
        yield get_score, read_clock
        server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("model", nargs="?", default=READY_SMALL_NAME)
    parser.add_argument("--cpu-time", action="store_true", help="for a loaded machine; the browser always reports it")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    model = padtf.load(arguments.model)

    def measure(title: str, get_score: GetScore, paths: list[Path], cpu_clock: Clock = time.process_time) -> None:
        print_row(title, get_score, paths, cpu_clock if arguments.cpu_time else time.perf_counter)

    with tempfile.TemporaryDirectory() as directory:
        images = write_images(arguments.image, Path(directory))
        arrays, clips = {path: read_image(path) for path in images}, [path.with_suffix(".mp4") for path in images[:2]]
        measure("Python, an array", lambda path: model.predict(arrays[path]).score, images)
        measure("Python, a JPEG", lambda path: model.predict(path).score, images)
        with (
            start_server(arguments.model) as (address, proc_directory),
            contextlib.closing(http.client.HTTPConnection(*address)) as connection,
        ):
            measure(
                "The server, a JPEG",
                lambda path: post_image(connection, path.read_bytes())[1],
                images,
                lambda: sum(read_cpu_seconds(proc_directory)),
            )
        measure("The command, a JPEG", functools.partial(run_command, arguments.model), images, read_child_cpu_seconds)
        for clip in clips:
            write_clip(clip, [arrays[clip.with_suffix(".jpg")]])
        measure("Python, a clip of 10 s", lambda path: model.predict(path).score, clips)
        if CHROMIUM and shutil.which("npm") and arguments.model == READY_SMALL_NAME:
            with open_browser_example(arguments.model, Path(directory)) as (get_score, read_clock):
                print_row("LiteRT.js, a decoded image", get_score, images, read_clock)


if __name__ == "__main__":
    main()
