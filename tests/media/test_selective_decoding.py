"""Selective decoding, compared with sequential decoding for many codecs and containers."""

from pathlib import Path

import av
import numpy as np
import pytest

from padtf.media import selective_decoding
from padtf.media.selective_decoding import _decode_packets, decode_selectively
from padtf.media.video import Video

FRAME_COUNT = 60
H264 = {"g": "12", "bf": "3"}
STREAMS = {  # codec, its options, and whether selective decoding must yield every frame
    "closed.mp4": ("libx264", H264, True),
    "closed.mkv": ("libx264", H264, True),
    "closed.m2ts": ("libx264", H264, True),
    "open.mov": ("libx264", H264 | {"x264-params": "open-gop=1:b-adapt=0"}, True),
    "trimmed.mp4": ("libx264", H264, True),
    "refresh.mp4": ("libx264", {"g": "12", "bf": "0", "x264-params": "intra-refresh=1:scenecut=0"}, False),
    "cut.mkv": ("libx264", H264, False),
    "hevc.mov": ("libx265", {"x265-params": "keyint=12:bframes=3:log-level=none"}, True),
    "prores.mov": ("prores", {}, True),
    "mjpeg.avi": ("mjpeg", {}, True),
    "mpeg4.avi": ("mpeg4", {}, True),
    "mpeg4.mp4": ("mpeg4", {}, True),
    "reordered.avi": ("mpeg4", {"bf": "2"}, False),
    "placeholder.avi": ("mpeg4", {}, False),
    "h264.avi": ("libx264", H264, False),
    "vp9.webm": ("libvpx-vp9", {"g": "12"}, False),
}


def write_test_stream(name):
    """Encode the stream `name`, and return its sequentially decoded frames."""
    codec, options, _ = STREAMS[name]
    texture = np.kron(np.random.default_rng(0).integers(0, 256, (16, 40, 3)), np.ones((6, 6, 1))).astype(np.uint8)
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, rate=30, options=options, width=128, height=96)
        stream.codec_context.pix_fmt = {"mjpeg": "yuvj420p", "prores": "yuv422p10le"}.get(codec, "yuv420p")
        packets = []
        for index in range(FRAME_COUNT):
            frame = av.VideoFrame.from_ndarray(texture[:, index : index + 128].copy())
            frame.pts = index - 5 * name.startswith("trimmed")  # an edit list hides frames with a negative timestamp
            packets += stream.encode(frame)
        if name.startswith("placeholder"):
            empty = av.Packet(bytes.fromhex("000001b6554f"))  # a P-frame header with vop_coded = 0
            empty.stream, empty.time_base, empty.pts, empty.dts = stream, packets[10].time_base, 10, 10
            packets[10] = empty
        container.mux([*packets, *stream.encode()][3 * name.startswith("cut") :])
    with av.open(name) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.slow
def test_selected_frames_equal_sequential_decode(name):
    expected, video, rng = write_test_stream(name), Video(Path(name)), np.random.default_rng(0)
    index_sets = [sorted(rng.choice(len(expected), count, replace=False).tolist()) for count in (2, 3, 5, 9, 20, 40)]
    for indices in [*index_sets, *([index] for index in range(len(expected)))]:
        frames = dict(video.read_frames(indices))
        assert list(frames) == indices
        for index, rgb in frames.items():
            np.testing.assert_array_equal(rgb, expected[index])
        if STREAMS[name][2]:
            with av.open(name) as container:
                selected_frames = decode_selectively(container, container.streams.video[0], video._packets, indices)
                assert [index for index, _ in selected_frames] == indices


def test_decode_selectively_skips_unreferenced_packets(monkeypatch):
    write_test_stream("closed.mp4")
    packet_masks = []

    def record_packet_mask(container, stream, is_required, timestamps):
        packet_masks.append(is_required)
        return _decode_packets(container, stream, is_required, timestamps)

    monkeypatch.setattr(selective_decoding, "_decode_packets", record_packet_mask)
    assert len(list(Video(Path("closed.mp4")).read_frames([1, 50]))) == 2
    assert 0 < packet_masks[0].sum() < FRAME_COUNT / 3
