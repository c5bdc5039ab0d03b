"""Freezes Keras models, converts them to TFLite, and quantizes them."""
