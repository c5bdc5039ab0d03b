"""Fits codebooks of visual words with k-means, and maps each pixel's triple of LBP labels to a word."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from padtf.texture.grayscale_crop import CROP_HEIGHT, CROP_WIDTH
from padtf.texture.lbp import LABEL_COUNTS, OPERATORS, compute_label_bits

CODEBOOK_SIZE = 256
CODEBOOK_FACES = 3000  # for the paper's codebook
_FACES_PER_CHUNK = 256  # limits the size of the int64 index array
_LABEL_STRIDES = np.array([LABEL_COUNTS[1] * LABEL_COUNTS[2], LABEL_COUNTS[2], 1], np.float32)


def fit_word_table(maps: np.ndarray) -> np.ndarray:
    """Return the uint8 word of every label triple, in the shape LABEL_COUNTS, from k-means on the triples' 32 bits.

    Labels are categories, whose numbers say little about similarity, so the distance is between their bits.
    The initial centers are the most frequent triples of `maps`, so the result does not depend on a seed.
    """
    from sklearn.cluster import KMeans

    triples, counts = _count_triples(maps)
    label_bits = [compute_label_bits(neighbor_count) for neighbor_count, _ in OPERATORS]
    patterns = np.hstack([bits[labels] for bits, labels in zip(label_bits, triples.T, strict=True)])
    initial_centers = patterns[np.argsort(-counts, kind="stable")[:CODEBOOK_SIZE]]
    kmeans = KMeans(len(initial_centers), init=initial_centers, n_init=1).fit(patterns, sample_weight=counts)
    operator_centers = np.split(kmeans.cluster_centers_, np.cumsum([bits.shape[1] for bits in label_bits[:-1]]), 1)
    first, second, third = (  # [label, word] squared distances, which add up over the operators
        np.square(bits[:, None] - centers).sum(2) for bits, centers in zip(label_bits, operator_centers, strict=True)
    )
    remaining_distances = second[:, None] + third
    return np.array([(distances + remaining_distances).argmin(2) for distances in first], np.uint8)


def look_up_visual_words(maps: tf.Tensor, word_table: np.ndarray) -> tf.Tensor:
    """Return the [n, 72, 64] entries of `word_table` for the float label triples in `maps`."""
    indices = tf.cast(tf.reduce_sum(maps * _LABEL_STRIDES, -1), tf.int32)  # exact, as they are below 2**24
    return tf.cast(tf.gather(word_table.ravel(), indices), tf.int32)


def fit_paper_codebook(maps: np.ndarray, seed: int) -> np.ndarray:
    """Return [256, 3] centers from k-means on the label triples of `maps`, which it treats as numbers."""
    from sklearn.cluster import KMeans

    triples, counts = _count_triples(maps)
    kmeans = KMeans(min(CODEBOOK_SIZE, len(triples)), n_init=1, random_state=seed).fit(
        triples.astype(np.float32), sample_weight=counts
    )
    # For multiples of 1/8, float32 computes the distances exactly, so every runtime picks the same word.
    return np.resize(np.round(kmeans.cluster_centers_ * 8) / 8, (CODEBOOK_SIZE, 3)).astype(np.float32)


def assign_visual_words(maps: tf.Tensor, codebook: np.ndarray) -> tf.Tensor:
    """Return [n, 72, 64] indices of each pixel's nearest visual word in the paper's `codebook` (equation 4)."""
    similarity = tf.matmul(tf.reshape(maps, [-1, 3]), 2 * codebook.T) - np.square(codebook).sum(1)
    return tf.reshape(tf.argmax(similarity, 1, tf.int32), [-1, CROP_HEIGHT, CROP_WIDTH])


def _count_triples(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the [n, 3] distinct label triples of `maps`, and the pixel count of each."""
    counts = np.zeros(math.prod(LABEL_COUNTS), np.int64)
    for start in range(0, len(maps), _FACES_PER_CHUNK):
        labels = maps[start : start + _FACES_PER_CHUNK].reshape(-1, len(OPERATORS))
        counts += np.bincount(np.ravel_multi_index(tuple(labels.T), LABEL_COUNTS), minlength=len(counts))
    return np.column_stack(np.unravel_index(np.flatnonzero(counts), LABEL_COUNTS)), counts[counts > 0]
