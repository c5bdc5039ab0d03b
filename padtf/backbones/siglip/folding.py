"""Converts SigLIP 2's checkpoint tensors to layer weights in NumPy, for both Keras and the export template."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import safetensors

from padtf.tflite.int8 import quantize_dense_kernel

VISION_PREFIX = "vision_model."
_QUERY_SCALE = 8.0  # The square root of an attention head's width.
_EMBEDDINGS = "vision_model.embeddings"
_POOLING = "vision_model.head.attention"
_POOLING_PROJECTIONS = (f"{_POOLING}.k_proj", f"{_POOLING}.v_proj")  # The checkpoint stores them in `in_proj_weight`.
_PROBE = "vision_model.head.probe"
# The name pattern of a dense layer, and the layer norm that precedes it. The first match applies.
_PRECEDING_NORMS = (
    (r"(.*)\.self_attn\.[qkv]_proj", r"\1.layer_norm1"),
    (r"(.*\.head)\.mlp\.fc1", r"\1.layernorm"),
    (r"(.*)\.mlp\.fc1", r"\1.layer_norm2"),
    (r"(.*)\.head\.attention\.[kv]_proj", r"\1.post_layernorm"),
    (r"(text_model)\.head", r"\1.final_layer_norm"),
)


def fold_layer_weights(read_tensor: Callable[[str], np.ndarray], layer_name: str) -> list[np.ndarray]:
    """Return the weights of `layer_name` in Keras order: [kernel, bias] for a dense layer, otherwise one array.

    The preceding layer norm's scale and offset, and the attention's query scale, are folded in.
    """

    def read_pooling_projection(projection: str) -> list[np.ndarray]:
        index = "qkv".index(projection)
        return [np.split(read_tensor(f"{_POOLING}.in_proj_{kind}"), 3)[index] for kind in ("weight", "bias")]

    if layer_name.endswith("position_embedding"):
        return [read_tensor(f"{layer_name}.weight")]
    if layer_name == _PROBE:
        weight, bias = read_pooling_projection("q")
        return [(weight @ read_tensor(layer_name).ravel() + bias) / _QUERY_SCALE]
    if layer_name in _POOLING_PROJECTIONS:
        weight, bias = read_pooling_projection(layer_name[len(_POOLING) + 1])
    else:
        weight, bias = read_tensor(f"{layer_name}.weight"), read_tensor(f"{layer_name}.bias")
    for pattern, replacement in _PRECEDING_NORMS:
        if match := re.fullmatch(pattern, layer_name):
            norm_name = match.expand(replacement)
            weight, bias = weight * read_tensor(f"{norm_name}.weight"), bias + weight @ read_tensor(f"{norm_name}.bias")
            break
    if layer_name.endswith("q_proj"):
        weight, bias = weight / _QUERY_SCALE, bias / _QUERY_SCALE
    return [weight.transpose(2, 3, 1, 0).reshape(-1, len(weight)) if weight.ndim == 4 else weight.T, bias]


def iter_quantized_tensors(checkpoint_path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the vision encoder's named tensors as an int8 TFLite file stores them, one layer in memory at a time."""
    with safetensors.safe_open(checkpoint_path, "np") as checkpoint:
        layer_names = [
            name.removesuffix(".weight")
            for name in checkpoint.keys()  # noqa: SIM118 (not iterable)
            if name.startswith(VISION_PREFIX)
            and name.endswith(".weight")
            and len(checkpoint.get_slice(name).get_shape()) > 1
        ]
        for layer_name in (*layer_names, *_POOLING_PROJECTIONS, _PROBE):
            *kernels, float_tensor = fold_layer_weights(checkpoint.get_tensor, layer_name)
            yield f"{layer_name}/bias" if kernels else layer_name, float_tensor
            for kernel in kernels:
                values, scales = quantize_dense_kernel(kernel.T)
                yield f"{layer_name}/kernel", values
                yield f"{layer_name}/scales", scales
        # The converter merges these two constants into one.
        (positions,) = fold_layer_weights(checkpoint.get_tensor, f"{_EMBEDDINGS}.position_embedding")
        _, patch_bias = fold_layer_weights(checkpoint.get_tensor, f"{_EMBEDDINGS}.patch_embedding")
        yield f"{_EMBEDDINGS}/bias", positions + patch_bias
