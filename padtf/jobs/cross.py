"""`padtf cross`: leave-one-dataset-out evaluation of a recipe."""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence
from typing import Any

from padtf.datasets.base import ATTACK, BONA_FIDE, OCIM
from padtf.errors import ConfigurationError, DatasetError
from padtf.evaluation.figures import Figures
from padtf.evaluation.ocim import OCIM_READERS, OcimTarget, summarize_ocim
from padtf.evaluation.storage import read_evaluation
from padtf.extras import require_extras
from padtf.files.paths import AnyPath, parse_path
from padtf.jobs.common.experiment import (
    TrainingSpec,
    find_records,
    get_recipe_name,
    has_overview,
    open_experiment,
    train_and_evaluate,
    validate_seeds,
)
from padtf.jobs.evaluate_all import write_overview
from padtf.logging_utils import format_truncated_list
from padtf.records.dataset import Records
from padtf.reporting.summary_tables import Overview, average_evaluations, build_cross_dataset_report
from padtf.runs.ready import open_run
from padtf.runs.run import read_seen_digests
from padtf.runs.schema import get_training_datasets


@require_extras("tensorflow", feature="cross")
def cross(
    datasets: Sequence[str] = (),
    *,
    train_only: Sequence[str] = (),
    protocol: str | None = None,
    seeds: Sequence[int] = (0,),
    out: str | AnyPath | None = None,
    **options: Any,
) -> Overview:
    """For each dataset, train on the others and test on it. Repeating an interrupted call resumes it.

    Args:
        datasets: Names of at least two prepared datasets. One that lacks a class is only used for training.
            With `protocol`, they default to its four benchmarks.
        train_only: Names of further datasets that every run trains on. They are never in dev, and never held out.
        protocol: "ocim" trains and tests on whole datasets. By default, each dataset follows its default protocol.
        seeds: One run is trained per seed and held-out dataset.
        out: Output directory. Defaults to runs/cross-RECIPE-NNN.
        **options: Keyword arguments of `train`, except `fold`.

    Returns:
        The evaluation on each held-out dataset, and their mean. With `protocol`, also its rows under "ocim".

    Raises:
        ConfigurationError: There are too few datasets, an option is invalid, or `out` holds another experiment.
        DatasetError: A held-out dataset has files that are also in the training data.
    """
    seeds, protocol = validate_seeds(seeds), protocol and protocol.lower()
    if protocol not in (None, OCIM):
        raise ConfigurationError(f"cross has no protocol '{protocol}': pass --protocol {OCIM}, or omit the option")
    if options.get("fold"):
        raise ConfigurationError(f"cross has no folds: remove the option fold={options['fold']}")
    extra_sources = {source.name: source for source in find_records(train_only, options.get("records"))}
    names = datasets or (list(OCIM_READERS.values()) if protocol else [])
    sources = [source for source in find_records(names, options.get("records")) if source.name not in extra_sources]
    test_sets = _select_ocim_targets(sources) if protocol else _select_test_sets(sources)
    # A dataset without attacks cannot be split into train and dev, except to refit a threshold.
    one_class_names = [source.name for source in sources if source not in test_sets and not source.unlabelled]
    train_only = (*([] if options.get("threshold_only") else one_class_names), *extra_sources)
    options |= {"protocol": protocol, "train_only": train_only}
    sources = [*(test_sets if protocol else sources), *extra_sources.values()]
    init_datasets = get_training_datasets(open_run(options["init"]).provenance) if options.get("init") else []
    if leaked_names := [test_set.name for test_set in test_sets if test_set.name in init_datasets]:
        raise ConfigurationError(
            f"--init {options['init']} was trained on {leaked_names[0]}, so that dataset cannot be held out"
        )
    _require_disjoint(sources, test_sets)
    if options.get("init"):
        init_digests = read_seen_digests(open_run(options["init"]).directory)
        for test_set in test_sets:
            _require_unseen(test_set, init_digests, f"the training data of {options['init']}")
    specs = {
        f"without-{test_set.name}": TrainingSpec([source for source in sources if source is not test_set], options)
        for test_set in test_sets
    }
    stem = f"{protocol or 'cross'}-{get_recipe_name(options)}"
    with open_experiment("cross", specs, out, stem, has_overview) as output_directory:
        directories = [output_directory / name for name in specs]
        evaluations = [
            train_and_evaluate(spec.inherit_recipe(directories), seeds, directory, test_set)
            for spec, directory, test_set in zip(specs.values(), directories, test_sets, strict=True)
        ]
        overview: Overview = {
            "evaluations": evaluations,
            "folder": str(output_directory),
            "mean": average_evaluations(evaluations),
        }
        if protocol:
            targets = map(_load_ocim_target, test_sets, evaluations)
            overview["ocim"] = summarize_ocim(dict(zip(OCIM_READERS, targets, strict=True)))
        write_overview(
            "Across datasets", overview, build_cross_dataset_report(overview), [test_set.name for test_set in test_sets]
        )
    return overview


def _select_test_sets(sources: Sequence[Records]) -> list[Records]:
    """Return those of `sources` that have both classes."""
    test_sets = [
        source for source in sources if {entry.sample.label for entry in source.entries} >= {BONA_FIDE, ATTACK}
    ]
    if len(sources) < 2 or not test_sets:
        raise ConfigurationError(
            "cross needs --dataset at least twice, and one dataset with both classes: "
            f"got {len(sources)} distinct, of which {len(test_sets)} with both classes"
        )
    return test_sets


def _select_ocim_targets(sources: Sequence[Records]) -> list[Records]:
    """Return `sources` in the order of OCIM_READERS. Raise unless each of those readers has exactly one."""
    readers = [source.settings.reader for source in sources]
    if sorted(readers) != sorted(OCIM_READERS.values()):
        raise ConfigurationError(
            f"--protocol {OCIM} needs one --dataset each of {', '.join(OCIM_READERS.values())}, "
            f"and takes any other as --train-only: got {', '.join(readers) or 'none'}"
        )
    return [sources[readers.index(reader)] for reader in OCIM_READERS.values()]


def _load_ocim_target(test_set: Records, evaluation: Figures) -> OcimTarget:
    dev_paths = {entry.sample.path for entry in test_set.entries if entry.sample.split == "dev"}
    return OcimTarget(read_evaluation(parse_path(evaluation["folder"])).trials, dev_paths)


def _require_disjoint(sources: Sequence[Records], test_sets: Sequence[Records]) -> None:
    """Raise if a file of one of `test_sets` is also in another of `sources`."""
    digests = {source.name: {entry.digest for entry in source.entries} for source in sources}
    for test_set, source in itertools.product(test_sets, sources):
        if source is not test_set:
            _require_unseen(test_set, digests[source.name], source.name)


def _require_unseen(test_set: Records, digests: Container[str], origin: str) -> None:
    """Raise if the content of a file of `test_set` is in `digests`, the training files of `origin`."""
    if duplicates := [entry.sample.path for entry in test_set.entries if entry.digest and entry.digest in digests]:
        raise DatasetError(
            f"{len(duplicates)} of {len(test_set.entries)} files of {test_set.name} are also in {origin} "
            f"({format_truncated_list(duplicates)}), so {test_set.name} cannot be held out: "
            "remove the duplicates and prepare again"
        )
