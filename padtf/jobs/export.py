"""`padtf export`: converts a run, or a pretrained model, to a SavedModel and TFLite files."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from padtf.errors import ConfigurationError, DeploymentWarning
from padtf.evaluation.metrics import format_error_rates
from padtf.evaluation.score_files import write_scores
from padtf.evaluation.scores import Scores, TextColumn
from padtf.evaluation.thresholds import validate_targets
from padtf.export.scoring import (
    DEV_VIDEOS_FILE,
    ExportScores,
    aggregate_video_scores,
    get_video_threshold_scores,
    score_export,
)
from padtf.export.thresholds import ErrorRateTarget
from padtf.export.validation import SAMPLED_FRAME_COUNT, compare_export_with_run, sample_subset
from padtf.extras import is_extra_installed, require_extras
from padtf.files.atomic import atomic_directory
from padtf.files.directories import create_gitignored_directory, require_empty_directory
from padtf.files.paths import AnyPath, parse_path
from padtf.logging_utils import emit_warning, logger
from padtf.pretrained.exports import STATIC_FRAME_SIZE, get_static_name, read_precision, write_pretrained_export
from padtf.recipes import load_recipe
from padtf.records.dataset import Records
from padtf.records.subset import Subset, build_frame_scores
from padtf.rig import Rig, RigFiles, load_rig
from padtf.runs.ready import READY_NAME, is_pretrained_run_name, open_ready_run_with_rig, open_run
from padtf.runs.run import DEV_SCORES_FILE, Run, get_run_title, read_seen_digests
from padtf.runs.schema import UNITS
from padtf.runs.threshold_floor import format_floor_warning
from padtf.runtime.metadata import Metadata, Thresholds
from padtf.runtime.model import METADATA_FILE, ExportedModel

if TYPE_CHECKING:
    from padtf.export.writer import ExportWriter

DEFAULT_EXPORTS_DIRECTORY = Path("exports")
MIN_FRAME_SIZE, MAX_FRAME_SIZE = 64, 4096  # pixels. A smaller frame cannot contain a face of the minimum size.
MAX_LOW_QUALITY_FRACTION = 0.02  # of the validation frames. A higher fraction causes a warning.


@require_extras(feature="export")
def export(
    run: str | AnyPath,
    *,
    out: str | AnyPath | None = None,
    records: str | AnyPath | None = None,
    precision: str | None = None,
    frame: str | Sequence[int] | None = None,
    target_apcer: float | None = None,
    target_bpcer: float | None = None,
    rig: RigFiles = (),
) -> AnyPath:
    """Export a run, provided that the TFLite file reproduces its verdicts on dev's original frames.

    A run without labels is validated on a sample of its training frames. Without the `tensorflow` extra, a
    pretrained model's model.tflite and metadata are written, at its default precision, for any frame size or 640x480.

    Args:
        run: A run directory, or the name of a pretrained model, which has no dev split.
        out: A new or empty directory. Defaults to `exports/RUN`.
        records: The records directory, if it has moved since training.
        precision: "float32", "float16" or "int8". Defaults to the recipe's first precision.
        frame: A frame size such as "640x480" or (640, 480), which makes all tensor shapes static.
        target_apcer: Refit the thresholds to this APCER on dev. Without a target, the run's thresholds apply.
        target_bpcer: Refit the thresholds to this BPCER on dev. Excludes `target_apcer`.
        rig: Stereo calibration files, which add depth as a second cue to the ready model.

    Returns:
        The export directory.

    Raises:
        ConfigurationError: An argument is invalid, or `out` is not empty.
        DatasetError: Dev is too small for the target, or its source files are missing or modified.
        ArtifactError: The run is missing or corrupt, or the export changes too many verdicts.
        DependencyError: TensorFlow or a download is unavailable.
    """
    validate_targets(target_apcer, target_bpcer)
    source_run = open_run(run)
    is_pretrained = is_pretrained_run_name(run)
    export_name = str(run) if is_pretrained else _get_export_name(source_run)
    if rig and (source_run.settings["datasets"] or export_name != READY_NAME):
        raise ConfigurationError("--rig is for the ready model: a run keeps the rig that it was trained with")
    target = _resolve_target(source_run, export_name, ErrorRateTarget(target_apcer, target_bpcer))
    if rig:
        source_run, export_name = open_ready_run_with_rig(load_rig(rig)), f"{export_name}-stereo"
    frame_size = None if frame is None else _parse_frame_size(frame, source_run.geometry.rig)
    is_prebuilt = is_pretrained and not rig and frame_size in (None, list(STATIC_FRAME_SIZE))
    if is_prebuilt and not is_extra_installed("tensorflow") and precision in (None, read_precision(export_name)):
        return _export_without_tensorflow(export_name, out, static=frame_size is not None)
    with require_extras("tensorflow", feature="export"):
        recipe = load_recipe(source_run)
    precisions = recipe.shipping.precisions
    precision = precision or precisions[0]
    if precision not in precisions:
        raise ConfigurationError(f"--precision must be one of {', '.join(precisions)}; got {precision!r}")
    if precision != precisions[0]:
        export_name += f"-{precision}"
    if frame_size:
        export_name += f"-{frame_size[0]}x{frame_size[1]}"
    output_directory = parse_path(out) if out else DEFAULT_EXPORTS_DIRECTORY / export_name
    require_empty_directory(output_directory)
    seen_digests = read_seen_digests(source_run.directory)
    records_directory = None if records is None else parse_path(records)
    subsets = _select_validation_subsets(source_run, recipe.views, seen_digests, records_directory, target)

    from padtf.export.golden import write_golden_cases
    from padtf.export.metadata import build_metadata, write_metadata_files
    from padtf.export.writer import ExportWriter

    model = recipe.load(source_run.load_weights(), source_run.geometry)
    metadata = build_metadata(source_run, recipe, subsets, precision)
    if frame_size:
        metadata["frame"] = frame_size
    if threshold_note := target.describe_source(source_run):
        metadata["threshold_from"] = threshold_note
    scores = None
    with atomic_directory(output_directory, marker_name=METADATA_FILE) as staging_directory:
        create_gitignored_directory(staging_directory)
        writer = ExportWriter(model, recipe.shipping, staging_directory)
        logger.info("converting to TFLite")
        writer.write_network(metadata)
        if subsets:
            scores, metadata = _write_validated_model(writer, source_run, subsets, metadata, target)
        else:
            writer.write_model(metadata, saved_model=True)
        if scores and source_run.dev_datasets:
            write_scores(staging_directory / DEV_SCORES_FILE, _anonymize_scores(scores.frames))
            if scores.videos is not None:
                write_scores(staging_directory / DEV_VIDEOS_FILE, _anonymize_scores(scores.videos))
        write_golden_cases(ExportedModel(staging_directory), staging_directory / "golden")
        write_metadata_files(staging_directory, metadata, seen_digests)
    if scores:
        _log_validation_summary(scores, metadata, _get_validation_set_name(source_run))
    if scores and source_run.dev_datasets:
        _log_threshold_changes(source_run, target, scores, metadata["thresholds"])
    if metadata["warning"]:
        logger.warning(metadata["warning"])
    return output_directory


def _export_without_tensorflow(name: str, out: str | AnyPath | None, *, static: bool) -> AnyPath:
    """Write the prebuilt files of the pretrained model `name`, and return the export directory."""
    default_directory = DEFAULT_EXPORTS_DIRECTORY / (get_static_name(name) if static else name)
    output_directory = parse_path(out) if out else default_directory
    with atomic_directory(output_directory, marker_name=METADATA_FILE) as staging_directory:
        create_gitignored_directory(staging_directory)
        write_pretrained_export(name, staging_directory, static=static)
    logger.info("skipped saved_model/, network.tflite and golden/, which need the tensorflow extra")
    return output_directory


def _get_export_name(run: Run) -> str:
    return get_run_title(run.directory).replace("/", "-") if run.provenance["datasets"] else READY_NAME


def _get_validation_set_name(run: Run) -> str:
    return "dev" if run.dev_datasets else "the unlabelled sample"


def _resolve_target(run: Run, name: str, requested_target: ErrorRateTarget) -> ErrorRateTarget:
    """Return `requested_target` if it is set, or else `run`'s, after checking that dev can resolve it."""
    target = requested_target if requested_target.is_set else ErrorRateTarget.from_run(run)
    if run.dev_datasets:
        target.require_resolvable(run.dev)
    elif requested_target.is_set and run.settings["datasets"]:
        raise ConfigurationError(
            "this run learned without labels, so it has no dev split to meet a target on: first use "
            "`padtf train --init RUN --threshold-only` on a labelled dataset"
        )
    elif requested_target.is_set:
        raise ConfigurationError(
            f"the {name} model has no dev split to meet a target on: use `padtf train --init {name}` first"
        )
    return target


def _parse_frame_size(frame: str | Sequence[int], rig: Rig | None) -> list[int]:
    """Parse `frame` to [width, height]. With a `rig`, it must equal the calibrated size."""
    text = "x".join(map(str, frame)) if isinstance(frame, tuple | list) else str(frame)
    match = re.fullmatch(r"\s*(\d{1,4})\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,4})\s*", text)
    size = [int(dimension) for dimension in match.groups()] if match else []
    if not size or not all(MIN_FRAME_SIZE <= dimension <= MAX_FRAME_SIZE for dimension in size):
        raise ConfigurationError(
            f"--frame is a width and a height from {MIN_FRAME_SIZE} to {MAX_FRAME_SIZE}, such as 640x480, not {text!r}"
        )
    if rig and rig.size and tuple(size) != rig.size:
        raise ConfigurationError(
            f"--frame must be {rig.size[0]}x{rig.size[1]}, the stereo rig's calibrated size, not {text!r}"
        )
    return size


def _select_validation_subsets(
    run: Run,
    views: Sequence[str],
    seen_digests: dict[str, str],
    records_directory: AnyPath | None,
    target: ErrorRateTarget,
) -> list[Subset]:
    """Return `run`'s dev split, or a sample of its training frames if it has no labels."""
    datasets = run.dev_datasets or run.settings["datasets"]
    split = "dev" if run.dev_datasets else "train"
    subsets = []
    for dataset in datasets:
        records = Records.find_for_run(run, dataset, records_directory)
        run.require_geometry(records.settings.geometry)
        records.require_views(views)
        entries = {entry.digest: entry for entry in records.entries if seen_digests.get(entry.digest) == split}
        subset = Subset(records, list(entries.values()))
        if run.dev_datasets:
            subset.require_classes("dev", require_attacks=target.bpcer is None)
        else:
            subset = sample_subset(subset, SAMPLED_FRAME_COUNT // len(datasets))
        subsets.append(subset)
    return subsets


def _write_validated_model(
    writer: ExportWriter, run: Run, subsets: list[Subset], metadata: Metadata, target: ErrorRateTarget
) -> tuple[ExportScores, Metadata]:
    """Write the model with its final thresholds, and compare its verdicts on `subsets` with `run`'s.

    Returns the dev scores to store in the export, and the final metadata.
    """
    from padtf.recipes.base import score_frames
    from padtf.records.loader import Loader

    def score_written_model(description: str) -> ExportScores:
        return score_export(ExportedModel(writer.directory, any_size=True), subsets, description)

    set_name = _get_validation_set_name(run)
    run_thresholds = target.get_run_thresholds(run, metadata["clip_frames"])
    metadata = metadata | {"thresholds": run_thresholds, "target_apcer": target.apcer}
    if target.bpcer is not None:
        metadata["target_bpcer"] = target.bpcer
    writer.write_model(metadata, saved_model=True)
    run_scores = build_frame_scores(subsets, score_frames(writer.model, Loader(subsets), f"run on {set_name}"))
    reference_threshold = run_thresholds["frame"]
    scores = score_written_model(f"export on {set_name}")
    if target.is_fixed_by_run(run):
        comparison = compare_export_with_run(run_scores, reference_threshold, scores.frames, scores.verdicts, set_name)
        if run.result.get("trained_on_dev"):  # only the run's stored scores are held out
            scores = scores._replace(frames=run.dev, videos=aggregate_video_scores(run.dev, metadata["clip_frames"]))
        return scores, metadata | {"check": comparison}

    has_run_precision = metadata["precision"] == writer.export_config.precisions[0]
    needs_refit = target.is_set or not has_run_precision
    thresholds = target.fit_bounded_thresholds(run, scores.frames, scores.videos)
    if needs_refit:
        reference_threshold = target.fit_reference_threshold(run, run_scores, scores.frames)
    else:  # A run has no quality check and samples videos differently, so only its frame threshold carries over.
        has_video_scores = get_video_threshold_scores(scores.frames, scores.videos) is not scores.frames
        video_threshold = thresholds["video"] if has_video_scores else reference_threshold
        thresholds = {"frame": reference_threshold, "video": video_threshold}
    if thresholds != run_thresholds:
        metadata = metadata | {"thresholds": thresholds}
        # Thresholds that were fitted at another precision do not apply to the float32 SavedModel.
        writer.write_model(metadata, saved_model=has_run_precision)
        if needs_refit:
            scores = score_written_model("refitted export on dev")
    # The export can fail to acquire videos that the run has scored, so the sample count is checked again.
    target.require_resolvable(scores.frames if scores.videos is None else scores.videos)
    comparison = compare_export_with_run(run_scores, reference_threshold, scores.frames, scores.verdicts)
    return scores, metadata | {"check": comparison}


def _anonymize_scores(scores: Scores) -> Scores:
    """Replace all names with numbers or empty strings. Even a species name comes from a user's directory name."""
    species_names = [name and f"species {index}" for index, name in enumerate(scores.species.values)]
    first_rows, video_indices = scores.get_video_indices()
    video_names = [f"video {index}" for index in range(len(first_rows))]
    empty_column = TextColumn(np.zeros(len(scores), np.intp), [""])
    return replace(
        scores,
        species=TextColumn(scores.species.codes, species_names),
        video=TextColumn(video_indices, video_names),
        subject=empty_column,
        group=empty_column,
        path=empty_column,
    )


def _log_validation_summary(scores: ExportScores, metadata: Metadata, set_name: str) -> None:
    """Log the origin of the thresholds, their error rates, and the number of changed verdicts on `set_name`."""
    training_datasets = " + ".join(metadata["trained_on"]) or "no dataset"
    if threshold_note := metadata.get("threshold_from"):
        logger.info(f"trained on {training_datasets}. {threshold_note}")
    else:
        logger.info(f"trained on {training_datasets}; thresholds from dev of {' + '.join(metadata['thresholds_from'])}")
    if metadata["thresholds_from"]:
        _log_error_rates(scores, metadata)
    else:
        logger.info(f"threshold {metadata['thresholds']['frame']:.6g}: without labels, its error rates are unknown")
    comparison = metadata["check"]
    changed_count, low_quality_count = comparison["changed_verdicts"], comparison["refused_for_quality"]
    logger.info(f"{changed_count} of {comparison['frames']} verdicts on {set_name} differ from the run's")
    if low_quality_count > MAX_LOW_QUALITY_FRACTION * len(scores.frames):
        emit_warning(f"the export returns low_quality for {low_quality_count} frames of {set_name}", DeploymentWarning)


def _log_error_rates(scores: ExportScores, metadata: Metadata) -> None:
    """Log APCER and BPCER on dev at the frame threshold, and at the video threshold if dev has video scores."""
    video_scores = get_video_threshold_scores(scores.frames, scores.videos)
    has_video_scores = video_scores is not scores.frames
    for unit in UNITS:
        if unit == "frame" or has_video_scores:
            threshold = metadata["thresholds"][unit]
            error_rates = format_error_rates(scores.frames if unit == "frame" else video_scores, threshold)
            logger.info(f"{unit} threshold {threshold:.6g}: on dev, {error_rates}")
    if scores.videos is not None and not has_video_scores and "threshold_from" not in metadata:
        emit_warning(
            "too few of dev's videos get a verdict, so the frame threshold also applies to videos", DeploymentWarning
        )


def _log_threshold_changes(run: Run, target: ErrorRateTarget, scores: ExportScores, thresholds: Thresholds) -> None:
    """Log each threshold that differs from `run`'s, and warn if a floor has overridden the fitted one.

    They are logged at WARNING level, so that they reach stderr even if the caller has not configured logging.
    """
    floors = target.get_floors(run)
    for unit in UNITS:
        old_text, new_text = f"{run.result['thresholds'][unit]:.6g}", f"{thresholds[unit]:.6g}"
        if old_text != new_text:
            logger.warning(f"{unit} threshold: {old_text} in the run -> {new_text} in the export")
        if thresholds[unit] == floors.get(unit):
            fitted_threshold = target.select_thresholds(scores.frames, scores.videos)[unit]
            unit_scores = scores.frames if unit == "frame" else get_video_threshold_scores(scores.frames, scores.videos)
            emit_warning(format_floor_warning(unit, fitted_threshold, thresholds[unit], unit_scores), DeploymentWarning)
