"""Aligned faces in sharded TFRecords. Only `beam`, `extract`, `loader`, `schema` and `writer` import TensorFlow."""
