"""The options and the command class that several commands use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import click

OptionDecorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class RegistryOption(click.Option):
    """An option whose help text has `get_names()` in place of {}. It is called only when the help is shown."""

    def __init__(self, *arguments: Any, get_names: Callable[[], Iterable[str]], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._get_names, self._help_template = get_names, self.help or "{}"

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        self.help = self._help_template.format(", ".join(self._get_names()))
        return super().get_help_record(ctx)


def get_reader_names() -> list[str]:
    from padtf.datasets import DATASETS

    return list(DATASETS)


def get_recipe_names() -> list[str]:
    from padtf.recipes import RECIPES

    return list(RECIPES)


def get_backbone_names() -> list[str]:
    from padtf.backbones import BACKBONES

    return list(BACKBONES)


reader_option: OptionDecorator = click.option(
    "--dataset",
    cls=RegistryOption,
    get_names=get_reader_names,
    required=True,
    metavar="NAME",
    help="One of {}.",
)
root_option: OptionDecorator = click.option(
    "--root", required=True, metavar="DIR", help="The dataset directory, or a CSV manifest."
)
records_option: OptionDecorator = click.option(
    "--records", metavar="DIR", help="The records directory.  [default: records]"
)
train_only_option: OptionDecorator = click.option(
    "--train-only",
    multiple=True,
    metavar="NAME",
    help="Further prepared records that are only trained on: never dev, never tested. Repeat for several.",
)
protocol_option: OptionDecorator = click.option(
    "--protocol", metavar="P", help="The protocol, such as grandtest or 4.  [default: the first]"
)
fold_option: OptionDecorator = click.option(
    "--fold", type=int, metavar="K", help="One fold of the protocol, counted from 1."
)
weights_option: OptionDecorator = click.option(
    "--weights", metavar="FILE", help="The backbone's pretrained weights, in place of the download."
)
bona_fide_option: OptionDecorator = click.option(
    "--bona-fide", type=click.IntRange(0, 1), metavar="0|1", help="For labels 0 and 1: the bona fide value."
)
json_option: OptionDecorator = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Command(click.Command):
    """A command that rejects a repeated single-value option, of which click would silently use the last value.

    A command with --dataset or --records can need a third-party reader or recipe, so it also gets --plugin.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if any(param.name in ("dataset", "records") for param in self.params):
            help_text = "A Python file with custom recipes, backbones or readers. It is executed. Repeat for several."
            self.params.append(
                click.Option(["--plugin"], multiple=True, metavar="FILE", expose_value=False, help=help_text)
            )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        values, _, parsed_parameters = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(parsed_parameters).items():
            if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                raise click.UsageError(f"{option.opts[0]} was given {count} times, and takes one value", ctx)
        for path in values.get("plugin", ()):  # before the other options, so that --help lists the plug-in's entries
            from padtf.plugins import load_plugin

            load_plugin(path)
        return super().parse_args(ctx, args)


steps_option: OptionDecorator = click.option(
    "--steps", type=int, metavar="N", help="Train for this many batches, instead of epochs."
)
set_option: OptionDecorator = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Any setting of the recipe, such as rate=1e-4."
)
seed_option: OptionDecorator = click.option(
    "--seed", "seeds", type=int, multiple=True, default=[0], metavar="N", help="Repeat it to train each seed."
)
strategy_option: OptionDecorator = click.option(
    "--strategy", default="auto", metavar="S", help="auto, mirrored, multi-worker or tpu."
)

_RECIPE_OPTIONS: list[OptionDecorator] = [
    click.option(
        "--recipe",
        cls=RegistryOption,
        get_names=get_recipe_names,
        metavar="R",
        help="One of {}.  [default: the first]",
    ),
    click.option("--backbone", cls=RegistryOption, get_names=get_backbone_names, metavar="B", help="One of {}."),
    click.option("--stitch", metavar="HOW", help="random, controlled or none.  [default: the recipe's]"),
    weights_option,
    click.option("--epochs", type=int, metavar="N", help="The number of epochs.  [default: the recipe's]"),
    steps_option,
    click.option(
        "--texture",
        metavar="T",
        help="For spmt and stereo: spmt, paper (as published), literal (with equation 5 as written) or lbp.",
    ),
    click.option("--depth", metavar="D", help="For tfbd and stereo: epipolar (ours, the default), paper or raw."),
    click.option("--landmarks", metavar="FILE", help="dlib's 68-point model, for --depth paper and raw."),
    set_option,
    click.option(
        "--init", metavar="RUN", help="Start from this run's recipe and weights, or from `ready` or `ready-small`."
    ),
    click.option("--threshold-only", is_flag=True, help="With --init: keep its weights, and only refit the threshold."),
    click.option("--target-bpcer", type=float, metavar="X", help="Select the thresholds for this BPCER on dev."),
]


def add_recipe_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that select the recipe, its settings and its initial weights to `command`."""
    for option in reversed(_RECIPE_OPTIONS):
        command = option(command)
    return command
