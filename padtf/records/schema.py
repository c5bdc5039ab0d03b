"""One frame as a `tf.train.Example`. `records/README.md` lists the features."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import cv2
import numpy as np
import tensorflow as tf

from padtf.datasets.base import ATTACK, BONA_FIDE, UNLABELLED, Sample
from padtf.geometry import Geometry
from padtf.rig import Rig

# Twice as fast to write and to read as zlib's default, and about the same size on noisy camera images.
_PNG_OPTIONS = (cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_HUFFMAN_ONLY)

_LABEL_VALUES = {BONA_FIDE: 1, ATTACK: 0, UNLABELLED: -1}
_VIEWS = ("face", "context", "scene", "left", "right")
# The shapes of the float features that are decoded together with each view.
_AUXILIARY_SHAPES = {camera: {f"{camera}_offset": [2], f"{camera}_landmarks": [5, 2]} for camera in ("left", "right")}
_AUXILIARY_SHAPES["scene"] = {"scene_box": [4]}


def get_auxiliary_shapes(views: Sequence[str]) -> dict[str, list[int]]:
    return {name: shape for view in views for name, shape in _AUXILIARY_SHAPES.get(view, {}).items()}


def encode_example(
    sample: Sample,
    frame_index: int,
    frame_size: tuple[int, int],
    aligner_output: Mapping[str, np.ndarray],
    rig: Rig | None,
) -> bytes:
    """Serialize one frame. A frame without a face is stored without pixels."""
    example = tf.train.Example()
    feature = example.features.feature
    for name in ("path", "species", "subject"):
        feature[name].bytes_list.value.append(getattr(sample, name).encode(errors="surrogateescape"))
    feature["label"].int64_list.value.append(_LABEL_VALUES[sample.label])
    feature["frame"].int64_list.value.append(frame_index)
    feature["frame_size"].int64_list.value.extend(frame_size)
    feature["faces"].int64_list.value.append(int(aligner_output["faces"]))
    if rig:
        feature["rig"].bytes_list.value.append(json.dumps(asdict(rig)).encode())
    for name, value in aligner_output.items() if aligner_output["faces"] else ():
        if name in _VIEWS:
            feature[name].bytes_list.value.append(
                cv2.imencode(".png", cv2.cvtColor(value, cv2.COLOR_RGB2BGR), _PNG_OPTIONS)[1].tobytes()
            )
        elif name != "faces":
            feature[name].float_list.value.extend(value.ravel().tolist())
    return bytes(example.SerializeToString(deterministic=True))


def decode_example(record: tf.Tensor, views: Sequence[str], geometry: Geometry) -> dict[str, tf.Tensor]:
    """Return `views` as uint8, their auxiliary features, and `label` (1 bona fide, 0 attack, -1 unlabelled)."""
    spec = {name: tf.io.FixedLenFeature(shape, tf.float32) for name, shape in get_auxiliary_shapes(views).items()}
    spec |= dict.fromkeys(views, tf.io.FixedLenFeature([], tf.string))
    features = tf.io.parse_single_example(record, spec | {"label": tf.io.FixedLenFeature([], tf.int64)})
    for view in views:
        view_size = geometry.sizes.get(view)  # None for stereo crops, whose size varies
        features[view] = tf.ensure_shape(tf.io.decode_png(features[view], channels=3), [view_size, view_size, 3])
    return features | {"label": tf.cast(features["label"], tf.float32)}


def parse_face_box(record: tf.Tensor) -> tf.Tensor:
    """Return the face box (x1, y1, x2, y2), normalized by the frame size."""
    spec = {"box": tf.io.FixedLenFeature([4], tf.float32), "frame_size": tf.io.FixedLenFeature([2], tf.int64)}
    features = tf.io.parse_single_example(record, spec)
    return features["box"] / tf.cast(tf.tile(features["frame_size"], [2]), tf.float32)
