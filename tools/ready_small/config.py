"""The hyperparameters of `ready-small`."""

from __future__ import annotations

from dataclasses import dataclass

from padtf.recipes.ready_small import BACKBONE, INPUT_SIZE


@dataclass(frozen=True)
class Config:
    seed: int = 0
    shard_count: int = 100
    backbone: str = BACKBONE
    scene_size: int = INPUT_SIZE
    freeze_early: bool = True
    cycle_count: int = 1  # of the learning rate. A finished run can be resumed with more cycles.
    epochs_per_cycle: int = 40
    steps_per_epoch: int = 50
    batch_size: int = 32
    learning_rate: float = 1e-3
    max_crop: float = 0.1  # as a fraction of each side
    color_jitter: float = 1.0
    tone_epochs: int = 10
    tone_weight_decay: float = 0.1
