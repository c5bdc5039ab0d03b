"""Decides whether an export keeps its run's thresholds or refits them, and which scores and floors a refit uses."""

from __future__ import annotations

from typing import NamedTuple

from padtf.evaluation.scores import Scores
from padtf.evaluation.thresholds import (
    apply_floor,
    require_enough_attacks,
    require_enough_bona_fide,
    round_up_to_float32,
    select_float32_thresholds,
    select_threshold,
)
from padtf.export.scoring import aggregate_video_scores, get_video_threshold_scores
from padtf.runs.run import TRAINED_ON_DEV_NOTE, Run
from padtf.runs.threshold_floor import compute_refit_floors, get_inherited_floors
from padtf.runtime.metadata import Thresholds


class ErrorRateTarget(NamedTuple):
    """The error rate to meet on dev. If both fields are None, the thresholds are at the EER."""

    apcer: float | None = None
    bpcer: float | None = None

    @classmethod
    def from_run(cls, run: Run) -> ErrorRateTarget:
        """Return the target that `run` was trained with."""
        return cls(bpcer=run.settings.get("target_bpcer"))

    @property
    def is_set(self) -> bool:
        return self.apcer is not None or self.bpcer is not None

    def require_resolvable(self, dev: Scores) -> None:
        """Raise DatasetError if `dev` has too few samples to resolve this error rate."""
        if self.apcer is not None:
            require_enough_attacks(dev, self.apcer)
        if self.bpcer is not None:
            require_enough_bona_fide(dev, self.bpcer)

    def get_floors(self, run: Run) -> dict[str, float]:
        """Return the lower bounds that apply if dev has too few attacks. A target other than `run`'s is a refit."""
        is_refit = self != self.from_run(run)
        return round_up_to_float32(compute_refit_floors(run) if is_refit else get_inherited_floors(run))

    def select_thresholds(self, frames: Scores, videos: Scores | None) -> Thresholds:
        """Select float32 thresholds on the frame and video scores of dev, without floors."""
        video_scores = get_video_threshold_scores(frames, videos)
        thresholds = select_float32_thresholds(frames, self.apcer, video_scores, target_bpcer=self.bpcer)
        return {"frame": thresholds["frame"], "video": thresholds["video"]}

    def fit_bounded_thresholds(self, run: Run, frames: Scores, videos: Scores | None) -> Thresholds:
        """Select thresholds, and apply `get_floors(run)` to each unit whose scores have too few attacks."""
        thresholds, floors = self.select_thresholds(frames, videos), self.get_floors(run)
        video_scores = get_video_threshold_scores(frames, videos)
        return {
            "frame": apply_floor(thresholds["frame"], floors.get("frame", 0.0), frames),
            "video": apply_floor(thresholds["video"], floors.get("video", 0.0), video_scores),
        }

    def fit_reference_threshold(self, run: Run, run_scores: Scores, export_scores: Scores) -> float:
        """Refit the frame threshold on `run_scores`, restricted to the frames that the export acquires."""
        threshold = select_threshold(run_scores[export_scores.is_acquired], self.apcer, target_bpcer=self.bpcer)
        return apply_floor(threshold, self.get_floors(run).get("frame", 0.0), export_scores)

    def get_run_thresholds(self, run: Run, clip_frames: int) -> Thresholds:
        """Return the recipe's thresholds if they apply, or else fit them on the dev scores that `run` stores."""
        if self._uses_recipe_threshold(run):
            thresholds = round_up_to_float32(run.result["thresholds"])
            return {"frame": thresholds["frame"], "video": thresholds["video"]}
        return self.fit_bounded_thresholds(run, run.dev, aggregate_video_scores(run.dev, clip_frames))

    def is_fixed_by_run(self, run: Run) -> bool:
        """Return whether the thresholds must not be refitted on the export's dev scores."""
        return self._uses_recipe_threshold(run) or run.result.get("trained_on_dev", False)

    def describe_source(self, run: Run) -> str:
        """Return the report note on the origin of the thresholds, or an empty string if none is needed."""
        recipe_note = "" if self.is_set else run.result.get("threshold_from", "")
        return f"{recipe_note} {TRAINED_ON_DEV_NOTE}".strip() if run.result.get("trained_on_dev") else recipe_note

    def _uses_recipe_threshold(self, run: Run) -> bool:
        return not self.is_set and run.result.get("own_threshold", False)
