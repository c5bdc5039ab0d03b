"""The training loop, the optimizer step, distribution strategies, fold planning and the input pipeline."""
