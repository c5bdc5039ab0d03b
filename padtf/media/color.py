"""Converts images and video frames to sRGB, the color space of the training data."""

from __future__ import annotations

import functools
import io
import itertools
import threading
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:  # These are imported on first use: an sRGB image needs neither FFmpeg nor Little CMS.
    import av
    from av.video.reformatter import VideoReformatter
    from PIL import ImageCms

# Code points from ITU-T H.273.
_BT709 = 1
_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_WIDE_GAMUT_PRIMARIES = (9, 11, 12)  # BT.2020, DCI-P3 and Display P3

_TILE_SIZE = 256  # width and height in pixels
_PROBE_LEVELS = range(0, 256, 51)  # per channel, for comparing an ICC profile with sRGB


def is_hdr_or_wide_gamut(transfer: int, primaries: int) -> bool:
    return transfer in _HDR_TRANSFERS or primaries in _WIDE_GAMUT_PRIMARIES


def convert_frame_to_srgb(frame: av.VideoFrame, reformatter: VideoReformatter, size: tuple[int, int]) -> av.VideoFrame:
    """Convert `frame` to rgb24 at `size` (width, height), using its matrix, range, transfer and primaries tags.

    HDR reference white (203 cd/m²) maps to sRGB white.
    """
    import av

    if not is_hdr_or_wide_gamut(frame.color_trc, frame.color_primaries):
        return reformatter.reformat(frame, *size, "rgb24")
    # In a single conversion FFmpeg ignores the frame's matrix, which shifts saturated colors by up to 13 levels.
    rgba16_frame = reformatter.reformat(frame, *size, "rgba64le")
    pixels = rgba16_frame.to_ndarray().reshape(-1, 4)
    rgb = np.empty((len(pixels), 3), np.uint8)
    tile = np.zeros((_TILE_SIZE**2, 4), np.uint16)
    tile_reformatter, lock = _get_cached_reformatter(rgba16_frame.color_trc, rgba16_frame.color_primaries)
    target_transfer = _BT709 if frame.color_trc in _HDR_TRANSFERS else None
    for start in range(0, len(pixels), len(tile)):
        pixel_count = min(len(tile), len(pixels) - start)
        tile[:pixel_count] = pixels[start : start + pixel_count]
        tile_frame = av.VideoFrame.from_ndarray(tile.reshape(_TILE_SIZE, _TILE_SIZE, 4), format="rgba64le")
        tile_frame.color_trc, tile_frame.color_primaries = rgba16_frame.color_trc, rgba16_frame.color_primaries
        with lock:
            tile_frame = tile_reformatter.reformat(
                tile_frame, format="rgb24", dst_color_trc=target_transfer, dst_color_primaries=_BT709, threads=1
            )
        rgb[start : start + pixel_count] = tile_frame.to_ndarray().reshape(-1, 3)[:pixel_count]
    return av.VideoFrame.from_ndarray(rgb.reshape(*size[::-1], 3), format="rgb24")


@functools.lru_cache(8)
def _get_cached_reformatter(_transfer: int, _primaries: int) -> tuple[VideoReformatter, threading.Lock]:
    """Return the shared reformatter for a color space, and its lock.

    FFmpeg takes seconds to rebuild its lookup table whenever the frame size changes, so pass it only fixed-size tiles.
    """
    from av.video.reformatter import VideoReformatter

    return VideoReformatter(), threading.Lock()


def convert_image_to_srgb(image: Image.Image) -> np.ndarray:
    """Convert `image` using its ICC profile, or else its HEIC nclx tags. The alpha channel is dropped."""
    icc_profile, nclx_tags = image.info.get("icc_profile"), image.info.get("nclx_profile")
    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if isinstance(icc_profile, bytes) and (transform := _build_icc_transform(icc_profile, mode)):
        return np.asarray(transform.apply(image if image.mode == mode else image.convert(mode)))
    rgb = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    if not nclx_tags:
        return rgb
    transfer, primaries = nclx_tags["transfer_characteristics"], nclx_tags["color_primaries"]
    if not is_hdr_or_wide_gamut(transfer, primaries):
        return rgb
    import av
    from av.video.reformatter import VideoReformatter

    frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
    frame.color_trc, frame.color_primaries = transfer, primaries
    return convert_frame_to_srgb(frame, VideoReformatter(), image.size).to_ndarray()


@functools.lru_cache(8)
def _build_icc_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from `icc_profile` to sRGB.

    Returns None for an invalid profile, which viewers also ignore, and for any of the many profiles equivalent to
    sRGB, whose transform would only add rounding error.
    """
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(io.BytesIO(icc_profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    channel_count = len(mode)
    probe_pixels = bytes(itertools.chain(*itertools.product(_PROBE_LEVELS, repeat=channel_count)))
    probe = Image.frombytes(mode, (len(probe_pixels) // channel_count, 1), probe_pixels)
    difference = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(difference).max() > 1 else None
