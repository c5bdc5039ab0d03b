"""Reads score files (padtf's and Bob's CSV, Bob's four- and two-column formats) and writes CSV that Bob reads."""

from __future__ import annotations

import csv
import functools
import io
import math
import re
from collections import Counter
from collections.abc import Callable

import numpy as np

from padtf.datasets.base import ATTACK, BONA_FIDE
from padtf.datasets.label_parsing import (
    LABEL_ALIASES,
    NULL_VALUES,
    NUMERIC_LABEL_HINT,
    get_numeric_labels,
    is_flag_column,
    normalize_integer_text,
    parse_label,
)
from padtf.errors import DatasetError
from padtf.evaluation.scores import Scores, TextColumn
from padtf.files.atomic import write_atomically
from padtf.files.bounded_reads import PREFIX_BYTES, read_text
from padtf.files.csv_tables import MAX_HEADER_LINES, CsvTable, find_header, parse_table, write_table
from padtf.files.paths import AnyPath
from padtf.files.text import casefold_name, normalize_nfc, normalize_token
from padtf.logging_utils import emit_warning, format_truncated_list
from padtf.media.discovery import has_video_suffix

MAX_CATEGORY_COUNT = 1000  # distinct species, and distinct groups
_OUTPUT_HEADER = ("claimed_id", "test_label", "is_bonafide", "attack_type", "score", "video_key", "frame_id", "group")
_COLUMN_ALIASES = {
    "score": "score",
    "isbonafide": "is_bonafide",
    "label": "label",
    **dict.fromkeys(("attacktype", "species"), "species"),
    **dict.fromkeys(("claimedid", "subject"), "subject"),
    "videokey": "video_key",
    "video": "video",
    "group": "group",
    **dict.fromkeys(("testlabel", "path", "file", "filename"), "path"),
}
_SIGN_LABELS = {"1": BONA_FIDE, "-1": ATTACK}
_BOOLEAN_LABELS = dict.fromkeys(("true", "yes", "1"), BONA_FIDE) | dict.fromkeys(("false", "no", "0"), ATTACK)
_MISSING_SCORE_TOKENS = ("", "none", "null", "na", "n/a", "#n/a", "#num!")


def write_scores(path: AnyPath, scores: Scores) -> None:
    """Write `scores` to `path` atomically, as CSV that Bob reads."""
    species, videos = scores.species.to_list(), scores.video.to_list()
    is_bona_fide = [not name for name in species]
    labels = [path or video for path, video in zip(scores.path.to_list(), videos, strict=True)]
    columns = (
        scores.subject.to_list(),
        labels,
        is_bona_fide,
        species,
        scores.score.tolist(),
        videos,
        scores.frame.tolist(),
    )
    text = io.StringIO()
    write_table(text, _OUTPUT_HEADER, zip(*columns, scores.group.to_list(), strict=True))
    write_atomically(path, text.getvalue().encode(errors="backslashreplace"))


def read_scores(path: AnyPath, bona_fide: int | None = None) -> Scores:
    """Parse the score file at `path`. If its labels are 0 and 1, `bona_fide` is the one that means bona fide."""
    text = read_text(path, validate_prefix=functools.partial(_require_score_format, path))
    table = parse_table(path, text, _COLUMN_ALIASES, required_columns=("score",)) or _parse_headerless_table(path, text)
    if not table.line_numbers:
        raise DatasetError(f"{path} contains no scores")
    is_bona_fide = _parse_bona_fide_mask(table, bona_fide)
    species = _read_casefolded_column(table, "species", default=ATTACK)
    species = TextColumn(np.where(is_bona_fide, len(species.values), species.codes), [*species.values, ""])
    scores = Scores(
        _parse_score_column(table),
        species,
        _read_casefolded_column(table, "subject"),
        _read_casefolded_column(table, "group"),
        _merge_equivalent_values(_read_video_keys(table), normalize_nfc),
        np.zeros(len(is_bona_fide), np.intp),
        TextColumn.from_strings(table.get_column("path")),
    )
    for category, names in {"attack species": scores.species, "groups": scores.group}.items():
        if (count := len(np.unique(names.codes))) > MAX_CATEGORY_COUNT:
            raise DatasetError(
                f"{path} has {count} distinct {category}, more than {MAX_CATEGORY_COUNT}: check that column's heading"
            )
    return scores


def _require_score_format(path: AnyPath, prefix: str) -> None:
    """Raise unless `prefix`, the start of the file, has a known header or a headerless layout."""
    if find_header(path, prefix, _COLUMN_ALIASES, ("score",)) is None:
        _detect_headerless_layout(path, prefix)


def _read_video_keys(table: CsvTable) -> TextColumn:
    """Return the video key column. Rows with equal keys are averaged, so flags and placeholders are not keys."""
    heading = "video_key" if "video_key" in table.columns else "video"
    keys = TextColumn.from_strings(table.get_column(heading))
    remedy = "rename or remove it" + (", or name it 'video_key' if it does name videos" if heading == "video" else "")
    if is_flag_column(keys.values, numeric=heading == "video"):
        values = format_truncated_list(filter(None, keys.values))
        raise DatasetError(f"{table.path}: the column '{heading}' holds flags ({values}), not video names: {remedy}")
    if heading == "video":
        _require_one_file_per_video(table, keys, remedy)
    # `write_scores` escapes a literal "-", so the unescaped cells decide.
    null_cells = {field for field in set(table.columns.get(heading, ())) if field.casefold() in NULL_VALUES}
    return TextColumn.from_strings(["" if value in null_cells else value for value in keys.values])[keys.codes]


def _require_one_file_per_video(table: CsvTable, keys: TextColumn, remedy: str) -> None:
    """Raise if two video files have the same key: the column is then a category, such as a codec or a resolution."""
    first_paths: dict[tuple[str, ...], str] = {}
    scopes = (table.get_column(column) for column in ("is_bonafide", "label", "species", "subject", "group"))
    for row, (path, key, *scope) in enumerate(zip(table.get_column("path"), keys.to_list(), *scopes, strict=True)):
        first_path = first_paths.setdefault((key, *scope), path)
        if (
            first_path != path
            and key.casefold() not in NULL_VALUES
            and has_video_suffix(path)
            and has_video_suffix(first_path)
        ):
            raise table.make_error(row, f"the column 'video' has '{key}' for both {first_path} and {path}: {remedy}")


def _read_casefolded_column(table: CsvTable, column: str, default: str = "") -> TextColumn:
    """Read `column`, merging values that differ only in case. Empty fields become `default`."""
    names = TextColumn.from_strings(table.get_column(column))
    return _merge_equivalent_values(TextColumn(names.codes, [name or default for name in names.values]), casefold_name)


def _merge_equivalent_values(names: TextColumn, key: Callable[[str], str]) -> TextColumn:
    """Merge the values of `names` that have an equal `key`, keeping the first spelling."""
    spellings: dict[str, str] = {}
    return TextColumn.from_strings([spellings.setdefault(key(name), name) for name in names.values])[names.codes]


def _parse_bona_fide_mask(table: CsvTable, bona_fide: int | None) -> np.ndarray:
    """Return whether each row is bona fide, from the column `is_bonafide` or `label`."""
    column = next((name for name in ("is_bonafide", "label") if name in table.columns), None)
    if column is None:
        raise DatasetError(f"{table.path} has a 'score' column, but no 'is_bonafide' or 'label'")
    labels, numeric_labels = TextColumn.from_strings(table.columns[column]), get_numeric_labels(bona_fide)
    if column == "is_bonafide":
        numeric_labels, expected = _BOOLEAN_LABELS, "True or False"
    elif bona_fide == 0 or (numeric_labels and "0" in map(normalize_integer_text, labels.values)):
        expected = "0, 1, bona_fide or attack"
    else:
        numeric_labels, expected = _SIGN_LABELS, "1 (bona fide), -1 (attack), bona_fide or attack"
    parsed_labels = [parse_label(value, numeric_labels) for value in labels.values]
    if None in parsed_labels:
        value = labels.values[code := parsed_labels.index(None)]
        problem = f"is unclear: {NUMERIC_LABEL_HINT}" if normalize_integer_text(value) == "0" else f"is not {expected}"
        raise table.make_error(int(np.argmax(labels.codes == code)), f"the label '{value}' {problem}")
    return np.array([label == BONA_FIDE for label in parsed_labels])[labels.codes]


def _parse_score_column(table: CsvTable) -> np.ndarray:
    """Parse the scores, which may have decimal commas. A missing score becomes NaN."""
    fields = table.columns["score"]
    joined = "".join(fields)
    if "," in joined and "." in joined:
        row = next(row for row, field in enumerate(fields) if "," in field)
        raise table.make_error(row, f"the score '{fields[row]}' has a comma, but other scores have decimal points")
    values = np.empty(len(fields))
    for row, field in enumerate(fields):
        try:
            values[row] = float(field.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            if field.casefold() not in _MISSING_SCORE_TOKENS:
                raise table.make_error(row, f"the score '{field}' is not a number") from None
            values[row] = math.nan
    if np.isinf(values).any():
        raise table.make_error(
            int(np.argmax(np.isinf(values))), "the score is infinite: write nan for a failure to acquire"
        )
    return values


def _parse_headerless_table(path: AnyPath, text: str) -> CsvTable:
    """Parse `label score`, `score label` or `claimed_id real_id test_label score` rows below an optional title."""
    start, separator, column_count = _detect_headerless_layout(path, text)
    lines = text.split("\n")
    table = _build_headerless_table(path, lines, start, separator, column_count)
    _warn_about_skipped_lines(path, lines[:start])
    return table


def _warn_about_skipped_lines(path: AnyPath, leading_lines: list[str]) -> None:
    """Warn if one of `leading_lines`, which were read as titles, could be a malformed row: it has a digit or nan."""
    if line_numbers := [
        str(line_number)
        for line_number, line in enumerate(leading_lines, 1)
        if not line.startswith("#") and re.search(r"\d|\bnan\b", line, re.IGNORECASE)
    ]:
        emit_warning(
            f"{path}, line {format_truncated_list(line_numbers)}: skipped as a title. "
            "If it is a score row, correct it. Otherwise start it with #"
        )


def _detect_headerless_layout(path: AnyPath, text: str) -> tuple[int, str | None, int]:
    """Return the line index of the first row, the separator (None for whitespace) and the column count."""
    lines = text[:PREFIX_BYTES].split("\n", 2 * MAX_HEADER_LINES)[: 2 * MAX_HEADER_LINES]
    for start, line in enumerate(lines[:MAX_HEADER_LINES]):
        for separator in (";", None, "\t", ","):
            fields = _split_fields(line, separator)
            if separator is None and fields and fields[0].endswith(","):
                continue  # the separator is a comma and a space
            if _is_score_row(fields) and _is_majority_column_count(lines[start:], separator, len(fields)):
                first_row = _find_first_row(lines, start, separator)
                if len(fields) == 4:
                    _reject_unknown_header(path, lines[:first_row], separator)
                return first_row, separator, len(fields)
    raise DatasetError(
        f"{path} is not a score file: expected a header with 'is_bonafide' and 'score', the four columns "
        "'claimed_id real_id test_label score', or the two columns 'label score' or 'score label'"
    )


def _find_first_row(lines: list[str], start: int, separator: str | None) -> int:
    """Return the line index of the first row.

    `start` is the first well-formed row. A preceding line is a row too if it has a known id or, in a two-column file,
    if it starts with a label or has only labels and scores.
    """
    rows = [fields for line in lines[start:] if (fields := _split_fields(line, separator))]
    claimed_ids, real_ids = ({fields[index] for fields in rows if len(fields) == 4} for index in (0, 1))

    def is_data(fields: list[str]) -> bool:
        if len(rows[0]) == 4:
            return len(fields) in (3, 4) and (
                fields[0] in claimed_ids or fields[1] in real_ids or fields[0] == fields[1]
            )
        values = [field for field in fields if field.casefold() not in (*_MISSING_SCORE_TOKENS, "inf", "-inf")]
        if not values:
            return False
        if len(fields) <= 2 and normalize_integer_text(values[0]) in ("0", "1", "-1"):
            return True
        # A heading such as "real,fake" has two class names, and a row has at most one.
        words = [value for value in values if not _is_number(value)]
        return len(fields) > 1 and len(words) <= 1 and all(normalize_token(word) in LABEL_ALIASES for word in words)

    return next((index for index in range(start) if is_data(_split_fields(lines[index], separator))), start)


def _reject_unknown_header(path: AnyPath, leading_lines: list[str], separator: str | None) -> None:
    """Raise if `leading_lines` has a four-column header other than Bob's, whose columns would be misread.

    A header differs from a title by its separator or by a known heading.
    """
    for line_number, line in enumerate(leading_lines, 1):
        headings = _split_fields(line, separator)
        tokens = list(map(normalize_token, headings))
        is_delimited = separator is not None or "\t" in line.strip()
        if is_delimited and not line.split(separator or "\t")[0].strip(' "'):
            tokens.insert(0, "")  # an unnamed index column, as pandas writes it
        is_header = len(tokens) == 4 and (is_delimited or not _COLUMN_ALIASES.keys().isdisjoint(tokens))
        if is_header and tokens[:2] != ["claimedid", "realid"]:
            problem = "must be separated by commas" if "score" in tokens else "has no column 'score'"
            raise DatasetError(
                f"{path}, line {line_number}: the header ({', '.join(headings)}) {problem}: "
                "a CSV file needs the columns 'score' and 'label'"
            )


def _reject_label_columns(table: CsvTable, claimed_ids: list[str], real_ids: list[str]) -> None:
    """Raise if the id columns hold labels: in `label prediction file score`, equal fields do not mean bona fide."""
    are_flags = (
        len(set(claimed_ids)) > 1
        and set(map(normalize_integer_text, set(real_ids))) <= _BOOLEAN_LABELS.keys() | _SIGN_LABELS.keys()
    )
    labels = {name: LABEL_ALIASES.get(normalize_token(name)) for name in {*claimed_ids, *real_ids}}
    for row, (claimed_id, real_id) in enumerate(zip(claimed_ids, real_ids, strict=True)):
        if are_flags or labels[claimed_id] == ATTACK or labels[real_id] == BONA_FIDE != labels[claimed_id]:
            raise table.make_error(
                row,
                f"'{claimed_id}' and '{real_id}' are not a claimed_id and a real_id: "
                "add a CSV header that names the columns 'score' and 'label'",
            )


def _split_fields(line: str, separator: str | None) -> list[str]:
    """Split `line` into its non-empty fields. A comment line has none."""
    if line.startswith("#"):
        return []
    if '"' in line:
        try:
            row = next(csv.reader([line.strip()], delimiter=separator or " ", skipinitialspace=True))
        except csv.Error:  # a field over csv's size limit; the caller reports the line's column count
            row = [line]
    else:
        row = line.split(separator)
    return [text for field in row if (text := field.strip())] if separator else row


def _is_number(field: str) -> bool:
    return bool(re.fullmatch(r"[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan", field, re.IGNORECASE))


def _is_score_row(fields: list[str]) -> bool:
    if len(fields) == 2:  # Accept any numeric label, so that an invalid one is reported and not skipped as a title.
        return all(map(_is_number, fields))
    return len(fields) == 4 and _is_number(fields[3])


def _is_majority_column_count(lines: list[str], separator: str | None, column_count: int) -> bool:
    """Return whether most of `lines` have `column_count` fields: a title like "Scores of May 2024" resembles a row."""
    rows = [fields for line in lines[:MAX_HEADER_LINES] if (fields := _split_fields(line, separator))]
    return 2 * sum(len(fields) == column_count for fields in rows) > len(rows)


def _build_headerless_table(
    path: AnyPath, lines: list[str], start: int, separator: str | None, column_count: int
) -> CsvTable:
    """Build a table from `lines[start:]`. A four-column row is bona fide if its two ids are equal."""
    line_numbers, fields = [], []
    for line_number, line in enumerate(lines[start:], start + 1):
        if row := _split_fields(line, separator):
            if len(row) != column_count:
                raise DatasetError(
                    f"{path}, line {line_number}: {len(row)} columns, expected {column_count} as in the other lines"
                )
            line_numbers.append(line_number)
            fields += row
    if column_count == 2:
        return _build_two_column_table(path, fields[0::2], fields[1::2], line_numbers)
    claimed_ids, real_ids = fields[0::4], fields[1::4]
    is_bona_fide = [
        str(claimed_id == real_id or casefold_name(claimed_id) == casefold_name(real_id))
        for claimed_id, real_id in zip(claimed_ids, real_ids, strict=True)
    ]
    columns = {
        "is_bonafide": is_bona_fide,
        "subject": claimed_ids,
        "species": real_ids,
        "path": fields[2::4],
        "score": fields[3::4],
    }
    table = CsvTable(path, columns, line_numbers)
    _reject_label_columns(table, claimed_ids, real_ids)
    if (
        len(set(claimed_ids)) < len(claimed_ids)
        and claimed_ids.count(claimed_ids[0]) == real_ids.count(real_ids[0]) == 1
        and is_bona_fide[0] == "False"
    ):
        raise table.make_error(
            0,
            f"this could be a title or a score row, as '{claimed_ids[0]}' and '{real_ids[0]}' occur nowhere else: "
            "remove or move the line",
        )
    return table


def _build_two_column_table(path: AnyPath, first: list[str], second: list[str], line_numbers: list[int]) -> CsvTable:
    """Use the column with fewer values other than 0, 1 and -1 as the labels. A tie resolves to Bob's `label score`."""

    def count_non_labels(fields: list[str], labels: tuple[str, ...]) -> int:
        return sum(count for field, count in Counter(fields).items() if normalize_integer_text(field) not in labels)

    if count_non_labels(first, ("1", "-1")):
        first_count, second_count = (count_non_labels(fields, ("0", "1", "-1")) for fields in (first, second))
        if first_count == second_count == 0:
            raise DatasetError(f"{path}: either column could be the labels, so add a header such as 'score,label'")
        if second_count < first_count:
            first, second = second, first
    return CsvTable(path, {"label": first, "score": second}, line_numbers)
