"""Face quality checks. A face that fails one is not scored."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from padtf.face.align import compute_view_transform
from padtf.face.sampler import FrameSampler
from padtf.geometry import View
from padtf.runtime.results import REASONS

# The checks sample the face separately, so they do not depend on a model's views.
# This is Bob's crop without its border, at a quarter of the resolution.
PROBE_VIEW = View(size=48, eye_distance=28.125, eye_x=23.5625, eye_y=9.625)
MIN_FACE_SIZE = 48.0  # of the box, in pixels
MIN_BRIGHTNESS = 28.0  # the mean of the face's brightest channel, of 255
MIN_SHARPNESS = 0.154  # about what a blur of a twentieth of the eye distance leaves
MAX_FACE_FRACTION = 0.75  # of both the scene's width and height. A close selfie has larger vertical margins.
MAX_SELFIE_FACE_FRACTION = 0.85  # replaces it for a model that was trained on faces that nearly fill the frame


def check_face_quality(
    frame: FrameSampler,
    detection: dict[str, tf.Tensor],
    *,
    reject_close_ups: bool,
    max_face_fraction: float = MAX_FACE_FRACTION,
) -> tf.Tensor:
    """Return the index in `REASONS` of the last failed quality check, or 0 if `detection` passes all of them."""
    box, landmarks = detection["box"], detection["landmarks"]
    face = frame.warp_bilinear(compute_view_transform(landmarks, PROBE_VIEW), PROBE_VIEW.size)
    face_center = tf.slice(face, [3, 10, 0], [35, 27, 3])
    landmark_margins = tf.minimum(landmarks, tf.stack([frame.width, frame.height]) - 1 - landmarks)
    checks = {  # the last that fails is reported
        "too_blurred": _compute_sharpness(face) < MIN_SHARPNESS,
        **({"too_close": is_close_up(detection["scene_box"], max_face_fraction)} if reject_close_ups else {}),
        "too_dark": tf.reduce_max(tf.reduce_mean(face_center, (0, 1))) < MIN_BRIGHTNESS,
        "cut_off": tf.reduce_min(landmark_margins) < 0,  # an eye, the nose or the mouth lies outside the frame
        "too_small": tf.reduce_max(box[2:] - box[:2]) < MIN_FACE_SIZE,
    }
    reason_index = tf.constant(0)
    for name, has_failed in checks.items():
        reason_index = tf.where(has_failed, REASONS.index(name), reason_index)
    return reason_index


def is_close_up(box: tf.Tensor, max_face_fraction: float = MAX_FACE_FRACTION) -> tf.Tensor:
    """Return whether the image is cropped to the face. `box` is in fractions of the image's width and height."""
    return tf.reduce_min(box[..., 2:] - box[..., :2], -1) > max_face_fraction


def _compute_sharpness(face: tf.Tensor) -> tf.Tensor:
    """Return the ratio of fine detail to coarse shading, which is invariant to exposure and frame resolution."""
    gray, identity = tf.reduce_mean(face, -1), np.eye(PROBE_VIEW.size, dtype=np.float32)
    block_means = identity.reshape(-1, 4, PROBE_VIEW.size).mean(1)
    both_orientations = tf.stack([gray, tf.transpose(gray)])
    detail = tf.reduce_mean(tf.abs(both_orientations @ np.diff(identity, 2)))
    shading = tf.reduce_mean(tf.abs(block_means @ both_orientations @ np.diff(block_means.T)))
    return detail / (shading + 5e-4)
