"""Face presentation-attack detection. `padtf.load` loads a model; the commands are functions in `padtf.jobs`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from padtf.errors import (
    ArtifactError,
    ConfigurationError,
    DatasetError,
    DataWarning,
    DependencyError,
    DeploymentWarning,
    MediaError,
    PadError,
    PadWarning,
)
from padtf.version import __version__

if TYPE_CHECKING:
    from padtf.runtime.model import ExportedModel

__all__ = [
    "ArtifactError",
    "ConfigurationError",
    "DataWarning",
    "DatasetError",
    "DependencyError",
    "DeploymentWarning",
    "MediaError",
    "PadError",
    "PadWarning",
    "__version__",
    "load",
]

# On Linux, TensorFlow enables oneDNN only on CPUs with VNNI, BF16 or AMX instructions, but it is also faster with AVX2.
# TensorFlow reads the variable once, at import. Child processes must inherit the value that this process uses.
if sys.platform == "linux" and os.uname().machine == "x86_64" and "tensorflow" not in sys.modules:
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def load(export: str | Path | None = None, *, threads: int = 1, threshold: float | None = None) -> ExportedModel:
    """Load a model for inference. It needs no extra. The ready model downloads its weights on its first use.

    Args:
        export: An export directory, its model.tflite, or the name of a pretrained model. None selects "ready".
        threads: The number of LiteRT threads per inference.
        threshold: Overrides the model's frame and video thresholds. It must be in (0, 1].

    Returns:
        A thread-safe model with `predict`, `stream` and `start_session` methods.

    Raises:
        ConfigurationError: `threads` or `threshold` is out of range.
        ArtifactError: `export` is missing, corrupt or from a later release.
        DependencyError: A required package is missing, or the ready model's weights cannot be downloaded.
    """
    from padtf.extras import require_extras

    with require_extras():
        from padtf.model_loader import load_export

        return load_export(export, threads=threads, threshold=threshold)
