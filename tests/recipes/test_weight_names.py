import keras
import numpy as np

from padtf.recipes.weight_names import assign_weights, iter_named_variables


class ScaledDense(keras.Model):
    def __init__(self):
        super().__init__()
        self.gain, self.inner = self.add_weight((4,), "random_normal"), keras.layers.Dense(4)

    def call(self, x):
        return self.gain * self.inner(x)


def build_network():
    """Build a model in which every layer has Keras's default name."""
    x = keras.Input((3, 4))
    y = keras.Sequential([keras.layers.Dense(4), keras.layers.Dense(4)])(x)
    return keras.Model(x, ScaledDense()(keras.layers.MultiHeadAttention(2, 2)(y, y)))


def test_assign_weights_restores_unnamed_nested_and_composite_layers():
    first, second, x = build_network(), build_network(), np.random.default_rng(0).normal(size=(2, 3, 4))
    weights = {name: variable.numpy() for name, variable in iter_named_variables(first)}
    assert len(weights) == len(first.weights)
    assert not np.allclose(first(x), second(x))
    assign_weights(second, weights)
    np.testing.assert_array_equal(first(x), second(x))
