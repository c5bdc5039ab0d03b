"""Decodes only the packets that the requested frames depend on. The pixels equal those of a sequential decode."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import av
import numpy as np
from av.video.frame import PictureType

from padtf.parallel import raise_if_cancelled

_MAX_PLACEHOLDER_BYTES = 19  # an MPEG-4 packet up to this size may contain no coded frame


class PacketInfo(NamedTuple):
    """The properties of a non-empty packet that are available without decoding it."""

    pts: int | None
    size: int
    is_keyframe: bool
    is_displayed: bool  # trimming a clip can leave frames that are decoded but not displayed


def decode_selectively(
    container: av.container.InputContainer,
    stream: av.VideoStream,
    packets: Sequence[PacketInfo],
    frame_indices: Sequence[int],
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield (index, frame) for the sorted `frame_indices`, stopping at the first that needs a sequential decode."""
    timestamps = [packet.pts for packet in packets if packet.pts is not None]
    has_unique_timestamps = len(set(timestamps)) == len(packets)
    if not (frame_indices and packets and has_unique_timestamps):
        return
    if not _has_one_frame_per_packet(container, stream, packets):
        return
    display_order = sorted(
        (packet_index for packet_index, packet in enumerate(packets) if packet.is_displayed),
        key=timestamps.__getitem__,
    )
    if not packets[0].is_keyframe or timestamps[display_order[0]] < timestamps[0]:
        return  # the stream was cut at a point where its first frames cannot be decoded
    packet_indices = [display_order[index] for index in frame_indices]
    is_required = _find_required_packets(packets, timestamps, packet_indices)
    requested_timestamps = [timestamps[packet_index] for packet_index in packet_indices]
    frames = _decode_packets(container, stream, is_required, set(requested_timestamps))
    with contextlib.suppress(av.InvalidDataError):
        for index, expected_pts, frame in zip(frame_indices, requested_timestamps, frames, strict=False):
            if frame.pts != expected_pts or frame.is_corrupt:
                return
            yield index, frame


def _has_one_frame_per_packet(
    container: av.container.InputContainer, stream: av.VideoStream, packets: Sequence[PacketInfo]
) -> bool:
    """Return whether each packet decodes to one frame with the packet's timestamp.

    AVI stores no presentation timestamps, so it qualifies only with codecs that do not reorder frames.
    """
    codec = stream.codec_context
    if codec.name == "mpeg4":
        return not codec.has_b_frames and min(packet.size for packet in packets) > _MAX_PLACEHOLDER_BYTES
    return codec.name == "mjpeg" or (codec.name in ("h264", "hevc", "prores") and container.format.name != "avi")


def _find_required_packets(
    packets: Sequence[PacketInfo], timestamps: Sequence[int], packet_indices: Sequence[int]
) -> np.ndarray:
    """Return a mask of the packets from each of `packet_indices` back to its keyframe, plus a False sentinel."""
    keyframe_indices = [index for index, packet in enumerate(packets) if packet.is_keyframe]
    is_required = np.zeros(len(packets) + 1, bool)
    for packet_index in packet_indices:
        gop_index = bisect.bisect(keyframe_indices, packet_index) - 1
        # In an open GOP, a frame that is displayed before its keyframe may reference the previous GOP.
        while timestamps[keyframe_indices[gop_index]] > timestamps[packet_index]:
            gop_index -= 1
        is_required[keyframe_indices[gop_index] : packet_index + 1] = True
    return is_required


def _decode_packets(
    container: av.container.InputContainer,
    stream: av.VideoStream,
    is_required: np.ndarray,
    requested_timestamps: set[int],
) -> Iterator[av.VideoFrame]:
    """Decode each segment of consecutive required packets, and yield the frames at `requested_timestamps`."""
    codec, segment_start_pts, has_intra_frame = stream.codec_context, None, False
    for index, packet in enumerate(packet for packet in container.demux(stream) if packet.size):
        raise_if_cancelled()
        if not is_required[index]:
            continue
        if not is_required[index - 1]:
            # With periodic intra refresh, a packet that is flagged as a keyframe is not an I-frame.
            segment_start_pts, has_intra_frame = packet.pts, index == 0
        if codec.name == "h264":  # in HEVC, higher temporal layers may reference a "non-reference" frame
            codec.skip_frame = "DEFAULT" if packet.pts in requested_timestamps or packet.is_keyframe else "NONREF"
        frames = codec.decode(packet)
        if not is_required[index + 1]:
            frames += codec.decode(None)
            codec.flush_buffers()
        for frame in frames:
            has_intra_frame |= frame.pts == segment_start_pts and frame.pict_type == PictureType.I
            if frame.pts in requested_timestamps:
                if not has_intra_frame:
                    return
                yield frame
