"""Logging, warnings and progress bars. All three go to stderr; stdout is reserved for results."""

from __future__ import annotations

import contextlib
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from padtf.errors import DataWarning, PadWarning

TERMINAL_REFRESH_SECONDS = 0.2
LOG_FILE_REFRESH_SECONDS = 30.0
MAX_REFRESH_SECONDS = 60.0
# Jobs are decorated with a context manager, so contextlib lies between them and their caller.
_INTERNAL_FILE_PREFIXES = (str(Path(__file__).parent), contextlib.__file__.removesuffix(".py"))

logger = logging.getLogger("padtf")


def escape_control_characters(text: str) -> str:
    """Replace non-printable characters with escape sequences: a file name can hold newlines and terminal codes."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _escape_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = escape_control_characters(record.getMessage()), ()
    return True


logger.addFilter(_escape_record)


def emit_warning(message: str, category: type[PadWarning] = DataWarning) -> None:
    """Issue a warning of `category`, attributed to the first stack frame outside this package."""
    warnings.warn(escape_control_characters(message), category, skip_file_prefixes=_INTERNAL_FILE_PREFIXES)


@contextlib.contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print INFO records and every `PadWarning` to stderr, one line each, for the duration of the block."""
    handler = logging.StreamHandler(sys.stderr)
    previous_level, previous_propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # TensorFlow's absl installs a root handler, which would repeat each record.
    try:
        with warnings.catch_warnings(action="always", category=PadWarning):
            show_other_warning = warnings.showwarning

            def show_warning(message: Warning | str, category: type[Warning], *details: Any, **options: Any) -> None:
                if issubclass(category, PadWarning):
                    logger.warning("warning: %s", message)
                else:
                    show_other_warning(message, category, *details, **options)

            warnings.showwarning = show_warning
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate


def track_progress[T](items: Iterable[T], description: str, *, total: int, unit: str) -> Iterable[T]:
    """Wrap `items` in a progress bar."""
    return create_progress_bar(description, iterable=items, total=total, unit=unit)


def create_progress_bar(description: str, **options: Any) -> Any:
    """Return a tqdm bar with `options`, which refreshes rarely unless stderr is a terminal."""
    from tqdm import tqdm

    interval = TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else LOG_FILE_REFRESH_SECONDS
    return tqdm(desc=description, file=sys.stderr, mininterval=interval, maxinterval=MAX_REFRESH_SECONDS, **options)


def format_truncated_list(names: Iterable[str], limit: int = 3) -> str:
    """Join the first `limit` names with commas, and append the number of omitted ones."""
    names = list(names)
    omitted_count = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
