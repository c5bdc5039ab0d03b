"""The commands `demo`, `train` and `preview`."""

from __future__ import annotations

from typing import Any

import click

from padtf.cli.evaluation import print_metrics
from padtf.cli.inference import print_predictions
from padtf.cli.options import (
    Command,
    RegistryOption,
    add_recipe_options,
    fold_option,
    get_recipe_names,
    protocol_option,
    records_option,
    seed_option,
    set_option,
    strategy_option,
    train_only_option,
    weights_option,
)


@click.command("demo", cls=Command)
@click.option("--out", metavar="DIR", help="A new output directory.  [default: runs/demo-001]")
@weights_option
def demo_command(**options: Any) -> None:
    """Run the full pipeline on simulated data."""
    from padtf.jobs.demo import demo, predict_with_ready_model
    from padtf.jobs.predict import predict
    from padtf.runs.ready import READY_SMALL_NAME

    metrics, predictions = demo(**options)
    print_metrics(metrics, as_json=False)
    click.echo("\nThe demo's own model:")
    print_predictions(predictions, as_json=False)
    click.echo("\nready-small, which comes with padtf:")
    print_predictions(
        list(predict(READY_SMALL_NAME, [prediction["path"] for prediction in predictions])), as_json=False
    )
    if ready_predictions := predict_with_ready_model([prediction["path"] for prediction in predictions]):
        click.echo(
            "\nThe ready model. All of these frames are made from published photographs, and it is wary of those.\n"
            "Try it on a photo of yourself: padtf predict selfie.jpg"
        )
        print_predictions(ready_predictions, as_json=False)


@click.command("train", cls=Command)
@click.option("--dataset", required=True, multiple=True, metavar="NAME", help="Prepared records. Repeat for several.")
@train_only_option
@records_option
@protocol_option
@fold_option
@add_recipe_options
@seed_option
@strategy_option
@click.option("--out", metavar="DIR", help="The run directory.  [default: runs/DATASET-RECIPE-001]")
def train_command(seeds: tuple[int, ...], **options: Any) -> None:
    """Train a model, or one for each fold and seed."""
    from padtf.jobs.seeds import train_seeds
    from padtf.jobs.train import train

    for run in train_seeds(seeds=seeds, **options) if len(seeds) > 1 else train(seed=seeds[0], **options):
        click.echo(run.directory)


@click.command("preview", cls=Command)
@click.option("--dataset", required=True, multiple=True, metavar="NAME", help="Prepared records. Repeat for several.")
@records_option
@protocol_option
@fold_option
@click.option("--recipe", cls=RegistryOption, get_names=get_recipe_names, metavar="R", help="As for train: one of {}.")
@click.option("--stitch", metavar="HOW", help="random, controlled or none.  [default: the recipe's]")
@set_option
@click.option("--simulator", is_flag=True, help="Render simulated attacks on the bona fide frames instead.")
@click.option("--seed", type=int, default=0, metavar="N", help="The random seed of the batch.")
@click.option("--out", metavar="FILE", help="A new PNG file.  [default: runs/previews/DATASET-RECIPE-001.png]")
def preview_command(**options: Any) -> None:
    """Render an augmented training batch, with its labels."""
    from padtf.jobs.preview import preview

    click.echo(preview(**options))
