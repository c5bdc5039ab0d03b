"""The command-line entry point. Each command imports its job lazily, so that start-up stays fast."""

from __future__ import annotations

import faulthandler
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import click

from padtf.cli import data, evaluation, experiments, export, inference, training
from padtf.errors import PadError
from padtf.extras import require_extras
from padtf.logging_utils import log_to_stderr, logger
from padtf.version import __version__

EXIT_FAILURE, EXIT_USAGE, EXIT_INTERRUPTED = 1, 2, 130
COMMANDS = (
    data.list_command,
    data.prepare_command,
    data.calibrate_command,
    training.demo_command,
    training.train_command,
    training.preview_command,
    evaluation.evaluate_command,
    evaluation.metrics_command,
    experiments.cross_command,
    experiments.reproduce_command,
    experiments.compare_command,
    export.export_command,
    inference.predict_command,
    inference.serve_command,
)
# Jobs declare their extras with `require_extras`. These options add more, so that one error lists all missing extras.
_EXTRAS_BY_OPTION = {"runner": ("tensorflow", "beam"), "landmarks": ("tensorflow", "dlib"), "report": ("report",)}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110})
@click.version_option(__version__, prog_name="padtf")
def cli() -> None:
    """Face presentation-attack detection, from a raw dataset to a report and a phone. Start with `padtf demo`."""


def _add_extras_check(command_name: str, callback: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `callback`, so that it requires the extras of the options that are set."""

    def run_callback(**options: Any) -> Any:
        extras = [
            extra for name, option_extras in _EXTRAS_BY_OPTION.items() if options.get(name) for extra in option_extras
        ]
        with require_extras(*extras, feature=command_name):
            return callback(**options)

    return run_callback


for _command in COMMANDS:
    assert _command.name and _command.callback
    _command.callback = _add_extras_check(_command.name, _command.callback)
    cli.add_command(_command)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command in `arguments`, which defaults to `sys.argv`, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output is UTF-8, which padtf reads, for any locale or Windows code page.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")  # for file names that it cannot encode
    if not os.environ.get("PADTF_DEBUG"):
        _silence_libraries()
    with log_to_stderr():
        _run_command(arguments)


def _run_command(arguments: Sequence[str] | None) -> NoReturn:
    """Run a command, and convert each expected exception to one error line and an exit status."""
    try:
        with require_extras():  # covers imports during option parsing, such as a plug-in's recipe
            sys.exit(cli.main(arguments, "padtf", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        sys.exit(EXIT_USAGE)
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except click.Abort:
        _exit_with_error("interrupted", EXIT_INTERRUPTED)
    except PadError as error:
        _exit_with_error(str(error))
    except MemoryError:
        _exit_with_error("out of memory")
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _exit_with_error(message: str, status: int = EXIT_FAILURE) -> NoReturn:
    logger.warning(f"error: {message}")
    sys.exit(status)


def _silence_libraries() -> None:
    """Discard descriptor 2, to which TensorFlow and LiteRT write at any log level. `sys.stderr` gets a duplicate."""
    logging.getLogger().addHandler(logging.NullHandler())  # With a root handler, TensorFlow and absl add none.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace")
    faulthandler.enable(sys.stderr)
    with open(os.devnull, "w") as null_device:
        os.dup2(null_device.fileno(), 2)
