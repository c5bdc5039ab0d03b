"""The names under which a run stores a network's weights."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import keras
import numpy as np

from padtf.errors import ArtifactError


def iter_named_variables(model: keras.Model, prefix: str = "") -> Iterator[tuple[str, keras.Variable]]:
    """Yield each variable with its path of layer names, which is the same for every build of the network."""
    sublayer_variable_ids = {id(variable) for layer in model.layers for variable in layer.weights}
    yield from _name_variables(
        [variable for variable in model.weights if id(variable) not in sublayer_variable_ids], prefix
    )
    for name, layer in zip(_iter_stable_names(model.layers), model.layers, strict=True):
        if isinstance(layer, keras.Model):
            yield from iter_named_variables(layer, f"{prefix}{name}/")
        else:
            yield from _name_variables(layer.weights, f"{prefix}{name}/")


def assign_weights(model: keras.Model, weights: Mapping[str, np.ndarray]) -> None:
    """Assign `weights` to the variables of `model` by name. Raise ArtifactError if one is missing or mismatched."""
    for name, variable in iter_named_variables(model):
        if name not in weights:
            raise ArtifactError(f"the run's weights do not fit the recipe: tensor {name!r} is missing")
        if weights[name].shape != tuple(variable.shape):
            raise ArtifactError(
                f"the run's weights do not fit the recipe: tensor {name!r} has shape {weights[name].shape}, "
                f"expected {tuple(variable.shape)}"
            )
        variable.assign(weights[name])


def _name_variables(variables: list[keras.Variable], prefix: str) -> Iterator[tuple[str, keras.Variable]]:
    return zip((prefix + name for name in _iter_stable_names(variables)), variables, strict=True)


def _iter_stable_names(items: Iterable[keras.Layer | keras.Variable]) -> Iterator[str]:
    """Yield a name for each of `items` that does not depend on what the process has built before.

    Keras's default names end in a global counter (`conv2d_7`), which is replaced by a counter within `items`. That
    also distinguishes the several `kernel` variables of an attention layer.
    """
    counts = Counter[str]()
    for item in items:
        stem = re.sub(r"_\d+$", "", item.name)
        name = stem if stem.replace("_", "") == type(item).__name__.lower().replace("_", "") else item.name
        counts[name] += 1
        yield name if counts[name] == 1 else f"{name}#{counts[name]}"
