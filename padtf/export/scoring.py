"""Scores an export as it is deployed: the TFLite file, on the source files. Does not import TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from padtf.errors import ArtifactError, DatasetError
from padtf.evaluation.scores import Scores
from padtf.logging_utils import track_progress
from padtf.media.discovery import is_video
from padtf.media.sampling import Sampling
from padtf.parallel import ordered_map
from padtf.records.shard_index import Entry
from padtf.records.source_files import SourceFiles
from padtf.records.subset import Subset, build_frame_scores
from padtf.runtime.aggregation import aggregate_video_results
from padtf.runtime.model import ExportedModel
from padtf.runtime.results import Result

DEV_VIDEOS_FILE = "scores-dev-videos.csv"


class ExportScores(NamedTuple):
    """An export's predictions on a split."""

    frames: Scores  # one row for each frame in the records
    verdicts: np.ndarray  # one for each row of `frames`
    videos: Scores | None  # aggregated as `predict` does. None if the split has only single images.


def score_export(model: ExportedModel, subsets: Sequence[Subset], description: str) -> ExportScores:
    """Run `model` on the source files of `subsets`. `description` labels the progress bar."""
    if model.geometry.rig and any(subset.records.settings.geometry.rig != model.geometry.rig for subset in subsets):
        raise ArtifactError("these records were not made with the export's rig: run `padtf prepare` with that --rig")
    entries = [(subset, entry) for subset in subsets for entry in subset.entries]
    predictions = ordered_map(lambda pair: _predict_entry(model, *pair), entries)
    progress = track_progress(predictions, description, total=len(entries), unit="file")
    frame_results, video_results = zip(*(row for rows in progress for row in rows), strict=True)
    frames = build_frame_scores(subsets, _extract_scores(frame_results), all_frames=True)
    videos = _build_video_scores(frames, frame_results, video_results, model.clip_frames)
    return ExportScores(frames, np.array([result.verdict for result in frame_results]), videos)


def aggregate_video_scores(frames: Scores, clip_frames: int) -> Scores | None:
    """Apply the video aggregation rule to stored frame scores. Returns None if there are only single images."""
    frame_results = [Result("", None if np.isnan(score) else score, 0) for score in frames.score.tolist()]
    return _build_video_scores(frames, frame_results, [None] * len(frames), clip_frames)


def get_video_threshold_scores(frames: Scores, videos: Scores | None) -> Scores:
    """Return the scores to fit the video threshold on: `videos`, or `frames` if a class has no video score."""
    return frames if videos is None or _get_class_presence(videos) != _get_class_presence(frames) else videos


def _predict_entry(model: ExportedModel, subset: Subset, entry: Entry) -> list[tuple[Result, Result | None]]:
    """Return (frame result, video result) for each frame of `entry`. The video result is None for an image."""
    if not entry.frames:
        return [(Result("error", None, 0), None)]
    source = SourceFiles(entry.sample, subset.records.settings)
    if not all(path.is_file() for path in source.files) or source.compute_digest() != entry.digest:
        raise DatasetError(
            f"{source.files[0]} is missing or has changed since `padtf prepare`: an export is scored on source files"
        )
    path, left_path = source.files[0], source.files[1] if len(source.files) > 1 else None
    video_result: Result | None = None
    if is_video(path):
        video_result, frame_results = model.predict_video(path, left_path)
        video_result = _drop_arrays(video_result)
    else:
        frame_results = model.predict_sampled_frames(path, left_path)
    frame_indices = [frame.frame_index for frame in subset.get_frames(entry)]
    if missing_indices := set(frame_indices) - frame_results.keys():
        frame_results |= {
            index: model.predict_frame(rgb, left_rgb)
            for index, rgb, left_rgb, _ in source.read_frames()
            if index in missing_indices
        }
    return [(_drop_arrays(frame_results[index]), video_result) for index in frame_indices]


def _drop_arrays(result: Result) -> Result:
    return replace(result, map=None, landmarks=None)


def _get_class_presence(scores: Scores) -> list[bool]:
    return [len(class_scores) > 0 for class_scores in scores.split_by_class()]


def _build_video_scores(
    frames: Scores, frame_results: Sequence[Result], video_results: Sequence[Result | None], clip_frames: int
) -> Scores | None:
    """Return one row for each video. An image sequence is sampled and aggregated as a video file would be."""
    first_rows, video_indices = frames.get_video_indices()
    if len(first_rows) == len(frames) and all(result is None for result in video_results):
        return None

    def aggregate_rows(rows: np.ndarray) -> Result:
        if (video_result := video_results[rows[0]]) is not None:
            return video_result
        sampled_results = [frame_results[row] for row in rows[Sampling(clip_frames).select_indices(len(rows), 0)]]
        return aggregate_video_results(sampled_results, 0) if len(rows) > 1 else sampled_results[0]

    boundaries = np.cumsum(np.bincount(video_indices))[:-1]
    rows_by_video = np.split(np.argsort(video_indices, kind="stable"), boundaries)
    return replace(frames[first_rows], score=_extract_scores([aggregate_rows(rows) for rows in rows_by_video]))


def _extract_scores(results: Sequence[Result]) -> np.ndarray:
    return np.array([np.nan if result.score is None else result.score for result in results])
