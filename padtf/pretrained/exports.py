"""Loads and copies the export of a pretrained model by name: `ready` is built in a cache, and any other is bundled."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from padtf.errors import DependencyError
from padtf.pretrained.cache import DATA_DIRECTORY, get_ready_export_directory, load_ready_model
from padtf.runs.ready import READY_NAME, READY_SMALL_NAME
from padtf.runtime.model import METADATA_FILE, MODEL_FILE, ExportedModel

STATIC_FRAME_SIZE = (640, 480)


def get_export_directory(name: str) -> Path:
    """Return the directory of the export. That of `ready` exists only after `load_pretrained_model`."""
    return get_ready_export_directory() if name == READY_NAME else DATA_DIRECTORY / name


def get_static_name(name: str) -> str:
    return "{}-{}x{}".format(name, *STATIC_FRAME_SIZE)


def get_static_template_path(name: str) -> Path:
    """Return the template for STATIC_FRAME_SIZE, whose omitted tensors are the constants of the dynamic model."""
    return DATA_DIRECTORY / f"{get_static_name(name)}.zip"


def load_pretrained_model(name: str, threads: int = 1, threshold: float | None = None) -> ExportedModel:
    if name != READY_NAME:
        return ExportedModel(get_export_directory(name), threads, threshold)
    try:
        return load_ready_model(threads, threshold)
    except DependencyError as error:
        raise DependencyError(f"{error}. The smaller model needs no download: --model {READY_SMALL_NAME}") from error


def read_precision(name: str) -> str:
    """Return the precision of the export. It needs no download."""
    from padtf.export.template import read_template

    return json.loads(read_template(get_static_template_path(name))[METADATA_FILE])["precision"]


def write_pretrained_export(name: str, output_directory: Path, *, static: bool = False) -> None:
    """Write model.tflite and its metadata files to `output_directory`. `static` selects STATIC_FRAME_SIZE."""
    from padtf.export.template import fill_template, iter_model_constants

    load_pretrained_model(name)  # builds the export if necessary, and verifies its checksum
    export_directory = get_export_directory(name)
    if static:
        constants = iter_model_constants(export_directory / MODEL_FILE)
        fill_template(get_static_template_path(name), constants, output_directory)
    else:
        output_directory.mkdir(exist_ok=True)
        for path in export_directory.iterdir():
            shutil.copyfile(path, output_directory / path.name)  # without the permissions of a read-only install
