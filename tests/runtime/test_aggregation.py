"""The aggregation rule shared by videos, streams and `evaluate`. These tests need no trained model."""

import csv
import itertools
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from padtf.evaluation.metrics import summarize_scores
from padtf.export.scoring import score_export
from padtf.geometry import Geometry
from padtf.jobs.prepare import prepare
from padtf.records.subset import Subset
from padtf.runtime.aggregation import Stream, aggregate_video_results
from padtf.runtime.model import ExportedModel
from padtf.runtime.results import VERDICTS, Result
from padtf.simulate.frames import simulate_frame
from tests.helpers import add_camera_motion, save_image, save_video

BOX = (0, 0, 100, 100)


def read_stream_steps():
    """Yield one step per frame of stream_cases.csv. A row repeats its frames, and its score applies to the last.

    A frame is a score, an unscored verdict or `reset`. The verdict `wait` is `low_quality` for `too_few_frames`.
    """
    for row in csv.DictReader((Path(__file__).parent / "stream_cases.csv").read_text().splitlines()):
        if row["case"]:
            case = {key: row[key] for key in ("case", "threshold", "clip_frames")}
        frames = row["frames"].split() * int(row["times"])
        for index, (frame, verdict) in enumerate(zip(frames, itertools.cycle(row["verdicts"].split())), 1):
            score = row["score"] if index == len(frames) else ""
            yield SimpleNamespace(**case, frame=frame, left=row["box_left"], verdict=verdict, score=score)


def assert_step_matches(step, verdict, score, reason):
    assert ("wait" if reason == "too_few_frames" else verdict) == step.verdict, step
    assert (score is not None) == (verdict in ("attack", "bona_fide")), step
    if step.score:
        assert score == pytest.approx(float(step.score)), step


def make_frame_result(score, threshold=0.5, box=BOX):
    return Result("bona_fide" if score >= threshold else "attack", score, threshold, box)


def test_stream_matches_shared_cases():
    for _, steps in itertools.groupby(read_stream_steps(), lambda step: step.case):
        steps = list(steps)
        stream = Stream(float(steps[0].threshold), int(steps[0].clip_frames))
        for step in steps:
            box = (float(step.left), 0, float(step.left) + 100, 100) if step.left else None
            if step.frame == "reset":
                stream.reset()
                continue
            frame_result = (
                Result(step.frame, None, 0.5, box)
                if step.frame in VERDICTS
                else make_frame_result(float(step.frame), box=box)
            )
            result = stream.update(frame_result)
            assert_step_matches(step, result.verdict, result.score, result.reason)


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ("Ln" * 10, ("bona_fide", None)),
        ("L" * 15 + "n" * 5, ("bona_fide", None)),
        ("L" * 14 + "n" * 6, ("no_face", None)),
        ("L" * 9 + "n" * 11, ("no_face", None)),
        ("L" * 15 + "m" * 5, ("multiple_faces", None)),
        ("L" * 2 + "d" * 18, ("low_quality", "too_dark")),
        ("L" * 4, ("low_quality", "too_few_frames")),
        ("L" * 5 + "A" * 15, ("attack", None)),
        ("L" * 14 + "A" * 6, ("attack", None)),
        ("L" * 15 + "A" * 5, ("attack", None)),
        ("L" * 16 + "A" * 4, ("bona_fide", None)),
        ("LLLLd" * 4, ("bona_fide", None)),
        ("LLLLLLAA", ("attack", None)),
        ("LLLLLLLA", ("bona_fide", None)),
        ("LdLdLdLA", ("bona_fide", None)),
        ("dddLLLLL", ("low_quality", "too_dark")),
        ("LaLLLaLL", ("bona_fide", None)),
        ("LaLLaLLa", ("attack", None)),
        ("LLLLLLLm", ("bona_fide", None)),
        ("LLLLLLmm", ("multiple_faces", None)),
    ],
)
def test_aggregate_video_results_returns_expected_verdict(frames, expected):
    results_by_letter = {
        "L": make_frame_result(0.9),
        "A": make_frame_result(0.1),
        "a": make_frame_result(0.45),
        "n": Result("no_face", None, 0.5),
        "m": Result("multiple_faces", None, 0.5),
        "d": Result("low_quality", None, 0.5, reason="too_dark"),
    }
    result = aggregate_video_results([results_by_letter[letter] for letter in frames], 0.5)
    assert (result.verdict, result.reason) == expected


@given(st.sampled_from([8, 20]), st.floats(-8, 8), st.lists(st.sampled_from([-9, -2, -0.5, 0.5, 9]), min_size=20))
def test_video_and_stream_verdicts_agree_at_any_threshold(count, threshold_logit, offsets):
    threshold, *scores = np.float32(1 / (1 + np.exp(-threshold_logit - np.array([0, *offsets[:count]])))).tolist()
    below_count, clear_count = (sum(offset < limit for offset in offsets[:count]) for limit in (0, -1))
    expected = "attack" if 4 * below_count > count or 4 * clear_count >= count else "bona_fide"
    frames, stream = [make_frame_result(score, threshold) for score in scores], Stream(threshold, count)
    *earlier_verdicts, last_verdict = (stream.update(frame).verdict for frame in frames)
    assert aggregate_video_results(frames, threshold).verdict == expected
    assert "bona_fide" not in earlier_verdicts
    assert last_verdict == (
        "low_quality" if expected == "bona_fide" and max(offsets[count - 2 : count]) < 0 else expected
    )


def test_stream_memory_is_bounded():
    stream, sizes = Stream(0.5), []
    tracemalloc.start()
    for count in (200, 3000):
        for index in range(count):
            stream.update(make_frame_result(0.9 + index / 1e6) if index % 7 else Result("no_face", None, 0.5))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20_000


def test_result_is_truthy_only_for_bona_fide():
    assert [verdict for verdict in (*VERDICTS, "error") if Result(verdict, 0.9, 0.5)] == ["bona_fide"]


class BrightnessModel(ExportedModel):
    """Classifies by the top left corner: black is too dark, gray is an attack, and white is bona fide."""

    def __init__(self, clip_frames):
        self.clip_frames, self.geometry = clip_frames, Geometry()
        self.info = {"thresholds": {"frame": 0.5, "video": 0.5}}

    def predict_frame(self, rgb, left=None, rotation=0):
        if rgb[:8, :8].mean() < 40:
            return Result("low_quality", None, 0.5, BOX, "too_dark")
        return make_frame_result(0.9 if rgb[:8, :8].mean() > 170 else 0.1)


def make_marked_frames(letters, seed=0):
    frames = np.array(add_camera_motion([simulate_frame("live", seed, (160, 120))] * len(letters)))
    frames[:, :8, :8] = np.array([{"d": 0, "A": 100, "L": 230}[letter] for letter in letters])[:, None, None, None]
    return list(frames)


@pytest.mark.parametrize("count", [8, 20])
@pytest.mark.parametrize("phase", range(5))
def test_predict_accepts_pulsed_illuminator_at_any_phase(count, phase):
    clip = save_video("a.mp4", make_marked_frames(np.roll(list("dLLLL" * count), phase)))
    model = BrightnessModel(count)
    assert (model.predict(clip).verdict, len(model.predict_sampled_frames(clip))) == ("bona_fide", count)


@pytest.mark.parametrize("count", [8, 20])
@pytest.mark.slow
def test_score_export_matches_predict_for_videos(count):
    clips = {
        "real/live.mp4": "L" * 60,
        "real/short.mp4": "LL",
        "fake/dark.mp4": "LLL" + "d" * 17,
        "fake/mixed.mp4": "LLLLLLLAAA" * 6,
        "fake/frozen.mp4": "L",
        "fake/uneven.mp4": "LAL" * 20,
    }
    for name, letters in clips.items():
        save_video(f"data/{name}", make_marked_frames(letters) * (20 if "frozen" in name else 1))
    for name, letters in {"fake/v1": "LLLLLLLAAA" * 2, "real/v1": "L" * 20}.items():
        for index, letter in enumerate(letters):
            save_image(f"data/{name}/{index:02d}.png", *make_marked_frames(letter, index + 20 * ("real" in name)))
    records, model = prepare("folder", "data"), BrightnessModel(count)
    export_scores = score_export(model, [Subset(records, records.entries)], "test")
    scores = dict(zip(export_scores.videos.video.to_list(), export_scores.videos.score.tolist(), strict=True))
    expected = {name: model.predict(f"data/{name}").score or np.nan for name in clips}
    assert scores == pytest.approx(expected | {"fake/v1": {8: 0.25, 20: 0.1}[count], "real/v1": 0.9}, nan_ok=True)
    assert np.isnan([scores["fake/dark.mp4"], scores["real/short.mp4"], scores["fake/frozen.mp4"]]).all()
    metrics = summarize_scores(
        export_scores.frames, export_scores.frames, model.info["thresholds"], (export_scores.videos,) * 2
    )
    assert (metrics["unit"], metrics["test"]["counts"]["failed"]) == ("video", 3)
