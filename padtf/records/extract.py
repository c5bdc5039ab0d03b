"""Converts one sample to serialized records."""

from __future__ import annotations

from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from padtf.datasets.base import Sample
from padtf.errors import PadError
from padtf.face.detector import count_faces_in_pair
from padtf.records.manifest import RecordSettings, UnreadableSample
from padtf.records.schema import encode_example
from padtf.records.shard_index import Entry, StoredFrame
from padtf.records.source_files import SourceFiles
from padtf.runtime.interpreter import FrameInterpreter

STEREO_CROP_SCALE = 1.5  # half side / landmark spread: about two eye distances, which covers the matched region
AlignerOutput = dict[str, np.ndarray]


class ExtractionResult(NamedTuple):
    entry: Entry
    records: list[bytes]
    error_message: str = ""  # empty if the file was readable

    def to_unreadable_sample(self) -> UnreadableSample:
        return {"sample": asdict(self.entry.sample), "reason": self.error_message}


def extract_records(sample: Sample, settings: RecordSettings, aligner: FrameInterpreter) -> ExtractionResult:
    """Align and encode the sampled frames of `sample`. A `PadError` is returned as `error_message`."""
    source = SourceFiles(sample, settings)
    signature, size, frames, records = source.get_file_signature(), (0, 0), [], []
    try:
        for frame_index, rgb, left, is_extra in source.read_frames():
            detection, size = aligner(rgb), (rgb.shape[1], rgb.shape[0])
            if left is not None:
                detection = _add_stereo_crops(detection, rgb, aligner(left), left)
            frames.append(StoredFrame(frame_index, int(detection["faces"]), is_extra, 0))
            records.append(encode_example(sample, frame_index, size, detection, settings.geometry.rig))
    except PadError as error:
        return ExtractionResult(Entry(sample), [], str(error))
    return ExtractionResult(Entry(sample, source.compute_digest(), signature, size, tuple(frames)), records)


def _add_stereo_crops(
    detection: AlignerOutput, right: np.ndarray, left_detection: AlignerOutput, left: np.ndarray
) -> AlignerOutput:
    """Add each camera's unwarped crop to `detection`, if both cameras detect a face."""
    result = detection | {"faces": count_faces_in_pair(left_detection["faces"], detection["faces"]).numpy()}
    if not result["faces"]:
        return result
    for camera, rgb, landmarks in (
        ("left", left, left_detection["landmarks"]),
        ("right", right, detection["landmarks"]),
    ):
        center = landmarks.mean(0).clip(0, np.array(rgb.shape[1::-1]) - 1)
        half_side = STEREO_CROP_SCALE * np.linalg.norm(landmarks - landmarks.mean(0)) + 2
        (x1, y1), (x2, y2) = (center - half_side).clip(0).astype(int), (center + half_side).astype(int)
        result |= {camera: rgb[y1:y2, x1:x2], f"{camera}_offset": np.array([x1, y1]), f"{camera}_landmarks": landmarks}
    return result
