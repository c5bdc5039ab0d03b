"""The response bodies that only the page uses: score maps, previews and stream results."""

from __future__ import annotations

import base64
import io
from collections import OrderedDict
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from padtf.media.discovery import is_video
from padtf.media.image import read_image
from padtf.media.sources import Upload
from padtf.media.video import Video
from padtf.runtime.aggregation import Stream
from padtf.runtime.model import ExportedModel
from padtf.runtime.observation import is_dark_frame
from padtf.runtime.results import Result, compute_map_transform

MAX_CACHED_STREAMS = 64  # one per open page
MAX_PREVIEW_SIZE = 1280  # pixels in the longer dimension
JPEG_QUALITY = 92
CLOSE_UP_FACE_FRACTION = 0.38  # The face's box is a close-up if it exceeds this fraction of both frame dimensions.


class PageStream:
    """A `Stream` that, after `too_close`, asks a rejected close-up to move back further instead of latching `attack`.

    A model scores a face lower the more of the frame it fills, so the frames on either side of the `too_close` limit
    are often rejected. Each such frame restarts the stream, so it cannot help to reach `bona_fide`.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream, self._is_moving_back = stream, False

    def update(self, frame: Result, frame_size: tuple[int, int]) -> Result:
        if self._is_moving_back and frame.score is not None and frame.box:
            x1, y1, x2, y2 = frame.box
            self._is_moving_back = min((x2 - x1) / frame_size[0], (y2 - y1) / frame_size[1]) > CLOSE_UP_FACE_FRACTION
            if self._is_moving_back and frame.verdict == "attack":
                frame = replace(frame, verdict="low_quality", reason="too_close", score=None, cues={}, map=None)
        if frame.reason == "too_close":
            self._is_moving_back = True
            self._stream.reset()
        result = self._stream.update(frame)
        if result.verdict == "bona_fide":
            self._is_moving_back = False
        return result


class StreamCache:
    """An LRU cache with one `PageStream` per attempt. Eviction only restarts that attempt."""

    def __init__(self, model: ExportedModel) -> None:
        self._model = model
        self._streams: OrderedDict[object, PageStream] = OrderedDict()

    def get_stream(self, attempt_id: object) -> PageStream:
        stream = self._streams.setdefault(attempt_id, PageStream(self._model.stream()))
        self._streams.move_to_end(attempt_id)
        if len(self._streams) > MAX_CACHED_STREAMS:
            self._streams.popitem(last=False)
        return stream


def serialize_result_with_map(model: ExportedModel, result: Result) -> dict[str, Any]:
    """Return `result.to_dict()` with the score map as uint8 values, and its transform to the frame."""
    transform = compute_map_transform(result, model.geometry.face)
    if result.map is None or transform is None:
        return result.to_dict() | {"map": None}
    score_map = (255 * result.map).round().clip(0, 255).astype("uint8")
    return result.to_dict() | {"map": {"cells": score_map.tolist(), "placement": transform.tolist()}}


def inspect_upload(model: ExportedModel, file: Upload, left: Upload | None) -> dict[str, Any]:
    """Return the result with a JPEG of the scored frame: a browser may lack the codec, or show another frame."""
    result = model.predict(file, left=left)
    rgb = next(Video(file).read_frames([result.frame or 0]))[1] if is_video(file) else read_image(file)
    if (rig := model.geometry.rig) and left is None:
        rgb = rgb[:, -rig.size[0] :]
    image = Image.fromarray(rgb)
    image.thumbnail((MAX_PREVIEW_SIZE, MAX_PREVIEW_SIZE))
    preview = encode_jpeg_data_url(encode_jpeg(np.asarray(image)))
    details = {"size": rgb.shape[1::-1], "preview": preview, "is_dark": is_dark_frame(rgb)}
    return serialize_result_with_map(model, result) | details


def encode_jpeg(rgb: np.ndarray) -> bytes:
    Image.fromarray(rgb).save(jpeg := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
    return jpeg.getvalue()


def encode_jpeg_data_url(jpeg: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
