"""The commands `list`, `prepare` and `calibrate`."""

from __future__ import annotations

import sys
from typing import Any

import click

from padtf.cli.options import (
    Command,
    OptionDecorator,
    bona_fide_option,
    fold_option,
    protocol_option,
    reader_option,
    records_option,
    root_option,
)
from padtf.logging_utils import escape_control_characters

_unlabelled_option: OptionDecorator = click.option(
    "--unlabelled",
    is_flag=True,
    help="For the folder reader: read every image and video without labels, for distillation.",
)


@click.command("list", cls=Command)
@reader_option
@root_option
@bona_fide_option
@_unlabelled_option
@protocol_option
@fold_option
def list_command(**options: Any) -> None:
    """Print a dataset's files, labels and splits as CSV."""
    from padtf.files.csv_tables import write_table
    from padtf.jobs.listing import list_samples

    samples = list_samples(**options)
    columns = [
        "path",
        "label",
        "species",
        "subject",
        "split",
        *(["left"] if any(sample.left for sample in samples) else []),
    ]
    write_table(sys.stdout, columns, ([getattr(sample, name) for name in columns] for sample in samples))


@click.command("prepare", cls=Command)
@reader_option
@root_option
@bona_fide_option
@_unlabelled_option
@click.option("--name", help="The dataset name for later commands.  [default: the reader or directory name]")
@records_option
@click.option(
    "--frames",
    type=int,
    metavar="N",
    help="Frames to sample per video.  [default: 20; for the folder reader, 2 per second]",
)
@click.option(
    "--rig", multiple=True, metavar="FILE", help="The stereo calibration. Repeat if it is split over several files."
)
@click.option("--runner", metavar="NAME", help="Run on this Apache Beam runner, such as FnApiRunner.")
@click.option(
    "--beam-option",
    "beam_options",
    multiple=True,
    metavar="X",
    help="A Beam pipeline option, such as --direct_num_workers=2.",
)
def prepare_command(**options: Any) -> None:
    """Write a dataset's aligned faces to TFRecords."""
    from padtf.jobs.prepare import prepare

    result = prepare(**options)
    counts = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in result.manifest["counts"].items())
    click.echo(f"{result.name} in {result.directory}: {counts}")


@click.command("calibrate", cls=Command)
@click.option("--left", required=True, metavar="GLOB", help="The left camera's chessboard images. Quote the pattern.")
@click.option("--right", required=True, metavar="GLOB", help="The right camera's chessboard images.")
@click.option("--board", default="9x6", help="The number of inner corners, as COLUMNSxROWS.")
@click.option("--square", required=True, type=float, metavar="MM", help="The edge length of one square.")
@click.option("--out", default="rig.yml", metavar="FILE", help="The calibration file to write.")
def calibrate_command(**options: Any) -> None:
    """Calibrate a stereo rig from chessboard pairs."""
    from padtf.jobs.calibrate import calibrate

    result = calibrate(**options)
    for pair in result["pairs"]:
        click.echo(escape_control_characters(f"{pair['error']:.3f} px  {pair['left']}  {pair['right']}"))
    click.echo(f"RMS {result['rms']:.3f} px, baseline {result['baseline']:.4g}")
