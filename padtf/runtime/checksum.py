"""The CRC-32 trailer of model.tflite, which LiteRT ignores. It detects corruption, not tampering."""

from __future__ import annotations

import zlib

_CHECKSUM_MAGIC = b"padtfcrc"
_CRC_BYTES = 4
_TRAILER_BYTES = len(_CHECKSUM_MAGIC) + _CRC_BYTES
_VERSION_1_METADATA = b'{"format": "padtf-export", "version": 1,'  # the only version without a checksum


def build_checksum_trailer(content: bytes | memoryview) -> bytes:
    """Return the bytes to append to `content`."""
    return _CHECKSUM_MAGIC + zlib.crc32(content).to_bytes(_CRC_BYTES, "little")


def has_valid_checksum(content: bytes) -> bool:
    """Verify `content` before LiteRT parses it. A file without a trailer is valid only if its format version is 1."""
    if content[-_TRAILER_BYTES:].startswith(_CHECKSUM_MAGIC):
        return build_checksum_trailer(memoryview(content)[:-_TRAILER_BYTES]) == content[-_TRAILER_BYTES:]
    return _VERSION_1_METADATA in content
