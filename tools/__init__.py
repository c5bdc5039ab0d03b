"""Scripts that build the pretrained weights and the manual's images. They are not part of the package."""
