"""`padtf train` with several seeds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from padtf.evaluation.storage import get_seed_directory
from padtf.extras import require_extras
from padtf.files.paths import AnyPath
from padtf.jobs.common.experiment import (
    TrainingSpec,
    find_records,
    get_recipe_name,
    open_experiment,
    train_missing_seeds,
    validate_seeds,
)
from padtf.runs.run import Run


@require_extras("tensorflow", feature="train")
def train_seeds(
    dataset: str | Sequence[str], seeds: Sequence[int], *, out: str | AnyPath | None = None, **options: Any
) -> list[Run]:
    """Train each seed in `out`/seed-N, and skip those that have finished.

    `evaluate` accepts `out` as one model, and reports the mean and standard deviation over its seeds.

    Args:
        dataset: The name of a prepared dataset, or several names.
        seeds: The random seeds.
        out: The experiment directory. Defaults to `runs/DATASET-RECIPE-seeds-NNN`.
        **options: The other arguments of `padtf.jobs.train.train`.

    Returns:
        The runs of all seeds and folds.

    Raises:
        PadError: `seeds` is invalid, `out` contains another experiment, or `train` fails.
    """
    seeds = validate_seeds(seeds)
    names = [*([dataset] if isinstance(dataset, str) else dataset), *options.get("train_only", ())]
    spec = TrainingSpec(find_records(names, options.get("records")), options)
    stem = f"{'+'.join(source.name for source in spec.sources)}-{get_recipe_name(options)}-seeds"

    def is_complete(directory: AnyPath) -> bool:
        return all(spec.is_trained(get_seed_directory(directory, seed)) for seed in seeds)

    with open_experiment("train", {"": spec}, out, stem, is_complete) as output_directory:
        return train_missing_seeds(spec.inherit_recipe([output_directory]), seeds, output_directory)
