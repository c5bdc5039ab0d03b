"""Patch stitching: splits a batch of faces into patches, and permutes them across the batch."""

from __future__ import annotations

import tensorflow as tf

PATCH_SIZE = 32  # pixels
LABELS_PER_PATCH = 2  # label map entries along each axis of a patch
STITCH_MODES = ("random", "controlled", "none")


def stitch_patches(faces: tf.Tensor, labels: tf.Tensor, mode: str, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Convert `faces` [n, 224, 224, 3] and `labels` [n] to mosaics and label maps [n, 14, 14], using each patch once.

    `mode` "random" moves a patch to any position, "controlled" keeps its grid position, and "none" moves nothing.
    """
    face_count, size, _, channel_count = faces.shape
    grid_size = size // PATCH_SIZE
    patch_count = grid_size * grid_size
    if mode == "none":
        map_size = grid_size * LABELS_PER_PATCH
        return faces, tf.tile(labels[:, None, None], [1, map_size, map_size])
    if mode == "random":
        source_indices = tf.argsort(tf.random.stateless_uniform([face_count * patch_count], seed))
    else:
        source_faces = tf.argsort(tf.random.stateless_uniform([face_count, patch_count], seed), axis=0)
        source_indices = source_faces * patch_count + tf.range(patch_count)
    source_indices = tf.reshape(source_indices, [face_count, grid_size, 1, grid_size])
    # One gather of PATCH_SIZE-pixel row segments writes the mosaics in their final order, with no transpose.
    patch_row, patch_column = source_indices // grid_size, source_indices % grid_size
    segment_indices = (patch_row * PATCH_SIZE + tf.range(PATCH_SIZE)[:, None]) * grid_size + patch_column
    mosaics = tf.reshape(tf.gather(tf.reshape(faces, [-1, PATCH_SIZE * channel_count]), segment_indices), faces.shape)
    patch_labels = tf.gather(labels, source_indices[:, :, 0] // patch_count)
    return mosaics, tf.repeat(tf.repeat(patch_labels, LABELS_PER_PATCH, axis=1), LABELS_PER_PATCH, axis=2)
