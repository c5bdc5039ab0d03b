"""`padtf evaluate`: scores a run or an export on a test split, and writes the metrics and the report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from padtf.datasets import DATASETS, ProtocolFold
from padtf.errors import ArtifactError
from padtf.evaluation.figures import Figures, Setup
from padtf.evaluation.metrics import aggregate_folds, average_metrics, summarize_scores
from padtf.evaluation.scores import Scores
from padtf.evaluation.storage import REPORT_FILE, SplitScores, get_seed_directory, require_replaceable, write_evaluation
from padtf.extras import require_extras
from padtf.files.directories import create_gitignored_directory
from padtf.files.paths import AnyPath, parse_path
from padtf.jobs.common.model_discovery import (
    FoldAssignments,
    assign_folds,
    find_latest_model,
    find_seed_directories,
    has_uniform_training,
)
from padtf.jobs.common.scorers import ExportScorer, Scorer, open_scorers
from padtf.logging_utils import logger
from padtf.media.discovery import has_video_suffix
from padtf.records.dataset import Records
from padtf.records.splits import select_test_subset
from padtf.records.subset import Subset
from padtf.reporting.html_report import Misclassification, write_evaluation_report
from padtf.reporting.metric_tables import describe_setup, format_dataset_names
from padtf.reporting.published_results import get_published_results
from padtf.runs.run import DEFAULT_RUNS_DIRECTORY, get_run_title, read_seen_digests
from padtf.runs.schema import get_dev_datasets, get_training_datasets
from padtf.simulate import SIMULATED_WARNING

SIMULATED_TEST_NOTE = "The test data is simulated, so these figures say nothing about real faces."
_VARIANT_SETTINGS = ("name", "backbone", "texture", "depth")  # the recipe settings that a report names


class EvaluationPlan(NamedTuple):
    """A validated evaluation that has not been scored yet."""

    dataset: Records
    seeds: list[FoldAssignments]
    test_subsets: list[list[tuple[Subset, list[str]]]]  # per seed and fold: the test subset and its notes
    model_label: str | None = None  # displayed instead of the name of the model's directory

    @property
    def model_directories(self) -> list[AnyPath]:
        """The model's directory, or one per fold if the folds were trained by separate commands."""
        directories = list(dict.fromkeys(scorer.directory for assignments in self.seeds for scorer, _ in assignments))
        for prefix in ("fold-", "seed-"):
            if len(directories) > 1:
                parents = (path.parent if path.name.startswith(prefix) else path for path in directories)
                directories = list(dict.fromkeys(parents))
        return directories


def evaluate(
    dataset: str,
    *,
    records: str | AnyPath | None = None,
    protocol: str | None = None,
    fold: int | None = None,
    model: str | AnyPath | None = None,
    out: str | AnyPath | None = None,
    errors: int = 0,
) -> Figures:
    """Score a model on a test split at the model's thresholds, and write the metrics, score files and report.html.

    Args:
        dataset: Name of the prepared dataset.
        records: Directory of the prepared records, if it is not the default.
        protocol: Protocol name. Defaults to the model's training protocol, or else to the dataset's default.
        fold: Fold number. Defaults to all folds.
        model: A run, an export or a pretrained model. Defaults to the latest finished run on `dataset` and `protocol`.
        out: Output directory. Defaults to one inside the run, or under runs/evaluations for an export.
        errors: Number of worst test errors to show in the report, with their faces.

    Returns:
        The metrics. For several folds or seeds they are means, and `std` holds the standard deviations.

    Raises:
        ArtifactError: The model or the records are missing, unfinished or incompatible.
        ConfigurationError: `protocol`, `fold` or `out` is invalid.
    """
    plan = plan_evaluation(dataset, records, protocol, fold, model)
    return run_evaluation(plan, parse_path(out) if out else _get_default_output_directory(plan), errors)


def plan_evaluation(
    dataset_name: str,
    records: str | AnyPath | None,
    protocol: str | None,
    fold: int | None,
    model: str | AnyPath | None,
    seed_directories: Sequence[AnyPath] = (),
) -> EvaluationPlan:
    """Resolve and validate the arguments before any scoring. `seed_directories` restricts the seeds of `model`."""
    model_path = None if model is None else parse_path(model)
    directories = (seed_directories or find_seed_directories(model_path) or [model_path]) if model_path else []
    scorers_by_seed = list(map(open_scorers, directories))
    is_export = bool(scorers_by_seed) and isinstance(scorers_by_seed[0][0], ExportScorer)
    with require_extras("report" if is_export else "tensorflow", feature="evaluate"):
        dataset = Records.find(dataset_name, None if records is None else parse_path(records))
    seeds = [assign_folds(scorers, dataset, protocol, fold) for scorers in scorers_by_seed]
    seeds = seeds or find_latest_model(dataset, protocol, fold, records)
    if not has_uniform_training(seeds):
        raise ArtifactError(
            f"the seeds in {model_path or DEFAULT_RUNS_DIRECTORY} differ in recipe, data or folds, "
            "so they cannot be averaged: pass one seed's directory as --model"
        )
    test_subsets = [[_select_test(dataset, *assignment) for assignment in assignments] for assignments in seeds]
    return EvaluationPlan(dataset, seeds, test_subsets)


def _select_test(dataset: Records, scorer: Scorer, selection: ProtocolFold) -> tuple[Subset, list[str]]:
    is_foreign = dataset.name not in get_training_datasets(scorer.provenance)
    return select_test_subset(dataset, selection, read_seen_digests(scorer.directory), is_foreign=is_foreign)


@require_extras(feature="evaluate")
def run_evaluation(plan: EvaluationPlan, output_directory: AnyPath, max_errors: int = 0) -> Figures:
    """Score `plan` and write the evaluation, whose report shows up to `max_errors` misclassifications per fold."""
    require_replaceable(output_directory)
    if len(plan.seeds) == 1:
        result, _ = _evaluate_seed(plan, output_directory, max_errors)
    else:
        result = _evaluate_all_seeds(plan, output_directory, max_errors)
    logger.info(f"scores and report: {output_directory / REPORT_FILE}")
    result["folder"] = str(output_directory)
    return result


def _evaluate_all_seeds(plan: EvaluationPlan, output_directory: AnyPath, max_errors: int) -> Figures:
    """Write a complete evaluation of each seed to a subdirectory, and their mean to `output_directory`."""
    seed_results, all_scores = list[Figures](), list[SplitScores]()
    create_gitignored_directory(output_directory)
    for assignments, test_subsets in zip(plan.seeds, plan.test_subsets, strict=True):
        seed = assignments[0][0].provenance["seed"]
        seed_plan = EvaluationPlan(plan.dataset, [assignments], [test_subsets])
        seed_result, fold_scores = _evaluate_seed(seed_plan, get_seed_directory(output_directory, seed), max_errors)
        seed_result["seed"] = seed
        seed_results.append(seed_result)
        all_scores += fold_scores
    result, setup = average_metrics(seed_results), _build_setup(plan)
    result["seeds"], result["setup"], result["about"] = seed_results, setup, describe_setup(setup)
    result["notes"] = list(dict.fromkeys(note for seed_result in seed_results for note in seed_result["notes"]))
    result["simulated"], result["published"] = seed_results[0]["simulated"], seed_results[0]["published"]
    write_evaluation(output_directory, result, [])
    plotted_scores = [scores.videos or scores.frames for scores in all_scores]
    write_evaluation_report(output_directory / REPORT_FILE, result, plotted_scores)
    return result


def _evaluate_seed(
    plan: EvaluationPlan, output_directory: AnyPath, max_errors: int
) -> tuple[Figures, list[SplitScores]]:
    """Evaluate each fold of the only seed of `plan`. Return the result and each fold's scores."""
    dataset, (assignments,), (test_subsets,), _ = plan
    (first_scorer, first_fold), setup = assignments[0], _build_setup(plan)
    logger.info(f"evaluating {setup['model']}: {setup['recipe']}")
    fold_results: list[Figures] = []
    fold_scores, misclassifications = [], []
    for number, ((scorer, selection), (subset, _)) in enumerate(zip(assignments, test_subsets, strict=True), 1):
        scores = scorer.score_subset(subset)
        fold_scores.append(scores)
        fold_result = summarize_scores(*scores.frames, scorer.thresholds, scores.videos)
        fold_result["fold"] = number if len(assignments) > 1 else selection.fold
        fold_results.append(fold_result)
        misclassifications += _find_worst_misclassifications(scorer, subset, scores.frames[1], max_errors)
        scorer.release_model()
    result = fold_results[0] if len(fold_results) == 1 else aggregate_folds(fold_results)
    result["setup"], result["about"], result["notes"] = setup, describe_setup(setup), _collect_seed_notes(plan, setup)
    result["simulated"] = dataset.settings.simulated or first_scorer.provenance["simulated"]
    is_intra_dataset = setup["training_datasets"] == [dataset.name]
    result["published"] = get_published_results(first_fold.reader, first_fold.protocol) if is_intra_dataset else None
    write_evaluation(output_directory, result, fold_scores)
    plotted_scores = [scores.videos or scores.frames for scores in fold_scores]
    write_evaluation_report(output_directory / REPORT_FILE, result, plotted_scores, misclassifications)
    return result, fold_scores


def _collect_seed_notes(plan: EvaluationPlan, setup: Setup) -> list[str]:
    """Return the distinct notes on the model and the test data of the first seed, those on simulated data first."""
    assignments, notes = plan.seeds[0], []
    if assignments[0][0].provenance["simulated"]:
        notes.append(SIMULATED_WARNING)
    if plan.dataset.settings.simulated:
        notes.append(SIMULATED_TEST_NOTE)
    for (scorer, _), (_, subset_notes) in zip(assignments, plan.test_subsets[0], strict=True):
        notes += [*scorer.notes, *subset_notes]
    if setup["cross_dataset_note"]:
        notes.append(setup["cross_dataset_note"])
    return list(dict.fromkeys(notes))


def _get_default_output_directory(plan: EvaluationPlan) -> AnyPath:
    """Return `evaluations/DATASET-PROTOCOL` inside the run, or under the runs directory for an export."""
    scorer, selection = plan.seeds[0][0]
    name = f"{plan.dataset.name}-{selection.protocol}"
    if len(selection.definition.folds) > 1 and _has_single_fold(plan):
        name += f"-fold-{selection.fold}"
    if isinstance(scorer, ExportScorer):  # Score files contain paths and subjects, which must not ship with an export.
        return DEFAULT_RUNS_DIRECTORY / "evaluations" / f"{scorer.directory.resolve().name}-{name}"
    return plan.model_directories[0] / "evaluations" / name


def _has_single_fold(plan: EvaluationPlan) -> bool:
    return len({selection for _, selection in plan.seeds[0]}) == 1


def _build_setup(plan: EvaluationPlan) -> Setup:
    """Describe the model and the datasets of `plan`."""
    scorer, selection = plan.seeds[0][0]
    provenance, recipe = scorer.provenance, scorer.provenance["recipe"]
    variants = (value for key in _VARIANT_SETTINGS if isinstance(value := recipe.get(key), str))
    details = [*dict.fromkeys(variants), f"{provenance['steps']} steps" if provenance["steps"] else None]
    seeds = [str(assignments[0][0].provenance["seed"]) for assignments in plan.seeds]
    protocol_title = selection.title if _has_single_fold(plan) else f"protocol {selection.protocol}"
    dev_datasets, test_dataset, cross_dataset_note = get_dev_datasets(provenance), plan.dataset.name, None
    if dev_datasets not in ([], [test_dataset]):
        subject = "thresholds and the dev figures" if scorer.has_dev_threshold else "dev figures"
        cross_dataset_note = f"The {subject} are from {format_dataset_names(dev_datasets)}, and test is {test_dataset}."
    return {
        "model": f"{scorer.kind} {plan.model_label or ', '.join(map(get_run_title, plan.model_directories))}",
        "recipe": ", ".join([*filter(None, details), f"seed{'s' if seeds[1:] else ''} {' '.join(seeds)}"]),
        "training_datasets": get_training_datasets(provenance),
        "dev_datasets": dev_datasets,
        "test_dataset": test_dataset,
        "test_protocol": protocol_title if DATASETS[selection.reader].official else None,
        "cross_dataset_note": cross_dataset_note,
    }


def _find_worst_misclassifications(
    scorer: Scorer, subset: Subset, test: Scores, max_count: int
) -> list[Misclassification]:
    """Return the `max_count` misclassified frames that are furthest from the threshold, at most one per video."""
    threshold = scorer.thresholds["frame"]
    error_margins = np.where(test.is_attack, test.score - threshold, threshold - test.score)
    misclassified_rows = np.flatnonzero(test.is_acquired & ((test.score >= threshold) == test.is_attack))
    video_indices, worst_row_by_video = test.get_video_indices()[1], dict[int, int]()
    for row in misclassified_rows[np.argsort(-error_margins[misclassified_rows])]:
        if len(worst_row_by_video) < max_count:
            worst_row_by_video.setdefault(video_indices[row], row)
    rows = list(worst_row_by_video.values())
    entries = {entry.sample.path: entry for entry in subset.entries}
    return [
        Misclassification(
            f"{path}, frame {test.frame[row]}" if has_video_suffix(path) else path,
            entries[path].sample.species or "bona fide",
            float(test.score[row]),
            *scorer.compute_score_map(subset.records, entries[path], int(test.frame[row])),
        )
        for path, row in zip(test.path[rows].to_list(), rows, strict=True)
    ]
