"""Measures the session routes on loopback: how many concurrent sessions pass, and memory over many sessions.

Simulated users follow the instructions in real time, with the frames of CLIP: a video of a person who turns their head
to both sides. They send frames as <padtf-liveness> does, and run on the server's cores. Linux only.
"""

from __future__ import annotations

import argparse
import contextlib
import http.client
import io
import json
import os
import random
import secrets
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from liveness_clips import Clip
from liveness_sessions import HeadPath, SimulatedUser
from PIL import Image
from server_speed import WORKER_COUNT, Address, read_cpu_seconds, start_server

from padtf.media.video import Video
from padtf.model_loader import load_export
from padtf.runtime.observation import create_observation

FRAME_INTERVAL_SECONDS = 1 / 15
MAX_FRAME_SIZE = 640
SESSIONS_PER_CLIENT = 4
SPARSE_FRAME_INTERVAL_SECONDS = 0.5
SPARSE_FRAME_COUNT = 3  # Enough to start the challenge and to score a frame, which the attempt then keeps.
FULL_SESSION_PERIOD = 50  # In the memory measurement, one session in this many runs the whole challenge.
API_KEY = secrets.token_hex(16)


@dataclass(frozen=True)
class Recording:
    path: HeadPath
    jpegs: list[bytes]


class SessionClient(contextlib.ExitStack):
    """The backend and the browser of one session."""

    def __init__(self, address: Address) -> None:
        super().__init__()
        self._connection = self.enter_context(contextlib.closing(http.client.HTTPConnection(*address, timeout=120)))
        session = self._send_request("POST", "/sessions", API_KEY, b'{"max_attempts": 1}')
        self._path, self._token = f"/sessions/{session['id']}", session["token"]
        self.latencies: list[float] = []

    def send_frame(self, jpeg: bytes, interval_seconds: float) -> dict[str, Any]:
        start_time = time.monotonic()
        state = self._send_request("POST", f"{self._path}/frames", self._token, jpeg)
        self.latencies.append(time.monotonic() - start_time)
        time.sleep(max(0.0, interval_seconds - self.latencies[-1]))
        return state

    def follow_instructions(self, recording: Recording, seed: int) -> None:
        user, start_time = SimulatedUser(recording.path, random.Random(seed)), time.monotonic()
        state: dict[str, Any] = {"status": "running", "instruction": "center"}
        while state["status"] == "running":
            _, frame_index = user(time.monotonic() - start_time, state["instruction"])
            state = self.send_frame(recording.jpegs[frame_index], FRAME_INTERVAL_SECONDS)

    def read_outcome(self) -> str:
        result = self._send_request("GET", self._path, API_KEY)
        return result["reason"] or result["status"]

    def _send_request(self, method: str, path: str, token: str, body: bytes | None = None) -> dict[str, Any]:
        self._connection.request(method, path, body, {"Authorization": f"Bearer {token}"})
        response = self._connection.getresponse()
        content = json.load(response)
        if response.status >= 300:
            raise RuntimeError(f"status {response.status}: {content['reason']}")
        return content


def load_recording(clip_path: Path, export: str | None) -> Recording:
    model, video, observations, jpegs = load_export(export), Video(clip_path), [], []
    for _, rgb in video.read_frames(range(video.frame_count)):
        image = Image.fromarray(rgb)
        image.thumbnail((MAX_FRAME_SIZE, MAX_FRAME_SIZE))
        image.save(file := io.BytesIO(), "JPEG", quality=92)
        jpegs.append(file.getvalue())
        observations.append(create_observation(np.asarray(image), model.detect_face(np.asarray(image)), 0.0))
    return Recording(HeadPath(Clip(video.frame_count / video.duration_seconds, observations, {})), jpegs)


def measure_concurrency(address: Address, proc_directory: Path, recording: Recording, client_count: int) -> None:
    def run_session(seed: int) -> tuple[str, list[float], float]:
        start_time = time.monotonic()
        with SessionClient(address) as client:
            client.follow_instructions(recording, seed)
            return client.read_outcome(), client.latencies, time.monotonic() - start_time

    initial_cpu_seconds = sum(read_cpu_seconds(proc_directory))
    with ThreadPoolExecutor(client_count) as pool:
        results = list(pool.map(run_session, range(SESSIONS_PER_CLIENT * client_count)))
    cpu_seconds = sum(read_cpu_seconds(proc_directory)) - initial_cpu_seconds
    outcomes, latency_lists, durations = zip(*results, strict=True)
    latencies = 1000 * np.concatenate(latency_lists)
    print(
        f"{client_count:2d} concurrent: {dict(Counter(outcomes))}, median {np.median(durations):.1f} s, "
        f"{len(latencies) / sum(durations):.1f} frames/s each, latency median {np.median(latencies):.0f} ms and 95th "
        f"percentile {np.percentile(latencies, 95):.0f} ms, server CPU {cpu_seconds / len(results):.2f} s per session",
        flush=True,
    )


def measure_memory(
    address: Address, proc_directory: Path, recording: Recording, session_count: int, sessions_per_second: float
) -> None:
    """Odd sessions are abandoned in the challenge. Most others fail early, as a whole one takes too long to repeat."""
    frontal_jpeg = recording.jpegs[recording.path.find_frame(recording.path.frontal_parallax, random.Random(0))]
    Image.new("RGB", (64, 48)).save(blank_file := io.BytesIO(), "JPEG")

    def run_session(index: int) -> str:
        with SessionClient(address) as client:
            if index % FULL_SESSION_PERIOD == 0:
                client.follow_instructions(recording, index)
                return client.read_outcome()
            for _ in range(SPARSE_FRAME_COUNT):
                state = client.send_frame(frontal_jpeg, SPARSE_FRAME_INTERVAL_SECONDS)
            if index % 2:
                return "abandoned" if state["status"] == "running" else client.read_outcome()
            while state["status"] == "running":
                state = client.send_frame(blank_file.getvalue(), SPARSE_FRAME_INTERVAL_SECONDS)
            return client.read_outcome()

    with ThreadPoolExecutor(32) as pool:
        futures = []
        for index in range(session_count):
            futures.append(pool.submit(run_session, index))
            time.sleep(1 / sessions_per_second)
            if len(futures) % max(1, session_count // 10) == 0:
                futures[-1].result()
                resident_pages = int((proc_directory / "statm").read_text().split()[1])
                megabytes = resident_pages * os.sysconf("SC_PAGE_SIZE") / 10**6
                print(f"after {len(futures):4d} sessions: {megabytes:.1f} MB resident", flush=True)
        print("outcomes:", dict(Counter(future.result() for future in futures)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("export", nargs="?", help="default: the ready model")
    parser.add_argument("--concurrency", type=int, nargs="*", default=[1, 2, 4, 6, 8, 12], help="client counts")
    parser.add_argument("--sessions", type=int, default=2000, help="for memory")
    parser.add_argument("--rate", type=float, default=3, help="new sessions per second, for memory")
    arguments = parser.parse_args()
    recording = load_recording(arguments.clip, arguments.export)
    os.environ["PADTF_API_KEY"] = API_KEY
    # The threshold lets any model accept the clip, so that a failure is due to timing.
    options = ["--threshold=1e-9", "--session-timeout=60", "--max-active-sessions=1000", "--queue=64"]
    with start_server(arguments.export, *options) as (address, proc_directory):
        print(f"{WORKER_COUNT} workers, load average {os.getloadavg()[0]:.1f}", flush=True)
        for client_count in arguments.concurrency:
            measure_concurrency(address, proc_directory, recording, client_count)
        measure_memory(address, proc_directory, recording, arguments.sessions, arguments.rate)


if __name__ == "__main__":
    main()
