"""Conversion of model outputs to a `Result`, with a stub for LiteRT, and the supported source types."""

import base64
import io
import json
import math
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import padtf
from padtf import errors
from padtf.errors import PadError
from padtf.geometry import Geometry
from padtf.media import sources
from padtf.runtime import model as model_module
from padtf.runtime.aggregation import Stream, aggregate_video_results
from padtf.runtime.results import REASONS, VERDICTS, Result
from tests.helpers import add_camera_motion, save_image, save_video
from tests.media.test_media import UPRIGHT_IMAGE, save_oriented_image

BOXES = [[10, 20, 110, 140], [200, 20, 290, 130]]


@pytest.fixture
def model_factory(monkeypatch):
    """A factory for models with fixed outputs. `model.input_frames` records the interpreter input."""

    def create_model(verdict="bona_fide", threshold=None, **outputs):
        info = {"thresholds": {"frame": 0.5, "video": 0.4}, "geometry": Geometry(), "clip_frames": 5}
        default_outputs = {
            "verdict": VERDICTS.index(verdict),
            "reason": 0,
            "score": 0.75,
            "threshold": 0.5,
            "box": BOXES[0],
        }
        outputs = default_outputs | {"landmarks": np.ones((5, 2)), "metadata": 0} | outputs
        input_frames = []

        def run_inference(rgb, *_, **__):
            input_frames.append(rgb)
            return {name: np.array(value) for name, value in outputs.items()}

        monkeypatch.setattr(model_module, "FrameInterpreter", lambda *_: run_inference)
        monkeypatch.setattr(model_module, "has_valid_checksum", lambda _: True)
        monkeypatch.setattr(model_module, "EXPORT_FORMAT", SimpleNamespace(parse=lambda *_: info))
        monkeypatch.setattr(model_module, "convert_json", lambda value, *_: value)
        Path("model.tflite").write_bytes(b"0")
        model = model_module.ExportedModel(Path("model.tflite"), threshold=threshold)
        input_frames.clear()
        model.input_frames = input_frames
        return model

    return create_model


def test_result_has_cues_map_box_and_boxes_only_for_applicable_verdicts(model_factory):
    optional_outputs = {
        "cue_scene": 0.75,
        "cue_depth": math.nan,
        "cue_grid": [1, 2],
        "map_box": [0, 0, 64, 48],
        "boxes": BOXES,
    }
    result = model_factory(**optional_outputs).predict(UPRIGHT_IMAGE)
    assert result.map_box == (0, 0, 64, 48)
    assert json.loads(result.to_json()) == {
        "verdict": "bona_fide",
        "score": 0.75,
        "threshold": 0.5,
        "box": BOXES[0],
        "reason": None,
        "cues": {"depth": 0, "scene": 0.75},
        "boxes": [],
        "frame_index": None,
        "frame_time": None,
    }
    for source in (UPRIGHT_IMAGE, save_video("a.mp4", add_camera_motion([UPRIGHT_IMAGE] * 5))):
        multi_face_result = model_factory("multiple_faces", **optional_outputs).predict(source)
        assert (multi_face_result.to_dict()["boxes"], multi_face_result.cues, multi_face_result.map_box) == (
            BOXES,
            {},
            None,
        )
        assert model_factory("multiple_faces").predict(source).boxes == ()  # format version 1 has no `boxes` output
    assert [
        model_factory("low_quality", reason=code).predict(UPRIGHT_IMAGE).reason for code in (6, 7, len(REASONS))
    ] == [
        "too_close",
        "too_blurred",
        "unknown",
    ]


@pytest.mark.parametrize(
    ("model_verdict", "threshold", "expected"),
    [("bona_fide", 0.8, "attack"), ("attack", 0.75, "bona_fide"), *((v, 0.01, v) for v in VERDICTS[:3])],
)
def test_threshold_override_applies_to_scored_frames_videos_and_streams(
    model_factory, model_verdict, threshold, expected
):
    model = model_factory(model_verdict, threshold)
    frame, stream = model.predict(UPRIGHT_IMAGE), model.stream()
    results = [
        frame,
        model.predict(save_video("a.mp4", add_camera_motion([UPRIGHT_IMAGE] * 5))),
        [stream.update(frame) for _ in range(5)][-1],
    ]
    assert {(result.verdict, result.threshold) for result in results} == {(expected, threshold)}


@pytest.mark.parametrize("threshold", [0, -0.5, 1.01, math.nan, math.inf, True, "0.5"])
def test_load_rejects_invalid_threshold(model_factory, threshold):
    with pytest.raises(PadError, match="above 0 and at most 1"):
        model_factory(threshold=threshold)


@given(st.lists(st.sampled_from([0.01, 0.375, 0.5, 0.99]), min_size=5, max_size=24))
def test_aggregated_cues_and_map_agree_with_verdict(scores):
    frames = [Result("", score, 0.5, map=np.full((14, 14), score), cues={"only": score}) for score in scores]
    video_result = aggregate_video_results(frames, 0.5)
    assert video_result.cues
    for result in (video_result, *map(Stream(0.5, 8).update, frames)):
        if result.cues:
            assert (result.cues["only"] >= 0.5) == (result.map.mean() >= 0.5) == bool(result)
        else:
            assert result.score is None or result.map is None


class NonSeekableStream(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *_):
        raise io.UnsupportedOperation


@pytest.mark.parametrize("kind", ["image", "video"])
def test_all_source_types_decode_to_same_pixels(model_factory, kind):
    file = (
        save_oriented_image("a.jpg", UPRIGHT_IMAGE, 6)
        if kind == "image"
        else save_video("a.mov", add_camera_motion([UPRIGHT_IMAGE] * 5), turns=1)
    )
    content, model = Path(file).read_bytes(), model_factory()
    expected, pixels = model.predict(file), np.array(model.input_frames)
    assert pixels.shape[1:] == UPRIGHT_IMAGE.shape
    with open(file, "rb") as opened, tempfile.SpooledTemporaryFile() as spooled:
        spooled.write(content)  # leaves the offset at the end
        inputs = [
            content,
            bytearray(content),
            memoryview(content),
            opened,
            NonSeekableStream(content),
            SimpleNamespace(file=spooled),
        ]
        inputs += [f"data:{media};base64,{base64.encodebytes(content).decode()}" for media in ("", "a/b;codecs=c,d")]
        for source in inputs + ([Image.open(file)] if kind == "image" else []):
            model.input_frames.clear()
            assert model.predict(source) == expected
            assert np.array_equal(model.input_frames, pixels)
        assert not opened.closed


def test_invalid_api_usage_error_names_cause(model_factory):
    with Image.open(save_image("a.jpg", UPRIGHT_IMAGE)) as unloaded, Image.open("a.jpg") as loaded:
        loaded.load()
    assert model_factory().predict(loaded)
    with open("b.jpg", "wb") as write_only_file:
        causes = {
            "`with` block": unloaded,
            "open for reading": write_only_file,
            "not https://a.test/b": "https://a.test/b",
        }
        for cause, source in causes.items():
            with pytest.raises(PadError, match=cause):
                model_factory().predict(source)
    with pytest.raises(PadError, match="threads must be at least 1"):
        model_module.ExportedModel(Path("model.tflite"), threads=0)


def test_invalid_upload_error_names_cause(model_factory, monkeypatch):
    monkeypatch.setattr(sources, "MAX_STREAM_MB", 1)
    oversized, closed = io.BytesIO(), io.BytesIO()
    Image.new("1", (9000, 9000)).save(oversized, "PNG")
    closed.close()
    causes = [
        (b"", "not an image or a video"),
        (oversized.getvalue(), "70 megapixels"),
        (Image.open(oversized), "70 megapixels"),
        (Image.new("RGB", (0, 0)), "expected an array of shape"),
        (io.StringIO("a"), "binary mode"),
        (closed, "open for reading"),
        (NonSeekableStream(bytes(10**6 + 1)), "1 MB"),
        ("data:image/png;base64,é", "not valid base64"),
        ([1, 2], "not list"),
    ]
    for source, cause in causes:
        with pytest.raises(PadError, match=cause):
            model_factory().predict(source)


def test_package_exports_every_error_and_warning_class():
    classes = {name: value for name, value in vars(errors).items() if isinstance(value, type)}
    assert {name: getattr(padtf, name) for name in padtf.__all__ if name[0].isupper()} == classes
