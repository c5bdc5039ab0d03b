from pathlib import Path

import cv2
import numpy as np
import pytest
import tensorflow as tf
from mtcnn import MTCNN

from padtf.face.align import compute_view_transform
from padtf.face.cache import load_aligner_tflite
from padtf.face.detector import Detector
from padtf.face.sampler import FrameSampler
from padtf.geometry import Geometry
from padtf.runtime.interpreter import FrameInterpreter, build_frame_inputs
from padtf.simulate.frames import simulate_frame


@pytest.fixture(scope="module")
def aligner():
    return FrameInterpreter(load_aligner_tflite(Geometry()))


@pytest.mark.slow
def test_aligner_eyes_match_mtcnn_package(aligner):
    detector, errors = MTCNN(), []
    for seed in range(8):
        rgb = simulate_frame(("live", "print")[seed % 4 // 2], seed, (320, 240))
        reference_keypoints = max(detector.detect_faces(rgb), key=lambda face: face["box"][2])["keypoints"]
        eyes, detection = np.array([reference_keypoints["left_eye"], reference_keypoints["right_eye"]]), aligner(rgb)
        assert detection["faces"] == 1
        errors.append(
            np.linalg.norm(detection["landmarks"][:2] - eyes, axis=1).mean() / np.linalg.norm(eyes[1] - eyes[0])
        )
    assert np.median(errors) < 0.05


def test_face_view_matches_opencv_warp_of_bob_alignment(aligner):
    rgb = simulate_frame("live", 1)[:290]  # the view runs off the frame, where it must be black
    detection = aligner(rgb)
    matrix = cv2.estimateAffinePartial2D(detection["landmarks"][:2], np.array([[55.5, 56], [168, 56]], np.float32))[0]
    expected = cv2.warpAffine(rgb, matrix, (224, 224), flags=cv2.INTER_LINEAR)
    assert not expected[-1].any()
    assert np.abs(detection["face"].astype(int) - expected).mean() < 0.3


def test_context_view_is_four_times_wider_than_face_view(aligner):
    rgb = simulate_frame("live", 1)
    detection = aligner(rgb)
    eyes = np.array([[55.5, 55.5], [71.5, 55.5]], np.float32) * 4 + 1.5
    matrix = cv2.estimateAffinePartial2D(detection["landmarks"][:2], eyes)[0]
    upscaled = cv2.warpAffine(rgb, matrix, (512, 512), borderMode=cv2.BORDER_REPLICATE)
    assert (
        np.abs(detection["context"] - cv2.resize(upscaled, (128, 128), interpolation=cv2.INTER_AREA).astype(int)).mean()
        < 2
    )


@pytest.mark.parametrize("quarter_turns", range(4))
def test_aligner_is_invariant_to_rotation_row_stride_and_alpha(aligner, quarter_turns):
    rgb = simulate_frame("live", 2, (200, 150))
    buffer = np.rot90(rgb, quarter_turns)
    padded = np.pad(buffer, ((0, 0), (0, 7), (0, 1)), constant_values=99)
    inputs = build_frame_inputs(padded, 90 * quarter_turns) | {"width": np.array(buffer.shape[1], np.int32)}
    runner = tf.lite.Interpreter(model_content=load_aligner_tflite(Geometry())).get_signature_runner()
    outputs, expected = runner(**inputs), aligner(rgb)
    np.testing.assert_allclose(outputs["landmarks"], expected["landmarks"], atol=1e-3)
    assert np.abs(outputs["face"].astype(int) - expected["face"]).max() <= 1


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (480, 640), (2000, 90)])
def test_aligner_detects_no_face_in_noise_of_any_shape(aligner, shape):
    rng = np.random.default_rng(0)
    assert not any(aligner(rng.integers(0, 256, (*shape, 3), np.uint8))["faces"] for _ in range(5))


def test_aligner_counts_second_face_unless_much_smaller(aligner):
    assert (
        aligner(np.hstack([simulate_frame("live", 0, (240, 300)), simulate_frame("print", 1, (240, 300))]))["faces"]
        == 2
    )
    frame = cv2.resize(simulate_frame("live", 1)[60:400, 100:560], (640, 480))
    frame[:160, :160] = simulate_frame("live", 0, (160, 160))
    assert aligner(frame)["faces"] == 1


def test_view_transform_limits_zoom_for_profile():
    frontal = np.array([[0, 0], [60, 0], [30, 30], [5, 62], [55, 62]], np.float32)
    scales = [
        compute_view_transform(tf.constant(frontal * (width, 1), tf.float32), Geometry().face)[0, 0]
        for width in (1, 0.1)
    ]
    assert float(scales[0]) == pytest.approx(60 / 112.5)
    assert scales[1] > 0.7 * scales[0]


def test_warp_bilinear_averages_noise_when_downscaling():
    noise = np.random.default_rng(0).integers(0, 256, (1000, 1000, 3), np.uint8)
    view = FrameSampler(
        **{name: tf.constant(value) for name, value in build_frame_inputs(noise).items()}
    ).warp_bilinear(tf.eye(2, 3) * 4, 224)
    assert np.std(view) < 0.6 * noise.std()


@pytest.mark.slow
def test_detector_ignores_weights_in_working_directory():
    Path("pnet.lz4").write_bytes(b"not the weights, and never to be unpickled")
    frame = FrameSampler(
        **{name: tf.constant(value) for name, value in build_frame_inputs(simulate_frame("live", 0)).items()}
    )
    assert Detector()(frame).faces == 1
