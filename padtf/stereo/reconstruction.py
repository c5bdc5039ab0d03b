"""Epipolar depth: 68 metric face points from two unrectified images and their MTCNN landmarks.

Both images are resampled onto a plane through the face that is parallel to the baseline. On it, rows are epipolar lines
for any rig, and the disparity is zero at the distance of the face.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from padtf.rig import Rig
from padtf.runtime.results import REASONS
from padtf.stereo.cameras import Camera, CameraImage, build_cameras
from padtf.stereo.matching import match_points
from padtf.stereo.mean_shape import MEAN_LANDMARKS, MEAN_SHAPE, NOSE_TIP_INDEX, fit_mean_shape

RECTIFIED_SIZE = 160  # pixels
EYE_DISTANCE_PIXELS = 48.0  # in the rectified images
MAX_RELIEF = 1.2  # eye distances in front of the plane, or behind it
MAX_ROW_ERROR = 0.2  # eye distances between the two cameras' landmarks, across the epipolar lines
MIN_PARALLAX = 0.05  # eye distances; with less, the rays do not intersect in front of the rig
MIN_MATCH_COUNT = 40
MAX_NOSE_CONCAVITY = 0.1  # eye distances by which the nose may be behind the rest of the face


class Surface(NamedTuple):
    points: tf.Tensor  # [68, 3] in the rig's unit, centered: right, down, away from the cameras
    reason: tf.Tensor  # an index into REASONS; 0 if the points can be used


class _RectificationPlane(NamedTuple):
    origin: tf.Tensor
    axes: tf.Tensor  # rows: along the baseline, across it, away from it
    distance: tf.Tensor  # from the baseline
    pixel_size: tf.Tensor  # a rectified pixel's side
    landmarks: tf.Tensor  # the right camera's, in rectified pixels from the center
    is_consistent: tf.Tensor


def reconstruct_surface(left: CameraImage, right: CameraImage, rig: Rig) -> Surface:
    """Triangulate the MEAN_SHAPE points of the face in `left` and `right`."""
    left_camera, right_camera = build_cameras(rig)
    baseline = float(np.linalg.norm(left_camera.center))
    plane = _fit_plane(
        left_camera, left_camera.compute_rays(left.landmarks), right_camera.compute_rays(right.landmarks)
    )
    points = tf.round(fit_mean_shape(plane.landmarks))
    max_disparity = baseline / plane.distance * MAX_RELIEF * EYE_DISTANCE_PIXELS + 1
    images = _rectify_image(left, left_camera, plane), _rectify_image(right, right_camera, plane)
    matches = match_points(*images, points + RECTIFIED_SIZE // 2, max_disparity)

    # Similar triangles: a point lies on the right camera's ray, at this fraction of the plane's distance.
    depth_ratio = baseline / (baseline + matches.disparity * plane.pixel_size)
    on_plane = tf.matmul(points * plane.pixel_size, plane.axes[:2]) + plane.origin
    points_3d = tf.matmul(on_plane * depth_ratio[:, None], plane.axes, transpose_b=True)
    points_3d -= tf.reduce_mean(points_3d, 0)
    is_concave = (
        tf.reduce_sum(points_3d[:, 2] * _build_nose_filter())
        > MAX_NOSE_CONCAVITY * EYE_DISTANCE_PIXELS * plane.pixel_size
    )
    has_enough_matches = tf.reduce_sum(tf.cast(matches.is_matched, tf.int32)) >= MIN_MATCH_COUNT
    # Swapped converging cameras give a positive distance, but invert the depth of the face.
    is_mismatch = ~plane.is_consistent | (has_enough_matches & is_concave)
    reason = tf.where(
        is_mismatch, REASONS.index("rig_mismatch"), tf.where(has_enough_matches, 0, REASONS.index("no_match"))
    )
    return Surface(points_3d, reason)


def is_consistent_with_rig(left_landmarks: tf.Tensor, right_landmarks: tf.Tensor, rig: Rig) -> tf.Tensor:
    """Return whether the landmarks lie on the same epipolar lines and triangulate in front of the rig."""
    left, right = build_cameras(rig)
    return _fit_plane(left, left.compute_rays(left_landmarks), right.compute_rays(right_landmarks)).is_consistent


def _fit_plane(left_camera: Camera, left_rays: tf.Tensor, right_rays: tf.Tensor) -> _RectificationPlane:
    """Return the rectification plane at the mean depth of the landmarks, given their rays from each camera."""
    baseline = float(np.linalg.norm(left_camera.center))
    x_axis = -left_camera.center / baseline
    mean_ray = tf.reduce_mean(right_rays, 0)
    z_axis = mean_ray - x_axis * tf.reduce_sum(mean_ray * x_axis)
    z_axis /= tf.norm(z_axis)
    cross = np.cross(np.eye(3), x_axis).astype(np.float32)  # v @ cross is v x along
    axes = tf.stack([x_axis, tf.matmul(z_axis[None], cross)[0], z_axis])
    rotated_rays = (tf.matmul(rays, axes, transpose_b=True) for rays in (left_rays, right_rays))
    left, right = (rays[:, :2] / rays[:, 2:] for rays in rotated_rays)
    parallax, row_error = tf.unstack(tf.reduce_mean(left - right, 0))
    center = tf.reduce_mean(right, 0)
    eye_angle = tf.norm(right - center) / float(np.linalg.norm(MEAN_LANDMARKS - MEAN_LANDMARKS.mean(0)))  # as an angle
    eye_angle += 1e-6
    is_consistent = (parallax > MIN_PARALLAX * eye_angle) & (tf.abs(row_error) < MAX_ROW_ERROR * eye_angle)
    distance = baseline / tf.maximum(parallax, 1e-3)
    origin = distance * (tf.matmul(center[None], axes[:2])[0] + z_axis)
    return _RectificationPlane(
        origin,
        axes,
        distance,
        distance * eye_angle / EYE_DISTANCE_PIXELS,
        (right - center) * (EYE_DISTANCE_PIXELS / eye_angle),
        is_consistent,
    )


def _rectify_image(image: CameraImage, camera: Camera, plane: _RectificationPlane) -> tf.Tensor:
    """Resample `image` onto `plane`, as a grayscale square of RECTIFIED_SIZE pixels."""
    steps = np.arange(RECTIFIED_SIZE, dtype=np.float32) - RECTIFIED_SIZE // 2
    x_step, y_step = tf.unstack(tf.matmul(plane.axes[:2] * plane.pixel_size, camera.rotation.T))
    origin = tf.matmul(plane.origin[None], camera.rotation.T)[0] + camera.translation
    x, y = camera.project(*((x_step[i] * steps + origin[i])[None] + (y_step[i] * steps)[:, None] for i in range(3)))
    planes = image.frame.sample_bilinear(
        x - image.offset[0], y - image.offset[1], camera.matrix[0, 0] * plane.pixel_size / origin[2]
    )
    gray = tf.reshape(tf.reduce_mean(planes, 0), [1, RECTIFIED_SIZE, RECTIFIED_SIZE, 1])
    # A slight blur equalizes the smoothing of bilinear interpolation, which would otherwise bias the matches.
    kernel = np.outer([1, 2, 1], [1, 2, 1]).astype(np.float32)[..., None, None] / 16
    return tf.reshape(tf.nn.conv2d(gray, kernel, 1, "SAME"), [RECTIFIED_SIZE, RECTIFIED_SIZE])


def _build_nose_filter() -> np.ndarray:
    """Return the linear weights that estimate the nose's depth relative to the best-fit quadric."""
    x, y = MEAN_SHAPE.T
    nose = np.exp(-np.square(MEAN_SHAPE - MEAN_SHAPE[NOSE_TIP_INDEX]).sum(1) / (2 * 0.2**2))
    return np.linalg.pinv(np.column_stack([nose, np.ones_like(x), x, y, x * x, x * y, y * y]))[0].astype(np.float32)
