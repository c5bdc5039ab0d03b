"""The checksum, metadata and outputs of model.tflite, on tiny graphs."""

import json
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import padtf
from padtf.export.signatures import FrameToVerdictModule, _build_verdict_outputs, _compute_or_zeros
from padtf.face.cache import load_aligner_tflite
from padtf.face.sampler import FRAME_SIGNATURE, FrameSampler
from padtf.geometry import Geometry, picked
from padtf.runtime.checksum import build_checksum_trailer
from padtf.runtime.interpreter import FrameInterpreter
from padtf.simulate.frames import simulate_frame
from padtf.tflite.convert import convert_to_tflite
from padtf.tflite.op_rewrites import rewrite_pixel_reads

# The metadata that release 0.2.0 wrote.
STUB_METADATA = {
    "format": "padtf-export",
    "version": 1,
    "thresholds": {"frame": 0.5, "video": 0.5},
    "target_apcer": None,
    "precision": "float32",
    "warning": None,
    "verdicts": ["no_face", "multiple_faces", "low_quality", "attack", "bona_fide"],
    "reasons": [None, "too_small", "too_dark", "cut_off", "no_match", "rig_mismatch"],
    "geometry": asdict(Geometry()),
    "provenance": {
        "datasets": [{"name": "sim", "reader": "folder", "protocol": "all", "fold": 1, "counts": {"train": {}}}],
        "recipe": {"name": "mobile"},
        "seed": 0,
        "steps": 80,
        "init": None,
        "simulated": True,
        "split_by_subject": True,
    },
    "versions": {"padtf": "0.2.0"},
}


def build_module(serve):
    module = tf.Module()
    module.serve = tf.function(serve, input_signature=FRAME_SIGNATURE, autograph=False)
    return module


def write_stub_export(metadata):
    """Return a TFLite export that detects no face. As in 0.2.0, its two equal thresholds are constants."""

    def serve(pixels, width, *_):
        metadata_tensor = tf.constant(np.frombuffer(json.dumps(metadata).encode(), np.uint8))
        thresholds = {"threshold": tf.constant(0.5), "video_threshold": tf.constant(0.5)}
        return thresholds | {"verdict": width // 10**6, "reason": width + 98, "metadata": metadata_tensor}

    with tempfile.TemporaryDirectory() as directory:
        module = build_module(serve)
        tf.saved_model.save(module, directory, signatures=module.serve)
        content = tf.lite.TFLiteConverter.from_saved_model(directory).convert()
    return content if metadata["version"] == 1 else content + build_checksum_trailer(content)


def load_content(content):
    Path("model.tflite").write_bytes(content)
    return padtf.load("model.tflite")


def get_output_details(content):
    return Interpreter(model_content=content).get_signature_runner().get_output_details()


def test_load_opens_version_1_without_checksum():
    content = write_stub_export(STUB_METADATA)
    model, outputs = load_content(content), get_output_details(content)
    assert (model.info, model.clip_frames) == (
        {key: value for key, value in STUB_METADATA.items() if key != "format"},
        20,
    )
    assert outputs["threshold"]["index"] == outputs["video_threshold"]["index"]
    assert model.predict(np.zeros((1, 1, 3), np.uint8)).reason == "unknown"


@pytest.mark.slow
def test_load_rejects_modified_or_truncated_file():
    content = write_stub_export(STUB_METADATA | {"version": 2, "clip_frames": 8})
    assert load_content(content).clip_frames == 8
    for offset in (*range(0, len(content), 7), *range(len(content) - 16, len(content))):
        for corrupt_content in (
            content[:offset],
            content[:offset] + bytes([content[offset] ^ 3]) + content[offset + 1 :],
        ):
            with pytest.raises(padtf.PadError, match="corrupt"):
                load_content(corrupt_content)


def test_load_reports_missing_metadata_key_in_one_line():
    with pytest.raises(padtf.PadError, match=r"^model.tflite is corrupt: .*`video`.*thresholds`$"):
        load_content(write_stub_export(STUB_METADATA | {"thresholds": {"frame": 0.5}}))


def test_compute_or_zeros_fills_all_equal_outputs():
    def serve(pixels, width, *_):
        def compute_outputs():
            score = tf.cast(width, tf.float32) / 4
            return {"cue_only": score, "map": tf.fill([2, 2], score), "reason": width, "score": score}

        return _compute_or_zeros(width > 1, compute_outputs)

    graph = FrameInterpreter(convert_to_tflite(lambda: build_module(serve)))
    for width, score in ((3, 0.75), (1, 0)):
        outputs = {name: value.tolist() for name, value in graph(np.ones((1, width, 3), np.uint8)).items()}
        assert outputs == {"cue_only": score, "map": [[score] * 2] * 2, "reason": 4 * score, "score": score}


@pytest.mark.slow
def test_convert_to_tflite_requires_distinct_output_tensors():
    def serve(pixels, width, height, *_):
        return _build_verdict_outputs(width, height, tf.cast(width, tf.float32), STUB_METADATA)

    outputs = get_output_details(convert_to_tflite(lambda: build_module(serve)))
    assert len({detail["index"] for detail in outputs.values()}) == len(outputs) == 5
    with pytest.raises(RuntimeError, match="share"):
        convert_to_tflite(lambda: build_module(lambda *_: {"a": tf.constant(0.5), "b": tf.constant(0.5)}))


def test_rewrite_pixel_reads_preserves_all_pixel_values():
    def serve(*buffer):
        coordinates = np.arange(16, dtype=np.float32)
        return {"image": FrameSampler(*buffer).sample_nearest(coordinates, coordinates[:, None])}

    content = rewrite_pixel_reads(convert_to_tflite(lambda: build_module(serve)))
    assert {"EMBEDDING_LOOKUP", "DEQUANTIZE"} < {
        op["op_name"] for op in Interpreter(model_content=content)._get_ops_details()
    }
    rgba = np.random.default_rng(0).permuted(np.arange(256, dtype=np.uint8).repeat(4)).reshape(16, 16, 4)
    for pixels in (rgba, rgba[..., :3]):
        np.testing.assert_array_equal(FrameInterpreter(content)(pixels)["image"], rgba[..., :3])


def test_rewrite_pixel_reads_widens_rgb_broadcasts_without_changing_values():
    scale, offset = np.float32([0.5, 2, 3]), np.float32([1, -2, 4])

    def serve(*buffer):
        coordinates = np.arange(16, dtype=np.float32)
        return {"image": FrameSampler(*buffer).sample_nearest(coordinates, coordinates[:, None]) * scale + offset}

    content = rewrite_pixel_reads(convert_to_tflite(lambda: build_module(serve)))
    assert [4, 192] in [tensor["shape"].tolist() for tensor in Interpreter(model_content=content).get_tensor_details()]
    rgb = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    np.testing.assert_array_equal(FrameInterpreter(content)(rgb)["image"], rgb * scale + offset)


class IdentityModel:
    """A model that returns its input views."""

    def __init__(self, sides):
        self.views, self.sides = tuple(sides), sides

    def serve(self, batch):
        return {"score": tf.ones(1)} | {view: batch[view] for view in self.views}


@pytest.mark.slow
def test_frame_to_verdict_module_subsamples_views_to_model_sides():
    model, aligner = (
        IdentityModel({"face": 96, "scene": 120, "context": 50}),
        FrameInterpreter(load_aligner_tflite(Geometry())),
    )
    graph = FrameInterpreter(convert_to_tflite(lambda: FrameToVerdictModule(model, STUB_METADATA)))
    letterboxed = np.pad(simulate_frame("print", 2, (333, 251)), ((0, 0), (40, 40), (0, 0)))
    for quarter_turns, upright in enumerate(
        [simulate_frame("live", 1)[:330], simulate_frame("live", 0, (1920, 1440)), letterboxed]
    ):
        rgb = np.ascontiguousarray(np.rot90(upright, quarter_turns))
        model_views, full_views = graph(rgb, 90 * quarter_turns), aligner(rgb, 90 * quarter_turns)
        assert full_views["faces"] == 1
        for view, size in model.sides.items():
            rows = picked(len(full_views[view]), size)
            np.testing.assert_array_equal(model_views[view], full_views[view][rows][:, rows])
