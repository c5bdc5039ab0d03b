"""The rig's geometry in TensorFlow. Points are in the right camera's coordinates, as in the paper."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from padtf.face.sampler import FrameSampler
from padtf.rig import FloatTuple, Rig

UNDISTORTION_ITERATIONS = 8  # of the fixed-point inversion of the distortion model


class CameraImage(NamedTuple):
    """One camera's image of the face: a full frame or a crop."""

    frame: FrameSampler
    offset: tf.Tensor  # of the crop in the whole frame
    landmarks: tf.Tensor  # in the whole frame


def get_camera_images(batch: dict[str, tf.Tensor]) -> tuple[CameraImage, CameraImage]:
    """Return the left and right images of a batch of size 1: an export's full frames, or the records' crops."""
    left, right = (
        batch["camera_images"]
        if "camera_images" in batch
        else (_build_camera_image(batch, camera) for camera in ("left", "right"))
    )
    return left, right


def _build_camera_image(batch: dict[str, tf.Tensor], camera: str) -> CameraImage:
    crop = batch[camera][0]
    height, width, _ = tf.unstack(tf.shape(crop))
    frame = FrameSampler(tf.reshape(crop, [-1, 3]), width, height, width, tf.constant(0))
    return CameraImage(frame, batch[f"{camera}_offset"][0], batch[f"{camera}_landmarks"][0])


class Camera:
    """A pinhole camera with OpenCV's distortion model. Camera coordinates are rotation @ x + translation."""

    def __init__(
        self, matrix: np.ndarray, distortion: FloatTuple, rotation: np.ndarray, translation: np.ndarray
    ) -> None:
        self.matrix, self._distortion = matrix.astype(np.float32), distortion
        self.rotation, self.translation = rotation.astype(np.float32), translation.astype(np.float32)
        self.center = -self.rotation.T @ self.translation
        self._focal_lengths, self._principal_point = self.matrix.diagonal()[:2], self.matrix[:2, 2]

    def project(self, x: tf.Tensor, y: tf.Tensor, z: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Project points in this camera's coordinates to pixels."""
        x, y = self._distort(x / z, y / z)
        return x * self._focal_lengths[0] + self._principal_point[0], y * self._focal_lengths[
            1
        ] + self._principal_point[1]

    def undistort_points(self, pixels: tf.Tensor) -> tf.Tensor:
        """Convert [n, 2] `pixels` to undistorted normalized coordinates (x / z, y / z)."""
        undistorted = distorted = (pixels - self._principal_point) / self._focal_lengths
        for _ in range(UNDISTORTION_ITERATIONS if any(self._distortion) else 0):
            undistorted += distorted - tf.stack(self._distort(*tf.unstack(undistorted, axis=1)), 1)
        return undistorted

    def compute_rays(self, pixels: tf.Tensor) -> tf.Tensor:
        """Return the [n, 3] unit directions from the camera center through `pixels`."""
        directions = tf.matmul(self.undistort_points(pixels), self.rotation[:2]) + self.rotation[2]
        return directions / tf.norm(directions, axis=1, keepdims=True)

    def _distort(self, x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Apply the radial and tangential distortion to normalized coordinates."""
        k1, k2, p1, p2, k3, k4, k5, k6 = self._distortion
        radius_squared = x * x + y * y
        gain = 1 + radius_squared * (k1 + radius_squared * (k2 + radius_squared * k3))
        if k4 or k5 or k6:
            gain /= 1 + radius_squared * (k4 + radius_squared * (k5 + radius_squared * k6))
        gain += 2 * p1 * y + 2 * p2 * x
        return x * gain + p2 * radius_squared, y * gain + p1 * radius_squared


def build_cameras(rig: Rig) -> tuple[Camera, Camera]:
    """Return the left and right cameras. The left pose is the paper's E and V: OpenCV's R and T inverted."""
    inverse_rotation = rig.get_matrix("R").T
    left = Camera(rig.get_matrix("M1"), rig.D1, inverse_rotation, -inverse_rotation @ np.array(rig.T))
    return left, Camera(rig.get_matrix("M2"), rig.D2, np.eye(3), np.zeros(3))


def compute_paper_depth(left_pixels: tf.Tensor, right_pixels: tf.Tensor, rig: Rig) -> tf.Tensor:
    """Return the paper's depth (equation 1) in the right camera. It is 0/0 for a vertical baseline."""
    left, right = build_cameras(rig)
    projection = left.matrix @ np.column_stack([left.rotation, left.translation])
    u, v = tf.split(left.undistort_points(left_pixels) * left.matrix.diagonal()[:2] + left.matrix[:2, 2], 2, axis=1)
    b11, b12, b13, minus_b1 = tf.unstack(projection[0] - projection[2] * u, axis=1)
    b21, b22, b23, minus_b2 = tf.unstack(projection[1] - projection[2] * v, axis=1)
    right_x = right.undistort_points(right_pixels)[:, 0]
    return (b22 * minus_b1 - b12 * minus_b2) / (right_x * (b12 * b21 - b11 * b22) + (b12 * b23 - b22 * b13))
