"""Caches the aligner's TFLite model in the user's cache directory, as conversion takes seconds."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from importlib.metadata import version

import platformdirs

from padtf.files.digest import compute_package_digest
from padtf.geometry import Geometry


@functools.cache
def load_aligner_tflite(geometry: Geometry) -> bytes:
    """Return the aligner for `geometry` as a TFLite model, converting it on a cache miss."""
    import tensorflow as tf

    cache_key = _compute_short_digest(
        repr((geometry, compute_package_digest(), tf.__version__, version("keras"), version("mtcnn"))).encode()
    )
    cache_directory = platformdirs.user_cache_path("padtf")
    # A file name ends in the digest of the content, so a truncated or corrupt file is skipped.
    for path in cache_directory.glob(f"aligner-{cache_key}-*.tflite"):
        if path.stem.endswith(_compute_short_digest(content := path.read_bytes())):
            return content
    content = _convert_aligner(geometry)
    with contextlib.suppress(OSError):  # The home directory may be read-only on a cluster.
        cache_directory.mkdir(parents=True, exist_ok=True)
        (cache_directory / f"aligner-{cache_key}-{_compute_short_digest(content)}.tflite").write_bytes(content)
    return content


def _convert_aligner(geometry: Geometry) -> bytes:
    from padtf.face.align import Aligner
    from padtf.tflite.convert import convert_to_tflite
    from padtf.tflite.op_rewrites import rewrite_pixel_reads

    return rewrite_pixel_reads(convert_to_tflite(lambda: Aligner(geometry)))


def _compute_short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
