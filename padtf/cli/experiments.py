"""The commands `cross`, `reproduce` and `compare`."""

from __future__ import annotations

import json
from typing import Any

import click

from padtf.cli.options import (
    Command,
    RegistryOption,
    add_recipe_options,
    bona_fide_option,
    get_backbone_names,
    json_option,
    records_option,
    seed_option,
    set_option,
    steps_option,
    strategy_option,
    train_only_option,
    weights_option,
)


@click.command("cross", cls=Command)
@click.option(
    "--dataset",
    "datasets",
    multiple=True,
    metavar="NAME",
    help="Prepared records. Repeat for several.  [default with --protocol ocim: its four benchmarks]",
)
@train_only_option
@records_option
@click.option(
    "--protocol", metavar="P", help="ocim: the literature's protocol on whole datasets.  [default: each dataset's own]"
)
@add_recipe_options
@seed_option
@strategy_option
@click.option(
    "--out", metavar="DIR", help="The output directory for the runs and the report.  [default: runs/cross-RECIPE-001]"
)
@json_option
def cross_command(as_json: bool, **options: Any) -> None:
    """Run a leave-one-dataset-out evaluation."""
    from padtf.jobs.cross import cross
    from padtf.reporting.summary_tables import build_cross_dataset_report

    overview = cross(**options)
    click.echo(json.dumps(overview) if as_json else build_cross_dataset_report(overview).format_text())


@click.command("reproduce", cls=Command)
@click.argument("paper", type=click.Choice(["patches", "binocular"]))
@click.option(
    "--dataset", "datasets", required=True, multiple=True, metavar="NAME", help="Prepared records. Repeat for several."
)
@records_option
@click.option(
    "--backbone",
    cls=RegistryOption,
    get_names=get_backbone_names,
    metavar="B",
    help="For patches: one of {}.  [default: the paper's, densenet161]",
)
@weights_option
@click.option("--landmarks", metavar="FILE", help="dlib's 68-point model, for stereo pairs.")
@steps_option
@set_option
@seed_option
@strategy_option
@click.option(
    "--out", metavar="DIR", help="The output directory for the runs and the report.  [default: runs/paper-PAPER-001]"
)
@json_option
def reproduce_command(as_json: bool, **options: Any) -> None:
    """Reproduce a paper's tables, next to its published results."""
    from padtf.jobs.reproduce import reproduce

    overview, report = reproduce(**options)
    click.echo(json.dumps(overview) if as_json else report.format_text())


@click.command("compare", cls=Command)
@click.argument("systems", nargs=-1, metavar="EVALUATION_OR_SCORE_FILE...")
@click.option("--name", "names", multiple=True, metavar="TEXT", help="A display name for each system, in order.")
@bona_fide_option
@click.option("--report", metavar="FILE", help="Also write an HTML report with DET curves.")
@json_option
def compare_command(as_json: bool, **options: Any) -> None:
    """Compare evaluations and score files, with a confidence interval for each difference."""
    from padtf.jobs.compare import compare
    from padtf.reporting.comparison_tables import build_comparison_report

    comparison = compare(**options)
    click.echo(json.dumps(comparison) if as_json else build_comparison_report(comparison).format_text())
