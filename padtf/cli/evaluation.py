"""The commands `evaluate` and `metrics`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

from padtf.cli.options import Command, bona_fide_option, fold_option, json_option, protocol_option, records_option

if TYPE_CHECKING:
    from padtf.evaluation.figures import CurveFigures, Figures


@click.command("evaluate", cls=Command)
@click.option("--dataset", required=True, multiple=True, metavar="NAME", help="Prepared records. Repeat for several.")
@records_option
@protocol_option
@fold_option
@click.option(
    "--model",
    multiple=True,
    metavar="DIR",
    help="A run, an export, ready or ready-small. Repeat for several.  [default: the newest finished run]",
)
@click.option(
    "--out", metavar="DIR", help="The output directory for the scores and the report.  [default: inside the run]"
)
@click.option(
    "--errors",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Show the N worst misclassifications in the report, with faces.",
)
@json_option
def evaluate_command(dataset: tuple[str, ...], model: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Evaluate a model on a test split, and write the report."""
    if len(dataset) > 1 or len(model) > 1:
        from padtf.jobs.evaluate_all import evaluate_all
        from padtf.reporting.summary_tables import build_overview_report

        overview = evaluate_all(dataset, model, **options)
        click.echo(json.dumps(overview) if as_json else build_overview_report(overview).format_text())
    else:
        from padtf.jobs.evaluate import evaluate

        print_metrics(evaluate(dataset[0], model=model[0] if model else None, **options), as_json)


@click.command("metrics", cls=Command)
@click.option(
    "--dev",
    metavar="FILE",
    help="Dev scores for threshold selection. Without them, only threshold-free metrics such as EER and AUC.",
)
@click.option("--test", required=True, metavar="FILE", help="The test scores.")
@bona_fide_option
@click.option("--report", metavar="FILE", help="Also write an HTML report.")
@click.option("--out", metavar="DIR", help="Also save the scores and the threshold to this directory, for `compare`.")
@json_option
def metrics_command(as_json: bool, **options: Any) -> None:
    """Compute metrics from the score files of any system."""
    from padtf.jobs.metrics import metrics

    print_metrics(metrics(**options), as_json)


def print_metrics(metrics: Figures | CurveFigures, as_json: bool) -> None:
    """Print `metrics` to stdout, as JSON or as text tables."""
    from padtf.reporting.metric_tables import format_metrics

    click.echo(json.dumps(metrics) if as_json else format_metrics(metrics))
