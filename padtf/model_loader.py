"""Loads an export by path, or a pretrained model by name."""

from __future__ import annotations

from pathlib import Path

from padtf.files.paths import require_local_path
from padtf.media.sources import require_path
from padtf.pretrained.exports import load_pretrained_model
from padtf.runs.ready import READY_NAME, is_pretrained_run_name
from padtf.runtime.model import MODEL_FILE, ExportedModel, validate_threshold


def load_export(model: str | Path | None, *, threads: int = 1, threshold: float | None = None) -> ExportedModel:
    """Load `model`: an export directory, its model.tflite, or the name of a pretrained model. None selects `ready`."""
    validate_threshold(threshold)
    if model is None or is_pretrained_model_name(model):
        return load_pretrained_model(str(model or READY_NAME), threads, threshold)
    require_path(model)
    return ExportedModel(require_local_path(model, "--model"), threads, threshold)


def is_pretrained_model_name(model: object) -> bool:
    """Return whether `model` names a pretrained model. A local run or export with the same name takes precedence."""
    return is_pretrained_run_name(str(model)) and not Path(str(model), MODEL_FILE).exists()
