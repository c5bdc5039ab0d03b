"""Face detection and alignment as one TensorFlow graph of TFLite built-in ops."""
