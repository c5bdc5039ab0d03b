"""The graph from a frame to its aligned views, shared by `prepare` and every export."""

from __future__ import annotations

from collections.abc import Mapping

import tensorflow as tf

from padtf.face.detector import Detection, Detector
from padtf.face.letterbox import average_scene, locate_scene, sample_scene
from padtf.face.sampler import FRAME_SIGNATURE, FrameSampler, compute_norm
from padtf.geometry import Geometry, View

# In a frontal face, the eye distance is about the eye-to-mouth distance. Yaw shrinks only the former,
# so this lower bound preserves Bob's frontal crops and prevents zooming in on profiles.
MIN_EYE_TO_MOUTH_RATIO = 0.7


class Aligner(tf.Module):
    """Detects the main face and samples the views that `geometry` defines."""

    def __init__(self, geometry: Geometry) -> None:
        super().__init__()
        self.detector = Detector(coarse_to_fine=geometry.coarse_to_fine)
        self.geometry = geometry

    def locate_views(self, frame: FrameSampler, detection: Detection) -> dict[str, tf.Tensor]:
        """Return the fields of `detection`, the scene's bounds, and each view's view-to-frame matrix."""
        views = {"to_face": self.geometry.face, "to_context": self.geometry.context}
        matrices = {name: compute_view_transform(detection.landmarks, view) for name, view in views.items()}
        return {**detection._asdict(), **locate_scene(frame, detection.box), **matrices}

    def sample_views(
        self, frame: FrameSampler, locations: dict[str, tf.Tensor], output_sizes: Mapping[str, int]
    ) -> dict[str, tf.Tensor]:
        """Return each view as rounded floats in [0, 255]. A view in `output_sizes` is subsampled with `picked`."""
        view_sizes = self.geometry.sizes
        resize_scene = average_scene if self.geometry.averages_scene else sample_scene
        views = {
            "face": frame.warp_bilinear(locations["to_face"], view_sizes["face"], output_sizes.get("face")),
            "context": frame.warp_mean(
                locations["to_context"], view_sizes["context"], taps=3, output_size=output_sizes.get("context")
            ),
            "scene": resize_scene(frame, locations["scene_bounds"], output_sizes.get("scene")),
        }
        return {name: tf.round(view) for name, view in views.items()}

    @tf.function(input_signature=FRAME_SIGNATURE, autograph=False)
    def serve(self, *buffer: tf.Tensor) -> dict[str, tf.Tensor]:
        frame = FrameSampler(*buffer)
        locations = self.locate_views(frame, self.detector(frame))
        views = {name: tf.cast(view, tf.uint8) for name, view in self.sample_views(frame, locations, {}).items()}
        return views | {name: locations[name] for name in ("faces", "box", "landmarks", "scene_bounds", "scene_box")}


def compute_view_transform(landmarks: tf.Tensor, view: View) -> tf.Tensor:
    """Return the 2x3 similarity transform from pixel coordinates in `view` to frame coordinates."""
    left_eye, right_eye, _, left_mouth, right_mouth = tf.unstack(landmarks)
    eye_center, eye_vector = (left_eye + right_eye) / 2, right_eye - left_eye
    mouth_vector = (left_mouth + right_mouth) / 2 - eye_center
    eye_distance = compute_norm(eye_vector) + 1e-6
    scale = tf.maximum(eye_distance, MIN_EYE_TO_MOUTH_RATIO * compute_norm(mouth_vector)) / view.eye_distance
    cos, sin = tf.unstack(eye_vector * (scale / eye_distance))
    x = eye_center[0] - cos * view.eye_x + sin * view.eye_y
    y = eye_center[1] - sin * view.eye_x - cos * view.eye_y
    return tf.reshape(tf.stack([cos, -sin, x, sin, cos, y]), [2, 3])
