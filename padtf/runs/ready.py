"""Opens the pretrained models' runs, which are bundled with the package."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from padtf.errors import DatasetError
from padtf.files.paths import AnyPath, parse_path
from padtf.rig import Rig
from padtf.runs.run import Run, find_runs, open_single_run

READY_NAME, READY_SMALL_NAME = "ready", "ready-small"
_RECIPES_DIRECTORY = Path(__file__).parents[1] / "recipes"
READY_RUN_DIRECTORY = _RECIPES_DIRECTORY / "ready" / "run"
READY_SMALL_RUN_DIRECTORY = _RECIPES_DIRECTORY / "ready_small" / "run"
PRETRAINED_RUN_DIRECTORIES = {READY_NAME: READY_RUN_DIRECTORY, READY_SMALL_NAME: READY_SMALL_RUN_DIRECTORY}


def is_pretrained_run_name(path: str | AnyPath) -> bool:
    """Return whether `path` names a pretrained model. A local run directory with the same name takes precedence."""
    return str(path) in PRETRAINED_RUN_DIRECTORIES and not find_runs(Path(str(path)))


def open_run(path: str | AnyPath) -> Run:
    """Open the single run at `path`, which is a directory, a URI or the name of a pretrained model."""
    if is_pretrained_run_name(path):
        return Run(PRETRAINED_RUN_DIRECTORIES[str(path)])
    return open_single_run(parse_path(path))


def open_ready_run_with_rig(rig: Rig) -> Run:
    """Open the ready model, with stereo depth from `rig` as a second cue."""
    if not rig.size:
        raise DatasetError("the rig has no calibrated image size: add image_width and image_height to it")
    run = Run(READY_RUN_DIRECTORY)
    run.geometry = replace(run.geometry, rig=rig)
    run.settings["recipe"]["with_depth"] = True
    return run
