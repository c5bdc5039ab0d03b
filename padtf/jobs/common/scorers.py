"""A common interface through which `evaluate` scores a run or an export."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from padtf.errors import ArtifactError
from padtf.evaluation.score_files import read_scores
from padtf.evaluation.scores import Scores
from padtf.evaluation.storage import SplitScores
from padtf.export.scoring import DEV_VIDEOS_FILE, aggregate_video_scores, get_video_threshold_scores, score_export
from padtf.files.paths import AnyPath
from padtf.model_loader import is_pretrained_model_name, load_export
from padtf.pretrained.exports import get_export_directory
from padtf.records.dataset import Records
from padtf.records.shard_index import Entry
from padtf.records.source_files import SourceFiles
from padtf.records.splits import SUBJECT_OVERLAP_NOTE
from padtf.records.subset import Subset, build_frame_scores
from padtf.runs.run import DEV_SCORES_FILE, Run, find_runs
from padtf.runs.schema import get_dev_datasets
from padtf.runtime.model import METADATA_FILE, MODEL_FILE, ExportedModel

if TYPE_CHECKING:
    from padtf.recipes import base


class RunScorer:
    """Scores the views stored in the records with a run's model."""

    kind = "run"

    def __init__(self, run: Run) -> None:
        self.run, self.directory, self.provenance = run, run.directory, run.provenance
        self.thresholds: dict[str, float] = run.result["thresholds"]
        self.notes: list[str] = run.result["notes"]
        self.has_dev_threshold = not run.result.get("own_threshold")

    @functools.cached_property
    def _model(self) -> base.TrainedModel:
        from padtf.recipes import load_model

        return load_model(self.run)

    def score_subset(self, subset: Subset) -> SplitScores:
        """Return the run's stored dev scores, and its scores on `subset`."""
        from padtf.recipes.base import score_frames
        from padtf.records.loader import Loader

        self.run.require_geometry(subset.records.settings.geometry)
        subset.records.require_views(self._model.views)
        return SplitScores(
            (self.run.dev, build_frame_scores([subset], score_frames(self._model, Loader([subset]), "test")))
        )

    def compute_score_map(
        self, records: Records, entry: Entry, frame_index: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the image that the score map of frame `frame_index` covers, and the map if the model has one."""
        from padtf.recipes.base import has_scene_map

        batch = _read_frame_views(records, entry, frame_index, self._model.views)
        score_map = self._model.score(batch).get("map")
        image = (
            batch["scene"][0].numpy() if has_scene_map(self._model) else _read_face_view(records, entry, frame_index)
        )
        return image, None if score_map is None else score_map[0].numpy()

    def release_model(self) -> None:
        """Drop the loaded model, so that memory does not grow with the number of folds and seeds."""
        vars(self).pop("_model", None)


class ExportScorer:
    """Scores the source frames with an export, including its failures to acquire and its video aggregation."""

    kind = "export"

    def __init__(self, directory: AnyPath, model: ExportedModel) -> None:
        self.directory, self._model = directory, model
        self.provenance = self._model.info["provenance"]
        thresholds = self._model.info["thresholds"]
        self.thresholds = {"frame": thresholds["frame"], "video": thresholds["video"]}
        self.notes = [] if self.provenance["split_by_subject"] else [f"The training data {SUBJECT_OVERLAP_NOTE}"]
        self.has_dev_threshold = "threshold_from" not in self._model.info
        if threshold_note := self._model.info.get("threshold_from"):
            self.notes.append(threshold_note)

    def score_subset(self, subset: Subset) -> SplitScores:
        """Return the export's stored dev scores, and its scores on `subset`."""
        dev = (
            read_scores(self.directory / DEV_SCORES_FILE)
            if get_dev_datasets(self.provenance)
            else Scores.from_columns([], [])
        )
        test = score_export(self._model, [subset], "test")
        if test.videos is None:
            return SplitScores((dev, test.frames))
        dev_videos_path = self.directory / DEV_VIDEOS_FILE  # format version 1 has none
        videos = (
            read_scores(dev_videos_path)
            if dev_videos_path.exists()
            else aggregate_video_scores(dev, self._model.clip_frames)
        )
        return SplitScores((dev, test.frames), (get_video_threshold_scores(dev, videos), test.videos))

    def compute_score_map(
        self, records: Records, entry: Entry, frame_index: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the image that the score map of frame `frame_index` covers, and the map if the model has one."""
        frames = SourceFiles(entry.sample, records.settings).read_frames()
        rgb, left = next((rgb, left) for index, rgb, left, _ in frames if index == frame_index)
        result = self._model.predict_frame(rgb, left)
        if result.map_box is None:
            return _read_face_view(records, entry, frame_index), result.map
        x1, y1, x2, y2 = map(round, result.map_box)
        return rgb[y1:y2, x1:x2], result.map

    def release_model(self) -> None:
        """Do nothing: an export is a single model."""


Scorer = RunScorer | ExportScorer


def open_scorers(path: AnyPath) -> list[Scorer]:
    """Return one scorer for a pretrained model, an export or a run at `path`, or one per fold of a run."""
    if is_pretrained_model_name(path):
        return [ExportScorer(get_export_directory(str(path)), load_export(str(path)))]
    directory = path.parent if path.name == MODEL_FILE else path
    if (directory / METADATA_FILE).exists():
        return [ExportScorer(directory, ExportedModel(directory))]
    if runs := find_runs(path):
        return [RunScorer(run) for run in runs]
    raise ArtifactError(f"{path} is neither a run nor a complete export directory")


def _read_face_view(records: Records, entry: Entry, frame_index: int) -> np.ndarray:
    return _read_frame_views(records, entry, frame_index, ("face",))["face"][0].numpy()


def _read_frame_views(records: Records, entry: Entry, frame_index: int, views: tuple[str, ...]) -> dict[str, Any]:
    """Return a batch of size 1 with the stored `views` of frame `frame_index` of `entry`."""
    from padtf.records.loader import Loader

    frame_entry = replace(entry, frames=tuple(frame for frame in entry.frames if frame.frame_index == frame_index))
    return next(Loader([Subset(records, [frame_entry])]).batches(views))
