"""A real server on loopback, with a stub model unless a test passes an export, and Chromium."""

import http.client
import json
import queue
import threading
from types import SimpleNamespace
from urllib.parse import urlsplit

import av
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from padtf.geometry import Geometry
from padtf.jobs import serve as serve_job
from padtf.runtime.model import ExportedModel
from padtf.runtime.results import Result, classify_score
from padtf.simulate.frames import simulate_frame
from tests.server.browser import CHROMIUM

API_KEY = "0123456789abcdef"
expect.set_options(timeout=30_000)


class StubModel(ExportedModel):
    """Scores an image by the red value of its first pixel, unless a test sets `fixed_result`."""

    size = 10**6

    def __init__(self):
        self.geometry, self.clip_frames, self.fixed_result = Geometry(), 8, None
        self.info = {"warning": None, "thresholds": {"frame": 0.5, "video": 0.5}}

    def predict_frame(self, rgb, left=None, rotation=0):
        score, full_frame = float(rgb[0, 0, 0] / 255), (0, 0, *rgb.shape[1::-1])
        details = {"box": full_frame, "map": np.full((14, 14), score), "map_box": full_frame, "cues": {"scene": score}}
        return (
            Result(classify_score(score, 0.5), score, 0.5, **details)
            if self.fixed_result is None
            else self.fixed_result
        )


class ServerThread:
    def __init__(self, **options):
        started = queue.Queue()
        options |= {"port": 0, "started": lambda *arguments: started.put(arguments)}
        self._thread = threading.Thread(target=serve_job.serve, kwargs=options)
        self._thread.start()
        self.url, self._stop = started.get(timeout=30)
        self.address = "127.0.0.1", urlsplit(self.url).port

    def connect(self):
        return http.client.HTTPConnection(*self.address, timeout=20)

    def send_request(self, method, path, body=None, **headers):
        connection = self.connect()
        connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
        return self.read_response(connection)

    def read_response(self, connection):
        response = connection.getresponse()
        content, is_json = response.read(), response.headers["content-type"] == "application/json"
        connection.close()
        return SimpleNamespace(
            status=response.status, headers=response.headers, body=json.loads(content) if is_json else content.decode()
        )

    def stop(self):
        self._stop()
        self._thread.join()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    video_path = tmp_path_factory.mktemp("camera") / "camera.y4m"
    with av.open(str(video_path), "w") as container:
        stream = container.add_stream("rawvideo", rate=10, width=640, height=480, pix_fmt="yuv420p")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(simulate_frame("live", 901), format="rgb24")))
        container.mux(stream.encode())
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={video_path}", "--disable-gpu"]
    flags += ["--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def open_page(browser):
    """Open a server's page. Teardown asserts that it raised no error and contacted no other server."""
    context, errors = browser.new_context(viewport={"width": 1200, "height": 800}, ignore_https_errors=True), []

    def open_page(server, path="", permissions=("camera",), script="", other_urls=()):
        allowed_urls = (server.url, "data:", *other_urls)
        context.grant_permissions(permissions)
        page = context.new_page()
        page.add_init_script(script)
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("request", lambda request: request.url.startswith(allowed_urls) or errors.append(request.url))
        page.goto(server.url + path)
        return page

    yield open_page
    context.close()
    assert not errors


@pytest.fixture(autouse=True)
def unset_api_key(monkeypatch):
    monkeypatch.delenv("PADTF_API_KEY", raising=False)


@pytest.fixture
def stub_model():
    return StubModel()


@pytest.fixture
def start_server(monkeypatch, stub_model):
    load_export, servers = serve_job.load_export, []
    monkeypatch.setattr(
        serve_job, "load_export", lambda model, **options: load_export(model, **options) if model else stub_model
    )

    def start_server(**options):
        servers.append(ServerThread(**options))
        return servers[-1]

    yield start_server
    for server in servers:
        server.stop()
