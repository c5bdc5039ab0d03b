"""CSV manifests: path (or left and right) and label, and optionally split, subject, species, group and clip."""

from __future__ import annotations

import functools
import os
import posixpath
from dataclasses import replace
from pathlib import Path

from padtf.datasets.base import UNLABELLED, Sample
from padtf.datasets.label_parsing import (
    LABEL_ALIASES,
    NULL_VALUES,
    NUMERIC_LABEL_HINT,
    SPLIT_ALIASES,
    UNLABELLED_ALIASES,
    get_numeric_labels,
    is_flag_column,
    normalize_integer_text,
    parse_label,
)
from padtf.errors import DatasetError
from padtf.files.bounded_reads import read_text
from padtf.files.csv_tables import CsvTable, find_header, parse_table
from padtf.files.text import casefold_name, normalize_token
from padtf.logging_utils import emit_warning, format_truncated_list

_COLUMNS = ("path", "label", "split", "subject", "species", "group", "left", "clip")
_COLUMN_BY_HEADING = {name: name for name in _COLUMNS} | {
    **dict.fromkeys(("file", "filename", "filepath", "right"), "path"),
    **dict.fromkeys(("subjectid", "person"), "subject"),
    **dict.fromkeys(("subset", "set", "partition"), "split"),
    "class": "label",
    "attacktype": "species",
}


def read_csv_manifest(file: Path, bona_fide: int | None = None) -> list[Sample]:
    """Return the samples of `file`, sorted by path. `bona_fide` is the numeric bona fide label, if any."""
    text = read_text(file, validate_prefix=functools.partial(_require_path_column, file))
    numeric_labels = get_numeric_labels(bona_fide)
    table = parse_table(file, text, _COLUMN_BY_HEADING, ("path", "label"), keep_extra=True) or _parse_one_hot_table(
        file, text, numeric_labels
    )
    table = _infer_split_column(table)
    if is_flag_column(table.get_column("clip"), numeric=False):
        raise DatasetError(f"{file}: the column 'clip' contains flags, not clip names: rename or remove it")
    unlabelled_paths = []
    resolve_path = _PathResolver(file.parent)
    samples: dict[str, Sample] = {}
    rows = zip(*map(table.get_column, _COLUMNS), strict=True)
    for row_index, (name, label_text, split, subject, species, group, left, clip) in enumerate(rows):
        if normalize_token(label_text) in UNLABELLED_ALIASES:
            unlabelled_paths.append(name)
            continue
        if (label := parse_label(label_text, numeric_labels)) is None:
            hint = (
                NUMERIC_LABEL_HINT if normalize_integer_text(label_text) in ("0", "1") else "write bona_fide or attack"
            )
            raise table.make_error(row_index, f"the label '{label_text}' is ambiguous: {hint}")
        if split and normalize_token(split) not in SPLIT_ALIASES:
            raise table.make_error(row_index, f"the split '{split}' is not train, dev or test")
        path, left_path = resolve_path(name), left and resolve_path(left)
        if path is None or left_path is None:
            missing_name = left if path else name
            raise table.make_error(
                row_index, f"there is no file '{missing_name}' (relative to the manifest's directory)"
            )
        split = SPLIT_ALIASES.get(normalize_token(split), "")
        sample = Sample(
            path, label, casefold_name(species), casefold_name(subject), split, casefold_name(group), left=left_path
        )
        if clip.casefold() not in NULL_VALUES:
            # Clip numbers often restart for each split, subject, camera and class.
            names = split, sample.subject, sample.group, sample.species or label, casefold_name(clip)
            sample = replace(sample, clip="/".join(filter(None, names)))
        if samples.setdefault(path, sample) != sample:
            raise table.make_error(row_index, f"'{name}' is listed twice, with different values")
    if unlabelled_paths:
        emit_warning(
            f"{file}: skipped {len(unlabelled_paths)} unlabelled rows: {format_truncated_list(unlabelled_paths)}"
        )
    if ignored_headings := [heading for heading, values in table.extra_columns.items() if any(values)]:
        emit_warning(
            f"{file}: ignored the columns {format_truncated_list(ignored_headings, 10)}. "
            f"The supported columns are {', '.join(_COLUMNS)}"
        )
    if not any(table.get_column("split")):
        directories = {name for path in samples for name in path.split("/")[:-1]}
        if len({SPLIT_ALIASES.get(normalize_token(name)) for name in directories} - {None}) > 1:
            emit_warning(f"{file} has no column 'split', so the split directories in its paths are ignored")
    return sorted(samples.values(), key=lambda sample: sample.path)


def _require_path_column(file: Path, prefix: str) -> None:
    if find_header(file, prefix, _COLUMN_BY_HEADING, ("path",)) is None:
        raise DatasetError(f"{file} has no header row with the columns 'path' and 'label'")


def _infer_split_column(table: CsvTable) -> CsvTable:
    """If there is no 'split' column, use the extra column that contains only split names."""
    if any(table.get_column("split")):
        return table
    candidates = [
        heading
        for heading, values in table.extra_columns.items()
        if any(values) and all(normalize_token(value) in SPLIT_ALIASES for value in set(values) if value)
    ]
    if len(candidates) > 1:
        raise DatasetError(
            f"{table.path}: the columns {format_truncated_list(candidates)} all contain splits: rename one to 'split'"
        )
    if not candidates:
        return table
    extra_columns = dict(table.extra_columns)
    return replace(
        table, columns=table.columns | {"split": extra_columns.pop(candidates[0])}, extra_columns=extra_columns
    )


def _parse_one_hot_table(file: Path, text: str, numeric_labels: dict[str, str]) -> CsvTable:
    """Parse a table with one 0/1 column per class, as Roboflow exports it, and add a 'label' column."""
    classes = sorted(set(LABEL_ALIASES.values()))
    headings = _COLUMN_BY_HEADING | LABEL_ALIASES | numeric_labels | dict.fromkeys(UNLABELLED_ALIASES, UNLABELLED)
    table = parse_table(file, text, headings, ("path", *classes), keep_extra=True)
    if table is None and parse_table(file, text, _COLUMN_BY_HEADING | get_numeric_labels(1), ("path", *classes)):
        raise DatasetError(f"{file} has a column for each of the classes 0 and 1: {NUMERIC_LABEL_HINT}")
    if table is None:
        raise DatasetError(f"{file} has no header row with the columns 'path' and 'label'")
    labels = []
    classes += [UNLABELLED] if UNLABELLED in table.columns else []
    for row_index, values in enumerate(zip(*map(table.get_column, classes), strict=True)):
        flags = list(map(normalize_integer_text, values))
        if sorted(flags) != ["0"] * (len(classes) - 1) + ["1"]:
            raise table.make_error(row_index, "one class column must be 1, and the others 0")
        labels.append(classes[flags.index("1")])
    return replace(table, columns=table.columns | {"label": labels})


class _PathResolver:
    """Resolves manifest paths to existing files, as Windows would.

    Backslashes are separators. Case and Unicode normalization matter only if two names differ in nothing else.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._get_names = functools.cache(self._list_names)

    def __call__(self, name: str) -> str | None:
        path = posixpath.normpath(name.replace("\\", "/"))
        if os.path.isabs(path):
            path = Path(os.path.relpath(path, self._root)).as_posix()
        resolved = ""
        for part in path.split("/"):
            matches = self._get_names(resolved).get(casefold_name(part), [part])
            resolved = posixpath.join(resolved, matches[0] if len(matches) == 1 else part)
        return resolved if os.path.isfile(self._root / resolved) else None

    def _list_names(self, directory: str) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in os.listdir(self._root / directory) if os.path.isdir(self._root / directory) else ():
            names.setdefault(casefold_name(name), []).append(name)
        return names
