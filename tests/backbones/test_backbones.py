from pathlib import Path

import keras
import numpy as np
import pytest
import safetensors.numpy

from padtf.backbones import BACKBONES
from padtf.backbones.base import Backbone, trunk
from padtf.backbones.layers import BatchNorm
from padtf.errors import ArtifactError, ConfigurationError, DependencyError
from padtf.geometry import Geometry
from padtf.recipes import configure_recipe

FEATURE_INDICES = [(0, 0, 0), (0, 13, 7), (6, 7, 40), (13, 0, 63), (13, 13, 79)]
# The features at FEATURE_INDICES from torchvision's DenseNet-121 and timm's MobileNetV3, on PyTorch 2.13.
PYTORCH_FEATURES = {
    "densenet121": [0.0991, -0.1739, -0.002, 0.091, -0.1611],
    "mobilenet": [-0.0399, 9.3123, 9.4839, 0.9171, -14.9648],
}


@pytest.mark.parametrize("backbone", PYTORCH_FEATURES)
@pytest.mark.slow
def test_pretrained_features_match_pytorch(backbone):
    y, x, channel = np.indices((224, 224, 3))
    model = trunk(backbone)
    model.load_pretrained()
    features = model(((x * 7 + y * 13 + channel * 71 + x * y // 9) % 256).astype(np.float32)[None])[0].numpy()
    assert [features[index] for index in FEATURE_INDICES] == pytest.approx(PYTORCH_FEATURES[backbone], abs=1e-3)


def test_patch_shuffle_network_has_paper_parameter_count():
    network = configure_recipe("patch-shuffle").build(Geometry())
    assert (network.count_params(), network.output["map"].shape) == (1_445_185, (None, 14, 14))


@pytest.mark.slow
def test_densenet161_loads_torchvision_names_and_shapes():
    shapes, channels = {"features.conv0.weight": (96, 3, 7, 7)}, 96

    def add_norm_shapes(name, width):
        shapes.update(
            {f"features.{name}.{variable}": (width,) for variable in ("weight", "bias", "running_mean", "running_var")}
        )

    add_norm_shapes("norm0", 96)
    for block, layers in ((1, 6), (2, 12)):
        for name in (f"denseblock{block}.denselayer{n + 1}" for n in range(layers)):
            add_norm_shapes(f"{name}.norm1", channels)
            add_norm_shapes(f"{name}.norm2", 192)
            shapes[f"features.{name}.conv1.weight"] = (192, channels, 1, 1)
            shapes[f"features.{name}.conv2.weight"] = (48, 192, 3, 3)
            channels += 48
        add_norm_shapes(f"transition{block}.norm", channels)
        shapes[f"features.transition{block}.conv.weight"] = (channels // 2, channels, 1, 1)
        channels //= 2
    rng = np.random.default_rng(0)
    tensors = {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
    safetensors.numpy.save_file(tensors, "161.safetensors")
    model = trunk("densenet161")
    model.load_pretrained(Path("161.safetensors"))
    assert (model.output.shape[-1], model.count_params()) == (384, 3_221_088)  # counted in torchvision
    name = "features.denseblock2.denselayer12.conv2"
    assert model.get_layer(name).kernel[2, 0, 5, 7] == tensors[f"{name}.weight"][7, 5, 2, 0]
    with pytest.raises(ArtifactError, match="does not match this backbone"):
        trunk("densenet121").load_pretrained(Path("161.safetensors"))


def test_load_pretrained_raises_on_failed_download(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(DependencyError, match="--weights"):
        trunk("mobilenet-short").load_pretrained()


def test_fused_batch_norm_matches_keras():
    x = np.random.default_rng(0).normal(3, 2, (8, 16, 16, 4)).astype(np.float32)
    fused, reference = BatchNorm("norm"), keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
    for training in (True, False):
        np.testing.assert_allclose(fused(x, training=training), reference(x, training=training), rtol=1e-3, atol=1e-4)


class StridedBackbone(Backbone):
    def __init__(self, stride, side=None):
        self.stride, self.side = stride, side

    def features(self, pixels):
        return keras.layers.Conv2D(4, self.stride, strides=self.stride)(pixels)


def test_trunk_rejects_incompatible_backbone(monkeypatch):
    monkeypatch.setattr(BACKBONES, "_added", {})
    BACKBONES.add("coarse", StridedBackbone(32))
    BACKBONES.add("mobilenet-fixed", StridedBackbone(16, side=224))
    with pytest.raises(ConfigurationError, match="expected 14x14 features"):
        trunk("coarse")
    with pytest.raises(ConfigurationError, match="requires 224 px inputs, got 112"):
        configure_recipe("mobile", backbone="mobilenet-fixed").build(Geometry())
    with pytest.raises(ConfigurationError, match="takes no --weights"):
        trunk("mobilenet-fixed").load_pretrained(Path("any"))
