"""Downloads from a mock hub on loopback, which serves a tiny checkpoint for every repository."""

import hashlib
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import try_to_load_from_cache  # a lazy import would keep a mocked HF_ENDPOINT

from padtf.backbones.download import download_checkpoint, get_download_path, get_remote_checkpoint
from padtf.backbones.siglip import checkpoint
from padtf.backbones.siglip.checkpoint import (
    SIGLIP_REPOSITORY,
    SIGLIP_REVISION,
    CheckpointPin,
    get_checkpoint_path,
    get_full_checkpoint_path,
)
from padtf.errors import ArtifactError, DependencyError
from padtf.files import download
from padtf.files.atomic import get_temporary_path

TIMM_REPOSITORY = "timm/mobilenetv3_large_100.ra_in1k"
RNG = np.random.default_rng(0)
VISION_TENSORS = {f"vision_model.{name}": RNG.random((50, 20), np.float32) for name in "ab"}
CHECKPOINT = safetensors.numpy.save({"text_model.a": RNG.random(6000, np.float32), **VISION_TENSORS})
HEADER_SIZE, VISION_SIZE = 8 + int.from_bytes(CHECKPOINT[:8], "little"), 8000


class MockHubHandler(BaseHTTPRequestHandler):
    """Redirects as the hub does. Each request for data consumes one of `server.faults`; None is a valid response."""

    def do_GET(self):
        self.server.requests.append(SimpleNamespace(target=self.path, token=self.headers["Authorization"]))
        if "/resolve/" in self.path:
            return self.send_complete_response(302, {"Location": "/cdn"})
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, int):
            return self.send_complete_response(fault, {"Retry-After": "7"} if fault == 429 else {})
        status, headers, body = 200, {}, CHECKPOINT
        if match := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""):
            first, last = int(match[1]), int(match[2] or len(CHECKPOINT) - 1)
            status, body = 206 if first < len(CHECKPOINT) else 416, CHECKPOINT[first : last + 1]
            headers["Content-Range"] = f"bytes {first}-{last}/{len(CHECKPOINT)}"
        headers["Content-Length"] = len(body)
        body = {"truncate": body[:1000], "corrupt": body[::-1], None: body}[fault]
        self.send_complete_response(status, headers, body)

    def send_complete_response(self, status, headers, body=b""):
        self.server.sent_bytes += len(body)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def mock_hub(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("HF_", "HUGGINGFACE_", "PADTF_SIGLIP")):
            monkeypatch.delenv(name)
    vision_header, _ = checkpoint.build_vision_header(CHECKPOINT[:HEADER_SIZE])
    full_sha256, header_sha256, vision_sha256 = (
        hashlib.sha256(content).hexdigest()
        for content in (CHECKPOINT, CHECKPOINT[:HEADER_SIZE], vision_header + CHECKPOINT[-VISION_SIZE:])
    )
    with HTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.faults, server.requests, server.delays, server.sent_bytes = [], [], [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(checkpoint, "PIN", CheckpointPin(full_sha256, HEADER_SIZE, header_sha256, vision_sha256))
        monkeypatch.setattr(download, "time", SimpleNamespace(sleep=server.delays.append))
        monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "cache")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
        monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def assert_contains_vision_tensors(path):
    np.testing.assert_equal(safetensors.numpy.load_file(path), VISION_TENSORS)


def get_timm_error_message():
    with pytest.raises(DependencyError) as raised:
        download_checkpoint(TIMM_REPOSITORY)
    (message,) = str(raised.value).splitlines()
    assert "--weights" in message
    return message


def write_hub_cache_file(repository, commit, content):
    """Write the file, and check its path against huggingface_hub's own lookup of the branch `main`."""
    directory = Path("huggingface/hub", f"models--{repository.replace('/', '--')}")
    path, reference_path = directory / "snapshots" / commit / "model.safetensors", directory / "refs" / "main"
    for each_path, each_content in ((path, content), (reference_path, commit.encode())):
        each_path.parent.mkdir(parents=True, exist_ok=True)
        each_path.write_bytes(each_content)
    assert path.samefile(try_to_load_from_cache(repository, path.name, "huggingface/hub"))
    return path


@pytest.mark.parametrize("repository", [TIMM_REPOSITORY, "timm/densenet121.tv_in1k"])
def test_download_checkpoint_requests_pinned_commit_once(mock_hub, repository):
    assert download_checkpoint(repository) == download_checkpoint(repository)
    assert re.fullmatch(f"/{repository}/resolve/[0-9a-f]{{40}}/model.safetensors", mock_hub.requests[0].target)
    assert mock_hub.sent_bytes == len(CHECKPOINT)


def test_download_checkpoint_retries_transient_errors_from_the_last_byte(mock_hub):
    mock_hub.faults = [429, 503, "truncate", "truncate"]
    assert download_checkpoint(TIMM_REPOSITORY).read_bytes() == CHECKPOINT
    assert (mock_hub.sent_bytes, mock_hub.delays) == (len(CHECKPOINT), [7, 2, 1, 1])


def test_download_without_checksum_discards_earlier_partial_file(mock_hub):
    mock_hub.faults = ["truncate", 404]
    get_timm_error_message()
    (partial_path,) = Path("cache/weights").glob("*.partial")
    partial_path.write_bytes(bytes(1000))
    assert download_checkpoint(TIMM_REPOSITORY).read_bytes() == CHECKPOINT


def test_download_checkpoint_reads_hub_cache(mock_hub):
    expected_path = write_hub_cache_file("someone/unpinned", "a" * 40, b"weights")
    assert download_checkpoint("someone/unpinned").samefile(expected_path)
    assert not mock_hub.requests


@pytest.mark.parametrize(
    ("status", "remedy", "retry_count"), [(429, "later", 5), (503, "later", 5), (403, "proxy", 0), (404, "mirror", 0)]
)
def test_download_error_names_http_status(mock_hub, status, remedy, retry_count):
    mock_hub.faults = [status] * 100
    message = get_timm_error_message()
    assert re.search(f"HTTP {status}.*{remedy}", message)
    assert "internet" not in message
    assert len(mock_hub.delays) == retry_count


def test_download_error_names_unwritable_cache(tmp_path):
    Path("cache").touch()
    assert f"cannot write to {tmp_path / 'cache'}" in get_timm_error_message()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
def test_download_error_names_full_disk():
    partial_path = get_temporary_path(get_download_path(SIGLIP_REPOSITORY, SIGLIP_REVISION))
    partial_path.parent.mkdir(parents=True)
    partial_path.symlink_to("/dev/full")
    with pytest.raises(DependencyError, match=r"cannot write to .*No space left"):
        get_full_checkpoint_path()


def test_offline_mode_sends_no_request(mock_hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE is set" in get_timm_error_message()
    assert not mock_hub.requests


def test_token_is_not_forwarded_on_redirect_or_printed(mock_hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "first\nsecond")
    assert "second" not in get_timm_error_message()
    monkeypatch.setenv("HF_TOKEN", "example")
    download_checkpoint(TIMM_REPOSITORY)
    assert [request.token for request in mock_hub.requests] == ["Bearer example", None]


def test_proxy_variable_applies(mock_hub, monkeypatch):
    monkeypatch.setenv("http_proxy", mock_hub.url)
    download_checkpoint(TIMM_REPOSITORY)
    assert mock_hub.requests[0].target.startswith(mock_hub.url)  # A client sends an absolute URL only to a proxy.


@pytest.mark.parametrize(("text", "expected_seconds"), [("", 60), ("many", 60), ("600", 600), ("9" * 12, 3600)])
def test_timeout_variable_is_clamped(monkeypatch, text, expected_seconds):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", text)
    assert get_remote_checkpoint(TIMM_REPOSITORY, "main").timeout_seconds == expected_seconds


def test_concurrent_calls_download_only_the_vision_tensors_once(mock_hub):
    with ThreadPoolExecutor(3) as executor:
        (path,) = set(executor.map(lambda _: get_checkpoint_path(), range(3)))
    assert_contains_vision_tensors(path)
    assert mock_hub.sent_bytes == HEADER_SIZE + VISION_SIZE


def test_range_download_retries_while_it_makes_progress(mock_hub):
    mock_hub.faults = [503, None, 429, 500, *["truncate"] * 7]
    assert_contains_vision_tensors(get_checkpoint_path())
    assert (mock_hub.sent_bytes, mock_hub.delays) == (HEADER_SIZE + VISION_SIZE, [1, 7, 2, *[1] * 7])


@pytest.mark.parametrize("is_partial_file_corrupt", [False, True])
def test_failed_download_resumes_on_the_next_call(mock_hub, is_partial_file_corrupt):
    mock_hub.faults = [None, "truncate", *[503] * 5]
    with pytest.raises(DependencyError, match="HTTP 503"):
        get_checkpoint_path()
    if is_partial_file_corrupt:
        (partial_path,) = Path("cache/weights").glob("*.partial")
        partial_path.write_bytes(bytes(partial_path.stat().st_size))
    assert_contains_vision_tensors(get_checkpoint_path())
    assert mock_hub.sent_bytes == HEADER_SIZE + VISION_SIZE * (1 + is_partial_file_corrupt)


@pytest.mark.parametrize(
    "partial_content", [CHECKPOINT[:9], CHECKPOINT, CHECKPOINT[::-1]], ids=["short", "full", "bad"]
)
def test_full_checkpoint_download_completes_any_partial_file(partial_content):
    partial_path = get_temporary_path(get_download_path(SIGLIP_REPOSITORY, SIGLIP_REVISION))
    partial_path.parent.mkdir(parents=True)
    partial_path.write_bytes(partial_content)
    assert get_full_checkpoint_path().read_bytes() == CHECKPOINT
    assert get_checkpoint_path() == get_full_checkpoint_path()


@pytest.mark.parametrize(("fault", "cause"), [("corrupt", "SHA-256"), (404, "HTTP 404"), (200, "ignored the Range")])
def test_permanent_error_is_not_retried_and_stores_no_checkpoint(mock_hub, fault, cause):
    mock_hub.faults = [None, fault]
    with pytest.raises(DependencyError, match=f"{cause}.*PADTF_SIGLIP"):
        get_checkpoint_path()
    assert not mock_hub.delays
    assert not list(Path("cache/weights").glob("*.safetensors"))


def test_corrupt_cached_file_is_downloaded_again():
    get_checkpoint_path().write_bytes(b"corrupt")
    assert_contains_vision_tensors(get_checkpoint_path())


def test_predict_prints_one_line_without_retries_if_the_hub_is_unreachable(mock_hub, cli):
    mock_hub.shutdown()
    mock_hub.server_close()
    (line,) = cli("predict", "selfie.jpg", status=1).err.splitlines()
    assert re.search("Connect to the internet.*PADTF_SIGLIP", line)
    assert not mock_hub.delays


def test_full_checkpoint_in_the_hub_cache_is_used_if_valid(mock_hub):
    hub_path = write_hub_cache_file(SIGLIP_REPOSITORY, SIGLIP_REVISION, CHECKPOINT)
    assert get_checkpoint_path().samefile(hub_path)
    assert not mock_hub.requests
    hub_path.write_bytes(CHECKPOINT[:-1])
    assert_contains_vision_tensors(get_checkpoint_path())


def test_path_variable_accepts_only_the_full_or_the_vision_only_file(monkeypatch):
    get_checkpoint_path().rename("vision")
    Path("full").write_bytes(CHECKPOINT)
    Path("other").write_bytes(b"weights")
    for name in ("vision", "full"):
        monkeypatch.setenv("PADTF_SIGLIP", name)
        assert get_checkpoint_path() == Path(name)
    for name, cause in {"other": "is not the model.safetensors of", "missing": "does not exist"}.items():
        monkeypatch.setenv("PADTF_SIGLIP", name)
        with pytest.raises(ArtifactError, match=cause):
            get_checkpoint_path()
