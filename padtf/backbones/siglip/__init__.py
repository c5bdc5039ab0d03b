"""SigLIP 2: its image and text encoders, its checkpoint, and the image encoder as a backbone."""
