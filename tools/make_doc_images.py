"""Draws the manual's images, from two public-domain portraits and simulated data.

`python -m tools.make_doc_images [NAME...]` writes them to docs/images/. It needs the `dev` extra and Chromium.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import queue
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import Page, sync_playwright

import padtf
from padtf.simulate.frames import FRAME_KINDS, simulate_dim_selfie, simulate_frame, write_simulated_dataset

OUTPUT_DIRECTORY = Path(__file__).resolve().parents[1] / "docs" / "images"
SEED = 2
BLUE, GRAY = "#0082e6", "#555555"


def draw_flow() -> Image.Image:
    figure = Figure((11, 3.1))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.45, 4.45), ylim=(-1.35, 1.35))
    axes.axis("off")
    boxes = {
        "dataset": (0, 0, "photos, videos"),
        "records": (1, 0, "the faces, cut out"),
        "run": (2, 0, "a trained model"),
        "export": (3, 0, "one TFLite file"),
        "verdict": (4, 0, "live, or an attack"),
        "report": (2, -1, "error rates"),
        "ready model": (3, 1, "comes with padtf"),
    }
    for name, (x, y, text) in boxes.items():
        axes.bar(x, 0.52, 0.6, y - 0.26, color="#e8f3fc", edgecolor=BLUE)
        axes.text(x, y + 0.04, name, ha="center", weight="bold", size=12)
        axes.text(x, y - 0.15, text, ha="center", color=GRAY, size=10)
    arrow, command = {"arrowstyle": "-|>", "color": GRAY}, dict[str, Any](family="monospace", size=11)
    for x, name in enumerate(("prepare", "train", "export", "predict\nserve")):
        axes.annotate("", (x + 0.7, 0), (x + 0.3, 0), arrowprops=arrow)
        axes.text(x + 0.5, 0.08, name, ha="center", **command)
    for start, end in (((2, -0.26), (2, -0.74)), ((2.9, -0.26), (2.3, -0.9)), ((3, 0.74), (3, 0.26))):
        axes.annotate("", end, start, arrowprops=arrow)
    axes.text(2.05, -0.52, "evaluate", **command)
    axes.text(3.05, 0.47, "export ready", **command)
    return _render_figure(figure)


def draw_batch() -> Image.Image:
    from padtf.jobs.prepare import prepare
    from padtf.jobs.preview import preview

    write_simulated_dataset(Path("captures"), {"train": 4, "dev": 1, "test": 1})
    prepare("folder", "captures")
    return Image.open(preview("captures", backbone="mobilenet-short", batch=4))


def draw_evidence() -> Image.Image:
    from padtf.runtime.overlay import draw_result

    model, frames = padtf.load(), [simulate_dim_selfie(), *(simulate_frame(kind, SEED) for kind in FRAME_KINDS[1:])]
    overlays = (draw_result(frame, model.predict(frame), model.geometry.face) for frame in frames)
    return Image.fromarray(np.hstack([np.pad(rgb, ((0, 0), (6, 6), (0, 0)), constant_values=255) for rgb in overlays]))


def draw_live_page() -> Image.Image:
    from padtf.jobs.serve import serve

    with av.open("camera.y4m", "w") as container:
        stream = container.add_stream("rawvideo", rate=1, width=640, height=480, pix_fmt="yuv420p")
        assert isinstance(stream, av.VideoStream)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(simulate_dim_selfie(), format="rgb24")))
        container.mux(stream.encode())
    started = queue.Queue[tuple[str, Callable[[], None]]]()
    server = threading.Thread(target=serve, kwargs={"port": 0, "started": lambda *arguments: started.put(arguments)})
    server.start()
    url, stop = started.get(timeout=600)
    camera = "--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={Path('camera.y4m').resolve()}"
    try:
        with _open_page(1100, 640, *camera) as page:
            page.context.grant_permissions(["camera"])
            page.goto(url)
            page.get_by_role("button", name="Turn the camera on").click()
            page.locator("#verdict-title", has_text=re.compile("Live face|Attack")).wait_for(timeout=120_000)
            return Image.open(io.BytesIO(page.screenshot(animations="disabled")))
    finally:
        stop()
        server.join()


def draw_report() -> Image.Image:
    """Screenshot a report of synthetic scores: any model separates simulated frames too well to give a curve."""
    from padtf.jobs.metrics import metrics

    rng, means = np.random.default_rng(0), {"": 2.0, "print": -1.2, "screen": -2.5}
    for split in ("dev", "test"):
        rows = [
            f"{n % 40},{species}{n}.jpg,{not species},{species},{1 / (1 + np.exp(-rng.normal(mean, 1.2)))}"
            for species, mean in means.items()
            for n in range(400)
        ]
        Path(f"{split}.csv").write_text("\n".join(["claimed_id,test_label,is_bonafide,attack_type,score", *rows]))
    metrics(dev="dev.csv", test="test.csv", report="report.html")
    with _open_page(1100, 800) as page:
        page.goto(Path("report.html").resolve().as_uri())
        tops = page.locator("h2").evaluate_all("all => all.map(one => Math.round(one.offsetTop))")
        screenshot = np.asarray(Image.open(io.BytesIO(page.screenshot(full_page=True))))
    return Image.fromarray(
        np.vstack([screenshot[: tops[1]], screenshot[tops[-2] : tops[-1]]])
    )  # the first table, and the curves


def draw_depth() -> Image.Image:
    import tensorflow as tf

    from padtf.face.cache import load_aligner_tflite
    from padtf.face.sampler import FrameSampler
    from padtf.geometry import Geometry
    from padtf.runtime.interpreter import FrameInterpreter, build_frame_inputs
    from padtf.simulate.portraits import load_portraits
    from padtf.simulate.stereo import RIG, render_pair
    from padtf.stereo.cameras import CameraImage
    from padtf.stereo.mean_shape import MEAN_SHAPE, fit_mean_shape
    from padtf.stereo.reconstruction import reconstruct_surface

    aligner, figure = FrameInterpreter(load_aligner_tflite(Geometry())), Figure((10, 5.6), layout="constrained")
    midline = MEAN_SHAPE[:, 0] == 0
    kinds = {"live": "A head", "flat_print": "A flat print", "bent_print": "A bent print"}
    for (kind, title), (image_axes, profile_axes) in zip(kinds.items(), figure.subplots(2, 3).T, strict=True):
        views = render_pair(kind, load_portraits()[1], 3)
        landmarks = [aligner(rgb)["landmarks"] for rgb in views]
        frames = [
            FrameSampler(**{name: tf.constant(value) for name, value in build_frame_inputs(rgb).items()})
            for rgb in views
        ]
        left, right = (
            CameraImage(f, tf.zeros(2), tf.constant(points_2d)) for f, points_2d in zip(frames, landmarks, strict=True)
        )
        points = reconstruct_surface(left, right, RIG).points.numpy()
        plane = np.column_stack([points[:, :2], np.ones(len(points))])
        height = plane @ np.linalg.lstsq(plane, points[:, 2])[0] - points[:, 2]
        scatter_style = {
            "c": height,
            "cmap": "coolwarm_r",
            "vmin": -20,
            "vmax": 20,
            "edgecolors": "black",
            "linewidths": 0.3,
        }
        positions = fit_mean_shape(tf.constant(landmarks[1])).numpy()
        (x, y), radius = positions.mean(0), 0.9 * np.ptp(positions[:, 1])
        image_axes.imshow(views.right)
        image_axes.scatter(*positions.T, s=22, **scatter_style)
        image_axes.set(
            title=title, xlim=(x - 1.3 * radius, x + 1.3 * radius), ylim=(y + radius, y - radius), xticks=[], yticks=[]
        )
        profile_axes.plot(height[midline], points[midline, 1], color="black", linewidth=1, zorder=0)
        profile_axes.scatter(height, points[:, 1], s=22, **scatter_style)
        profile_axes.set(xlim=(-40, 40), ylim=(75, -75), xlabel="mm in front of the best plane")
    figure.axes[3].set_ylabel("mm down the face")
    return _render_figure(figure)


def _render_figure(figure: Figure) -> Image.Image:
    figure.savefig(content := io.BytesIO(), format="png", dpi=120)
    return Image.open(content)


@contextlib.contextmanager
def _open_page(width: int, height: int, *flags: str) -> Iterator[Page]:
    program = shutil.which("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*flags, "--disable-gpu", "--disable-quic"])
        yield browser.new_page(viewport={"width": width, "height": height})


def main() -> None:
    draw_functions = {
        draw.__name__.removeprefix("draw_").replace("_", "-"): draw
        for draw in (draw_flow, draw_batch, draw_evidence, draw_live_page, draw_report, draw_depth)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", default=list(draw_functions), help=", ".join(draw_functions)
    )
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for name in parser.parse_args().names:
        with tempfile.TemporaryDirectory() as temporary_directory, contextlib.chdir(temporary_directory):
            image = draw_functions[name]().convert("RGB")
        image.thumbnail((1400, 4000))
        image.save(OUTPUT_DIRECTORY / f"{name}.webp", quality=80, method=6)


if __name__ == "__main__":
    main()
