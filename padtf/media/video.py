"""Decodes a video to upright uint8 sRGB frames."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Collection, Iterator

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import Type
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from padtf.errors import MediaError
from padtf.media.color import convert_frame_to_srgb
from padtf.media.discovery import validate_image_size
from padtf.media.selective_decoding import PacketInfo, decode_selectively
from padtf.media.sources import IMAGE_FORMAT, MediaSource, Upload, open_source, probe_source
from padtf.parallel import raise_if_cancelled

MAX_MINUTES = 20
MAX_FRAMES = MAX_MINUTES * 60 * 60  # at 60 frames per second
# The samples of a short video depend on most of its packets. A long one may be refused after decoding only a few.
MAX_PREFETCH_FRAMES = 900
_ASPECT_RATIO_TOLERANCE = 0.01  # resampling for a smaller deviation would add more blur than it removes distortion
_COVER_ART = Disposition.attached_pic  # FFmpeg lists it as a video stream
# Arguments of FFmpeg's transpose filter, by (horizontal flip, vertical flip) after the axes are swapped.
_TRANSPOSE_MODES = {
    (False, False): "cclock_flip",
    (True, False): "clock",
    (False, True): "cclock",
    (True, True): "clock_flip",
}


class Video:
    """A video file. The constructor counts packets without decoding: the header's count can be missing or wrong.

    Attributes:
        source: The probed input.
        name: The display name.
        frame_count: The number of displayed frames.
        duration_seconds: The duration.
        start_times: Each frame's presentation time in seconds, relative to the first frame.
        durations: Each frame's display time in seconds.
    """

    def __init__(self, source: MediaSource) -> None:
        self.source = probe_source(source)
        self.name = self.source.name
        self._packets: list[PacketInfo] = []
        self._prefetch_size: int | None = None
        self._thumbnails_by_size: dict[int, np.ndarray] = {}
        with self._open_stream() as (container, stream):
            self._pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
            self._compute_display_size(stream.codec_context.width, stream.codec_context.height)  # checks the limits
            start_times, end_time = self._scan_packets(container, stream)
        if not start_times:
            raise MediaError(f"{self.name}: the video has no frames")
        self.frame_count = len(start_times)
        first_time = min(start_times)
        self.duration_seconds = (max(start_times) - first_time) * self.frame_count / max(1, self.frame_count - 1)
        # An interlaced camcorder packet may contain one field, so only decoding gives the frame count.
        if self.source.media_format == "mpegts" and self._is_interlaced():
            start_times = [frame.time or first_time for frame in self._decode_all_frames()]
            self._packets, self.frame_count = [], len(start_times)
        start_times.sort()
        self.start_times = np.array(start_times) - start_times[0]
        last_duration = max(end_time - start_times[-1], 0) or self.duration_seconds / self.frame_count
        self.durations = np.append(np.diff(self.start_times), last_duration)

    def read_frames(self, indices: Collection[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield (index, upright uint8 sRGB frame with square pixels). Only the frames at `indices` are converted."""
        reformatter, index = VideoReformatter(), None
        with self._translate_errors():
            for index, frame in self._decode_frames({index for index in indices if index < self.frame_count}):
                size = self._compute_display_size(frame.width, frame.height)
                yield index, _apply_display_matrix(convert_frame_to_srgb(frame, reformatter, size), frame)
        if index is None:
            raise MediaError(f"{self.name}: the video's frames cannot be decoded")

    def prefetch_thumbnails(self, size: int) -> None:
        """Make the next `read_frames` of a short video also compute `read_thumbnails(size)`, in one decoding pass."""
        self._prefetch_size = size if self.frame_count <= MAX_PREFETCH_FRAMES else None

    def read_thumbnails(self, size: int) -> np.ndarray:
        """Return every frame in its stored orientation, scaled to uint8 grayscale [frame, size, size]."""
        if size not in self._thumbnails_by_size:
            deque(self._decode_with_thumbnails(size), maxlen=0)
        return self._thumbnails_by_size[size]

    def _decode_with_thumbnails(self, size: int) -> Iterator[av.VideoFrame]:
        """Yield every frame, and store their thumbnails after the last."""
        reformatter, pixels = VideoReformatter(), bytearray()
        for frame in self._decode_all_frames():
            validate_image_size(self.name, frame.width, frame.height)
            thumbnail = reformatter.reformat(frame, size, size, "gray", interpolation="AREA", threads=1)
            pixels += thumbnail.to_ndarray().tobytes()
            yield frame
        if not pixels:
            raise MediaError(f"{self.name}: the video's frames cannot be decoded")
        self._thumbnails_by_size[size] = np.frombuffer(pixels, np.uint8).reshape(-1, size, size)

    def _scan_packets(
        self, container: av.container.InputContainer, stream: av.VideoStream
    ) -> tuple[list[float], float]:
        """Fill `_packets`, and return the start time of each displayed packet and the end time, in seconds."""
        start_times: list[float] = []
        min_start_time, max_start_time, end_time = math.inf, -math.inf, -math.inf
        for packet in container.demux(stream):
            raise_if_cancelled()
            if packet.is_corrupt:
                raise MediaError(f"{self.name}: the video is truncated or corrupt")
            if not packet.size:
                continue
            self._packets.append(PacketInfo(packet.pts, packet.size, packet.is_keyframe, not packet.is_discard))
            if packet.is_discard:
                continue
            start_time = float((packet.pts if packet.pts is not None else packet.dts or 0) * packet.time_base)
            start_times.append(start_time)
            end_time = max(end_time, start_time + float((packet.duration or 0) * packet.time_base))
            min_start_time, max_start_time = min(min_start_time, start_time), max(max_start_time, start_time)
            if len(start_times) > MAX_FRAMES or max_start_time - min_start_time > MAX_MINUTES * 60:
                raise MediaError(f"{self.name}: over the limit of {MAX_MINUTES} minutes or {MAX_FRAMES} frames")
        return start_times, end_time

    def _is_interlaced(self) -> bool:
        return any(frame.interlaced_frame for frame in itertools.islice(self._decode_all_frames(), 1))

    def _compute_display_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the validated size with square pixels. One axis is upscaled, so no detail is lost."""
        aspect_ratio = self._pixel_aspect_ratio
        if abs(aspect_ratio - 1) > _ASPECT_RATIO_TOLERANCE:
            width, height = round(width * max(1, aspect_ratio)), round(height / min(1, aspect_ratio))
        validate_image_size(self.name, width, height)
        return width, height

    def _decode_frames(self, pending_indices: set[int]) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield (index, frame) by selective decoding, then decode sequentially for any indices that remain."""
        if size := self._prefetch_size:
            self._prefetch_size = None
            with contextlib.suppress(MediaError):  # The requested frames may not depend on the corrupt packet.
                for index, frame in enumerate(self._decode_with_thumbnails(size)):
                    if index in pending_indices:
                        pending_indices.remove(index)
                        yield index, frame
            if not pending_indices:
                return
        with self._open_stream() as (container, stream):
            for index, frame in decode_selectively(container, stream, self._packets, sorted(pending_indices)):
                pending_indices.remove(index)
                yield index, frame
        if pending_indices:
            frames = enumerate(itertools.islice(self._decode_all_frames(), max(pending_indices) + 1))
            yield from ((index, frame) for index, frame in frames if index in pending_indices)

    def _decode_all_frames(self) -> Iterator[av.VideoFrame]:
        with self._open_stream() as (container, stream):
            for packet in container.demux(stream):
                raise_if_cancelled()  # per packet, because some packets yield no frame
                yield from packet.decode()

    @contextlib.contextmanager
    def _open_stream(self) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
        """Yield the container and its only video stream."""
        origin, media_format = self.source.origin, self.source.media_format
        with self._translate_errors(), open_source(origin) as file:
            # With format autodetection, FFmpeg would follow a playlist to other files or URLs.
            if media_format in (None, IMAGE_FORMAT):
                raise MediaError(f"{self.name}: cannot be read as a video (not in a known format)")
            # FFmpeg reads a path without acquiring the GIL.
            file_or_path = file if isinstance(origin, Upload) else str(origin.absolute())
            with av.open(file_or_path, "r", media_format) as container:
                tracks = [stream for stream in container.streams.video if not stream.disposition & _COVER_ART]
                if len(tracks) > 1:  # players differ in which one they display
                    raise MediaError(f"{self.name}: has {len(tracks)} video tracks, expected 1")
                if not tracks or tracks[0].codec_context is None:
                    raise MediaError(f"{self.name}: has no video track that can be decoded")
                yield container, tracks[0]

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            raise MediaError(f"{self.name}: cannot be read as a video ({error.strerror or error})") from None


def _apply_display_matrix(rgb_frame: av.VideoFrame, decoded_frame: av.VideoFrame) -> np.ndarray:
    """Rotate and mirror `rgb_frame` by the display matrix of `decoded_frame`."""
    matrix = decoded_frame.side_data.get(Type.DISPLAYMATRIX)
    if matrix is None:
        return rgb_frame.to_ndarray()
    x_from_x, y_from_x, _, x_from_y, y_from_y = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(y_from_x) > abs(x_from_x):
        return _apply_filter(rgb_frame, "transpose", _TRANSPOSE_MODES[x_from_y < 0, y_from_x < 0])
    rgb = _apply_filter(rgb_frame, "hflip") if x_from_x < 0 else rgb_frame.to_ndarray()
    return rgb[::-1].copy() if y_from_y < 0 else rgb


def _apply_filter(rgb_frame: av.VideoFrame, filter_name: str, argument: str | None = None) -> np.ndarray:
    """Apply one FFmpeg filter. FFmpeg copies pixel by pixel, which is faster than NumPy's byte-by-byte copy."""
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add("buffer", video_size=f"{rgb_frame.width}x{rgb_frame.height}", pix_fmt="rgb24", time_base="1/1")
    graph.link_nodes(source, graph.add(filter_name, argument), graph.add("buffersink")).configure()
    graph.vpush(rgb_frame)
    return graph.vpull().to_ndarray()
