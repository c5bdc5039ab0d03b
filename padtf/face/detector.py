"""The MTCNN cascade with a fixed number of boxes at each stage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from mtcnn.network.onet import ONet
from mtcnn.network.rnet import RNet

from padtf.face.mtcnn import ProposalNetwork, compute_window_boxes, load_frozen_network
from padtf.face.sampler import FrameSampler

# The frame's longer dimension at each level. With P-Net's 12 px window, the smallest face is an eighth of it.
PYRAMID_SIZES = (96, 68, 48, 34, 24, 16)
PROPOSAL_COUNT = 10
CANDIDATE_COUNT = 2  # enough to distinguish one face from several
MIN_CONFIDENCE = 0.75
MIN_SECOND_FACE_CONFIDENCE = 0.7  # R-Net's times O-Net's. Lower values are mostly hands and shirts.
SIZE_RANK_WEIGHT = 0.2
MIN_SECOND_FACE_SIZE_RATIO = 0.5  # relative to the main face; smaller faces are not counted
MAX_DISTINCT_FACE_OVERLAP = 0.5  # intersection, as a fraction of the smaller box
MIN_MERGE_OVERLAP = 0.5  # intersection, as a fraction of the larger box
NMS_IOU_THRESHOLD = 0.4
MIN_PROPOSAL_SCORE = 0.05
RNET_INPUT_SIZE = 24
ONET_INPUT_SIZE = 48
_MIN_RANK = 1e-6  # added to each R-Net confidence, so that a distinct box ranks above a suppressed one

# The coarse-to-fine search. Next to a face of LARGE_FACE_SIZE, one that only the finest level finds is not counted.
COARSE_PROPOSAL_COUNT, FINE_PROPOSAL_COUNT = 6, 5
LARGE_FACE_SIZE = 0.25  # a fraction of the frame's longer dimension
MIN_LARGE_FACE_CONFIDENCE = 0.99  # R-Net's
MIN_CHECKERBOARD_SIZE = 48  # smaller levels are cheap, so all of their windows are scored


class Detection(NamedTuple):
    faces: tf.Tensor  # int32: 0, 1, or 2 for two or more
    box: tf.Tensor  # x1, y1, x2, y2 of the largest face
    landmarks: tf.Tensor  # [5, 2]: eyes, nose, mouth corners; leftmost in the image first
    boxes: tf.Tensor  # [2, 4]: `box`, and the other face's where there are several


class Detector:
    """Runs P-Net, R-Net and O-Net on a frame, and returns a `Detection`. `Geometry` defines `coarse_to_fine`."""

    def __init__(self, *, coarse_to_fine: bool = False) -> None:
        self._coarse_to_fine = coarse_to_fine
        self.pnet, self.rnet, self.onet = (
            ProposalNetwork(),
            load_frozen_network(RNet(), "rnet"),
            load_frozen_network(ONet(), "onet"),
        )

    def __call__(self, frame: FrameSampler) -> Detection:
        frame_size = tf.maximum(frame.width, frame.height)
        levels = [
            frame.sample_crops(tf.stack([0.0, 0.0, frame_size, frame_size])[None] - 0.5, PYRAMID_SIZES[0], taps=2)
        ]
        for size in PYRAMID_SIZES[1:]:
            levels.append(tf.image.resize(levels[-1], (size, size)))
        if self._coarse_to_fine:
            boxes, confidence = self._search_coarse_to_fine(frame, levels)
        else:
            boxes, confidence = self._search_levels(frame, levels, PROPOSAL_COUNT)
        return self._select_faces(frame, *_merge_boxes(frame, boxes, confidence))

    def _search_coarse_to_fine(self, frame: FrameSampler, levels: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """As `_search_levels`, but the finest level, which is half of the work, is skipped if there is a large face."""
        boxes, confidence = self._search_levels(frame, levels[1:], COARSE_PROPOSAL_COUNT)
        max_size = tf.reduce_max(tf.where(confidence >= MIN_LARGE_FACE_CONFIDENCE, _compute_box_sizes(boxes), 0.0))
        fine_boxes, fine_confidence = tf.cond(
            max_size < LARGE_FACE_SIZE * tf.maximum(frame.width, frame.height),
            lambda: self._search_levels(frame, levels[:1], FINE_PROPOSAL_COUNT),
            lambda: (tf.zeros([FINE_PROPOSAL_COUNT, 4]), tf.fill([FINE_PROPOSAL_COUNT], _MIN_RANK)),
        )
        return tf.concat([boxes, fine_boxes], 0), tf.concat([confidence, fine_confidence], 0)

    def _search_levels(
        self, frame: FrameSampler, levels: Sequence[tf.Tensor], proposal_count: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return R-Net's boxes [proposal_count, 4] and confidences for P-Net's best proposals in `levels`."""
        boxes = self._propose_boxes(levels, proposal_count) * tf.maximum(frame.width, frame.height)
        boxes = _make_square_boxes(boxes)
        offsets, scores = self.rnet(frame.sample_crops(boxes, RNET_INPUT_SIZE, taps=2))
        return _apply_offsets(boxes, offsets), scores[:, 1] + _MIN_RANK

    def _propose_boxes(self, levels: Sequence[tf.Tensor], proposal_count: int) -> tf.Tensor:
        """Return P-Net's boxes after non-maximum suppression, as fractions of the frame's longer dimension."""
        level_outputs, windows = [], []
        for level in levels:
            checkerboard = self._coarse_to_fine and level.shape[1] >= MIN_CHECKERBOARD_SIZE
            level_outputs.append(self.pnet(level, checkerboard=checkerboard))
            windows.append(compute_window_boxes(level.shape[1], checkerboard=checkerboard))
        outputs = tf.concat(level_outputs, 0)
        # Constant matrices select the columns: slicing such short rows is slower.
        offsets, logits = outputs @ np.eye(5, 4, dtype=np.float32), outputs @ np.eye(5, 1, -4, dtype=np.float32)
        boxes = offsets + np.concatenate(windows)
        selected_indices = tf.raw_ops.NonMaxSuppressionV5(
            boxes=boxes,
            scores=tf.sigmoid(tf.reshape(logits, [-1])),
            max_output_size=proposal_count,
            iou_threshold=NMS_IOU_THRESHOLD,
            score_threshold=MIN_PROPOSAL_SCORE,
            soft_nms_sigma=0.0,
            pad_to_max_output_size=True,
        ).selected_indices
        return tf.gather(boxes, selected_indices)

    def _select_faces(self, frame: FrameSampler, boxes: tf.Tensor, rnet_confidence: tf.Tensor) -> Detection:
        """Score `boxes` with O-Net, and return the largest accepted face with the face count."""
        first_box, second_box = tf.split(boxes, CANDIDATE_COUNT)
        first_output = self._run_onet(frame, first_box)
        # O-Net can only lower the joint confidence, so it is skipped when the second box cannot qualify.
        can_second_qualify = rnet_confidence[1] >= tf.minimum(
            MIN_SECOND_FACE_CONFIDENCE, rnet_confidence[0] * first_output[0, -1]
        )
        second_output = tf.cond(
            can_second_qualify, lambda: self._run_onet(frame, second_box), lambda: tf.zeros(first_output.shape)
        )
        offsets, points, _, scores = tf.split(tf.concat([first_output, second_output], 0), [4, 10, 1, 1], axis=1)
        points, scores = (
            tf.transpose(tf.reshape(points, [CANDIDATE_COUNT, 2, 5]), [0, 2, 1]),
            tf.reshape(scores, [CANDIDATE_COUNT]),
        )
        landmarks = boxes[:, None, :2] + points * _compute_box_sizes(boxes)[:, None, None] - 1
        boxes = _apply_offsets(boxes, offsets)
        joint_confidence = rnet_confidence * scores
        is_confident = joint_confidence >= tf.minimum(MIN_SECOND_FACE_CONFIDENCE, tf.reduce_max(joint_confidence))
        sizes = tf.where((scores > MIN_CONFIDENCE) & is_confident, _compute_box_sizes(boxes), 0.0)
        main_index = tf.argmax(sizes, output_type=tf.int32)
        max_size = tf.reduce_max(sizes)
        is_other_face = (sizes > MIN_SECOND_FACE_SIZE_RATIO * max_size) & (
            tf.gather(_compute_overlaps(boxes)[0], main_index) <= MAX_DISTINCT_FACE_OVERLAP
        )
        face_count = tf.cast(max_size > 0, tf.int32) + tf.reduce_sum(tf.cast(is_other_face, tf.int32))
        return Detection(
            face_count,
            tf.gather(boxes, main_index),
            tf.gather(landmarks, main_index),
            tf.gather(boxes, [main_index, 1 - main_index]),
        )

    def _run_onet(self, frame: FrameSampler, box: tf.Tensor) -> tf.Tensor:
        """Return [1, 16]: 4 box offsets, 10 landmark coordinates, and the probabilities of no face and of a face."""
        return tf.concat(self.onet(frame.sample_crops(box, ONET_INPUT_SIZE, taps=2)), 1)


def _merge_boxes(frame: FrameSampler, boxes: tf.Tensor, confidence: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return CANDIDATE_COUNT square boxes of distinct faces, and their R-Net confidences."""
    overlap_of_smaller, overlap_of_larger = _compute_overlaps(boxes)
    # The weighted mean of a face's boxes is more stable across frames than the top-scoring box.
    weights = tf.nn.relu(overlap_of_larger - MIN_MERGE_OVERLAP) * confidence**2
    mean_boxes = tf.matmul(weights, boxes) / (tf.reduce_sum(weights, 1, keepdims=True) + 1e-20)
    # Prefer larger boxes, so that sharp background faces cannot displace the foreground face.
    rank = confidence * (1 + SIZE_RANK_WEIGHT * _compute_box_sizes(boxes) / tf.maximum(frame.width, frame.height))
    selected_indices = []
    for _ in range(CANDIDATE_COUNT):
        selected_indices.append(tf.argmax(rank, output_type=tf.int32))
        rank *= tf.cast(tf.gather(overlap_of_smaller, selected_indices[-1]) <= MAX_DISTINCT_FACE_OVERLAP, tf.float32)
    # If no other box remains, the first may be selected twice. Zero confidence skips the duplicate.
    is_distinct = tf.stack([1.0, tf.cast(tf.not_equal(*selected_indices), tf.float32)])
    return _make_square_boxes(tf.gather(mean_boxes, tf.stack(selected_indices))), tf.gather(
        confidence, tf.stack(selected_indices)
    ) * is_distinct


def _compute_box_sizes(boxes: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(boxes[:, 2:] - boxes[:, :2], axis=1)


def _apply_offsets(boxes: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    return boxes + offsets * _compute_box_sizes(boxes)[:, None]


def _make_square_boxes(boxes: tf.Tensor) -> tf.Tensor:
    center, half_size = (boxes[:, :2] + boxes[:, 2:]) / 2, _compute_box_sizes(boxes)[:, None] / 2
    return tf.concat([center - half_size, center + half_size], 1)


def _compute_overlaps(boxes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the pairwise intersection areas as fractions of the smaller box, and of the larger box."""
    intersection = tf.nn.relu(
        tf.minimum(boxes[:, None, 2:], boxes[None, :, 2:]) - tf.maximum(boxes[:, None, :2], boxes[None, :, :2])
    )
    intersection = intersection[..., 0] * intersection[..., 1]
    area = tf.maximum((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]), 1e-6)
    return intersection / tf.minimum(area[:, None], area), intersection / tf.maximum(area[:, None], area)


def count_faces_in_pair(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """Combine two cameras' face counts (0, 1 or 2): 0 if either is 0, and otherwise the larger count."""
    return tf.minimum(left * right, 2)
