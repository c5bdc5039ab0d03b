"""`padtf train`: trains a recipe on prepared records, and writes one run for each fold."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from padtf.errors import ConfigurationError, DatasetError
from padtf.evaluation.thresholds import DEFAULT_TARGET_BPCER, require_enough_bona_fide, validate_targets
from padtf.extras import require_extras
from padtf.files.digest import compute_file_digest
from padtf.files.directories import create_gitignored_directory, lock_directory
from padtf.files.paths import AnyPath, parse_path, require_local_path
from padtf.geometry import Geometry
from padtf.logging_utils import emit_warning, logger
from padtf.recipes import DEFAULT_RECIPE, configure_recipe, get_plugin_origins, load_recipe, register_recipe
from padtf.recipes.finalize import finalize_run, reuse_parent_weights
from padtf.recipes.settings import RawSettingValue, get_setting_names, replace_settings, serialize_settings
from padtf.records.dataset import Records
from padtf.records.subset import build_frame_scores
from padtf.runs.ready import open_run
from padtf.runs.run import WEIGHTS_FILE, Run, find_runs
from padtf.runs.schema import ParentRun, RunSettings
from padtf.simulate import SIMULATED_WARNING
from padtf.training.fold_plan import FoldPlan, get_default_run_directory, plan_folds, require_resumable

if TYPE_CHECKING:
    from padtf.recipes.base import Fitted, Recipe

MAX_SEED = 2**31 - 1


@require_extras("tensorflow", feature="train")
def train(
    dataset: str | Sequence[str],
    *,
    train_only: Sequence[str] = (),
    records: str | Path | None = None,
    protocol: str | None = None,
    fold: int | None = None,
    recipe: str | Recipe | None = None,
    weights: str | Path | None = None,
    init: str | Path | None = None,
    threshold_only: bool = False,
    target_bpcer: float | None = None,
    seed: int = 0,
    strategy: str = "auto",
    out: str | Path | None = None,
    assignments: Sequence[str] = (),
    **options: Any,
) -> list[Run]:
    """Train one run for each fold. An unfinished run with the same settings and data is resumed.

    Args:
        dataset: The name of a prepared dataset, or several names.
        train_only: Names of further datasets, which are trained on except for their own test split, and have no dev.
        records: The records directory or URI. Defaults to `records`.
        protocol: A protocol of the first labelled dataset. Defaults to its first protocol. "ocim" applies to every
            dataset that has it.
        fold: One fold of `protocol`, counted from 1. Defaults to all folds.
        recipe: A recipe name or instance. Defaults to `patch-shuffle`.
        weights: A local file with the backbone's pretrained weights, in place of the download.
        init: A run directory, "ready" or "ready-small", which supplies the recipe and the initial weights.
        threshold_only: Keep the weights of `init`, and only refit the thresholds. If dev has too few attacks,
            refitted thresholds have a floor: see `padtf.evaluation.thresholds.compute_floors`.
        target_bpcer: The fraction of dev's bona fide samples that the thresholds may reject.
        seed: The random seed, from 0 to 2**31 - 1.
        strategy: The distribution strategy: "auto", "mirrored", "multi-worker" or "tpu".
        out: The run directory. Defaults to `runs/DATASET-RECIPE-NNN`.
        assignments: Recipe settings as KEY=VALUE strings, as for `--set`.
        **options: Recipe settings, such as `backbone` or `steps`. None selects the recipe's default.

    Returns:
        The finished runs, in fold order. Empty on a worker other than the chief.

    Raises:
        ConfigurationError: An argument or setting is invalid, or `out` contains another run.
        DatasetError: The records lack a class, a view or a rig that training needs.
        ArtifactError: The records or the `init` run are missing, corrupt or incompatible.
        DependencyError: TensorFlow, the requested device or a download is unavailable.
    """
    options = merge_settings(options, assignments)
    weights_path = None if weights is None else require_local_path(weights, "--weights")
    if "epochs" in options and str(options.get("steps")) != "None":
        raise ConfigurationError("give --epochs or --steps, not both")
    if not 0 <= seed <= MAX_SEED:
        raise ConfigurationError(f"--seed must be from 0 to {MAX_SEED}; got {seed}")
    if weights_path and not weights_path.is_file():
        raise ConfigurationError(f"there is no weights file {weights}")
    if init and (recipe or weights):
        raise ConfigurationError(f"--init {init} sets the recipe and the weights: omit --recipe and --weights")
    if threshold_only and (options or not init):
        raise ConfigurationError("--threshold-only needs --init, and takes no recipe settings")
    if threshold_only and train_only:
        raise ConfigurationError("--threshold-only trains no weights, so it takes no --train-only")
    if strategy == "multi-worker" and not out:
        raise ConfigurationError("--strategy multi-worker needs --out: a directory that all workers can access")
    validate_targets(None, target_bpcer)
    parent_run = open_run(init) if init else None
    dataset_names = dict.fromkeys([*([dataset] if isinstance(dataset, str) else dataset), *train_only])

    from padtf.training.strategy import select_strategy

    devices = select_strategy(strategy)
    records_by_name = {
        name: Records.find(name, None if records is None else parse_path(records)) for name in dataset_names
    }
    train_only_names = {records_by_name[name].name for name in train_only}
    # `protocol` refers to the first dataset in this order, and `dataset_index` follows it.
    sources = sorted(records_by_name.values(), key=lambda source: (source.unlabelled, source.name in train_only_names))
    config = resolve_recipe(recipe, parent_run, options)
    _validate_unlabelled_datasets(sources, config, threshold_only=threshold_only, has_target=target_bpcer is not None)
    for source in sources:
        source.require_views(config.views)
    plans = plan_folds(
        sources, protocol, fold, parent_run, merge_train_into_dev=threshold_only, train_only=train_only_names
    )
    geometry = _get_common_geometry(sources, config)
    if parent_run:
        parent_run.require_geometry(geometry)
    target_bpcer = _resolve_target_bpcer(plans, target_bpcer)
    has_simulated_parent = bool(parent_run and parent_run.settings["simulated"])
    is_simulated = any(source.settings.simulated for source in sources) or has_simulated_parent
    recipe_settings = _round_trip_json(serialize_settings(config))
    common_settings: RunSettings = {
        "datasets": [],
        "recipe": recipe_settings,
        "seed": seed,
        "weights": compute_file_digest(weights_path) if weights_path else None,
        "init": _describe_parent_run(parent_run) if parent_run else None,
        "plugins": get_plugin_origins(recipe_settings),
        "geometry": _round_trip_json(asdict(geometry)),
        "simulated": is_simulated,
    }
    if target_bpcer is not None:
        common_settings["target_bpcer"] = target_bpcer
    fold_settings: list[RunSettings] = [{**common_settings, "datasets": plan.datasets} for plan in plans]
    stem = f"{'+'.join(source.name for source in sources)}-{config.name}"
    output_directory = parse_path(out) if out else get_default_run_directory(stem, fold_settings)
    require_resumable(output_directory, fold_settings)
    for note in dict.fromkeys(note for plan in plans for note in plan.notes):
        emit_warning(note)
    if is_simulated:
        logger.warning(SIMULATED_WARNING)

    def fit_fold(run_directory: AnyPath, plan: FoldPlan) -> Fitted:
        from padtf.recipes.base import Fitted, Training
        from padtf.records.loader import Loader

        if parent_run and threshold_only:
            return reuse_parent_weights(parent_run, plan, config)
        initial_weights = parent_run.load_weights() if parent_run else None
        train_loader, dev_loader = (Loader(split, None if split else geometry) for split in (plan.train, plan.dev))
        unlabelled_loader = Loader(plan.unlabelled) if plan.unlabelled else None
        sizes = [f"{len(train_loader)} frames, with {len(dev_loader)} for dev"] if plan.train else []
        sizes += [f"{len(unlabelled_loader)} frames without labels"] if unlabelled_loader else []
        logger.info(f"{run_directory}: {config.name} on {', and on '.join(sizes)}")
        training = Training(
            train_loader,
            dev_loader,
            str(run_directory),
            seed,
            devices,
            weights_path,
            initial_weights,
            unlabelled_loader,
        )
        fitted: object = config.fit(training)  # a plug-in can return any type
        if not isinstance(fitted, Fitted):
            raise ConfigurationError(
                f"fit() of the recipe {config.name} returned {type(fitted).__name__}, expected "
                "padtf.recipes.base.Fitted: return Fitted(weights, summary)"
            )
        return fitted

    fold_directories = [output_directory / f"fold-{number}" for number in range(1, len(plans) + 1)]
    run_directories = [output_directory] if len(plans) == 1 else fold_directories
    with contextlib.ExitStack() as stack:
        if devices.is_chief and isinstance(output_directory, Path):  # object stores have no file locks
            stack.enter_context(lock_directory(output_directory))
        for run_directory, plan, settings in zip(run_directories, plans, fold_settings, strict=True):
            if any(run.is_finished for run in find_runs(run_directory)):
                continue
            if not devices.is_chief:
                fit_fold(run_directory, plan)
                continue
            require_resumable(output_directory, fold_settings)
            create_gitignored_directory(output_directory)
            create_gitignored_directory(run_directory)
            run = Run.start(run_directory, settings)
            finalize_run(run, plan, config, fit_fold(run_directory, plan), parent_run, threshold_only=threshold_only)
    return find_runs(output_directory) if devices.is_chief else []


def merge_settings(options: Mapping[str, Any], assignments: Sequence[str]) -> dict[str, Any]:
    """Merge the `options` that are not None with the KEY=VALUE `assignments`. A duplicate key is an error."""
    settings = {name: value for name, value in options.items() if value is not None}
    for assignment in assignments:
        key, separator, text = (token.strip() for token in assignment.partition("="))
        if not separator:
            raise ConfigurationError(f"--set takes KEY=VALUE, and '{assignment}' has no =")
        if (key := key.replace("-", "_")) in settings:
            raise ConfigurationError(f"the setting {key} was given twice")
        settings[key] = RawSettingValue(text)
    return settings


def resolve_recipe(recipe: str | Recipe | None, parent_run: Run | None, options: Mapping[str, Any]) -> Recipe:
    """Return the recipe of `parent_run`, or else `recipe`, with `options` applied. `epochs` clears `steps`."""
    if parent_run:
        recipe = load_recipe(parent_run)
    elif recipe is None or isinstance(recipe, str):
        recipe = configure_recipe(recipe or DEFAULT_RECIPE)
    else:
        register_recipe(recipe)
    cleared_settings = {"steps": None} if "epochs" in options and "steps" in get_setting_names(recipe) else {}
    return replace_settings(recipe, {**cleared_settings, **options})


def _round_trip_json(value: Mapping[str, Any]) -> dict[str, Any]:
    """Return `value` as it will be read from run.json, so that it compares equal to a stored run's settings."""
    return json.loads(json.dumps(value))


def _resolve_target_bpcer(plans: Sequence[FoldPlan], target_bpcer: float | None) -> float | None:
    """Validate `target_bpcer` on each fold. If a dev split has no attacks, apply the default and add a note."""
    for plan in plans:
        if not plan.dev:
            continue
        placeholder_scores = build_frame_scores(plan.dev, np.zeros(plan.dev_frame_count))
        attack_scores, _ = placeholder_scores.split_by_class()
        if not len(attack_scores):
            target_bpcer = target_bpcer or DEFAULT_TARGET_BPCER
            plan.notes.append(
                f"Dev holds no attacks. The thresholds aim to reject {100 * target_bpcer:g}% of its bona fide, "
                "and how many attacks they let in is unknown."
            )
        if target_bpcer is not None:
            require_enough_bona_fide(placeholder_scores, target_bpcer)
    return target_bpcer


def _describe_parent_run(parent_run: Run) -> ParentRun:
    return {"provenance": parent_run.provenance, "weights": compute_file_digest(parent_run.directory / WEIGHTS_FILE)}


def _get_common_geometry(sources: Sequence[Records], recipe: Recipe) -> Geometry:
    """Return the geometry that all `sources` have. It includes the rig only for a stereo recipe."""
    geometries = [source.settings.geometry for source in sources]
    geometry, *other_geometries = (item if recipe.stereo else replace(item, rig=None) for item in geometries)
    if not all(map(geometry.is_compatible, other_geometries)):
        names = ", ".join(source.name for source in sources)
        raise DatasetError(f"the records of {names} have different geometries or rigs: train on them separately")
    if recipe.stereo and geometry.rig is None:
        raise DatasetError(f"the recipe {recipe.name} needs stereo pairs: run `padtf prepare` with --rig")
    return geometry


def _validate_unlabelled_datasets(
    sources: Sequence[Records], recipe: Recipe, *, threshold_only: bool, has_target: bool
) -> None:
    """Raise ConfigurationError if `sources` has an unlabelled dataset that this job cannot use."""
    from padtf.recipes.base import SupportsUnlabelled

    unlabelled_names = [source.name for source in sources if source.unlabelled]
    if not unlabelled_names:
        return
    prefix = f"{unlabelled_names[0]} has no labels, and"
    if threshold_only:
        raise ConfigurationError(f"{prefix} --threshold-only cannot use it")
    if not (isinstance(recipe, SupportsUnlabelled) and recipe.learns_unlabelled):
        remedies = ["use --recipe mobile", "omit the dataset"]
        if "open_photos" in get_setting_names(recipe):
            remedies.insert(1, "--set open_photos=true if it holds only photos of bona fide faces")
        raise ConfigurationError(f"{prefix} the recipe {recipe.name} learns only from labels: {', or '.join(remedies)}")
    if has_target and len(unlabelled_names) == len(sources):
        raise ConfigurationError(f"{prefix} --target-bpcer needs a labelled dataset: add one with --dataset")
