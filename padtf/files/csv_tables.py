"""CSV parsing that accepts spreadsheet dialects, and CSV writing that escapes formulas."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TextIO

from padtf.errors import DatasetError
from padtf.files.bounded_reads import PREFIX_BYTES
from padtf.files.paths import AnyPath
from padtf.files.text import normalize_token

SEPARATORS = ",;\t|"
MAX_HEADER_LINES = 100  # the header must be within this many leading lines
_ESCAPED_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")  # formula prefixes, and the escape character


@dataclass(frozen=True)
class CsvTable:
    """The recognized columns of a CSV file, as strings."""

    path: AnyPath
    columns: dict[str, list[str]]
    line_numbers: Sequence[int]  # the line number of each row
    extra_columns: dict[str, list[str]] = field(default_factory=dict)  # by heading; see `parse_table`

    def make_error(self, row_index: int, problem: str) -> DatasetError:
        """Return an error that names the file and the line of row `row_index`."""
        return DatasetError(f"{self.path}, line {self.line_numbers[row_index]}: {problem}")

    def get_column(self, column: str) -> list[str]:
        """Return the values of `column` without formula escapes, or empty strings if the file lacks it."""
        values = self.columns.get(column, [""] * len(self.line_numbers))
        return [
            value[1:] if value[:1] == "'" and value[1:].startswith(_ESCAPED_PREFIXES) else value for value in values
        ]


class CsvHeader(NamedTuple):
    line_number: int
    separator: str
    headings: list[str]  # as written
    indices: dict[str, int]  # column name -> field index


def parse_table(
    path: AnyPath,
    text: str,
    column_by_heading: Mapping[str, str],
    required_columns: Collection[str],
    *,
    keep_extra: bool = False,
) -> CsvTable | None:
    """Parse the rows after the first line that has all `required_columns`. Return None if no line has.

    `column_by_heading` maps each accepted heading, after `normalize_token`, to its column. Among several headings
    for one column, the first in the mapping is used. `keep_extra` collects all other named columns in `extra_columns`.
    """
    if (header := find_header(path, text, column_by_heading, required_columns)) is None:
        return None
    try:
        return _parse_rows(path, itertools.islice(io.StringIO(text), header.line_number, None), header, keep_extra)
    except csv.Error as error:
        raise DatasetError(f"{path} is not valid CSV: {error}") from None


def find_header(
    path: AnyPath, text: str, column_by_heading: Mapping[str, str], required_columns: Collection[str]
) -> CsvHeader | None:
    """Return the first line that has all `required_columns`, or None. `text` may be a prefix of the file."""
    for line_number, line in enumerate(text[:PREFIX_BYTES].split("\n", MAX_HEADER_LINES)[:MAX_HEADER_LINES], 1):
        for separator in SEPARATORS:
            try:
                headings = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error as error:
                raise DatasetError(f"{path} is not valid CSV: {error}") from None
            tokens = list(map(normalize_token, headings))
            indices = {
                column: tokens.index(token)
                for token, column in reversed(list(column_by_heading.items()))
                if token in tokens
            }
            if all(column in indices for column in required_columns):
                if duplicates := [tokens[i] for i in indices.values() if tokens.count(tokens[i]) > 1]:
                    raise DatasetError(f"{path}, line {line_number}: two columns are named '{duplicates[0]}'")
                return CsvHeader(line_number, separator, [heading.strip() for heading in headings], indices)
    return None


def _parse_rows(path: AnyPath, stream: Iterator[str], header: CsvHeader, keep_extra: bool) -> CsvTable:
    """Parse `stream`, the lines after `header`. Empty rows are skipped, and short rows are padded."""
    header_line, separator, headings, indices = header
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    extra_indices = {name: i for i, name in enumerate(headings) if keep_extra and name and i not in indices.values()}
    columns: dict[str, list[str]] = {column: [] for column in indices}
    extra_columns: dict[str, list[str]] = {heading: [] for heading in extra_indices}
    appenders = [(columns[column].append, index) for column, index in indices.items()]
    appenders += [(extra_columns[heading].append, index) for heading, index in extra_indices.items()]
    line_numbers, column_count, end_line = [], len(headings), header_line
    for row in reader:
        start_line, end_line = end_line + 1, header_line + reader.line_num
        if not "".join(row).strip():
            continue
        if end_line > start_line and row[-1].endswith("\n"):
            raise DatasetError(f"{path}, line {start_line}: a quotation mark is never closed")
        if len(row) != column_count:
            if "".join(row[column_count:]).strip():
                raise DatasetError(
                    f"{path}, line {start_line}: {len(row)} cells under {column_count} headings "
                    f"(a decimal comma, or text with '{separator}' that is not in quotes?)"
                )
            row += [""] * (column_count - len(row))
        line_numbers.append(start_line)
        for append, index in appenders:
            append(row[index].strip())
    return CsvTable(path, columns, line_numbers, extra_columns)


def write_table(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV. Strings that a spreadsheet would evaluate get a leading apostrophe, which `get_column` removes."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(
        [f"'{value}" if isinstance(value, str) and value.startswith(_ESCAPED_PREFIXES) else value for value in row]
        for row in rows
    )
