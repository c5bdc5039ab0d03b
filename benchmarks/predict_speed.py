"""Measures `padtf.load(...).predict` on one thread. Usage: predict_speed.py FRAMES EXPORT... [--peer COMMAND]

EXPORT may be `ready` or `ready-small`. baseline_process.py defines the interface of a peer. Models are interleaved, so
that machine load affects all of them equally. Of the frames with a face, only those that get a score are timed.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, median

import av
import cv2
import numpy as np
from baseline_process import start_baseline

import padtf
from padtf.media.discovery import has_media_suffix, walk_files
from padtf.media.image import read_image

FRAME_COUNT, ROUND_COUNT = 20, 3


def resize_to_1080p(rgb: np.ndarray) -> np.ndarray:
    return cv2.copyMakeBorder(cv2.resize(rgb, (1440, 1080)), 0, 0, 240, 240, cv2.BORDER_REPLICATE)


def write_clip(file: Path, frames: list[np.ndarray]) -> None:
    """Write a continuous 10 s clip at 30 frames a second, by panning across the first frame."""
    with av.open(str(file), "w") as container:
        height, width, _ = frames[0].shape
        stream = container.add_stream("libx264", 30, {"preset": "superfast"}, width=width, height=height)
        assert isinstance(stream, av.VideoStream)
        for index in range(300):
            rgb = np.roll(frames[0], round(8 * np.sin(index / 10)), axis=1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        container.mux(stream.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path)
    parser.add_argument("exports", nargs="+")
    parser.add_argument("--peer", action="append", default=[])
    parser.add_argument("--cpu-time", action="store_true", help="for a loaded machine; the peer must report it too")
    parser.add_argument("--as-stored-only", action="store_true", help="omit the other sizes and the clip")
    arguments = parser.parse_args()
    read_clock = time.process_time if arguments.cpu_time else time.perf_counter
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    files = [arguments.frames / name for name in walk_files(arguments.frames) if has_media_suffix(name)]
    files = files[:: max(1, len(files) // FRAME_COUNT)]
    source_frames = [read_image(file) for file in files]
    models = {name: padtf.load(name) for name in arguments.exports}
    milliseconds: dict[str, list[float]] = defaultdict(list)
    with contextlib.ExitStack() as stack:
        inputs: dict[str, Sequence[np.ndarray | Path]] = {"as stored": source_frames}
        if not arguments.as_stored_only and not any(model.geometry.rig for model in models.values()):
            write_clip(clip := Path(stack.enter_context(tempfile.TemporaryDirectory()), "clip.mp4"), source_frames)
            blank = [np.ascontiguousarray(rgb[:1].repeat(len(rgb), 0)) for rgb in source_frames]
            inputs |= {
                "1920x1080": list(map(resize_to_1080p, source_frames)),
                "12 MP": [cv2.resize(rgb, (4000, 3000)) for rgb in source_frames[::5]],
                "no face": blank,
                "a clip of 10 s": [clip],
            }
        peers = {
            f"peer {n}": stack.enter_context(start_baseline(command)) for n, command in enumerate(arguments.peer, 1)
        }
        for _ in range(ROUND_COUNT):
            for name, model in models.items():
                for kind, sources in inputs.items():
                    for source in sources:
                        start_time = read_clock()
                        with contextlib.suppress(padtf.PadError):  # a pair that does not fit its rig
                            if model.predict(source).score is not None or kind == "no face":
                                milliseconds[f"{name}, {kind}"].append(1000 * (read_clock() - start_time))
            for name, score_image in peers.items():
                milliseconds[name] += [score_image(file)[0] for file in files]
    for name, values in milliseconds.items():
        ratios = "".join(
            f"; {median(milliseconds[other]) / median(values):.2f} times as fast as {other}" for other in peers
        )
        print(f"{name}: {median(values):.2f} ms (mean {mean(values):.2f}){'' if name in peers else ratios}")


if __name__ == "__main__":
    main()
