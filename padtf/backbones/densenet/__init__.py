"""DenseNet up to its second transition, at stride 16, and its faster training pass for CPUs."""
