"""`padtf prepare`: converts a dataset to records."""

from __future__ import annotations

import math
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from padtf import datasets
from padtf.datasets import get_dataset, scan_dataset, select_folds
from padtf.datasets.base import ATTACK, BONA_FIDE, UNLABELLED, Sample
from padtf.datasets.stereo_pairs import pair_stereo_samples
from padtf.errors import ConfigurationError, DatasetError, PadError
from padtf.extras import require_extras
from padtf.face.cache import load_aligner_tflite
from padtf.files.directories import create_gitignored_directory, lock_directory, require_unused_directory
from padtf.files.paths import require_local_path
from padtf.geometry import Geometry
from padtf.logging_utils import emit_warning, format_truncated_list, logger, track_progress
from padtf.media import read_frames
from padtf.media.discovery import has_video_suffix
from padtf.media.sampling import Sampling
from padtf.media.stereo_pairs import split_stereo_pair
from padtf.parallel import ordered_map
from padtf.records.dataset import Records
from padtf.records.duplicates import find_duplicates, has_conflicting_labels, spans_splits
from padtf.records.label_leakage import detect_size_leakage
from padtf.records.manifest import (
    DEFAULT_RECORDS_DIRECTORY,
    MANIFEST_FILE,
    ManifestContents,
    RecordSettings,
    UnreadableSample,
    get_dataset_directory,
    write_manifest,
)
from padtf.records.relocation import (
    claim_records_directory,
    get_default_dataset_name,
    keep_stored_scene_sampling,
    validate_dataset_name,
)
from padtf.records.shard_index import Entry, read_index
from padtf.records.source_files import SourceFiles
from padtf.rig import Rig, RigFiles, load_rig
from padtf.simulate import SIMULATED_MARKER_FILE

ESTIMATED_FRAME_BYTES = 210_000  # slightly above the record size of a webcam frame
RIG_PROBE_COUNT = 9  # the maximum number of pairs that are checked against the rig
MAX_LOGGED_DUPLICATES = 100  # the manifest lists them all


@require_extras("tensorflow", feature="prepare")
def prepare(
    dataset: str,
    root: str | Path,
    *,
    name: str | None = None,
    records: str | Path | None = None,
    frames: int | None = None,
    rig: RigFiles = (),
    runner: str | None = None,
    beam_options: Sequence[str] = (),
    bona_fide: int | None = None,
    unlabelled: bool = False,
) -> Records:
    """Write or update the records in `records/NAME`. Unchanged files are not read again.

    Args:
        dataset: The reader's name.
        root: The dataset's directory, CSV manifest or YOLO YAML file.
        name: The dataset's name. Defaults to the reader's for a benchmark, and otherwise to the name of `root`.
        records: The local parent directory of the records, or an existing records directory.
        frames: The number of frames per video. Defaults to the reader's sampling.
        rig: The calibration file or files, for stereo pairs.
        runner: An Apache Beam runner. By default, this process does the work.
        beam_options: Pipeline options for `runner`.
        bona_fide: The numeric label, 0 or 1, of the bona fide class.
        unlabelled: Whether to include all media under `root` without labels.

    Returns:
        The finished records.

    Raises:
        ConfigurationError: If an argument is invalid or conflicts with existing records, or the disk is too small.
        DatasetError: If the dataset is malformed, does not fit `rig`, or has a class without any face.
        ArtifactError: If an existing manifest is corrupt or has an unsupported version.
    """
    if frames is not None and frames < 1:
        raise ConfigurationError("--frames must be at least 1")
    parent_directory = (
        DEFAULT_RECORDS_DIRECTORY
        if records is None
        else require_local_path(records, "--records", "copy the finished records there")
    )
    dataset_root, samples = scan_dataset(
        dataset, root := require_local_path(root, "--root"), bona_fide, unlabelled=unlabelled
    )
    reader = get_dataset(dataset)
    sampling = replace(reader.sampling, count=frames) if frames else reader.sampling
    geometry = Geometry(averages_scene=True)
    if rig:
        samples = pair_stereo_samples(samples)
        sized_rig = _resolve_rig_size(load_rig(rig), dataset_root / samples[0].path, bool(samples[0].left))
        geometry = replace(geometry, rig=sized_rig)
    elif any(sample.left for sample in samples):
        raise ConfigurationError("the samples are stereo pairs: pass their calibration with --rig")
    settings = RecordSettings(
        dataset, str(dataset_root.resolve()), sampling, geometry, (dataset_root / SIMULATED_MARKER_FILE).exists()
    )
    name = (
        validate_dataset_name(name, dataset)
        if name
        else get_default_dataset_name(root, parent_directory, samples, settings)
    )
    directory = (
        parent_directory
        if (parent_directory / MANIFEST_FILE).exists()
        else get_dataset_directory(name, parent_directory)
    )
    if rig:
        _validate_rig(samples, settings)
    if mismatch := select_folds(dataset)[0].describe_count_mismatch(samples):
        emit_warning(mismatch)
    if not (directory / MANIFEST_FILE).exists():
        require_unused_directory(directory)
    with lock_directory(directory):
        settings = keep_stored_scene_sampling(directory, settings)
        name = claim_records_directory(directory, name, samples, settings)
        create_gitignored_directory(directory)
        write_manifest(directory, name, settings, None, unlabelled=unlabelled)
        contents = _summarize_entries(*_write_shards(directory, samples, settings, runner, beam_options), unlabelled)
        write_manifest(directory, name, settings, contents, unlabelled=unlabelled)
    del samples  # frees memory: Records loads its own copy
    result = Records(directory)
    _validate_records(result)
    return result


def _resolve_rig_size(rig: Rig, first_file: Path, has_separate_files: bool) -> Rig:
    """Return `rig` at the resolution of `first_file`. Fails early if it was calibrated at another one."""
    _, rgb, _ = next(read_frames(first_file, Sampling(count=1)))
    rig = rig.with_size(rgb.shape[1] // (1 if has_separate_files else 2), rgb.shape[0])
    split_stereo_pair(first_file, rgb, rgb if has_separate_files else None, rig)
    return rig


def _validate_rig(samples: Sequence[Sample], settings: RecordSettings) -> None:
    """Raise if most probed bona fide pairs do not fit the rig.

    With converging cameras, swapped inputs are detectable only by the inverted depth of a real face.
    """
    import tensorflow as tf

    from padtf.recipes.svm.features import DepthExtractor
    from padtf.records.extract import extract_records
    from padtf.records.schema import decode_example
    from padtf.runtime.interpreter import FrameInterpreter
    from padtf.runtime.results import REASONS

    aligner, depth_extractor = (
        FrameInterpreter(load_aligner_tflite(replace(settings.geometry, rig=None))),
        DepthExtractor("epipolar", settings.geometry, None),
    )
    non_attacks, mismatches = [sample for sample in samples if sample.label != ATTACK], []
    for sample in non_attacks[:: len(non_attacks) // RIG_PROBE_COUNT + 1]:
        entry, records, _ = extract_records(sample, replace(settings, sampling=Sampling(count=1)), aligner)
        if records and entry.frames[0].faces == 1:
            pair = decode_example(tf.constant(records[0]), depth_extractor.views, settings.geometry)
            _, reason = depth_extractor.measure({name: value[None] for name, value in pair.items()}, portable=False)
            mismatches.append(REASONS[int(reason)] == "rig_mismatch")
    if 2 * sum(mismatches) > len(mismatches):
        raise DatasetError(
            f"{sum(mismatches)} of {len(mismatches)} bona fide pairs checked do not fit the rig: "
            "are left and right swapped, "
            "or is it another rig's file? The left camera is on the left as seen from behind the rig"
        )


def _write_shards(
    directory: Path,
    samples: Sequence[Sample],
    settings: RecordSettings,
    runner: str | None,
    beam_options: Sequence[str],
) -> tuple[list[Entry], list[UnreadableSample]]:
    """Write the new and changed `samples`. Return the entries of all shards, and the unreadable samples."""
    from padtf.records.extract import extract_records
    from padtf.records.writer import SHARD_FRAMES, ShardWriter
    from padtf.runtime.interpreter import FrameInterpreter

    writer = ShardWriter(directory)
    pending_samples = writer.reuse_existing_shards(samples, settings)
    frame_count = sum(_estimate_frame_count(sample, settings) for sample in pending_samples)
    required_bytes = frame_count * (
        ESTIMATED_FRAME_BYTES + (math.prod(rig.size) if (rig := settings.geometry.rig) else 0)
    )
    free_bytes = shutil.disk_usage(directory).free
    logger.info(
        f"{len(pending_samples)} of {len(samples)} files to read; "
        f"they need about {required_bytes / 1e6:,.0f} MB in {directory}"
    )
    if required_bytes > free_bytes:
        raise ConfigurationError(
            f"only {free_bytes / 1e6:,.0f} MB are free in {directory}: free disk space, or use --records or --frames"
        )
    if not pending_samples:
        return writer.entries, []
    aligner_tflite = load_aligner_tflite(replace(settings.geometry, rig=None))
    if runner:
        from padtf.records.beam import write_shards_with_beam

        shard_count = min(len(pending_samples), frame_count // SHARD_FRAMES + 1)
        shards = {writer.allocate_shard_name(): pending_samples[start::shard_count] for start in range(shard_count)}
        unreadable = write_shards_with_beam(directory, shards, settings, aligner_tflite, runner, beam_options)
        return writer.entries + [entry for shard in shards for entry in read_index(directory, shard)], unreadable
    aligner, unreadable = FrameInterpreter(aligner_tflite), []
    results = ordered_map(lambda sample: extract_records(sample, settings, aligner), pending_samples)
    for result in track_progress(results, "prepare", total=len(pending_samples), unit="file"):
        if result.error_message:
            unreadable.append(result.to_unreadable_sample())
        else:
            writer.add(result.entry, result.records)
    writer.flush()
    return writer.entries, unreadable


def _estimate_frame_count(sample: Sample, settings: RecordSettings) -> int:
    """Return the number of frames that will be stored for `sample`, for the disk space estimate."""
    from padtf.media.video import Video

    sampling = SourceFiles(sample, settings).sampling
    if not has_video_suffix(sample.path):
        return 1
    if sampling.count:
        return sampling.count + sampling.first
    try:
        video = Video(Path(settings.root) / sample.path)
    except PadError:  # reported during extraction
        return 0
    return len(sampling.select_indices(video.frame_count, video.duration_seconds))


def _summarize_entries(
    entries: Sequence[Entry], unreadable: list[UnreadableSample], unlabelled: bool
) -> ManifestContents:
    """Return the counts and the file lists of the manifest."""
    frames_by_face_count = Counter(frame.faces for entry in entries for frame in entry.frames)
    label_counts = Counter(entry.sample.label for entry in entries)
    return {
        "counts": {
            **{label: label_counts[label] for label in ((UNLABELLED,) if unlabelled else (BONA_FIDE, ATTACK))},
            "unreadable": len(unreadable),
            "frames": frames_by_face_count.total(),
            "frames_without_face": frames_by_face_count[0],
            "frames_with_several_faces": frames_by_face_count[2],
        },
        "unreadable": sorted(unreadable, key=lambda item: item["sample"]["path"]),
        "no_face": sorted(entry.sample.path for entry in entries if not any(frame.faces for frame in entry.frames)),
        "copies": [[sample.path for sample in samples] for samples in find_duplicates(entries)],
        "shards": sorted({entry.shard for entry in entries}),
    }


def _validate_records(records: Records) -> None:
    """Raise if a class has no face, and warn about problems that would affect training."""
    manifest, manifest_hint = records.manifest, f"see {records.directory / MANIFEST_FILE}"
    labels = {entry.sample.label for entry in records.entries}
    if labels == {BONA_FIDE}:
        emit_warning(
            "there are no attacks, so these records can only set a threshold (`padtf train --init --threshold-only`), "
            "or be added to another dataset (`padtf train --train-only`)"
        )
    for label in sorted(labels, reverse=True):
        if not any(frame.faces for entry in records.entries if entry.sample.label == label for frame in entry.frames):
            reason = "".join(f" ({item['reason']})" for item in manifest["unreadable"][:1])
            class_suffix = "" if records.unlabelled else f" of the class {label}"
            raise DatasetError(f"no file{class_suffix} could be read and shows a face{reason}: {manifest_hint}")
    if unreadable := manifest["unreadable"]:
        reasons = format_truncated_list(item["reason"] for item in unreadable)
        emit_warning(f"{len(unreadable)} unreadable: {reasons}; {manifest_hint}")
    if manifest["no_face"]:
        emit_warning(
            f"{len(manifest['no_face'])} without a face: {format_truncated_list(manifest['no_face'])}; {manifest_hint}"
        )
    _report_duplicates(records, manifest_hint)
    if not datasets.DATASETS[records.settings.reader].official and (leakage := detect_size_leakage(records.entries)):
        emit_warning(leakage)


def _report_duplicates(records: Records, manifest_hint: str) -> None:
    """Warn about identical files that have conflicting labels or splits, and log their paths."""
    groups = find_duplicates(records.entries)
    for problem, matching_groups in {
        "in both classes, so one label is wrong": [group for group in groups if has_conflicting_labels(group)],
        "in several splits, and only the first copy is used": [
            group for group in groups if spans_splits(group) and not has_conflicting_labels(group)
        ],
    }.items():
        if matching_groups:
            emit_warning(f"{len(matching_groups)} files are {problem}; {manifest_hint}")
            for samples in matching_groups[:MAX_LOGGED_DUPLICATES]:
                logger.info("  " + " = ".join(sample.path for sample in samples))
