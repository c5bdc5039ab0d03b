"""Inference on an exported model with LiteRT, without TensorFlow."""
