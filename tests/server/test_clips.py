"""Validation of recorded clips and their labels."""

import io
import os
from fractions import Fraction
from pathlib import Path
from urllib.parse import urlencode

import av
import numpy as np
import pytest

from padtf.datasets.csv_manifest import read_csv_manifest
from padtf.media.video import Video
from padtf.runtime.results import Result

CLIP_PATH = "/clips?subject=Ann&label=bona_fide&seconds=6"
# A recorder cannot seek back, so it writes no duration and no index.
RECORDER_FORMATS = {
    "firefox": ("webm", "libvpx", {"live": "1"}, ".webm"),
    "safari": ("mp4", "libx264", {"movflags": "empty_moov+default_base_moof", "frag_duration": "1000000"}, ".mp4"),
}


def encode_clip(timestamps, browser_name="firefox", level=200):
    """Return a variable-frame-rate clip in the layout of a browser's MediaRecorder, with FFmpeg's muxer."""
    container_format, codec, options, _ = RECORDER_FORMATS[browser_name]
    with av.open(file := io.BytesIO(), "w", container_format, options=options) as container:
        stream = container.add_stream(codec, width=64, height=48, options={"bf": "0"})
        stream.codec_context.time_base = Fraction(1, 1000)
        for timestamp in timestamps:
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), level, np.uint8), format="rgb24")
            frame.pts = round(1000 * timestamp)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


@pytest.mark.parametrize("browser_name", RECORDER_FORMATS)
def test_streamed_webm_and_fragmented_mp4_are_stored_and_decodable(start_server, browser_name):
    timestamps = np.arange(60) / 10 + np.random.default_rng(0).uniform(0, 0.05, 60)
    clip, suffix = encode_clip(timestamps, browser_name), RECORDER_FORMATS[browser_name][-1]
    with av.open(io.BytesIO(clip)) as container:
        assert clip.count(b"moof") > 4 if suffix == ".mp4" else container.duration is None
    path = Path("clips", start_server(record="clips").send_request("POST", CLIP_PATH, clip).body["last"]["path"])
    assert path.suffix == suffix
    np.testing.assert_allclose(Video(path).start_times, timestamps - timestamps[0], atol=0.002)
    assert [index for index, _ in Video(path).read_frames([0, 31, 59])] == [0, 31, 59]


def test_short_stalled_and_faceless_clips_are_not_stored(start_server, stub_model):
    server, timestamps = start_server(record="clips"), np.arange(60) / 10
    for clip, verdict, expected_reason in (
        (encode_clip(timestamps[:20]), None, "expected 6 s"),
        (encode_clip([*timestamps[:10], *timestamps[-10:]]), None, "expected 6 s"),
        (encode_clip(timestamps), "no_face", "no face: keep one in view"),
        (encode_clip(timestamps, level=0), "no_face", "no face: add light"),
        (encode_clip(timestamps), "multiple_faces", "more than one face"),
    ):
        stub_model.fixed_result = verdict and Result(verdict, None, 0.5)
        response = server.send_request("POST", CLIP_PATH, clip)
        assert response.status == 422
        assert expected_reason in response.body["reason"]
    assert server.send_request("POST", f"{CLIP_PATH}x", clip).status == 400
    assert [name for name in os.listdir("clips") if name[0] != "."] == ["manifest.csv"]
    stub_model.fixed_result = Result("low_quality", None, 0.5, reason="too_close")  # as an attack clip ends
    assert server.send_request("POST", CLIP_PATH, clip).status == 200


def test_subject_may_contain_joiners_but_no_control_characters(start_server):
    server, name = start_server(record="clips"), "علی\N{ZERO WIDTH NON-JOINER}رضا"
    for subject, expected_status in ((name, 200), ("\u200c \u200d", 422), ("a\u202eb", 422), ("a\x1b", 422)):
        query = urlencode({"subject": subject, "label": "bona_fide"})
        assert server.send_request("GET", f"/labels?{query}").status == expected_status
        assert server.send_request("POST", f"/clips?{query}", encode_clip(range(5))).status == expected_status
    assert [sample.subject for sample in read_csv_manifest(Path("clips/manifest.csv"))] == [name]
