"""The ready model: SigLIP 2 on the whole frame, with a linear head from prompts and simulated attacks."""
