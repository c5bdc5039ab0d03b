"""Tables of formatted text, shared by the terminal output and the HTML reports."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from padtf.logging_utils import escape_control_characters

CAPTION_WIDTH = 110


class TextTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""

    def format_lines(self) -> list[str]:
        """Return the title, the aligned rows and the wrapped caption as lines."""
        rows = [list(map(escape_control_characters, row)) for row in (self.header, *self.rows) if row]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        padded_rows = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
        row_lines = ["  ".join(row).rstrip() for row in padded_rows]
        caption = textwrap.wrap(self.caption, CAPTION_WIDTH, break_long_words=False, break_on_hyphens=False)
        return [self.title, *(f"  {line}" for line in (*row_lines, *caption))]


class Report(NamedTuple):
    metadata: Mapping[str, str]
    notes: Sequence[str]
    tables: Sequence[TextTable]

    def format_text(self) -> str:
        """Return the report as terminal text, with control characters escaped."""
        blocks = [
            [f"{name}: {value}" for name, value in self.metadata.items()],
            [f"Note: {note}" for note in self.notes],
        ]
        blocks += [table.format_lines() for table in self.tables]
        return "\n\n".join("\n".join(map(escape_control_characters, block)) for block in blocks if block)


def format_percent(value: float | None, std: float | None = None) -> str:
    """Format the fraction `value` as "12.34", as "12.34 ± 5.67" with `std`, or as "-" if it is None."""
    if value is None:
        return "-"
    return f"{100 * value:.2f}" + ("" if std is None else f" ± {100 * std:.2f}")
