"""When training scores dev, and the model that scores it."""

from itertools import pairwise

import keras
import numpy as np
import pytest

from padtf.geometry import Geometry
from padtf.recipes import configure_recipe
from padtf.recipes.network import NetworkModel, UnfrozenNetworkModel
from padtf.training.loop import MIN_EXAMPLES_PER_DEV_FRAME, Schedule


@pytest.mark.parametrize(
    ("dev_frame_count", "expected"),
    [(0, {20, 40, 60, 80, 100}), (100, {20, 40, 60, 80, 100}), (200, {40, 100}), (10_000, {100})],
)
def test_validation_steps_depend_on_dev_size(dev_frame_count, expected):
    assert Schedule(100, 32, 20).get_validation_steps(dev_frame_count) == expected


@pytest.mark.parametrize("dev_frame_count", [1, 320, 1747, 4000])
def test_default_schedule_trains_enough_between_validations(dev_frame_count):
    schedule = configure_recipe("patch-shuffle").plan_schedule(1000)
    steps = sorted(schedule.get_validation_steps(dev_frame_count))
    assert steps[-1] == schedule.steps
    for start, end in pairwise([0, *steps]):
        assert (end - start) * schedule.batch >= MIN_EXAMPLES_PER_DEV_FRAME * dev_frame_count


def test_unfrozen_model_follows_weights_without_retracing():
    recipe, rng = configure_recipe("patch-shuffle"), np.random.default_rng(0)
    face = keras.Input((224, 224, 3))
    features = keras.layers.BatchNormalization()(keras.layers.Conv2D(1, 1, strides=16)(face))
    network = keras.Model({"face": face}, {"map": features[..., 0]})
    batch = {"face": rng.integers(0, 8, (2, 224, 224, 3), np.uint8)}
    model = UnfrozenNetworkModel(recipe, network, Geometry())
    for _ in range(2):
        network.set_weights([rng.uniform(0.1, 0.3, weight.shape) for weight in network.weights])
        expected = NetworkModel(recipe, network, Geometry()).score(batch)["map"]
        np.testing.assert_allclose(model.score(batch)["map"], expected, atol=1e-6)
    assert model._forward.experimental_get_tracing_count() == 1
