"""Measures `padtf serve` on loopback: throughput relative to the Python API, and memory under a mix of clients.

Both classify the same simulated 640x480 JPEGs from bytes, with one worker per core, in alternating rounds. The clients
run on the same cores, so their cost counts against the server. Linux only.
"""

from __future__ import annotations

import argparse
import contextlib
import http.client
import io
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from PIL import Image

from padtf.model_loader import load_export
from padtf.simulate.frames import FRAME_KINDS, simulate_frame

WORKER_COUNT = os.process_cpu_count() or 1
CLIENT_COUNT = 2 * WORKER_COUNT  # so that a worker finds a file waiting
STALLED_CONNECTION_COUNT = 40  # connections that are kept open in the middle of a request
Address = tuple[str, int]


def encode_jpeg(seed: int) -> bytes:
    Image.fromarray(simulate_frame(FRAME_KINDS[seed % len(FRAME_KINDS)], seed)).save(
        file := io.BytesIO(), "JPEG", quality=90
    )
    return file.getvalue()


@contextlib.contextmanager
def start_server(export: str | None, *options: str) -> Iterator[tuple[Address, Path]]:
    """Start a server with additional `options`, and yield its address and its directory in /proc."""
    command = [
        sys.executable,
        "-m",
        "padtf",
        "serve",
        "--port=0",
        f"--workers={WORKER_COUNT}",
        *options,
    ]
    with subprocess.Popen(
        command + ([f"--model={export}"] if export else []), stderr=subprocess.PIPE, text=True
    ) as server:
        assert server.stderr is not None
        with ThreadPoolExecutor(1) as reader:
            try:
                url = next((line.split()[1] for line in server.stderr if line.startswith("open ")), "")
                log = reader.submit(server.stderr.read)
                yield (
                    ("127.0.0.1", urlsplit(url).port or sys.exit("the server did not start")),
                    Path(f"/proc/{server.pid}"),
                )
            finally:
                server.terminate()
        if log.result():
            sys.exit(f"the server logged:\n{log.result()}")


def post_image(connection: http.client.HTTPConnection, body: bytes, **headers: str) -> tuple[int, float | None]:
    connection.request("POST", "/predict", body, headers)
    response = connection.getresponse()
    return response.status, json.load(response)["score"]


def measure_request_rate(thread_count: int, work: Callable[[Iterator[int]], None], count: int) -> float:
    """Return requests per second when `thread_count` threads consume one shared iterator of `count` indices."""
    indices, start_time = iter(range(count)), time.perf_counter()
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(work, [indices] * thread_count))
    return count / (time.perf_counter() - start_time)


def measure_throughput(
    export: str | None, address: Address, proc_directory: Path, files: list[bytes], seconds: float
) -> None:
    model = load_export(export)
    scores = [model.predict(file).score for file in files]

    def predict_directly(indices: Iterator[int]) -> None:
        for index in indices:
            model.predict(files[index % len(files)]).to_json()

    def predict_over_http(indices: Iterator[int]) -> None:
        with contextlib.closing(http.client.HTTPConnection(*address, timeout=120)) as connection:
            for index in indices:
                if (response := post_image(connection, files[index % len(files)])) != (200, scores[index % len(files)]):
                    sys.exit(f"the server answered {response}, unlike the Python API")

    measure_request_rate(CLIENT_COUNT, predict_over_http, 4 * CLIENT_COUNT)  # makes every interpreter
    measure_request_rate(WORKER_COUNT, predict_directly, 2 * CLIENT_COUNT)
    count = max(
        4 * CLIENT_COUNT, round(seconds * measure_request_rate(WORKER_COUNT, predict_directly, 2 * CLIENT_COUNT))
    )
    before = read_cpu_seconds(proc_directory)
    rounds = [
        (
            measure_request_rate(WORKER_COUNT, predict_directly, count),
            measure_request_rate(CLIENT_COUNT, predict_over_http, count),
        )
        for _ in range(5)
    ]
    loop, workers = (
        1000 * (b - a) / (5 * count) for a, b in zip(before, read_cpu_seconds(proc_directory), strict=True)
    )
    ratios = [server / api for api, server in rounds]
    api, server = map(median, zip(*rounds, strict=True))
    print(f"{WORKER_COUNT} cores, 5 rounds of {count}: Python {api:.1f} a second, server {server:.1f}")
    print(f"the server reaches {median(ratios):.0%} (from {min(ratios):.0%} to {max(ratios):.0%})")
    print(f"its processor time for a request: {loop:.2f} ms for HTTP, {workers:.2f} ms in a worker", flush=True)


def read_cpu_seconds(proc_directory: Path) -> tuple[float, float]:
    """Return the CPU time of the main thread, which handles HTTP, and that of all other threads."""
    times = {
        task.name: int((task / "schedstat").read_text().split()[0]) / 1e9
        for task in (proc_directory / "task").iterdir()
    }
    return times.pop(proc_directory.name), sum(times.values())


def measure_memory(address: Address, proc_directory: Path, files: list[bytes], request_count: int) -> None:
    """Print memory use under load. Per ten requests: five valid, random, truncated, non-HTTP, oversized and stalled."""
    stalled: deque[socket.socket] = deque()
    outcomes: list[str] = []
    request_indices = itertools.count()

    def send_bytes(content: bytes) -> socket.socket:
        connection = socket.create_connection(address, timeout=120)
        connection.sendall(content)
        return connection

    def build_request_head(length: int) -> bytes:
        return f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()

    def send_request(index: int) -> str:
        file, random_bytes = files[index % len(files)], random.Random(index).randbytes(20_000)
        if index % 10 == 9:
            stalled.append(
                send_bytes((build_request_head(len(file)) + file)[: 20 if index % 20 == 9 else len(file) // 2])
            )
            if len(stalled) > STALLED_CONNECTION_COUNT:
                stalled.popleft().close()
            return "stalled"
        if index % 10 in (7, 8):
            with send_bytes(random_bytes[:200] + b"\r\n\r\n" if index % 10 == 7 else build_request_head(10**10)) as raw:
                return raw.recv(12).decode()[-3:]
        with contextlib.closing(http.client.HTTPConnection(*address, timeout=120)) as connection:
            return str(post_image(connection, {5: random_bytes, 6: file[: len(file) // 2]}.get(index % 10, file))[0])

    for _ in range(10):
        measure_request_rate(
            CLIENT_COUNT,
            lambda indices: outcomes.extend([send_request(next(request_indices)) for _ in indices]),
            request_count // 10,
        )
        status = dict(line.split(":", 1) for line in (proc_directory / "status").read_text().splitlines())
        resident, peak = (int(status[key].split()[0]) / 1024 for key in ("VmRSS", "VmHWM"))
        descriptors = len(list((proc_directory / "fd").iterdir()))
        print(
            f"after {len(outcomes):5d} requests: {resident:6.1f} MB, peak {peak:6.1f} MB, {descriptors} open files",
            flush=True,
        )
    for connection in stalled:
        connection.close()
    print("answers:", dict(sorted(Counter(outcomes).items())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", nargs="?", help="default: the ready model")
    parser.add_argument("--seconds", type=float, default=5, help="of each turn")
    parser.add_argument("--requests", type=int, default=5000, help="for memory")
    arguments = parser.parse_args()
    files = [encode_jpeg(seed) for seed in range(6)]
    with start_server(arguments.export, f"--queue={2 * CLIENT_COUNT}") as (address, proc_directory):
        measure_throughput(arguments.export, address, proc_directory, files, arguments.seconds)
        measure_memory(address, proc_directory, files, arguments.requests)


if __name__ == "__main__":
    main()
