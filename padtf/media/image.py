"""Decodes a still image to an upright uint8 sRGB array."""

from __future__ import annotations

import contextlib
import functools
import os
import struct
import warnings
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from padtf.errors import MediaError
from padtf.media.bit_depth import convert_to_uint8
from padtf.media.color import convert_image_to_srgb
from padtf.media.discovery import MAX_PIXELS, validate_image_size
from padtf.media.sources import MediaSource, get_display_name, open_source
from padtf.parallel import raise_if_cancelled

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is lower
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "HEIF", "AVIF", "TIFF")  # the JPEG decoder also reads MPO
_COMMON_FORMATS = ("JPEG", "PNG")  # These open without importing pillow_heif or the other plug-ins.
_MULTI_PAGE_FORMATS = ("MPO", "TIFF", "HEIF")  # their other images are not played as an animation
_ANIMATED_MESSAGE = "an animated image is not supported: send a still image or a video"
_ORIENTATION_TAG = ExifTags.Base.Orientation
_MAX_12_BIT_HIGH_BYTE = 15
_BOX_HEADER = struct.Struct(">I4sQ")  # size, type, and the 64-bit size that applies if size is 1


def read_image(source: MediaSource) -> np.ndarray:
    """Decode `source` to uint8 sRGB [height, width, 3], applying its EXIF orientation and dropping alpha."""
    return read_reduced_image(source, None)[0]


def read_reduced_image(source: MediaSource, min_size: int | None) -> tuple[np.ndarray, tuple[int, int]]:
    """Return `read_image`'s array, and the upright (width, height) at full scale.

    With `min_size`, a JPEG is decoded at the smallest of the scales 1 to 1/8 at which its longer dimension has at least
    `min_size` pixels. The decoder then averages in the DCT domain, and all later steps handle fewer pixels.
    """
    name = get_display_name(source)
    with _translate_errors(name), open_source(source) as file, _open_image(file) as image:
        _validate_header(image, name)
        if image.format in ("HEIF", "AVIF") and _has_movie_box(file):
            raise MediaError(f"{name}: {_ANIMATED_MESSAGE}")
        width, height = image.size
        is_reduced = False
        if min_size and image.format in ("JPEG", "MPO"):  # Another plug-in's draft could be an embedded thumbnail.
            is_reduced = bool(image.draft(None, (min_size, 1) if width >= height else (1, min_size)))
        decoded = _decode_16_bit_color(image, file, name) if _has_16_bit_color(image) else image
        rgb = convert_image_to_array(decoded, name)
        if not is_reduced:
            return rgb, (rgb.shape[1], rgb.shape[0])
        return rgb, (width, height) if rgb.shape[1::-1] == image.size else (height, width)


def convert_image_to_array(image: Image.Image, name: str) -> np.ndarray:
    """Convert an open PIL `image` as `read_image` does, without modifying it."""
    _validate_header(image, name)
    if isinstance(image, ImageFile.ImageFile) and image.tile and image.fp is None:  # Pillow would fail an assertion
        raise MediaError(f"{name}: its file was closed before decoding: call predict inside the `with` block")
    with _translate_errors(name):
        image.load()  # for TIFF, this applies and removes the orientation tag
        if image.getexif().get(_ORIENTATION_TAG, 1) != 1:
            image = ImageOps.exif_transpose(image)
        if image.mode.startswith(("I", "F")):  # high-bit-depth grayscale, which `convert` would clip
            image = _build_8_bit_image(np.asarray(image), image, name)
        return convert_image_to_srgb(image)


def _open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    with contextlib.suppress(UnidentifiedImageError):
        return Image.open(file, formats=_COMMON_FORMATS)
    _register_heif_opener()
    return Image.open(file, formats=FORMATS)


@functools.cache
def _register_heif_opener() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def _validate_header(image: Image.Image, name: str) -> None:
    validate_image_size(name, *image.size)
    if image.format not in _MULTI_PAGE_FORMATS and getattr(image, "is_animated", False):
        raise MediaError(f"{name}: {_ANIMATED_MESSAGE}")


def _has_movie_box(file: IO[bytes]) -> bool:
    """Return whether an ISO base media file has a top-level `moov` box, which players show instead of the still."""
    original_offset, file_size, offset = file.tell(), file.seek(0, os.SEEK_END), 0
    try:
        while offset + _BOX_HEADER.size <= file_size:
            raise_if_cancelled()
            file.seek(offset)
            size, box_type, large_size = _BOX_HEADER.unpack(file.read(_BOX_HEADER.size))
            if box_type == b"moov":
                return True
            offset += (large_size if size == 1 else size) or file_size  # size 0 extends to the end of the file
        return False
    finally:
        file.seek(original_offset)


def _has_16_bit_color(image: ImageFile.ImageFile) -> bool:
    """Return whether `image` has 16 bits per color channel, of which Pillow decodes only the high byte."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in np.atleast_1d(image.getexif().get(ExifTags.Base.BitsPerSample, 8))
    return image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile)


def _decode_16_bit_color(image: Image.Image, file: IO[bytes], name: str) -> Image.Image:
    """Return an 8-bit image. If at most 12 bits are used, FFmpeg decodes `file` again to recover the low byte."""
    orientation = image.getexif().get(_ORIENTATION_TAG, 1)
    if np.asarray(image)[..., :3].max() > _MAX_12_BIT_HIGH_BYTE:
        return image
    import av

    file.seek(0)
    decoder = av.CodecContext.create("png" if image.format == "PNG" else "tiff", "r")
    assert isinstance(decoder, av.VideoCodecContext)
    (frame,) = decoder.decode(av.Packet(file.read())) + decoder.decode(None)
    converted = _build_8_bit_image(frame.to_ndarray(format="rgb48le"), image, name)
    converted.getexif()[_ORIENTATION_TAG] = orientation
    return converted


def _build_8_bit_image(values: np.ndarray, original: Image.Image, name: str) -> Image.Image:
    """Return `values` as an 8-bit image with the ICC profile of `original`."""
    image = Image.fromarray(convert_to_uint8(values, name))
    image.info["icc_profile"] = original.info.get("icc_profile")
    return image


@contextlib.contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """Convert the exceptions of Pillow and FFmpeg to a one-line `MediaError` that starts with `name`."""
    try:
        yield
    except Image.DecompressionBombError:
        raise MediaError(f"{name}: over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise MediaError(f"{name}: not an image or a video in a known format") from None
    except Exception as error:
        import av  # Importing it at module level would add a fifth to the start-up time of `predict`.

        if not isinstance(error, OSError | ValueError | SyntaxError | EOFError | RuntimeError | av.FFmpegError):
            raise
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise MediaError(f"{name}: cannot be read ({reason})") from None
