"""The exported signatures: raw frame to verdict, and aligned views to score."""

from __future__ import annotations

import json
from collections.abc import Callable

import msgspec
import numpy as np
import tensorflow as tf

from padtf.face.align import Aligner
from padtf.face.detector import count_faces_in_pair
from padtf.face.letterbox import sample_reduced_scene
from padtf.face.quality import MAX_FACE_FRACTION, check_face_quality
from padtf.face.sampler import FrameSampler, build_frame_signature
from padtf.geometry import Geometry
from padtf.recipes.base import (
    SupportsAveragedScene,
    SupportsCloseUps,
    SupportsSides,
    Tensors,
    TrainedModel,
    has_scene_map,
)
from padtf.records.schema import get_auxiliary_shapes
from padtf.runtime.interpreter import DETECTION_ONLY_FLAG
from padtf.runtime.metadata import EXPORT_FORMAT, Metadata
from padtf.runtime.results import VERDICTS
from padtf.stereo.cameras import CameraImage
from padtf.tflite.quantization import NETWORK_SCOPE

# The order in a static file, for runtimes that address tensors by index. Optional tensors follow, sorted by name.
TENSOR_ORDER = (
    *("pixels", "width", "height", "row_stride", "rotation"),
    *("verdict", "reason", "score", "threshold", "video_threshold", "box", "boxes", "landmarks", "metadata"),
)


class FrameToVerdictModule(tf.Module):
    """The graph of model.tflite: face detection, quality checks, alignment, the network and the threshold."""

    def __init__(self, model: TrainedModel, metadata: Metadata) -> None:
        super().__init__()
        aligner = Aligner(msgspec.convert(metadata["geometry"], Geometry))
        metadata_bytes = np.frombuffer(json.dumps(EXPORT_FORMAT.add_header(metadata)).encode(), np.uint8)
        is_stereo = aligner.geometry.rig is not None
        is_validated = bool(metadata["provenance"]["datasets"])  # against the scores of the run on its records
        scene_size = model.averaged_scene_size if isinstance(model, SupportsAveragedScene) else None
        view_sizes = model.sides if isinstance(model, SupportsSides) else {}
        max_face_fraction = model.max_face_fraction if isinstance(model, SupportsCloseUps) else MAX_FACE_FRACTION
        rejects_close_ups = metadata.get("refuses_close_ups", False)

        def serve(pixels: tf.Tensor, *other_inputs: tf.Tensor) -> Tensors:
            layout, left_pixels = other_inputs[:4], other_inputs[4:]  # layout: width, height, row_stride, rotation
            frames = [FrameSampler(buffer, *layout) for buffer in (*left_pixels, pixels)]
            detections = [aligner.detector(frame) for frame in frames]
            frame, detection = frames[-1], detections[-1]
            face_count = count_faces_in_pair(detections[0].faces, detection.faces) if is_stereo else detection.faces
            # LiteRT prepares a branch's ops each time that it is taken, so the many small ops stay outside.
            transforms = aligner.locate_views(frame, detection)
            quality_reason = check_face_quality(
                frame, transforms, reject_close_ups=rejects_close_ups, max_face_fraction=max_face_fraction
            )

            def run_network() -> Tensors:
                views = transforms | aligner.sample_views(frame, transforms, view_sizes)
                if scene_size:
                    views["scene"] = sample_reduced_scene(
                        frame, transforms["scene_bounds"], scene_size, match_records=is_validated
                    )
                batch = {name: tf.expand_dims(value, 0) for name, value in views.items()}
                batch["camera_images"] = [
                    CameraImage(camera_frame, tf.zeros(2), camera_detection.landmarks)
                    for camera_frame, camera_detection in zip(frames, detections, strict=True)
                ]
                with tf.name_scope(NETWORK_SCOPE):
                    outputs = {name: tf.squeeze(value, 0) for name, value in model.serve(batch).items()}
                if has_scene_map(model) and "map" in outputs:
                    outputs["map_box"] = views["scene_bounds"]
                return outputs

            # The flag is part of `rotation`, because an additional input would break deployed callers.
            is_score_requested = tf.not_equal(layout[3] % 90, DETECTION_ONLY_FLAG)
            outputs = _compute_or_zeros(tf.equal(face_count, 1) & is_score_requested, run_network)
            score = tf.where(is_score_requested, outputs["score"], -1.0)  # below any threshold, including 0
            reason = tf.where(quality_reason > 0, quality_reason, outputs.get("reason", 0))
            max_coordinates = tf.stack([frame.width, frame.height] * 2)
            detection_outputs = {
                "box": tf.minimum(tf.maximum(detection.box, 0.0), max_coordinates),
                "boxes": tf.minimum(tf.maximum(detection.boxes, 0.0), max_coordinates),
                "landmarks": detection.landmarks,
                "metadata": tf.constant(metadata_bytes),
            }
            return outputs | _build_verdict_outputs(face_count, reason, score, metadata) | detection_outputs

        input_signature = build_frame_signature(metadata.get("frame"))
        if is_stereo:
            input_signature += (tf.TensorSpec.from_spec(input_signature[0], "left_pixels"),)
        self.serve = tf.function(serve, input_signature=input_signature, autograph=False)


class NetworkModule(tf.Module):
    """The graph of network.tflite: aligned views to score and map, with static shapes, for GPU and NPU delegates."""

    def __init__(self, model: TrainedModel, geometry: Geometry) -> None:
        super().__init__()
        view_shapes = {view: [geometry.sizes[view], geometry.sizes[view], 3] for view in model.views}
        input_shapes = view_shapes | get_auxiliary_shapes(model.views)

        def serve(*inputs: tf.Tensor) -> Tensors:
            with tf.name_scope(NETWORK_SCOPE):
                outputs = model.serve(dict(zip(input_shapes, inputs, strict=True)))
            return {name: value for name, value in outputs.items() if not name.startswith("cue_")}

        input_signature = [tf.TensorSpec([1, *shape], name=name) for name, shape in input_shapes.items()]
        self.serve = tf.function(serve, input_signature=input_signature, autograph=False)


def _compute_or_zeros(condition: tf.Tensor, compute_outputs: Callable[[], Tensors]) -> Tensors:
    """Return `compute_outputs()` if `condition` holds, or else zeros of the same shapes without running it.

    The branch returns one concatenated tensor: the converter merges equal outputs, and LiteRT then fills only one.
    """
    outputs: Tensors = {}

    def get_output_sizes() -> list[int]:
        return [output.shape.num_elements() for output in outputs.values()]

    def compute_flat_outputs() -> tf.Tensor:
        outputs.update(compute_outputs())
        return tf.concat([tf.reshape(tf.cast(output, tf.float32), [-1]) for output in outputs.values()], 0)

    flat_outputs = tf.cond(condition, compute_flat_outputs, lambda: tf.zeros(sum(get_output_sizes())))
    chunks = tf.split(flat_outputs, get_output_sizes())
    return {
        name: tf.cast(tf.reshape(chunk, output.shape), output.dtype)
        for (name, output), chunk in zip(outputs.items(), chunks, strict=True)
    }


def _build_verdict_outputs(face_count: tf.Tensor, reason: tf.Tensor, score: tf.Tensor, metadata: Metadata) -> Tensors:
    """Build the decision outputs. A failure to acquire scores 0, so code that only compares the score rejects it."""
    thresholds = tf.constant([metadata["thresholds"][unit] for unit in ("frame", "video")], tf.float32)
    # The converter would merge two equal constants into one output. It cannot infer that this index is always 0.
    zero_index = tf.minimum(face_count, 0)
    threshold, video_threshold = tf.gather(thresholds, zero_index), tf.gather(thresholds, zero_index + 1)
    has_single_face = tf.equal(face_count, 1)
    is_acquired = has_single_face & tf.equal(reason, 0)
    codes = {verdict: index for index, verdict in enumerate(VERDICTS)}
    decision = tf.where(score >= threshold, codes["bona_fide"], codes["attack"])  # NaN compares as false
    face_count_failure = tf.where(face_count > 1, codes["multiple_faces"], codes["no_face"])
    failure = tf.where(has_single_face, codes["low_quality"], face_count_failure)
    return {
        "verdict": tf.where(is_acquired, decision, failure),
        "reason": tf.where(has_single_face, reason, 0),
        "score": tf.where(is_acquired & (score >= 0), score, 0.0),
        "threshold": threshold,
        "video_threshold": video_threshold,
    }
