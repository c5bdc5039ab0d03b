"""Locates and verifies Google's SigLIP 2 checkpoint, and loads it into the encoders."""

from __future__ import annotations

import functools
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors

from padtf.backbones.download import (
    APACHE_LICENSE,
    CHECKPOINT_FILE,
    build_download_error,
    get_download_path,
    get_hub_cache_path,
    get_remote_checkpoint,
)
from padtf.backbones.siglip.folding import VISION_PREFIX, fold_layer_weights
from padtf.errors import ArtifactError
from padtf.files.digest import hash_file
from padtf.files.download import DownloadError, download_file
from padtf.logging_utils import logger

if TYPE_CHECKING:
    import keras

SIGLIP_REPOSITORY = "google/siglip2-base-patch16-224"
SIGLIP_REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
CHECKPOINT_ENVIRONMENT_VARIABLE = "PADTF_SIGLIP"  # the path of a local copy, used instead of the download
SIGLIP_NOTICE = (
    f"The network holds SigLIP 2's vision tower ({SIGLIP_REPOSITORY}), by Google, converted and changed, "
    f"under {APACHE_LICENSE}."
)
SIGLIP_DISTILLATION_NOTICE = (
    f"The network learned from the answers of SigLIP 2 ({SIGLIP_REPOSITORY}), by Google, "
    f"which is under {APACHE_LICENSE}."
)

_LENGTH_BYTES = 8  # A safetensors file starts with the length of its JSON header, as a little-endian uint64.
_OVERRIDE_HINT = f"in the environment variable {CHECKPOINT_ENVIRONMENT_VARIABLE}"


@dataclass(frozen=True)
class CheckpointPin:
    """The expected content of the checkpoint, whose vision tensors must be contiguous."""

    full_sha256: str
    header_size: int  # bytes, including the length field
    header_sha256: str
    vision_sha256: str  # of the vision-only file, including the header from `build_vision_header`


PIN = CheckpointPin(
    full_sha256="612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
    header_size=49_024,
    header_sha256="167617e55db5fb474d2078c2644c8cf53bc326a7a79b738054dd1f6acdd00777",
    vision_sha256="deb38328ad092a7b208b63a43f99636465a394a32b86445ce005dbb68995a1ad",
)


def get_checkpoint_path() -> Path:
    """Return a verified safetensors file that contains at least the vision encoder's tensors.

    The first match applies: PADTF_SIGLIP, the cached vision-only file, a cached full checkpoint, and a download of the
    vision-only file.
    """
    if configured_path := _get_configured_path():
        if not configured_path.is_file():
            raise ArtifactError(f"{CHECKPOINT_ENVIRONMENT_VARIABLE}: the file {configured_path} does not exist")
        if _get_sha256(configured_path) not in (PIN.full_sha256, PIN.vision_sha256):
            raise ArtifactError(
                f"{CHECKPOINT_ENVIRONMENT_VARIABLE}: {configured_path} is corrupt or is not the {CHECKPOINT_FILE} "
                f"of {SIGLIP_REPOSITORY}: download it again"
            )
        return configured_path
    vision_path = get_download_path(SIGLIP_REPOSITORY, SIGLIP_REVISION, "-vision")
    if _get_sha256(vision_path) == PIN.vision_sha256:
        return vision_path
    return _find_full_checkpoint() or _download_vision_tensors(vision_path)


def get_full_checkpoint_path() -> Path:
    """Return the verified full checkpoint, which also contains the text encoder. It is downloaded if necessary."""
    if path := _find_full_checkpoint():
        return path
    path = get_download_path(SIGLIP_REPOSITORY, SIGLIP_REVISION)
    logger.info(f"downloading {SIGLIP_REPOSITORY} (1.5 GB, Apache-2.0), once")
    try:
        download_file(get_remote_checkpoint(SIGLIP_REPOSITORY, SIGLIP_REVISION), path, PIN.full_sha256)
    except DownloadError as error:
        raise build_download_error(error, SIGLIP_REPOSITORY, SIGLIP_REVISION, _OVERRIDE_HINT) from error
    return path


def build_vision_header(full_header: bytes) -> tuple[bytes, range]:
    """Return the header of the vision-only file, and the byte range of its tensor data in the full checkpoint."""
    entries = json.loads(full_header[_LENGTH_BYTES:])
    entries = {name: entry for name, entry in entries.items() if name.startswith(VISION_PREFIX)}
    offsets = [offset for entry in entries.values() for offset in entry["data_offsets"]]
    start, stop = min(offsets), max(offsets)
    for entry in entries.values():
        entry["data_offsets"] = [offset - start for offset in entry["data_offsets"]]
    header = json.dumps(entries, sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)  # aligns the tensor data
    data_range = range(len(full_header) + start, len(full_header) + stop)
    return len(header).to_bytes(_LENGTH_BYTES, "little") + header, data_range


def _get_configured_path() -> Path | None:
    return Path(text).expanduser() if (text := os.getenv(CHECKPOINT_ENVIRONMENT_VARIABLE)) else None


def _find_full_checkpoint() -> Path | None:
    paths = (
        _get_configured_path(),
        get_download_path(SIGLIP_REPOSITORY, SIGLIP_REVISION),
        get_hub_cache_path(SIGLIP_REPOSITORY, SIGLIP_REVISION),
    )
    return next((path for path in paths if path and _get_sha256(path) == PIN.full_sha256), None)


def _download_vision_tensors(output_path: Path) -> Path:
    get_source = functools.partial(get_remote_checkpoint, SIGLIP_REPOSITORY, SIGLIP_REVISION)
    header_path = output_path.with_suffix(".header")
    try:
        download_file(get_source(range(PIN.header_size)), header_path, PIN.header_sha256)
        header, data_range = build_vision_header(header_path.read_bytes())
        size_text = f"{len(data_range) / 1e6:.0f} MB"
        logger.info(f"downloading the vision encoder of {SIGLIP_REPOSITORY} ({size_text}, Apache-2.0), once")
        download_file(get_source(data_range), output_path, PIN.vision_sha256, prefix=header)
    except DownloadError as error:
        raise build_download_error(error, SIGLIP_REPOSITORY, SIGLIP_REVISION, _OVERRIDE_HINT) from error
    return output_path


def _get_sha256(path: Path) -> str | None:
    """Return None if `path` is not a file. An unchanged file is hashed once per process."""
    if not path.is_file():
        return None
    status = path.stat()
    return _compute_sha256(path.resolve(), status.st_size, status.st_mtime_ns)


@functools.cache
def _compute_sha256(path: Path, size: int, mtime_ns: int) -> str:
    """`size` and `mtime_ns` are only cache keys."""
    with path.open("rb") as file:
        return hash_file(file).hex()


def load_encoder_weights(model: keras.Model, path: Path) -> None:
    """Assign the weights of the layers of `model` from the checkpoint at `path`, reading only their tensors."""
    try:
        with safetensors.safe_open(path, "np") as tensors:
            for layer in model.layers:
                values = fold_layer_weights(tensors.get_tensor, layer.name) if layer.weights else []
                for variable, value in zip(layer.weights, values, strict=True):
                    variable.assign(value.reshape(variable.shape))
    except (safetensors.SafetensorError, ValueError) as error:
        raise ArtifactError(f"{path} does not contain the weights of {SIGLIP_REPOSITORY} ({error})") from None
