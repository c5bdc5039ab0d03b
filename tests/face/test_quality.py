import cv2
import numpy as np
import pytest
import tensorflow as tf

from padtf.face.cache import load_aligner_tflite
from padtf.face.quality import check_face_quality
from padtf.face.sampler import FrameSampler
from padtf.geometry import Geometry
from padtf.runtime.interpreter import FrameInterpreter, build_frame_inputs
from padtf.runtime.results import REASONS
from padtf.simulate.frames import simulate_frame


@pytest.mark.parametrize("size", [(320, 240), (1440, 1080)])
def test_check_face_quality_rejects_blur_and_darkness_at_any_resolution(size):
    rgb = simulate_frame("live", 0, size)
    detection = FrameInterpreter(load_aligner_tflite(Geometry()))(rgb)
    eye_distance, face_center = (
        np.linalg.norm(detection["landmarks"][0] - detection["landmarks"][1]),
        detection["face"][28:168, 56:168],
    )
    mean_brightness = face_center.mean((0, 1)).max()

    def get_reason(image):
        frame = FrameSampler(
            **{name: tf.constant(value) for name, value in build_frame_inputs(image.astype(np.uint8)).items()}
        )
        location = {name: tf.constant(detection[name]) for name in ("box", "landmarks")}
        return REASONS[int(check_face_quality(frame, location, reject_close_ups=False))]

    assert [get_reason(cv2.GaussianBlur(rgb, (0, 0), fraction * eye_distance)) for fraction in (0.02, 0.1)] == [
        None,
        "too_blurred",
    ]
    assert [get_reason(np.round(rgb * (mean / mean_brightness))) for mean in (30, 26)] == [None, "too_dark"]
