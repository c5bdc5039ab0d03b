"""The schema of the metadata in model.tflite and model.json."""

from __future__ import annotations

from typing import Annotated, Any, NotRequired, TypedDict

from msgspec import Meta

from padtf.files.versioned_json import VersionedFormat
from padtf.runs.schema import Provenance
from padtf.runtime.aggregation import MIN_CLIP_FRAMES

EXPORT_FORMAT = VersionedFormat("padtf-export", 2)


class Thresholds(TypedDict):
    """The decision thresholds for one frame, and for a video or a stream."""

    frame: float
    video: float


class ExportCheck(TypedDict):
    """A comparison of the export's predictions on the dev split with those of its run."""

    frames: int
    changed_verdicts: int
    refused_for_quality: int
    largest_score_difference: float


class Metadata(TypedDict):
    """Export metadata. Format version 1 has none of the `NotRequired` keys."""

    version: int
    thresholds: Thresholds
    clip_frames: NotRequired[Annotated[int, Meta(ge=MIN_CLIP_FRAMES)]]
    target_apcer: float | None
    target_bpcer: NotRequired[float]
    refuses_close_ups: NotRequired[bool]
    frame: NotRequired[Annotated[list[int], Meta(min_length=2, max_length=2)]]  # a static export's width and height
    precision: str
    warning: str | None
    notices: NotRequired[list[str]]
    verdicts: list[str]
    reasons: list[str | None]
    geometry: dict[str, Any]
    trained_on: NotRequired[list[str]]
    thresholds_from: NotRequired[list[str]]
    threshold_from: NotRequired[
        str
    ]  # text for reports; absent if the thresholds were fitted on the export's dev scores
    provenance: Provenance
    versions: dict[str, str]
    check: NotRequired[ExportCheck]  # only in model.json, because it is measured on the final model.tflite
