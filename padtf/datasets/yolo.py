"""YOLO object-detection datasets: images/, labels/ with one file of boxes per image, and data.yaml."""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from padtf.datasets.base import ATTACK, BONA_FIDE, Sample
from padtf.datasets.label_parsing import (
    INSTRUMENT_PATTERN,
    LABEL_ALIASES,
    NUMERIC_LABEL_HINT,
    SPLIT_ALIASES,
    normalize_integer_text,
)
from padtf.errors import ConfigurationError, DatasetError
from padtf.files.bounded_reads import MIB, read_text
from padtf.files.text import casefold_name, normalize_token
from padtf.logging_utils import emit_warning, format_truncated_list
from padtf.media.discovery import has_media_suffix

YAML_SUFFIXES = (".yaml", ".yml")
MAX_YAML_BYTES, MAX_LABEL_BYTES = MIB, 16 * MIB
MIN_BOX_FIELD_COUNT = 5  # the class ID and four coordinates; polygons have more


def find_label_files(paths: Sequence[str]) -> dict[str, str | None]:
    """Map each image under an images/ directory to the corresponding file under labels/, or to None."""
    text_files = {casefold_name(path): path for path in paths if path.lower().endswith(".txt")}
    label_files = {}
    for path in filter(has_media_suffix, paths):
        prefix, separator, suffix = f"/{casefold_name(path)}".rpartition("/images/")
        if separator:
            label_files[path] = text_files.get(f"{prefix}/labels/{posixpath.splitext(suffix)[0]}.txt"[1:])
    return label_files


def read_yolo_dataset(
    root: Path, paths: Sequence[str], bona_fide: int | None, selected_yaml: str = ""
) -> tuple[Path, list[Sample]]:
    """Return the root and the samples, given the `paths` under `root`. Box coordinates are ignored."""
    label_files = find_label_files(paths)
    if not any(label_files.values()):
        raise DatasetError(f"{root} has no images/ directory with label files in a sibling labels/ directory")
    configs = _read_configs(root, paths, selected_yaml)
    species_by_image: dict[str, set[str]] = {}
    split_by_image: dict[str, str] = {}
    for yaml_path, images in _assign_images(root, paths, configs, label_files, selected_yaml).items():
        config = configs.get(yaml_path, {})
        names = _parse_class_names(root / yaml_path, config)
        class_ids_by_image = {
            image: _read_class_ids(root / file, names) if (file := label_files[image]) else set() for image in images
        }
        origin = root / (yaml_path or _get_layout_prefix(images))
        species = _map_class_species(origin, names, set().union(*class_ids_by_image.values()), bona_fide)
        species_by_image |= {
            image: {species[class_id] for class_id in values} for image, values in class_ids_by_image.items()
        }
        split_by_image |= _read_yaml_splits(root, yaml_path, config, paths, images)
    for problem, images in {
        "have no box, and so no class": [image for image, values in species_by_image.items() if not values],
        "have boxes of both classes": [
            image for image, values in species_by_image.items() if "" in values and len(values) > 1
        ],
    }.items():
        if images:
            emit_warning(f"skipped {len(images)} images that {problem}: {format_truncated_list(images)}")
        for image in images:
            del species_by_image[image]
    prefix = _get_layout_prefix(label_files)
    samples = []
    for image, values in species_by_image.items():
        path, joined_species = image[len(prefix) :], "+".join(sorted(values))
        split = _parse_path_split(path) or split_by_image.get(image, "")
        samples.append(Sample(path, ATTACK if joined_species else BONA_FIDE, joined_species, split=split))
    return root / prefix, samples


def _get_layout_prefix(images: Collection[str]) -> str:
    """Return the wrapper directories that precede the images/ and split directories of all `images`."""
    common = PurePosixPath(posixpath.commonpath([posixpath.dirname(image) for image in images])).parts
    end = next(
        (i for i, name in enumerate(common) if normalize_token(name) in ("", "images", *SPLIT_ALIASES)), len(common)
    )
    return "".join(f"{name}/" for name in common[:end])


def _parse_path_split(path: str) -> str:
    """Return the split that the directories of `path` specify, or ""."""
    splits = {SPLIT_ALIASES[token] for token in map(normalize_token, path.split("/")[:-1]) if token in SPLIT_ALIASES}
    if len(splits) > 1:
        raise DatasetError(f"the directory names in {path} specify conflicting splits")
    return splits.pop() if splits else ""


def _read_configs(root: Path, paths: Sequence[str], selected_yaml: str) -> dict[str, dict[str, Any]]:
    """Read `selected_yaml` and every other YAML file with class names, conventionally named files first."""
    configs = {}
    files = [path for path in paths if path.lower().endswith(YAML_SUFFIXES) and path != selected_yaml]
    for path in sorted(files, key=lambda path: not _has_conventional_name(path)):
        # Other tools' YAML, such as a template or an environment, need not parse.
        is_candidate = _has_conventional_name(path) or (
            (root / path).stat().st_size <= MAX_YAML_BYTES and b"names" in (root / path).read_bytes().lower()
        )
        if is_candidate and "names" in (config := _read_yaml(root / path)):
            configs[path] = config
    return ({selected_yaml: _read_yaml(root / selected_yaml)} if selected_yaml else {}) | configs


def _has_conventional_name(path: str) -> bool:
    return normalize_token(PurePosixPath(path).stem) in ("data", "dataset")


def _assign_images(
    root: Path,
    paths: Sequence[str],
    configs: Mapping[str, Mapping[str, Any]],
    images: Collection[str],
    selected_yaml: str,
) -> dict[str, list[str]]:
    """Group `images` by the YAML file that names their classes, or under "" if none does.

    That file is in the image's nearest ancestor directory that has one. A file without images under its directory, such
    as config/data.yaml, applies to its nearest ancestor that has some.
    """
    image_directories = {posixpath.dirname(image) for image in images}
    ancestors = {ancestor for directory in image_directories for ancestor in _list_ancestors(directory)}
    by_directory: dict[str, list[str]] = {}
    for path in configs:
        by_directory.setdefault(next(filter(ancestors.__contains__, _list_ancestors(path))), []).append(path)
    scopes = {
        directory: next(filter(by_directory.__contains__, _list_ancestors(directory)), "")
        for directory in image_directories
    }
    by_scope: dict[str, list[str]] = {}
    for image in images:
        by_scope.setdefault(scopes[posixpath.dirname(image)], []).append(image)

    def get_class_names(path: str) -> dict[str, str]:
        names = _parse_class_names(root / path, configs[path])
        return {
            class_id: LABEL_ALIASES.get(normalize_token(name), normalize_token(name))
            for class_id, name in names.items()
        }

    def list_images(path: str) -> set[str]:
        return set(_read_yaml_splits(root, path, configs[path], paths, images))

    images_by_yaml = {}
    for scope, scope_images in by_scope.items():
        first, *others = by_directory.get(scope, [""])
        conflicts = [other for other in others if get_class_names(other) != get_class_names(first)]
        if conflicts and first != selected_yaml:
            raise DatasetError(
                f"{root / first} and {root / conflicts[0]} give different class names: pass one as --root, "
                "or move each into the directory of its images"
            )
        excluded_images = set().union(*map(list_images, conflicts)) - list_images(first) if conflicts else set()
        if excluded_images := excluded_images.intersection(scope_images):
            emit_warning(
                f"skipped {len(excluded_images)} images that {format_truncated_list(conflicts)} lists "
                f"with other class names than {first}"
            )
        images_by_yaml[first] = [image for image in scope_images if image not in excluded_images]
    return images_by_yaml


def _list_ancestors(path: str) -> list[str]:
    """Return `path` and its ancestors, ending with the root as ""."""
    return [str(ancestor) if ancestor.parts else "" for ancestor in (PurePosixPath(path), *PurePosixPath(path).parents)]


def _read_yaml(file: Path) -> dict[str, Any]:
    """Return the top-level mapping of `file` with normalized keys, or {} if it is not a mapping."""
    import yaml

    try:
        content = yaml.load(read_text(file, MAX_YAML_BYTES), yaml.BaseLoader)  # all scalars load as str
    except (yaml.YAMLError, RecursionError) as error:
        raise DatasetError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    return {normalize_token(key): value for key, value in content.items()} if isinstance(content, dict) else {}


def _parse_class_names(file: Path, config: Mapping[str, Any]) -> dict[str, str]:
    """Return the class names by class ID, or an empty dict if `config` has none."""
    raw_names = config.get("names", [])
    names = (
        {str(class_id): name for class_id, name in enumerate(raw_names)} if isinstance(raw_names, list) else raw_names
    )
    if not isinstance(names, dict) or not all(key.isdecimal() and isinstance(name, str) for key, name in names.items()):
        raise DatasetError(f"{file}: names should list the classes, as in names: [fake, real]")
    return {str(int(class_id)): name for class_id, name in names.items()}


def _read_class_ids(file: Path, names: Mapping[str, str]) -> set[str]:
    """Return the class IDs of the boxes in `file`. They must be keys of `names`, unless it is empty."""
    class_ids = set()
    for line_number, line in enumerate(read_text(file, MAX_LABEL_BYTES).splitlines(), 1):
        if fields := line.split():
            if len(fields) < MIN_BOX_FIELD_COUNT or not re.fullmatch(
                "0|[1-9][0-9]*", class_id := normalize_integer_text(fields[0])
            ):
                raise DatasetError(
                    f"{file}, line {line_number}: "
                    "expected a class number and at least four coordinates, separated by spaces"
                )
            if names and class_id not in names:
                raise DatasetError(
                    f"{file}, line {line_number}: the class {class_id} has no name: "
                    f"the named classes are {format_truncated_list(names)}"
                )
            class_ids.add(class_id)
    return class_ids


def _map_class_species(
    file: Path, names: Mapping[str, str], used_ids: set[str], bona_fide: int | None
) -> dict[str, str]:
    """Map each class ID to its attack species, or to "" for bona fide. An ID alone implies no label."""
    tokens = {class_id: normalize_token(names.get(class_id, "")) for class_id in sorted(used_ids | names.keys())}
    labels_by_name = {
        class_id: LABEL_ALIASES.get(re.sub("^face|faces?$", "", token)) for class_id, token in tokens.items()
    }
    species = {}
    for class_id, token in tokens.items():
        label = labels_by_name[class_id]
        if bona_fide is not None:
            label = BONA_FIDE if class_id == str(bona_fide) else ATTACK
            if labels_by_name[class_id] not in (None, label):
                raise ConfigurationError(
                    f"--bona-fide {bona_fide} contradicts {file}, where class {class_id} is '{names[class_id]}'"
                )
        elif not label and BONA_FIDE in labels_by_name.values() and INSTRUMENT_PATTERN.fullmatch(token):
            label = ATTACK
        if not label and class_id in used_ids:
            name_suffix = f" ('{names[class_id]}')" if names else ""
            raise DatasetError(
                f"{file}: the label files' class {class_id}{name_suffix} is ambiguous: {NUMERIC_LABEL_HINT}, "
                "or name the classes real and fake in data.yaml"
            )
        is_generic = labels_by_name[class_id] or not token or token.isdecimal()
        species[class_id] = "" if label == BONA_FIDE else ATTACK if is_generic else casefold_name(names[class_id])
    return species


def _read_yaml_splits(
    root: Path, yaml_path: str, config: Mapping[str, Any], paths: Sequence[str], images: Collection[str]
) -> dict[str, str]:
    """Return the split that `config` assigns to each image by directory or list file. The last split wins."""
    images_by_path: dict[str, list[str]] = {}
    for image in images:
        key = casefold_name(image)
        while key:
            images_by_path.setdefault(key, []).append(image)
            key = posixpath.dirname(key)
    list_files = {casefold_name(path): path for path in paths if path.lower().endswith(".txt")}
    resolve_path = functools.partial(
        _resolve_path, casefold_name(posixpath.dirname(yaml_path)), images_by_path.keys() | list_files.keys()
    )
    splits: dict[str, str] = {}
    visited = {""}  # `val` often repeats the path of `train`, and is then ignored
    for alias, split in SPLIT_ALIASES.items():
        for key in map(resolve_path, _iter_strings(config.get(alias))):
            if key not in visited:
                visited.add(key)
                members = (
                    map(resolve_path, read_text(root / list_files[key]).splitlines()) if key in list_files else [key]
                )
                splits |= {image: split for member in members for image in images_by_path.get(member, ())}
    return splits


def _iter_strings(value: object) -> Iterator[str]:
    return (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str))


def _resolve_path(directory: str, known_paths: Collection[str], raw_path: str) -> str:
    """Return the longest suffix of `raw_path` that exists in `directory`, or "".

    YAML files usually contain absolute paths from another machine.
    """
    parts = [part for part in re.split(r"[/\\]", casefold_name(raw_path.strip())) if part not in ("", ".", "..")]
    candidates = (posixpath.join(directory, *parts[start:]) for start in range(len(parts)))
    return next((candidate for candidate in candidates if candidate in known_paths), "")
