"""`padtf preview`: renders an augmented training batch, or simulated attacks, to a PNG file."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps

from padtf.errors import ConfigurationError, DatasetError
from padtf.extras import require_extras
from padtf.files.atomic import write_atomically
from padtf.files.directories import create_gitignored_directory
from padtf.files.paths import require_local_path
from padtf.geometry import SCENE_SIZE
from padtf.jobs.common.experiment import find_records, validate_seeds
from padtf.jobs.train import merge_settings, resolve_recipe
from padtf.runs.run import DEFAULT_RUNS_DIRECTORY, iter_numbered_paths
from padtf.training import batch_preview
from padtf.training.fold_plan import plan_folds

if TYPE_CHECKING:
    from padtf.recipes.base import Recipe
    from padtf.recipes.network import NetworkRecipe
    from padtf.records.subset import Subset

DEFAULT_PREVIEWS_DIRECTORY = DEFAULT_RUNS_DIRECTORY / "previews"
_SIMULATOR_FRAME_COUNT = 200  # of both classes
_SIMULATOR_COLUMN_COUNT = 8
_PROBE_STEP_COUNT = 1000  # arbitrary: the schedule is built and discarded


@require_extras("tensorflow", feature="preview")
def preview(
    dataset: str | Sequence[str],
    *,
    records: str | Path | None = None,
    protocol: str | None = None,
    fold: int | None = None,
    recipe: str | Recipe | None = None,
    simulator: bool = False,
    seed: int = 0,
    out: str | Path | None = None,
    assignments: Sequence[str] = (),
    **options: Any,
) -> Path:
    """Render the first training batch of the first fold, with its targets. Loads no weights and runs no teacher.

    Args:
        dataset: The name of a prepared, labelled dataset, or several names.
        records: The records directory or URI. Defaults to `records`.
        protocol: A protocol of the first dataset. Defaults to its first protocol.
        fold: One fold of `protocol`, counted from 1.
        recipe: The name or an instance of a `NetworkRecipe`.
        simulator: Whether to render the attack simulator's output for the bona fide frames, instead of a batch.
        seed: The random seed for sampling and augmentation.
        out: A new local PNG file. Defaults to `runs/previews/DATASET-RECIPE-NNN.png`.
        assignments: Recipe settings as KEY=VALUE strings, as for `--set`.
        **options: Recipe settings, such as `batch`.

    Returns:
        The path of the PNG file.

    Raises:
        ConfigurationError: `out` exists, a setting is invalid, or the recipe trains no network on images.
        DatasetError: A dataset has no labels.
        ArtifactError: The records are missing or corrupt.
    """
    output_path = None if out is None else _require_new_png_path(require_local_path(out, "--out"))
    validate_seeds([seed])
    settings = merge_settings(options, assignments)
    if simulator and (recipe or settings):
        raise ConfigurationError("--simulator excludes --recipe, --stitch and --set")
    config = None if simulator else _require_network_recipe(resolve_recipe(recipe, None, settings))
    sources = find_records(dataset, records)
    for source in sources:
        if source.unlabelled:
            raise DatasetError(f"{source.name} has no labels to preview: pass a labelled dataset to --dataset")
        source.require_views(config.views if config else ("scene",))
    subsets = plan_folds(sources, protocol, fold, None, merge_train_into_dev=False)[0].train
    dataset_names = "+".join(source.name for source in sources)
    if config:
        image = _render_batch(config, subsets, dataset_names, seed)
    else:
        image = _render_simulated_frames(subsets, dataset_names, seed)
    png_buffer = io.BytesIO()
    image.save(png_buffer, "PNG")
    output_path = output_path or _allocate_default_path(f"{dataset_names}-{config.name if config else 'simulator'}")
    output_path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(_require_new_png_path(output_path), png_buffer.getvalue())
    return output_path


def _require_network_recipe(config: Recipe) -> NetworkRecipe:
    from padtf.recipes.network import NetworkRecipe

    if not isinstance(config, NetworkRecipe):
        raise ConfigurationError(f"the recipe {config.name} trains no network on batches, so it has no preview")
    config.learning_rate(_PROBE_STEP_COUNT)  # A legacy recipe raises here, where tf.data cannot wrap its exception.
    return config


def _render_batch(config: NetworkRecipe, subsets: Sequence[Subset], dataset_names: str, seed: int) -> Image.Image:
    from padtf.records.loader import Loader

    loader = Loader(subsets)
    with loader.translate_data_loss_errors():
        inputs, targets = next(config.batches(loader, seed).as_numpy_iterator())
    # A recipe can produce targets for which its network has no output, such as one label for a stitched image.
    output_names = list(config.build(loader.geometry).output)
    sections = batch_preview.build_sections(inputs, targets, output_names)
    if not sections:
        raise ConfigurationError(f"the network of the recipe {config.name} has no image input, so it has no preview")
    example_count = len(sections[0].tiles)
    title = f"{config.name} on {dataset_names}, seed {seed}: {example_count} examples from a batch of {config.batch}"
    return batch_preview.render_preview(title, sections)


def _render_simulated_frames(subsets: Sequence[Subset], dataset_names: str, seed: int) -> Image.Image:
    """Render one row of each kind of simulated frame. The frames in a column share the subject and the camera."""
    from padtf.records.loader import Loader
    from padtf.simulate.framing import convert_scene_to_photo
    from padtf.simulate.simulator import KINDS, Simulator

    loader = Loader(subsets).subsample(_SIMULATOR_FRAME_COUNT, np.random.default_rng(seed))
    simulator = Simulator(
        [
            convert_scene_to_photo(frame["scene"][0].numpy(), frame["scene_box"][0].numpy())
            for frame in loader.batches(("scene",), 1)
            if frame["label"][0] > 0
        ]
    )

    def render_tile(kind: str, column: int) -> np.ndarray:
        frame = Image.fromarray(simulator.simulate_frame(kind, (seed, column)).rgb)
        return np.asarray(ImageOps.pad(frame, (SCENE_SIZE, SCENE_SIZE), color="white"))

    columns = range(_SIMULATOR_COLUMN_COUNT)
    sections = [batch_preview.Section(kind, [render_tile(kind, column) for column in columns]) for kind in KINDS]
    legend = "Every frame is simulated from a bona fide frame of the train split."
    return batch_preview.render_preview(f"simulator on {dataset_names}, seed {seed}", sections, legend)


def _require_new_png_path(path: Path) -> Path:
    if path.suffix.lower() != ".png":
        raise ConfigurationError(f"--out must name a .png file, not {path}")
    if os.path.lexists(path):
        raise ConfigurationError(f"{path} already exists: pass another --out, or remove the file")
    return path


def _allocate_default_path(stem: str) -> Path:
    """Create DEFAULT_PREVIEWS_DIRECTORY, and return the first unused `stem`-NNN.png in it."""
    create_gitignored_directory(DEFAULT_PREVIEWS_DIRECTORY)
    paths = (Path(f"{path}.png") for path in iter_numbered_paths(DEFAULT_PREVIEWS_DIRECTORY, stem))
    return next(path for path in paths if not os.path.lexists(path))
