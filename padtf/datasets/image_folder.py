"""The `folder` reader: class directories, a CSV manifest, a YOLO dataset, or unlabelled media."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection
from pathlib import Path

from padtf.datasets import yolo
from padtf.datasets.base import ATTACK, BONA_FIDE, UNLABELLED, Dataset, Sample
from padtf.datasets.csv_manifest import read_csv_manifest
from padtf.datasets.label_parsing import CAMERA_NAMES, INSTRUMENT_PATTERN, LABEL_ALIASES, SPLIT_ALIASES
from padtf.datasets.roboflow import drop_cross_split_duplicates, read_roboflow_tables
from padtf.datasets.yolo import find_label_files, read_yolo_dataset
from padtf.errors import DatasetError
from padtf.files.text import casefold_name, normalize_token
from padtf.logging_utils import emit_warning, format_truncated_list
from padtf.media.discovery import has_media_suffix, has_video_suffix, walk_files, warn_skipped_files
from padtf.media.sampling import Sampling

_NUMBERED_CLIP_PATTERN = re.compile(r"(v|vid|video|clip|seq|sequence|take)?\d+")


def scan_image_folder(root: Path, bona_fide: int | None = None) -> tuple[Path, list[Sample]]:
    """Detect the layout of `root`, a directory, manifest or YAML file. Return its root and samples."""
    if root.is_file():
        if has_media_suffix(root):
            raise DatasetError(f"{root} is one image or video: pass the dataset's directory or CSV manifest")
        if root.suffix.lower() in yolo.YAML_SUFFIXES:
            return _scan_yolo_dataset(root.parent, list(walk_files(root.parent)), bona_fide, root.name)
        return root.parent, read_csv_manifest(root, bona_fide)
    paths = list(walk_files(root))
    manifests = [path for path in paths if posixpath.basename(path).lower() == "manifest.csv"]
    prefix_by_path = {
        path: prefix for path in paths if has_media_suffix(path) and (prefix := _get_layout_prefix(path)) is not None
    }
    # A YOLO tree may be inside live/, so class directories take precedence only if both classes have one.
    if (
        not manifests
        and any(find_label_files(paths).values())
        and len(set(map(_get_outermost_label, prefix_by_path))) < 2
    ):
        return _scan_yolo_dataset(root, paths, bona_fide)
    tables = (
        manifests
        if manifests or prefix_by_path
        else [path for path in paths if path.lower().endswith((".csv", ".tsv"))]
    )
    if (samples := read_roboflow_tables(root, tables, bona_fide)) is not None:
        return root, drop_cross_split_duplicates(samples)
    if len(tables) > 1:
        raise DatasetError(f"{root} has several manifests ({format_truncated_list(tables)}): pass one as --root")
    if tables:
        return scan_image_folder(root / tables[0], bona_fide)
    warn_skipped_files(paths)
    if not prefix_by_path:
        raise DatasetError(
            f"{root} contains no images or videos in class directories (real/ and fake/, live/ and spoof/, "
            "or bona_fide/ and attack/), no manifest.csv and no YOLO labels/. "
            "For recordings without labels, pass --unlabelled"
        )
    prefix, *other_prefixes = sorted(set(prefix_by_path.values()))
    if other_prefixes:
        raise DatasetError(
            f"{root} has class directories in several locations "
            f"({format_truncated_list(directory or './' for directory in [prefix, *other_prefixes])}): "
            "pass one as --root, or list the files in a manifest.csv"
        )
    if unclassified_paths := [path for path in paths if has_media_suffix(path) and path not in prefix_by_path]:
        emit_warning(f"skipped files outside the class directories: {format_truncated_list(unclassified_paths)}")
    relative_paths = [path[len(prefix) :] for path in prefix_by_path]
    clips = _find_attack_clip_names(relative_paths)
    samples = [_build_sample(path, clips) for path in relative_paths]
    directory_names = {name for path in paths for name in path.split("/")[:-1]}
    if not any(sample.species for sample in samples) and any(
        LABEL_ALIASES.get(normalize_token(name)) == ATTACK for name in directory_names
    ):
        raise DatasetError(f"{root} contains no images or videos of the class {ATTACK}, but a directory for it")
    return root / prefix, drop_cross_split_duplicates(samples)


def _scan_yolo_dataset(
    root: Path, paths: list[str], bona_fide: int | None, selected_yaml: str = ""
) -> tuple[Path, list[Sample]]:
    root, samples = read_yolo_dataset(root, paths, bona_fide, selected_yaml)
    return root, drop_cross_split_duplicates(samples)


def scan_unlabelled(root: Path) -> list[Sample]:
    """Return every image and video under `root` as an unlabelled train sample."""
    paths = list(walk_files(root))
    warn_skipped_files(paths)
    if not (samples := [Sample(path, UNLABELLED, split="train") for path in paths if has_media_suffix(path)]):
        raise DatasetError(f"{root} contains no images or videos")
    return samples


def _get_outermost_label(path: str) -> str:
    """Return the label of the first class directory in `path`."""
    return next(LABEL_ALIASES[token] for token in map(normalize_token, path.split("/")) if token in LABEL_ALIASES)


def _get_layout_prefix(path: str) -> str | None:
    """Return the prefix of `path` before its split, camera and class directories, or None without a class."""
    directories = path.split("/")[:-1]
    index = next((i for i, name in enumerate(directories) if normalize_token(name) in LABEL_ALIASES), None)
    if index is None:
        return None
    while index and normalize_token(directories[index - 1]) in (*SPLIT_ALIASES, *CAMERA_NAMES):
        index -= 1
    return "".join(f"{name}/" for name in directories[:index])


def _parse_directories(path: str) -> tuple[str, str, list[str]]:
    """Return the label and the split that the directories of `path` specify, and the other directories."""
    directories = path.split("/")[:-1]
    labels = {LABEL_ALIASES[token] for token in map(normalize_token, directories) if token in LABEL_ALIASES}
    splits = {SPLIT_ALIASES[token] for token in map(normalize_token, directories) if token in SPLIT_ALIASES}
    if len(labels) > 1 or len(splits) > 1:
        raise DatasetError(f"the directory names in {path} specify conflicting classes or splits")
    subdirectories = [
        name for name in directories if normalize_token(name) not in (*LABEL_ALIASES, *SPLIT_ALIASES, *CAMERA_NAMES)
    ]
    return labels.pop(), splits.pop() if splits else "", subdirectories


def _find_attack_clip_names(paths: list[str]) -> set[str]:
    """Return the image subdirectories of the attack directory that are clips rather than species.

    Numbered names are clips. If the bona fide images are in clips, so is any name that is not an attack instrument.
    """
    image_by_directory = {posixpath.dirname(path): path for path in paths if not has_video_suffix(path)}
    parsed_paths = [_parse_directories(path) for path in image_by_directory.values()]
    has_bona_fide_clips = any(subdirectories for label, _, subdirectories in parsed_paths if label == BONA_FIDE)
    names = {
        subdirectories[0] for label, _, subdirectories in parsed_paths if label == ATTACK and len(subdirectories) == 1
    }
    numbered = {name for name in names if _NUMBERED_CLIP_PATTERN.fullmatch(normalize_token(name))}
    ambiguous = {
        name
        for name in names - numbered
        if has_bona_fide_clips and not INSTRUMENT_PATTERN.fullmatch(normalize_token(name))
    }
    if ambiguous:
        emit_warning(
            f"treated as clips, like the bona fide subdirectories: {format_truncated_list(sorted(ambiguous))}. "
            "If they are attack species, put each clip in its own subdirectory"
        )
    return numbered | ambiguous


def _build_sample(path: str, attack_clips: Collection[str]) -> Sample:
    """Derive the label, split, species and clip of `path` from its directory names."""
    label, split, subdirectories = _parse_directories(path)
    is_image, species = not has_video_suffix(path), ""
    if (
        label == ATTACK
        and subdirectories
        and not (is_image and len(subdirectories) == 1 and subdirectories[0] in attack_clips)
    ):
        species = casefold_name(subdirectories.pop(0))
    clip = (
        "/".join(name for name in path.split("/")[:-1] if normalize_token(name) not in CAMERA_NAMES)
        if subdirectories and is_image
        else ""
    )
    return Sample(path, label, species, split=split, clip=clip)


DATASET = Dataset(scan_image_folder, sampling=Sampling(count=None), official=False)
