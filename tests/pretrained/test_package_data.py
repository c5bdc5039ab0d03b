"""The committed files in padtf/pretrained/data, against the output of the TensorFlow exporter.

The last bits of computed constants depend on the processor, so values are compared with a tolerance. The operators
depend on the converter, so they are compared only if its libraries have the recorded versions.
"""

import hashlib
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from scipy.special import logit

import padtf
from padtf.pretrained.exports import STATIC_FRAME_SIZE, write_pretrained_export
from padtf.runs.ready import PRETRAINED_RUN_DIRECTORIES
from padtf.runs.run import Run
from padtf.runtime.interpreter import DETECTION_ONLY_FLAG, FrameInterpreter
from padtf.simulate.frames import simulate_frame
from tools.build_templates import convert_run

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("name", PRETRAINED_RUN_DIRECTORIES)]

# Run-time quantization of activations amplifies the last bit of a bias: two BLAS kernels gave logits 0.3 apart.
LOGIT_TOLERANCE = 1.0
NETWORK_OUTPUT_PREFIXES = ("score", "map", "cue_", "verdict")
WEIGHT_DTYPES = {schema.TensorType.FLOAT32: np.float32, schema.TensorType.INT8: np.int8}


def get_stale_message(name):
    return f"padtf/pretrained/data is stale: run `python -m tools.build_templates {name}`"


def compute_fingerprint(values):
    """Return position-weighted sums of the positive and the negative values. Neither sum has cancellation."""
    values = np.clip(np.nan_to_num(np.asarray(values, np.float64)), -1e9, 1e9)
    weights = np.linspace(1, 2, len(values))
    return [np.maximum(values, 0) @ weights, np.maximum(-values, 0) @ weights]


def summarize_operators(directory):
    """Map each operator's type, options and operand types to the fingerprints of the weights of its instances.

    The converter's numbering of operators and tensors varies between runs, so the instances are sorted.
    """
    model = flatbuffer_utils.read_model_from_bytearray((directory / "model.tflite").read_bytes())
    fingerprints = defaultdict(list)
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            options = getattr(operator.builtinOptions, "__dict__", None)
            key, fingerprint = [flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex), repr(options)], []
            for tensor in (subgraph.tensors[index] for index in operator.inputs if index >= 0):
                data, scales = model.buffers[tensor.buffer].data, getattr(tensor.quantization, "scale", None)
                content = b"" if data is None else bytes(data)
                key += [tensor.type, repr(tensor.shape)]
                if dtype := WEIGHT_DTYPES.get(tensor.type):
                    fingerprint += compute_fingerprint(np.frombuffer(content, dtype))
                    fingerprint += compute_fingerprint([] if scales is None else scales)
                else:
                    key.append(hashlib.sha256(content).hexdigest())
            fingerprints[tuple(key)].append(fingerprint)
    return {key: np.sort(rows, axis=0) for key, rows in fingerprints.items()}


def compute_outputs(directory):
    interpreter = FrameInterpreter((directory / "model.tflite").read_bytes())
    live, attack = (simulate_frame(kind, 0, STATIC_FRAME_SIZE) for kind in ("live", "print"))
    inputs = [(live, 0), (np.rot90(attack), 90), (live, DETECTION_ONLY_FLAG), (np.zeros_like(live), 0)]
    outputs = [interpreter(frame, rotation) for frame, rotation in inputs]
    assert outputs[0]["score"] > 0  # The network's branch has run.
    return outputs


def assert_outputs_match(actual_directory, expected_directory, name):
    """Compare the score as a logit, and the network's other outputs by shape, because they vary with the score."""
    for actual, expected in zip(compute_outputs(actual_directory), compute_outputs(expected_directory), strict=True):
        logits = [{"logit": logit(np.float64(outputs["score"]).clip(1e-5, 1 - 1e-5))} for outputs in (actual, expected)]
        assert_all_close(*logits, name, atol=LOGIT_TOLERANCE)
        for outputs in (actual, expected):
            del outputs["metadata"]
            if outputs["score"] > 0:
                outputs |= {key: outputs[key].shape for key in outputs if key.startswith(NETWORK_OUTPUT_PREFIXES)}
        assert_all_close(actual, expected, name, rtol=1e-3, atol=1e-4)


def assert_all_close(actual, expected, name, **tolerances):
    assert actual.keys() == expected.keys(), get_stale_message(name)
    for key in expected:
        np.testing.assert_allclose(
            actual[key], expected[key], err_msg=f"{get_stale_message(name)}\n{key}", **tolerances
        )


def test_package_data_equals_the_exporter_output(name):
    actual, expected = Path("actual"), Path("expected")
    write_pretrained_export(name, actual)
    convert_run(Run(PRETRAINED_RUN_DIRECTORIES[name]), expected)
    actual_metadata, expected_metadata = (json.loads((path / "model.json").read_text()) for path in (actual, expected))
    actual_versions, expected_versions = actual_metadata.pop("versions"), expected_metadata.pop("versions")
    assert actual_versions["padtf"] == padtf.__version__, get_stale_message(name)
    assert actual_metadata == expected_metadata, get_stale_message(name)
    assert (actual / "NOTICES.txt").read_bytes() == (expected / "NOTICES.txt").read_bytes(), get_stale_message(name)
    assert_outputs_match(actual, expected, name)
    if actual_versions == expected_versions:
        assert_all_close(summarize_operators(actual), summarize_operators(expected), name, rtol=1e-4, atol=1e-6)


def test_static_template_matches_the_dynamic_model(name):
    dynamic, static = Path("dynamic"), Path("static")
    write_pretrained_export(name, dynamic)
    write_pretrained_export(name, static, static=True)
    assert padtf.load(static).info == padtf.load(name).info | {"frame": list(STATIC_FRAME_SIZE)}
    assert_outputs_match(static, dynamic, name)
