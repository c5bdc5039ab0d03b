"""Parses a Markdown page into executable steps, each with its expected output."""

import re
import textwrap
from dataclasses import dataclass, field

# Listings for other tools. tests/export/test_static.py runs those for the browser.
UNEXECUTED_LANGUAGES = {"csv", "html", "js", "kotlin", "math", "toml", "tree"}
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
# What depends on the data: figures, and which of two systems wins.
_DATA_DEPENDENT = re.compile(r"[-+]?\d+(\.\d+)?(e-\d+)?|\b(first|second|unclear)\b")


@dataclass
class Step:
    language: str  # sh or python
    code: str
    expected_lines: list[str] = field(default_factory=list)


def parse_blocks(text):
    return [(language, textwrap.dedent(code)) for language, code in FENCED.findall(text)]


def parse_steps(text):
    """A `text` block is the output of the block before it. In a `console` block, commands start with a dollar."""
    steps = []
    for language, code in parse_blocks(text):
        if language in ("sh", "python"):
            steps.append(Step(language, code))
        elif language == "text":
            steps[-1].expected_lines += code.splitlines()
        elif language == "console":
            for command, *expected_lines in map(str.splitlines, re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]):
                steps.append(Step("sh", command, expected_lines))
        else:
            assert language in UNEXECUTED_LANGUAGES, f"no rule says what to do with a block in '{language}':\n{code}"
    return steps


def find_missing_lines(expected_lines, output, *, exact=False):
    """Return the `expected_lines` that are not in `output`. Three dots match any text."""

    def normalize(text):
        return " ".join((text if exact else _DATA_DEPENDENT.sub("#", text)).split())

    return [
        line for line in expected_lines if not all(normalize(piece) in normalize(output) for piece in line.split("..."))
    ]


def find_commands(text):
    """Return every `padtf ...` command in a code block or in inline code."""
    inline = re.findall(r"`(padtf [a-z][^`]*)`", FENCED.sub("", text))
    return inline + re.findall(r"^(?:\$ )?(padtf .*)", "\n".join(code for _, code in parse_blocks(text)), re.MULTILINE)
