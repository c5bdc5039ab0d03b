"""The pretrained model `ready-small`: its network, its run and its export. tools/ready_small trains it."""

from __future__ import annotations

BACKBONE = "mobilenet-10"
INPUT_SIZE = 112  # of the scene, in pixels
# Added to the logits of the network's heads at inference. Selected on real frames: see docs/results.md.
HEAD_OFFSETS = (0.1, 2.0, 0.25)
# Added to the recapture head's logit in landscape frames. Those come from webcams, whose haze resembles a recapture.
LANDSCAPE_OFFSET = 2.0
