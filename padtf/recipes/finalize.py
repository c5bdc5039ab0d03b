"""Completes a run from a recipe's `Fitted` result: scores dev, sets the thresholds, and writes the files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from padtf.errors import ConfigurationError, DeploymentWarning
from padtf.evaluation.metrics import format_error_rates
from padtf.evaluation.scores import Scores
from padtf.evaluation.thresholds import apply_floor, compute_floors, has_too_few_attacks, select_thresholds
from padtf.logging_utils import emit_warning, logger
from padtf.records.subset import build_frame_scores
from padtf.runs.run import CHECKPOINTS_DIRECTORY, TRAINED_ON_DEV_NOTE, Run
from padtf.runs.schema import UNITS, RunOutcome
from padtf.runs.threshold_floor import compute_refit_floors, format_floor_warning
from padtf.training.fold_plan import FoldPlan

if TYPE_CHECKING:
    from padtf.recipes.base import Fitted, Recipe, Weights


@runtime_checkable
class SupportsDevThreshold(Protocol):
    """The optional member of `Recipe`, for recipes that derive their threshold from the dev scores."""

    def select_dev_threshold(self, dev: Scores) -> tuple[float, str] | None:
        """Return the threshold and a sentence on its origin, or None for the EER threshold. `dev` has both classes."""


def finalize_run(
    run: Run, plan: FoldPlan, recipe: Recipe, fitted: Fitted, parent_run: Run | None, *, threshold_only: bool
) -> None:
    """Write `run`'s weights, dev scores and thresholds, and delete its checkpoints. `parent_run` is `--init`.

    With `threshold_only`, the thresholds are for dev's camera, so the recipe's `select_dev_threshold` does not apply.
    """
    import tensorflow as tf

    _validate_fitted(fitted, plan, recipe)
    dev_scores = None
    if plan.dev:
        values = _score_dev(run, plan, recipe, fitted.weights) if fitted.dev_scores is None else fitted.dev_scores
        dev_scores = build_frame_scores(plan.dev, values)
    target_bpcer = run.settings.get("target_bpcer")
    is_fitted_on_dev = fitted.threshold is None or target_bpcer is not None
    if not threshold_only:
        fitted = _add_dev_threshold(fitted, recipe, dev_scores)
    outcome = _build_outcome(plan, fitted, dev_scores, target_bpcer)
    if parent_run:
        old_thresholds, floors = parent_run.result["thresholds"], compute_refit_floors(parent_run)
        _apply_floors_and_log(outcome, old_thresholds, floors, dev_scores, is_fitted_on_dev=is_fitted_on_dev)
    elif dev_scores is not None and target_bpcer is not None:
        defaults = select_thresholds(dev_scores) if fitted.threshold is None else dict.fromkeys(UNITS, fitted.threshold)
        _apply_floors_and_log(outcome, defaults, compute_floors(defaults), dev_scores, is_fitted_on_dev=True)
    run.finish(fitted.weights, dev_scores, plan.seen_digests, outcome)
    checkpoints_directory = run.directory / CHECKPOINTS_DIRECTORY
    if checkpoints_directory.exists():
        tf.io.gfile.rmtree(str(checkpoints_directory))


def reuse_parent_weights(parent_run: Run, plan: FoldPlan, recipe: Recipe) -> Fitted:
    """Return `parent_run`'s weights for `--threshold-only`, with its held-out scores for dev files it trained on."""
    from padtf.recipes.base import Fitted

    weights = parent_run.load_weights()
    if not plan.parent_trained_digests:
        return Fitted(weights, {})
    scores, parent_dev = _score_dev(parent_run, plan, recipe, weights), parent_run.dev
    frame_keys = zip(parent_dev.path.to_list(), parent_dev.frame.tolist(), strict=True)
    held_out_scores = dict(zip(frame_keys, parent_dev.score.tolist(), strict=True))
    has_dataset_prefix = len(parent_run.dev_datasets) > 1  # as `build_frame_scores` writes the paths
    rows = ((subset, entry, frame) for subset in plan.dev for entry, frame in subset.iter_single_face_frames())
    for index, (subset, entry, frame) in enumerate(rows):
        if entry.digest in plan.parent_trained_digests:
            prefix = f"{subset.records.name}/" if has_dataset_prefix else ""
            scores[index] = held_out_scores.get((prefix + entry.sample.path, frame.frame_index), np.nan)
    return Fitted(weights, {}, dev_scores=scores)


def _validate_fitted(fitted: Fitted, plan: FoldPlan, recipe: Recipe) -> None:
    """Raise ConfigurationError if the threshold or the dev scores in `fitted` are missing or invalid."""
    if fitted.threshold is None and not plan.dev:
        raise ConfigurationError(
            f"the recipe {recipe.name} gave no threshold, and unlabelled data has no dev split to select one on"
        )
    if fitted.threshold is not None and not 0 <= fitted.threshold <= 1:
        raise ConfigurationError(
            f"the recipe {recipe.name} gave the threshold {fitted.threshold}, expected a value from 0 to 1"
        )
    if fitted.dev_scores is not None and np.shape(fitted.dev_scores) != (plan.dev_frame_count,):
        raise ConfigurationError(
            f"the recipe {recipe.name} gave scores of shape {np.shape(fitted.dev_scores)} "
            f"for dev's {plan.dev_frame_count} frames"
        )


def _score_dev(run: Run, plan: FoldPlan, recipe: Recipe, weights: Weights) -> np.ndarray:
    from padtf.recipes.base import score_frames
    from padtf.records.loader import Loader

    return score_frames(recipe.load(weights, run.geometry), Loader(plan.dev), "dev")


def _add_dev_threshold(fitted: Fitted, recipe: Recipe, dev: Scores | None) -> Fitted:
    """Return `fitted` with the threshold that `recipe` selects on `dev`, unless it has one already."""
    if fitted.threshold is not None or dev is None or not dev.has_both_classes:
        return fitted
    if isinstance(recipe, SupportsDevThreshold) and (result := recipe.select_dev_threshold(dev)):
        return fitted._replace(threshold=result[0], threshold_from=result[1])
    return fitted


def _build_outcome(plan: FoldPlan, fitted: Fitted, dev: Scores | None, target_bpcer: float | None) -> RunOutcome:
    """Build the result section of run.json. `target_bpcer` takes precedence over the recipe's threshold."""
    recipe_threshold, threshold_note = (fitted.threshold, fitted.threshold_from) if target_bpcer is None else (None, "")
    outcome: RunOutcome = {
        "thresholds": {},
        "training": fitted.summary,
        "notes": [*plan.notes, *fitted.notes],
        "split_by_subject": plan.is_split_by_subject,
    }
    if recipe_threshold is not None:
        outcome["thresholds"] = dict.fromkeys(UNITS, float(recipe_threshold))
        outcome["own_threshold"] = True
        threshold_note = threshold_note or "The recipe set the threshold itself."
    elif dev is not None:
        outcome["thresholds"] = select_thresholds(dev, target_bpcer=target_bpcer)
    if threshold_note:
        outcome["threshold_from"] = threshold_note
        outcome["notes"].append(threshold_note)
        logger.info(threshold_note)
    if dev is not None and fitted.dev_scores is not None:
        outcome["trained_on_dev"] = True
        outcome["notes"].append(TRAINED_ON_DEV_NOTE)
    return outcome


def _apply_floors_and_log(
    outcome: RunOutcome,
    old_thresholds: Mapping[str, float],
    floors: dict[str, float],
    dev: Scores | None,
    *,
    is_fitted_on_dev: bool,
) -> None:
    """Apply `floors` to the thresholds in `outcome` if `is_fitted_on_dev`, and log the old and new values.

    They are logged at WARNING level, so that they reach stderr even if the caller has not configured logging.
    """
    if dev is not None and is_fitted_on_dev and has_too_few_attacks(dev):
        outcome["threshold_floors"] = floors
    for unit in UNITS:
        threshold = fitted_threshold = outcome["thresholds"][unit]
        if dev is not None and is_fitted_on_dev:
            threshold = outcome["thresholds"][unit] = apply_floor(fitted_threshold, floors[unit], dev)
        change = f"{unit} threshold: {old_thresholds[unit]:.6g} -> {threshold:.6g}"
        if dev is None:
            logger.warning(change)
            continue
        unit_scores = dev if unit == "frame" else dev.average_by_video()
        logger.warning(f"{change}; on dev, {format_error_rates(unit_scores, threshold)}")
        if threshold > fitted_threshold:
            message = format_floor_warning(unit, fitted_threshold, threshold, dev)
            outcome["notes"].append(message)
            emit_warning(message, DeploymentWarning)
