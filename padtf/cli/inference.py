"""The commands `predict` and `serve`."""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import click

from padtf.cli.options import Command, json_option
from padtf.logging_utils import escape_control_characters, logger

_model_option = click.option(
    "--model", metavar="EXPORT", help="An export directory, its model.tflite, or ready-small.  [default: ready]"
)
_threshold_option = click.option(
    "--threshold", type=float, metavar="X", help="The lowest score that is bona fide.  [default: the model's threshold]"
)
_CSV_COLUMNS = ("path", "verdict", "score", "threshold", "reason")


@click.command("predict", cls=Command)
@_model_option
@_threshold_option
@click.argument("paths", nargs=-1)
@click.option("--left", metavar="PATH", help="For a stereo model: the left camera's file or directory.")
@click.option("--right", metavar="PATH", help="For a stereo model: the right camera's file or directory.")
@click.option("--overlay", metavar="DIR", help="Write copies with the box, verdict and heat map to this new directory.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def predict_command(as_json: bool, as_csv: bool, **options: Any) -> None:
    """Classify images, videos or directories as bona fide or attack."""
    _limit_blas_threads()
    from padtf.jobs.predict import predict

    if as_json and as_csv:
        raise click.UsageError("choose --json or --csv, not both")
    print_predictions(predict(**options), as_json, as_csv)


def _limit_blas_threads() -> None:
    """Call this before NumPy is imported. OpenBLAS otherwise starts a thread per CPU, each of which spins for 0.1 s."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def print_predictions(predictions: Iterable[dict[str, Any]], as_json: bool, as_csv: bool = False) -> None:
    """Print `predictions` as text, JSON Lines or CSV while they arrive. Exit with status 1 if any is an error."""
    counts: Counter[str] = Counter()

    def iter_and_count() -> Iterator[dict[str, Any]]:
        for prediction in predictions:
            counts[prediction["verdict"]] += 1
            if prediction["verdict"] == "error":
                logger.warning(f"error: {prediction['reason']}")
            yield prediction

    if as_csv:
        from padtf.files.csv_tables import write_table

        write_table(sys.stdout, [*_CSV_COLUMNS, "x1", "y1", "x2", "y2"], map(_build_csv_row, iter_and_count()))
        sys.stdout.flush()
    else:
        for prediction in iter_and_count():
            click.echo(json.dumps(prediction) if as_json else _format_prediction(prediction))
    if as_csv or counts.total() > 1:
        summary = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
        logger.info(f"{counts.total()} file(s): {summary}")
    if counts["error"]:
        sys.exit(1)


def _format_prediction(prediction: dict[str, Any]) -> str:
    reason = "" if prediction["verdict"] == "error" else prediction["reason"] or ""
    detail = reason if prediction["score"] is None else f"{prediction['score']:.3f}"
    return escape_control_characters(f"{prediction['verdict']:<15}{detail:<15}{prediction['path']}")


def _build_csv_row(prediction: dict[str, Any]) -> list[object]:
    fields = [prediction[column] for column in _CSV_COLUMNS]
    return [
        *(escape_control_characters(field) if isinstance(field, str) else field for field in fields),
        *(prediction["box"] or [None] * 4),
    ]


@click.command("serve", cls=Command)
@_model_option
@_threshold_option
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="The TCP port. 0 selects a free one."
)
@click.option("--host", default="127.0.0.1", metavar="H", help="The address to listen on.")
@click.option(
    "--allow-host",
    "allow_hosts",
    multiple=True,
    metavar="NAME",
    help="An additional value to accept in the Host header.",
)
@click.option(
    "--allow-origin",
    "allow_origins",
    multiple=True,
    metavar="URL",
    help="The origin of a page that may send a session's frames.",
)
@click.option("--record", metavar="DIR", help="Let the web page record labelled clips to this directory.")
@click.option("--workers", type=int, metavar="N", help="Concurrent predictions.  [default: the CPU count, at most 8]")
@click.option(
    "--queue", type=int, default=32, metavar="N", help="The maximum number of queued requests. Further ones get 503."
)
@click.option("--max-mb", type=float, default=50, metavar="MB", help="The maximum upload size.")
@click.option(
    "--timeout", type=float, default=30, metavar="SECONDS", help="The processing time limit for each request."
)
@click.option(
    "--session-timeout", type=float, default=300, metavar="SECONDS", help="From a session's creation to its deadline."
)
@click.option("--max-sessions", type=int, default=1000, metavar="N", help="The maximum number of sessions in memory.")
@click.option(
    "--max-active-sessions", type=int, metavar="N", help="Sessions that send frames at once.  [default: 2 per worker]"
)
def serve_command(**options: Any) -> None:
    """Serve predictions and liveness sessions over HTTP, with a web page for a webcam.

    The environment variable PADTF_API_KEY enables the session routes. Without it there is no authentication.
    """
    _limit_blas_threads()
    from padtf.jobs.serve import serve

    serve(**options)
