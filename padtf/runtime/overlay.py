"""Draws the face box, the verdict and the score map on a copy of an image or a video."""

from __future__ import annotations

import functools
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from padtf.errors import MediaError
from padtf.files.atomic import atomic_file
from padtf.geometry import View
from padtf.media.image import read_image
from padtf.media.sources import ProbedSource
from padtf.media.video import Video
from padtf.runtime.model import ExportedModel
from padtf.runtime.results import Box, Result, compute_map_transform

Color = tuple[int, int, int]
_BONA_FIDE_COLOR, _ATTACK_COLOR, _FAILURE_COLOR = (0, 130, 230), (230, 60, 20), (240, 190, 0)
_MAP_ALPHA = 110  # out of 255
_UPSAMPLED_MAP_SIZE = 224  # the score map is interpolated to this size before it is warped onto the frame
_JPEG_QUALITY = 95
_MAX_RATE_DENOMINATOR = 1001  # that of NTSC frame rates
# Pixel sizes for a frame whose longer dimension is `_REFERENCE_SIZE`.
_REFERENCE_SIZE = 640
_BANNER_HEIGHT, _FONT_SIZE, _TEXT_LEFT, _TEXT_BASELINE = 32, 20, 8, 23
_MIN_FONT_SIZE = 6

_load_font = functools.lru_cache(8)(ImageFont.load_default)


def write_overlay(model: ExportedModel, source: ProbedSource, result: Result, output_path: Path) -> None:
    """Write an annotated copy of `source` atomically. Each video frame shows the stream's verdict at that frame."""
    try:
        with atomic_file(output_path) as temporary_path:
            if source.is_video:
                _write_video(model, Video(source), temporary_path)
            else:
                annotated = draw_result(read_image(source), result, model.geometry.face)
                Image.fromarray(annotated).save(temporary_path, "JPEG", quality=_JPEG_QUALITY)
    except (OSError, av.FFmpegError) as error:
        raise MediaError(f"{source.name}: its overlay cannot be written ({error.strerror or error})") from None


def _write_video(model: ExportedModel, video: Video, output_path: Path) -> None:
    """Predict on every frame of `video`, and encode the annotated frames as H.264 in MP4."""
    result_stream = model.stream()
    frame_rate = Fraction(
        video.frame_count / video.duration_seconds if video.duration_seconds else 1
    ).limit_denominator(_MAX_RATE_DENOMINATOR)
    with av.open(str(output_path.absolute()), "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=frame_rate, options={"preset": "veryfast"})
        assert isinstance(stream, av.VideoStream)
        for index, rgb in video.read_frames(range(video.frame_count)):
            if index == 0:  # 4:2:0 chroma subsampling requires even dimensions
                stream.codec_context.height, stream.codec_context.width = (size // 2 * 2 for size in rgb.shape[:2])
            annotated = draw_result(rgb, result_stream.update(model.predict(rgb)), model.geometry.face)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(annotated, format="rgb24")))
        container.mux(stream.encode())


def draw_result(rgb: np.ndarray, result: Result, face_view: View) -> np.ndarray:
    """Return an annotated copy of `rgb`. Only changed regions go through Pillow: converting a full frame is slow."""
    image, scale = rgb.copy(), max(rgb.shape[:2]) / _REFERENCE_SIZE
    color = {"bona_fide": _BONA_FIDE_COLOR, "attack": _ATTACK_COLOR}.get(result.verdict, _FAILURE_COLOR)
    if result.map is not None and (transform := compute_map_transform(result, face_view)) is not None:
        _blend_score_map(image, result.map, transform)
    for box in result.boxes or ([result.box] if result.box else []):
        _draw_box(image, box, color, max(1, round(scale)))
    detail = f"{result.score:.2f}" if result.score is not None else result.reason or ""
    _draw_banner(image, f"{result.verdict} {detail}", color, scale)
    return image


def _draw_banner(image: np.ndarray, text: str, color: Color, scale: float) -> None:
    region = image[: max(1, round(_BANNER_HEIGHT * scale))]
    banner = Image.new("RGB", region.shape[1::-1], color)
    font = _load_font(max(_MIN_FONT_SIZE, round(_FONT_SIZE * scale)))
    ImageDraw.Draw(banner).text((_TEXT_LEFT * scale, _TEXT_BASELINE * scale), text, "white", font, anchor="ls")
    region[:] = np.asarray(banner)


def _draw_box(image: np.ndarray, box: Box, color: Color, line_radius: int) -> None:
    x1, y1, x2, y2 = map(round, box)
    for left, top, right, bottom in ((x1, y1, x2, y1), (x1, y2, x2, y2), (x1, y1, x1, y2), (x2, y1, x2, y2)):
        rows = slice(max(0, top - line_radius), max(0, bottom + line_radius))
        columns = slice(max(0, left - line_radius), max(0, right + line_radius))
        image[rows, columns] = color


def _blend_score_map(image: np.ndarray, score_map: np.ndarray, transform: np.ndarray) -> None:
    """Alpha-blend `score_map` into `image` in place. `transform` maps the unit square to image coordinates."""
    corners = transform @ [[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]]
    (x1, x2), (y1, y2) = ((max(0, int(axis.min())), max(0, int(axis.max()) + 1)) for axis in corners)
    region = image[y1:y2, x1:x2]
    if not region.size:
        return
    map_to_region = np.vstack([transform - [[0, 0, x1], [0, 0, y1]], [0, 0, 1]])
    region_to_layer = (_UPSAMPLED_MAP_SIZE * np.linalg.inv(map_to_region)[:2]).ravel().tolist()
    colors = (score_map[..., None] * _BONA_FIDE_COLOR + (1 - score_map[..., None]) * _ATTACK_COLOR).astype(np.uint8)
    layer = Image.fromarray(colors).resize((_UPSAMPLED_MAP_SIZE, _UPSAMPLED_MAP_SIZE), Image.Resampling.BILINEAR)
    layer.putalpha(_MAP_ALPHA)
    background = Image.fromarray(region)
    layer = layer.transform(background.size, Image.Transform.AFFINE, region_to_layer)
    background.paste(layer, mask=layer)
    region[:] = np.asarray(background)
