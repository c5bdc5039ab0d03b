"""Locates pretrained weights in the local caches, or downloads them from the Hugging Face Hub."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs

from padtf.files.download import DownloadError, RemoteFile, download_file
from padtf.logging_utils import logger

APACHE_LICENSE = "the Apache License 2.0 (https://www.apache.org/licenses/LICENSE-2.0)"
CHECKPOINT_FILE = "model.safetensors"
DEFAULT_ENDPOINT = "https://huggingface.co"
MIN_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS = 60, 3600  # the bounds for HF_HUB_DOWNLOAD_TIMEOUT
# The tested commit of each repository. An upstream push to `main` must not change the initial weights of a run.
PINNED_REVISIONS = {
    "timm/densenet121.tv_in1k": "f0d0f2698a02cb133b09d48396db6e1e46fe9f3b",
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
}


def download_checkpoint(repository: str) -> Path:
    """Return the path of the model.safetensors of `repository`, downloading it unless it is cached."""
    revision = PINNED_REVISIONS.get(repository, "main")
    path = get_download_path(repository, revision)
    for cached_path in (path, get_hub_cache_path(repository, revision)):
        if cached_path.is_file():
            return cached_path
    logger.info(f"downloading {repository}, once")
    try:
        download_file(get_remote_checkpoint(repository, revision), path)
    except DownloadError as error:
        raise build_download_error(error, repository, revision, "with --weights") from error
    return path


def get_download_path(repository: str, revision: str, variant: str = "") -> Path:
    """Return the path of a checkpoint in padtf's cache directory. `variant` is a suffix for a subset of its tensors."""
    name = f"{repository.replace('/', '--')}-{revision[:8]}{variant}.safetensors"
    return platformdirs.user_cache_path("padtf") / "weights" / name


def get_hub_cache_path(repository: str, revision: str) -> Path:
    """Return the path at which huggingface_hub stores the checkpoint. padtf only reads that cache."""
    home_directory = os.getenv("HF_HOME") or f"{os.getenv('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    cache_directory = os.getenv("HF_HUB_CACHE") or os.getenv("HUGGINGFACE_HUB_CACHE") or f"{home_directory}/hub"
    directory = Path(os.path.expandvars(cache_directory)).expanduser() / f"models--{repository.replace('/', '--')}"
    if (reference_path := directory / "refs" / revision).is_file():  # `revision` is a branch
        revision = reference_path.read_text("utf-8").strip()
    return directory / "snapshots" / revision / CHECKPOINT_FILE


def get_remote_checkpoint(repository: str, revision: str, byte_range: range | None = None) -> RemoteFile:
    """Return the source of a download, configured by huggingface_hub's environment variables."""
    if os.getenv("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise DownloadError("HF_HUB_OFFLINE is set. Unset it")
    timeout_text = os.getenv("HF_HUB_DOWNLOAD_TIMEOUT", "")
    timeout_seconds = min(
        max(int(timeout_text) if timeout_text.isdecimal() else 0, MIN_TIMEOUT_SECONDS), MAX_TIMEOUT_SECONDS
    )
    url = _build_url(os.getenv("HF_ENDPOINT") or DEFAULT_ENDPOINT, repository, revision)
    return RemoteFile(url, byte_range, timeout_seconds, os.getenv("HF_TOKEN", "").strip())


def build_download_error(error: DownloadError, repository: str, revision: str, override_hint: str) -> DownloadError:
    """Extend `error` with the manual alternative. `override_hint` is the way to specify a local copy."""
    url = _build_url(DEFAULT_ENDPOINT, repository, revision)
    return DownloadError(
        f"could not download the pretrained weights: {error}, or download {url} and specify it {override_hint}"
    )


def _build_url(endpoint: str, repository: str, revision: str) -> str:
    return f"{endpoint.rstrip('/')}/{repository}/resolve/{revision}/{CHECKPOINT_FILE}"
