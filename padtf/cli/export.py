"""The command `export`."""

from __future__ import annotations

from typing import Any

import click

from padtf.cli.options import Command, records_option


@click.command("export", cls=Command)
@click.argument("run")
@click.option("--out", metavar="DIR", help="A new output directory.  [default: exports/RUN]")
@records_option
@click.option("--precision", metavar="P", help="float32, float16 or int8.  [default: float32; for ready, int8]")
@click.option(
    "--frame", metavar="WxH", help="A frame size such as 640x480, for static shapes in browsers and React Native."
)
@click.option(
    "--target-apcer",
    type=float,
    metavar="X",
    help="The APCER to meet on dev, such as 0.01.  [default: dev's equal error rate]",
)
@click.option("--target-bpcer", type=float, metavar="X", help="The BPCER to meet on dev, such as 0.05.")
@click.option("--rig", multiple=True, metavar="FILE", help="For ready: add depth from this stereo rig as a second cue.")
def export_command(**options: Any) -> None:
    """Export a run, `ready` or `ready-small` to a SavedModel and TFLite files."""
    from padtf.jobs.export import export

    click.echo(export(**options))
