"""Videos that are edited so that sampling misses an attack. The model reads a marker, so no weights are needed."""

import io
import itertools
from concurrent.futures import CancelledError
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from padtf.errors import MediaError
from padtf.geometry import Geometry
from padtf.media import selective_decoding, sources, video
from padtf.media.continuity import measure_distances
from padtf.runtime.model import ExportedModel
from padtf.runtime.results import Result
from padtf.simulate.frames import simulate_frame
from tests.helpers import add_camera_motion, save_video

SIZE = (160, 120)
BONA_FIDE, ATTACK, BLURRED = 230, 130, 20  # gray levels of the marker


class MarkerModel(ExportedModel):
    def __init__(self):
        self.clip_frames, self.geometry = 8, Geometry()
        self.info = {"thresholds": {"frame": 0.5, "video": 0.5}}

    def predict_frame(self, rgb, left=None, rotation=0):
        marker = rgb[:4, :4].mean()
        if marker < 75:
            return Result("low_quality", None, 0.5, reason="too_blurred")
        return Result("bona_fide", 0.99, 0.5) if marker > 180 else Result("attack", 0.01, 0.5)


def make_frames(markers, seed=0, kind="live"):
    frames = np.array(add_camera_motion([simulate_frame(kind, seed, SIZE)] * len(markers)))
    frames[:, :4, :4] = np.reshape(markers, (-1, 1, 1, 1))
    return list(frames)


def save_timed_video(path, frames, durations_ms):
    with av.open(path, "w") as container:
        stream = container.add_stream("mjpeg", width=SIZE[0], height=SIZE[1], pix_fmt="yuvj420p")
        stream.codec_context.time_base = Fraction(1, 1000)
        for rgb, end_ms, duration_ms in zip(frames, np.cumsum(durations_ms).tolist(), durations_ms, strict=True):
            frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
            frame.pts, frame.time_base = end_ms - duration_ms, Fraction(1, 1000)
            (packet,) = stream.encode(frame)
            packet.duration = duration_ms
            container.mux(packet)
    return path


def get_outcome(source):
    result = MarkerModel().predict(source)
    return result.verdict, result.reason


def test_predict_detects_attack_with_bona_fide_frames_at_even_intervals():
    markers = [BONA_FIDE if index % 30 == 15 else ATTACK for index in range(240)]
    assert get_outcome(save_video("a.mp4", make_frames(markers), rate=30)) == ("attack", None)


def test_predict_detects_attack_with_bona_fide_frames_at_another_files_indices():
    indices = MarkerModel().predict_sampled_frames(save_video("a.mp4", make_frames([ATTACK] * 240), rate=30))
    markers = [BONA_FIDE if index in indices else ATTACK for index in range(240)]
    assert get_outcome(save_video("b.mp4", make_frames(markers), rate=30)) == ("attack", None)


@pytest.mark.slow
def test_sampling_is_stratified_and_depends_only_on_content():
    path, model = save_video("a.mp4", make_frames([BONA_FIDE] * 240), rate=30), MarkerModel()
    content, indices = path.read_bytes(), list(model.predict_sampled_frames(path))
    assert [index // 30 for index in indices] == list(range(8))
    Path("copy").write_bytes(content)
    results = [model.predict(source).to_dict() for source in (path, "copy", content, io.BytesIO(content))]
    assert results == [results[0]] * 4
    assert (results[0]["verdict"], results[0]["frame_index"] in indices) == ("bona_fide", True)
    assert results[0]["frame_time"] == pytest.approx(results[0]["frame_index"] / 30, abs=1e-5)
    Path("copy").write_bytes(content + b"\0\0\0\x08free")
    assert list(model.predict_sampled_frames(Path("copy"))) != indices


def test_sampling_uses_presentation_time():
    frames = make_frames([ATTACK] * 10 + [BONA_FIDE] * 200)
    result = MarkerModel().predict(save_timed_video("a.mov", frames, [400] * 10 + [5] * 200))
    assert (result.verdict, result.frame_time) == ("attack", pytest.approx(0.4 * result.frame))


@pytest.mark.parametrize("name", ["a.mov", "a.mkv"])
@pytest.mark.parametrize("step", [1, -1])
def test_predict_reports_held_first_or_last_frame_as_frozen(name, step):
    frames, durations_ms = make_frames([ATTACK] + [BONA_FIDE] * 15), [10_000] + [33] * 15
    assert get_outcome(save_timed_video(name, frames[::step], durations_ms[::step])) == ("low_quality", "frozen")


@pytest.mark.parametrize("coding", [{}, {"crf": "28", "preset": "medium", "g": "10"}])
def test_predict_reports_repeated_photo_as_frozen(coding):
    frames = [simulate_frame("live", 0)] * 30
    for frame in frames:
        frame[:16, :16] = BONA_FIDE
    assert get_outcome(save_video("a.mp4", frames, coding=coding)) == ("low_quality", "frozen")


def test_predict_rejects_video_with_blurred_first_40_percent():
    frames = make_frames([BLURRED] * 40 + [BONA_FIDE] * 60)
    assert get_outcome(save_video("a.mp4", frames)) == ("low_quality", "too_blurred")


@pytest.mark.parametrize("blank_count", [0, 2])
def test_predict_reports_subject_change_at_cut_index(blank_count):
    blank_frames = [np.full((*SIZE[::-1], 3), BONA_FIDE, np.uint8)] * blank_count
    frames = make_frames([BONA_FIDE] * 20) + blank_frames + make_frames([BONA_FIDE] * 20, seed=1)
    result = MarkerModel().predict(save_video("a.mp4", frames))
    assert (result.verdict, result.reason, result.frame) == ("low_quality", "discontinuous", 20 + blank_count)


def test_predict_rejects_inserted_frames_when_only_they_are_sampled(monkeypatch):
    indices, frames = list(range(5, 80, 10)), make_frames([ATTACK] * 80, kind="screen")
    for index, frame in zip(indices, make_frames([BONA_FIDE] * 8), strict=True):
        frames[index] = frame
    monkeypatch.setattr("padtf.runtime.model.sample_by_time", lambda *_: indices)
    assert get_outcome(save_video("a.mp4", frames)) == ("low_quality", "discontinuous")


def test_predict_accepts_fade_in_exposure_step_and_dropped_frames():
    gains = [0, 0, 0.2, 0.5] + [1] * 20 + [0.7] * 20
    frames = [(frame * gain).astype(np.uint8) for frame, gain in zip(make_frames([0] * 44), gains, strict=True)]
    for frame in frames:
        frame[:4, :4] = BONA_FIDE
    assert get_outcome(save_timed_video("a.mkv", frames, [33] * 30 + [300] + [33] * 13)) == ("bona_fide", None)


@pytest.mark.parametrize("module", [selective_decoding, video])
def test_decoding_checks_for_cancellation_at_every_packet(module, monkeypatch):
    clip, calls = video.Video(save_video("a.mp4", make_frames([BONA_FIDE] * 30))), []

    def cancel_at_packet_20():
        calls.append(None)
        if len(calls) == 20:
            raise CancelledError

    monkeypatch.setattr(module, "raise_if_cancelled", cancel_at_packet_20)
    with pytest.raises(CancelledError):
        list(clip.read_frames([29])) if module is selective_decoding else clip.read_thumbnails(8)


def test_predict_checks_continuity_of_both_stereo_videos():
    model, frames = MarkerModel(), make_frames([BONA_FIDE] * 40)
    model.geometry = Geometry(rig=SimpleNamespace(size=SIZE, validate_frame_sizes=lambda *_: None))
    right = save_video("right.mp4", frames)
    assert model.predict(right, left=save_video("left.mkv", frames)).verdict == "bona_fide"
    assert model.predict(right, left=save_video("frozen.mp4", frames[:1] * 40)).reason == "frozen"
    with pytest.raises(MediaError, match="different numbers of frames"):
        model.predict(right, left=save_video("short.mp4", frames[:39]))


def test_predict_probes_source_and_scans_packets_once(monkeypatch):
    path, calls = save_video("a.mp4", make_frames([BONA_FIDE] * 30)), []
    detect_format, scan_packets = sources.detect_media_format, video.Video._scan_packets
    monkeypatch.setattr(sources, "detect_media_format", lambda source: calls.append("probe") or detect_format(source))
    monkeypatch.setattr(
        video.Video, "_scan_packets", lambda *arguments: calls.append("scan") or scan_packets(*arguments)
    )
    assert get_outcome(path) == ("bona_fide", None)
    assert calls == ["probe", "scan"]


@pytest.mark.parametrize(("max_prefetch_frames", "expected_pass_count"), [(40, 1), (39, 2)])
def test_predict_decodes_short_video_once(max_prefetch_frames, expected_pass_count, monkeypatch):
    path, passes = save_video("a.mp4", make_frames([BONA_FIDE] * 40)), []
    decode_all_frames = video.Video._decode_all_frames
    monkeypatch.setattr(video, "MAX_PREFETCH_FRAMES", max_prefetch_frames)
    monkeypatch.setattr(video.Video, "_decode_all_frames", lambda clip: passes.append(1) or decode_all_frames(clip))
    monkeypatch.setattr(
        video, "decode_selectively", lambda *inputs: passes.append(1) or selective_decoding.decode_selectively(*inputs)
    )
    assert MarkerModel().predict(path).verdict == "bona_fide"
    assert len(passes) == expected_pass_count


def test_measure_distances_matches_correlation_coefficient_across_batches():
    thumbnails = np.random.default_rng(0).integers(0, 256, (70, 32, 32), np.uint8)
    expected = [
        1 - cv2.matchTemplate(current, previous[2:-2, 2:-2], cv2.TM_CCOEFF_NORMED).max()
        for previous, current in itertools.pairwise(thumbnails)
    ]
    np.testing.assert_allclose(measure_distances(thumbnails), expected, atol=1e-4)
