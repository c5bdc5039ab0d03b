"""The expected values are those of transformers 5.27 on PyTorch, for the same checkpoint."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from padtf.backbones.siglip.backbone import SIGLIP, SiglipBackbone
from padtf.backbones.siglip.checkpoint import get_full_checkpoint_path
from padtf.backbones.siglip.encoders import SiglipConfig
from padtf.jobs.train import train
from padtf.recipes.ready.image_encoder import get_image_encoder
from padtf.runtime.interpreter import InterpreterPool
from padtf.tflite.convert import convert_to_tflite
from padtf.tflite.freeze import LargeDense, freeze_model
from tools.ready_head.prompts import embed_texts, tokenize_texts


@pytest.mark.slow
def test_vision_encoder_matches_transformers():
    y, x, channel = np.indices((224, 224, 3))
    waves = np.round(127.5 + 127 * np.sin(x / (5 + 3 * channel) + (y / 40) ** 2)).astype(np.float32)
    expected = [0.01223, -0.04401, -0.00324, 0.00336, -0.06861, -0.03659, 0.01446, 0.00255]
    np.testing.assert_allclose(get_image_encoder().serve(waves[None])["embeddings"][0, 0, ::96], expected, atol=3e-5)


@pytest.mark.slow
def test_text_encoder_matches_transformers():
    assert tokenize_texts(["A photo of a screen"])[0, :8].tolist() == [235250, 2686, 576, 476, 5299, 1, 0, 0]
    expected = [0.01502, 0.02364, 0.01496, -0.01846, -0.02709, 0.01323, 0.02549, 0.02691]
    embedding = embed_texts(["a photo of a screen"], get_full_checkpoint_path())[0]
    np.testing.assert_allclose(embedding[::96], expected, atol=3e-5)


@pytest.mark.slow
def test_train_updates_only_last_encoder_layers(records, monkeypatch):
    monkeypatch.setattr(SIGLIP, "features", SiglipBackbone(SiglipConfig(layers=3)).features)
    # The head starts at zero, so the encoder has no gradient until the second step.
    (run,) = train("sim", records=records.directory, backbone="siglip", steps=2, batch=2)
    pixels = keras.Input((224, 224, 3))
    pretrained = keras.Model(pixels, SIGLIP.features(pixels))
    SIGLIP.load(pretrained, None)
    names = [f"vision_model.encoder.layers.{n}.mlp.fc1" for n in range(3)]
    is_updated = [
        np.any(run.load_weights()[f"trunk/{name}/kernel"] != pretrained.get_layer(name).kernel.numpy())
        for name in names
    ]
    assert is_updated == [False, True, True]


def build_dense_network(preprocess):
    inputs = keras.Input((4, 64), batch_size=1)
    network = keras.Model(inputs, LargeDense(8)(keras.layers.ReLU()(LargeDense(32)(preprocess(inputs)))))

    def build_module():
        module, function = tf.Module(), freeze_model(network)
        module.serve = tf.function(lambda x: {"y": function(x)}, [tf.TensorSpec([1, 4, 64], name="x")])
        return module

    return network, build_module


@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-5), (True, 0.05)])
def test_convert_to_tflite_restores_placeholder_kernels(int8, tolerance):
    network, build_module = build_dense_network(lambda x: x)
    x = np.random.default_rng(0).normal(size=(1, 4, 64)).astype(np.float32)
    content = convert_to_tflite(build_module, int8=int8, saved_model=Path("saved"))
    np.testing.assert_allclose(InterpreterPool(content).run({"x": x})["y"], network(x), atol=tolerance)
    saved = tf.saved_model.load("saved")
    np.testing.assert_allclose(saved.serve(x)["y"], network(x), atol=1e-5)


def test_convert_to_tflite_detects_constant_folded_into_placeholder():
    _, build_module = build_dense_network(lambda x: x * np.linspace(1, 2, 64, dtype=np.float32))
    with pytest.raises(RuntimeError, match="changed 1 placeholders"):
        convert_to_tflite(build_module)
