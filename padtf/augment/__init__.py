"""Data augmentation: patch stitching, photometric changes, scene compositing and simulated recapture."""
