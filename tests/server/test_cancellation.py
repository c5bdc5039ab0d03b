"""Disconnects and timeouts release the server's workers and connections."""

import socket
import struct
import threading
import zlib
from concurrent.futures import CancelledError
from types import SimpleNamespace

import pytest

from padtf import parallel
from padtf.media.discovery import is_video
from padtf.parallel import raise_if_cancelled
from padtf.server import listener
from tests.helpers import save_video
from tests.server.test_http import WHITE, encode_png, start_request

WAIT_TIMEOUT = 10  # seconds; reached only if a test fails


@pytest.fixture
def long_video(start_server, stub_model, monkeypatch):
    """A video whose prediction polls for cancellation, as decoding does, until the test ends."""
    predict, test_ended = stub_model.predict, threading.Event()
    content = save_video("long.mp4", [WHITE] * 2).read_bytes()
    video = SimpleNamespace(
        started=threading.Semaphore(0), send=lambda server: start_request(server, len(content), content)
    )

    def predict_slowly(file, **options):
        if is_video(file):
            video.started.release()
            while not test_ended.wait(0.005):
                raise_if_cancelled()
        return predict(file, **options)

    monkeypatch.setattr(stub_model, "predict", predict_slowly)
    yield video
    test_ended.set()


def test_disconnect_cancels_running_jobs(start_server, long_video, caplog):
    server = start_server(workers=2)
    connections = [long_video.send(server) for _ in range(2)]
    assert all(long_video.started.acquire(timeout=WAIT_TIMEOUT) for _ in connections)
    for connection in connections:
        connection.close()
    assert server.send_request("POST", "/predict", encode_png()).body["verdict"] == "bona_fide"
    assert not caplog.records


def test_disconnect_removes_job_from_queue(start_server, long_video):
    server = start_server(workers=1, queue=2)
    running = long_video.send(server)
    assert long_video.started.acquire(timeout=WAIT_TIMEOUT)
    queued = [long_video.send(server), start_request(server, len(encode_png()), encode_png())]
    server.send_request("GET", "/health")
    assert server.send_request("POST", "/predict", encode_png()).status == 503
    for connection in queued:
        connection.close()
    server.send_request("GET", "/health")
    replacements = [start_request(server, len(encode_png()), encode_png()) for _ in queued]
    server.send_request("GET", "/health")
    running.close()
    assert [server.read_response(connection).status for connection in replacements] == [200, 200]
    assert not long_video.started.acquire(blocking=False)


def test_queue_runs_image_before_queued_videos(start_server, long_video):
    server = start_server(workers=1)
    running = long_video.send(server)
    assert long_video.started.acquire(timeout=WAIT_TIMEOUT)
    queued_video = long_video.send(server)
    server.send_request("GET", "/health")
    image_request = start_request(server, len(encode_png()), encode_png())
    server.send_request("GET", "/health")
    running.close()
    assert server.read_response(image_request).status == 200
    queued_video.close()


def test_timeout_cancels_job_with_422(start_server, long_video):
    server = start_server(workers=1, timeout=0.2)
    response = server.read_response(long_video.send(server))
    assert (response.status, response.body["verdict"]) == (422, "error")
    assert "--timeout of 0.2 s" in response.body["reason"]
    assert server.send_request("POST", "/predict", encode_png()).status == 200


def test_video_decoder_observes_timeout(start_server):
    response = start_server(timeout=1e-9).send_request(
        "POST", "/predict", save_video("a.mp4", [WHITE] * 8).read_bytes()
    )
    assert response.status == 422
    assert "--timeout" in response.body["reason"]


def test_ordered_map_inherits_cancel_scope():
    cancelled = threading.Event()
    cancelled.set()
    with parallel.cancel_scope(cancelled, WAIT_TIMEOUT), pytest.raises(CancelledError):
        list(parallel.ordered_map(lambda _: raise_if_cancelled(), [0]))
    assert list(parallel.ordered_map(lambda _: raise_if_cancelled(), [0])) == [None]


def test_header_timeout_closes_incomplete_headers_but_not_slow_body(start_server, monkeypatch):
    monkeypatch.setattr(listener, "HEADER_TIMEOUT_SECONDS", 0.5)
    server, image = start_server(), encode_png()
    slow_upload, reused = start_request(server, len(image), image[:1]), server.connect()
    reused.request("GET", "/health")
    reused.getresponse().read()
    silent, partial = (socket.create_connection(server.address, WAIT_TIMEOUT) for _ in range(2))
    for connection in (partial, reused.sock):
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: local")
    for connection in (silent, partial, reused.sock):
        with connection:
            assert connection.recv(1) == b""
    slow_upload.send(image[1:])
    assert server.read_response(slow_upload).status == 200


def test_predict_route_rejects_1x60m_png_with_422(start_server):
    def encode_chunk(chunk_type, data):
        return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))

    height = 60_000_000
    content = b"\x89PNG\r\n\x1a\n" + encode_chunk(b"IHDR", struct.pack(">II5B", 1, height, 8, 0, 0, 0, 0))
    content += encode_chunk(b"IDAT", zlib.compress(bytes(2 * height), 1)) + encode_chunk(b"IEND", b"")
    response = start_server().send_request("POST", "/predict", content)
    assert response.status == 422
    assert f"1x{height}" in response.body["reason"]
