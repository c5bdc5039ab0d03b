"""The JSON record for one input, which `predict --json` prints and the server returns."""

from __future__ import annotations

from typing import Any

from padtf.runtime.model import ExportedModel
from padtf.runtime.results import Result

PredictionRecord = dict[str, Any]


def make_prediction_record(model: ExportedModel, name: str, result: Result) -> PredictionRecord:
    """Return `result` as a dict, with `name` as its `path` and with the model's warning, if any."""
    warning = model.info["warning"]
    return {"path": name, **result.to_dict(), **({"warning": warning} if warning else {})}


def make_error_record(model: ExportedModel, name: str, reason: str) -> PredictionRecord:
    """Return a record with the verdict `error`, for an input that could not be processed."""
    return make_prediction_record(model, name, Result("error", None, model.info["thresholds"]["frame"], reason=reason))
