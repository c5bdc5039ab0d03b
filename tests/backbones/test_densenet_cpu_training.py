"""DenseNet's training pass for CPUs, against TensorFlow's convolution and the Keras layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from padtf.backbones.base import trunk
from padtf.backbones.densenet.winograd import convolve_tiles, pool_tiles, split_into_tiles


def assert_close_to_scale(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("shape", [(3, 8, 12, 5), (3, 56, 56, 2)], ids=["one group", "three groups"])
def test_tiled_operations_match_tensorflow(shape):
    rng = np.random.default_rng(0)
    images, kernel = rng.standard_normal(shape, np.float32), rng.standard_normal((3, 3, shape[-1], 2), np.float32)
    tiles = split_into_tiles(tf.constant(images))
    expected = split_into_tiles(tf.nn.conv2d(images, kernel, 1, "SAME"))
    assert_close_to_scale(convolve_tiles(tiles, tf.constant(kernel)), expected, 1e-5)
    assert_close_to_scale(pool_tiles(tiles), tf.nn.avg_pool2d(images, 2, 2, "VALID"), 1e-6)


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr("padtf.backbones.densenet.backbone.BLOCK_LAYER_COUNTS", (2, 1))
    keras.utils.set_random_seed(0)
    model, rng = trunk("densenet121"), np.random.default_rng(0)
    for variable in model.trainable_variables:
        if variable.ndim == 1:  # the default gamma of 1 and beta of 0 would hide errors
            variable.assign(rng.standard_normal(variable.shape))
    return model


def run_training_pass(model, pixel_shape, *, is_training_on_cpu):
    """Return the features, the gradients and the updated moving statistics. The model's weights are restored."""
    rng, initial_weights = np.random.default_rng(1), model.get_weights()
    model.is_training_on_cpu = is_training_on_cpu
    with tf.GradientTape() as tape:
        features = model(tf.constant(rng.uniform(0, 255, pixel_shape), tf.float32), training=True)
        loss = tf.reduce_sum(features * rng.standard_normal(features.shape, np.float32))
    results = [features, *tape.gradient(loss, model.trainable_variables), *model.non_trainable_variables]
    results = [result.numpy() for result in results]
    model.set_weights(initial_weights)
    return results


def test_cpu_training_pass_matches_keras_layers(model):
    actual, expected = (run_training_pass(model, (2, 32, 64, 3), is_training_on_cpu=flag) for flag in (True, False))
    assert not np.array_equal(actual[0], expected[0]), "both results are from the same implementation"
    for actual_value, expected_value in zip(actual, expected, strict=True):
        assert_close_to_scale(actual_value, expected_value, 1e-4)


@pytest.mark.parametrize("reason", ["size", "freeze_statistics", "trainable"])
def test_unsupported_configuration_uses_keras_layers(model, reason):
    norm = model.get_layer("features.denseblock1.denselayer2.norm1")
    norm.freeze_statistics, norm.trainable = reason == "freeze_statistics", reason != "trainable"
    pixel_shape = (2, 32, 48 if reason == "size" else 32, 3)
    actual, expected = (run_training_pass(model, pixel_shape, is_training_on_cpu=flag) for flag in (True, False))
    for actual_value, expected_value in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_value, expected_value)
