"""`padtf reproduce`: trains and evaluates the rows of a paper's tables on the available datasets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from padtf.errors import ConfigurationError
from padtf.evaluation.figures import Published
from padtf.extras import require_extras
from padtf.files.download import DownloadError
from padtf.files.paths import AnyPath
from padtf.jobs.common.experiment import (
    TrainingSpec,
    find_records,
    has_overview,
    open_experiment,
    train_and_evaluate,
    validate_seeds,
)
from padtf.jobs.evaluate_all import write_overview
from padtf.jobs.train import merge_settings
from padtf.recipes import configure_recipe
from padtf.recipes.settings import serialize_settings
from padtf.records.dataset import Records
from padtf.reporting.paper_tables import PaperTable, build_paper_table
from padtf.reporting.published_results import PUBLISHED_STEREO_RESULTS, get_published_results
from padtf.reporting.summary_tables import Overview, collect_notes
from padtf.reporting.text_table import Report

STEREO_PAIRS_READER = "stereo pairs"  # matches any stereo dataset, because the paper's is not public
PAPER_BACKBONES = {"patches": "densenet161"}  # the other paper's methods have none
_NON_SETTING_OPTIONS = ("records", "strategy", "weights", "assignments")


class PaperExperiment(NamedTuple):
    """One table of a paper: its dataset reader, its protocol and the methods to reproduce."""

    reader: str
    protocol: str | None
    methods: Mapping[str, Mapping[str, Any]]  # the options of `train` for each published row

    @property
    def published(self) -> Published:
        return get_published_results(self.reader, self.protocol or "") or PUBLISHED_STEREO_RESULTS

    def accepts_dataset(self, source: Records) -> bool:
        return (
            bool(source.settings.geometry.rig)
            if self.reader == STEREO_PAIRS_READER
            else source.settings.reader == self.reader
        )


# By recipe: the published settings, where the recipe's defaults differ from them.
PAPER_SETTINGS: dict[str, Mapping[str, Any]] = {
    "spmt": {"texture": "paper"},
    "stereo": {"texture": "paper"},
}
_PATCH_METHODS = {"DeepPixBiS": {"recipe": "deeppixbis"}, "Shuffled patches": {"recipe": "patch-shuffle"}}
_TEXTURE_METHODS = {"Multi-scale LBP": {"recipe": "spmt", "texture": "lbp"}, "SPMT": {"recipe": "spmt"}}
_DEPTH_METHODS = {
    "Original depth": {"recipe": "tfbd", "depth": "raw"},
    "TFBD": {"recipe": "tfbd", "depth": "paper"},
    "SPMT + TFBD": {"recipe": "stereo", "depth": "paper"},
}
PAPERS = {
    "patches": [
        PaperExperiment("replay_mobile", "grandtest", _PATCH_METHODS),
        *(PaperExperiment("oulu_npu", protocol, _PATCH_METHODS) for protocol in "1234"),
        PaperExperiment("siw", "1", _PATCH_METHODS),
    ],
    "binocular": [
        PaperExperiment("nuaa", "default", _TEXTURE_METHODS),
        PaperExperiment(STEREO_PAIRS_READER, None, {**_TEXTURE_METHODS, **_DEPTH_METHODS}),
    ],
}


@require_extras("tensorflow", feature="reproduce")
def reproduce(
    paper: str,
    datasets: Sequence[str],
    *,
    backbone: str | None = None,
    seeds: Sequence[int] = (0,),
    landmarks: str | Path | None = None,
    out: str | AnyPath | None = None,
    **options: Any,
) -> tuple[Overview, Report]:
    """Train and evaluate every row of `paper` that `datasets` allow. Repeating an interrupted call resumes it.

    Args:
        paper: "patches" or "binocular".
        datasets: Names of prepared datasets, at most one per dataset of the paper.
        backbone: The backbone of every row of "patches". Defaults to the paper's, "densenet161".
        seeds: One run is trained per seed and row.
        landmarks: Path of dlib's 68-point model, which the depth methods require.
        out: Output directory. Defaults to runs/paper-PAPER-NNN.
        **options: Keyword arguments of `train`, applied to every row.

    Returns:
        The evaluations, and the report with the paper's tables.

    Raises:
        ConfigurationError: `paper` is unknown or has no table for a dataset, or `landmarks` is missing.
        DependencyError: The backbone's pretrained weights cannot be downloaded.
    """
    if paper not in PAPERS:
        raise ConfigurationError(f"unknown paper '{paper}': choose from {', '.join(PAPERS)}")
    backbone = _select_backbone(paper, backbone, options.get("assignments", ()))
    seeds, sources = validate_seeds(seeds), find_records(datasets, options.get("records"))
    experiments = [(experiment, _find_dataset(experiment, sources)) for experiment in PAPERS[paper]]
    if unused := [dataset.name for dataset in sources if not any(dataset is source for _, source in experiments)]:
        readers = ", ".join(dict.fromkeys(experiment.reader for experiment, _ in experiments))
        raise ConfigurationError(
            f"the paper '{paper}' has no table for {unused[0]}: it takes one dataset each of {readers}"
        )
    specs = {
        _get_directory_name(experiment, method, source): TrainingSpec(
            [source],
            _merge_training_options(experiment, method_options, backbone, landmarks, options),
            _get_paper_settings(method_options["recipe"], options.get("assignments", ())),
        )
        for experiment, source in experiments
        if source
        for method, method_options in experiment.methods.items()
    }
    with open_experiment("reproduce", specs, out, f"paper-{paper}", has_overview) as output_directory:
        try:
            results = {
                name: train_and_evaluate(spec, seeds, output_directory / name, spec.sources[0])
                for name, spec in specs.items()
            }
        except DownloadError as error:
            if backbone is None:
                raise
            raise DownloadError(f"{error}, or select another backbone than {backbone} with --backbone") from error
        tables = []
        for experiment, source in experiments:
            reproduced = (
                {method: results[_get_directory_name(experiment, method, source)] for method in experiment.methods}
                if source
                else {}
            )
            title = (source.name if source else experiment.reader) + (
                f", protocol {experiment.protocol}" * bool(experiment.protocol)
            )
            tables.append(build_paper_table(PaperTable(title, experiment.published, reproduced, backbone)))
        overview: Overview = {"evaluations": list(results.values()), "folder": str(output_directory)}
        changed_backbone = None if backbone == PAPER_BACKBONES.get(paper) else backbone
        metadata = {"Seeds": " ".join(map(str, seeds))} | _describe_changed_settings(changed_backbone, options)
        report = Report(metadata, collect_notes(overview["evaluations"]), tables)
        write_overview("The paper's tables", overview, report, list(results))
    return overview, report


def _select_backbone(paper: str, backbone: str | None, assignments: Sequence[str]) -> str | None:
    """Return the backbone from `backbone` or `assignments`, or else that of `paper`, which may have none."""
    requested = merge_settings({"backbone": backbone}, assignments).get("backbone")
    if requested is not None and paper not in PAPER_BACKBONES:
        raise ConfigurationError(f"the methods of the paper '{paper}' have no backbone: remove --backbone {requested}")
    return PAPER_BACKBONES.get(paper) if requested is None else str(requested)


def _find_dataset(experiment: PaperExperiment, sources: Sequence[Records]) -> Records | None:
    return next(filter(experiment.accepts_dataset, sources), None)


def _get_directory_name(experiment: PaperExperiment, method: str, source: Records) -> str:
    return "-".join([source.name, *filter(None, [experiment.protocol]), *method.lower().replace("+", "").split()])


def _get_paper_settings(recipe: str, assignments: Sequence[str]) -> dict[str, Any]:
    """Return the PAPER_SETTINGS of `recipe` that `assignments` do not override."""
    overridden = merge_settings({}, assignments)
    return {key: value for key, value in PAPER_SETTINGS.get(recipe, {}).items() if key not in overridden}


def _merge_training_options(
    experiment: PaperExperiment,
    method_options: Mapping[str, Any],
    backbone: str | None,
    landmarks: str | Path | None,
    common_options: Mapping[str, Any],
) -> dict[str, Any]:
    """Return the options of `train` for one row. `method_options` override `common_options`."""
    if "depth" in method_options and not (landmarks and Path(landmarks).is_file()):
        raise ConfigurationError(
            f"the depth methods need dlib's 68-point model: pass its file as --landmarks (got {landmarks})"
        )
    # The recipe's own backbone is left implicit, as experiment.json of 0.4.0 has it, so that such a job resumes.
    settings = serialize_settings(configure_recipe(method_options["recipe"]))
    settings |= merge_settings({}, common_options.get("assignments", ()))
    return {
        "backbone": None if backbone == settings.get("backbone") else backbone,
        **common_options,
        **method_options,
        "protocol": experiment.protocol,
        **({"landmarks": str(landmarks)} if "depth" in method_options else {}),
    }


def _describe_changed_settings(backbone: str | None, options: Mapping[str, Any]) -> dict[str, str]:
    """Return the report metadata that discloses a shortened or altered training."""
    settings = {key: value for key, value in options.items() if key not in _NON_SETTING_OPTIONS and value is not None}
    settings = merge_settings(settings, options.get("assignments", ())) | {"backbone": backbone}
    changed = [f"{key}={value}" for key, value in settings.items() if value is not None]
    return {"Changed settings": ", ".join(changed)} if changed else {}
