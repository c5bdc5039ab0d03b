"""The exports of the pretrained models, without TensorFlow. `python -m tools.build_templates` generates data/."""
