"""Regenerates padtf/pretrained/data: `python -m tools.build_templates [ready] [ready-small]`, by default for both.

Run it after any change to a pretrained model's weights, graph or metadata, or to the version. It needs the
`tensorflow` extra.
"""

from __future__ import annotations

import argparse
import filecmp
import functools
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from padtf.backbones.siglip.checkpoint import get_checkpoint_path
from padtf.backbones.siglip.folding import iter_quantized_tensors
from padtf.export.metadata import build_metadata, write_metadata_files
from padtf.export.template import NamedTensors, create_template, fill_template, iter_model_constants
from padtf.export.writer import ExportWriter
from padtf.pretrained.cache import READY_TEMPLATE_PATH
from padtf.pretrained.exports import STATIC_FRAME_SIZE, get_export_directory, get_static_template_path
from padtf.recipes import load_recipe
from padtf.runs.ready import PRETRAINED_RUN_DIRECTORIES, READY_NAME
from padtf.runs.run import Run
from padtf.runtime.model import MODEL_FILE

MAX_TEMPLATE_BYTES = 6_000_000  # A larger template contains kernels that the tensor source did not match.


def convert_run(run: Run, output_directory: Path, frame_size: tuple[int, int] | None = None) -> None:
    """Write model.tflite and its metadata files with the TensorFlow exporter, at the recipe's default precision."""
    recipe = load_recipe(run)
    metadata = build_metadata(run, recipe, [], recipe.shipping.precisions[0])
    if frame_size:
        metadata["frame"] = list(frame_size)
    output_directory.mkdir()
    writer = ExportWriter(recipe.load(run.load_weights(), run.geometry), recipe.shipping, output_directory)
    writer.write_model(metadata, saved_model=False)
    write_metadata_files(output_directory, metadata, {})


def create_verified_template(export_directory: Path, get_tensors: Callable[[], NamedTensors]) -> Path:
    """Create a template beside `export_directory`, and check that it is small and reproduces model.tflite exactly."""
    template_path, filled_directory = export_directory.with_suffix(".zip"), export_directory.with_suffix(".filled")
    create_template(export_directory, get_tensors(), template_path)
    if (size := template_path.stat().st_size) > MAX_TEMPLATE_BYTES:
        raise SystemExit(f"the template {template_path.name} has {size} bytes, more than {MAX_TEMPLATE_BYTES=}")
    fill_template(template_path, get_tensors(), filled_directory)
    if not filecmp.cmp(filled_directory / MODEL_FILE, export_directory / MODEL_FILE, shallow=False):
        raise SystemExit(f"the template {template_path.name} does not reproduce the exporter's {MODEL_FILE}")
    return template_path


def write_package_data(name: str) -> None:
    """Replace the files of the model `name`. The static template indexes the dynamic model, so both change together."""
    run = Run(PRETRAINED_RUN_DIRECTORIES[name])
    with tempfile.TemporaryDirectory() as temporary_directory:
        dynamic_directory, static_directory = Path(temporary_directory, "dynamic"), Path(temporary_directory, "static")
        convert_run(run, dynamic_directory)
        convert_run(run, static_directory, STATIC_FRAME_SIZE)
        get_constants = functools.partial(iter_model_constants, dynamic_directory / MODEL_FILE)
        static_template_path = create_verified_template(static_directory, get_constants)
        if name == READY_NAME:
            get_tensors = functools.partial(iter_quantized_tensors, get_checkpoint_path())
            shutil.copyfile(create_verified_template(dynamic_directory, get_tensors), READY_TEMPLATE_PATH)
        else:
            shutil.copytree(dynamic_directory, get_export_directory(name), dirs_exist_ok=True)
        shutil.copyfile(static_template_path, get_static_template_path(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=PRETRAINED_RUN_DIRECTORIES)
    for name in parser.parse_args().names or PRETRAINED_RUN_DIRECTORIES:
        write_package_data(name)
        print(f"regenerated {name}")


if __name__ == "__main__":
    main()
