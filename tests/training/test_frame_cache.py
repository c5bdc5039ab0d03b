"""The cache of decoded training frames."""

import numpy as np
import pytest
import tensorflow as tf

from padtf.errors import ConfigurationError
from padtf.training.frame_cache import CACHE_SIZE_VARIABLE, cache_frames, get_cache_bytes

FRAME_BYTES = 2 * 3 + 4


@pytest.mark.parametrize(("cached_count", "expected_reads"), [(0, [3] * 4), (2, [1, 1, 3, 3]), (9, [1] * 4)])
def test_cache_returns_same_frames_and_rereads_only_those_beyond_its_size(cached_count, expected_reads):
    read_counts = tf.Variable([0] * 4)

    def read_frame(frame_index):
        read_counts.scatter_nd_add([[frame_index]], [1])
        return {"face": tf.fill([2, 3], tf.cast(frame_index, tf.uint8)), "label": tf.cast(frame_index, tf.float32) / 2}

    read_cached = cache_frames(read_frame, (cached_count + 1) * FRAME_BYTES - 1)
    frames = tf.data.Dataset.range(4).repeat(3).map(read_cached)
    assert frames.element_spec == {"face": tf.TensorSpec([2, 3], tf.uint8), "label": tf.TensorSpec([])}
    batch = frames.batch(12).get_single_element()
    indices = np.arange(12) % 4
    np.testing.assert_array_equal(batch["face"], np.tile(indices[:, None, None], (1, 2, 3)))
    np.testing.assert_array_equal(batch["label"], indices / 2)
    assert read_counts.numpy().tolist() == expected_reads


def test_frames_of_unknown_size_are_not_cached():
    def read_frame(frame_index):
        return {"left": tf.zeros([frame_index])}

    assert cache_frames(read_frame, 2**20) is read_frame


@pytest.mark.parametrize(("text", "expected"), [("", 2**31), ("0", 0), (" 3 ", 3 * 2**20)])
def test_cache_size_is_read_from_environment(monkeypatch, text, expected):
    monkeypatch.setenv(CACHE_SIZE_VARIABLE, text)
    assert get_cache_bytes() == expected


@pytest.mark.parametrize("text", ["-1", "2G", "1.5", "9" * 30])
def test_invalid_cache_size_is_rejected(monkeypatch, text):
    monkeypatch.setenv(CACHE_SIZE_VARIABLE, text)
    with pytest.raises(ConfigurationError, match=CACHE_SIZE_VARIABLE):
        get_cache_bytes()
