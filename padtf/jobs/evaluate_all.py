"""`padtf evaluate` with several models or datasets, summarized in one report."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from padtf.evaluation.storage import REPORT_FILE, read_evaluation
from padtf.files.directories import create_gitignored_directory, roll_back_on_error
from padtf.files.paths import AnyPath, parse_path
from padtf.files.versioned_json import VersionedFormat
from padtf.jobs.evaluate import plan_evaluation, run_evaluation
from padtf.logging_utils import logger
from padtf.reporting.html_report import write_overview_report
from padtf.reporting.summary_tables import Overview, build_overview_report, format_evaluation_title
from padtf.reporting.text_table import Report
from padtf.runs.run import DEFAULT_RUNS_DIRECTORY, get_run_title, iter_numbered_paths

OVERVIEW_FORMAT = VersionedFormat("padtf-overview", 1, has_headerless_files=True)
OVERVIEW_FILE = "overview.json"


def evaluate_all(
    datasets: Sequence[str],
    models: Sequence[str | AnyPath] = (),
    *,
    records: str | AnyPath | None = None,
    protocol: str | None = None,
    fold: int | None = None,
    out: str | AnyPath | None = None,
    errors: int = 0,
) -> Overview:
    """Evaluate each of `models` on each of `datasets`.

    Args:
        datasets: Names of prepared datasets.
        models: Runs, exports or "ready". Defaults to the latest finished run on each dataset.
        records: As in `evaluate`.
        protocol: As in `evaluate`.
        fold: As in `evaluate`.
        out: New output directory. Defaults to runs/evaluations/several-NNN.
        errors: As in `evaluate`.

    Returns:
        The result of each evaluation, and the output directory.

    Raises:
        PadError: As in `evaluate`. All combinations are validated before any is scored.
    """
    combinations = list(itertools.product(dict.fromkeys(models) or [None], dict.fromkeys(datasets)))
    plans = [plan_evaluation(dataset, records, protocol, fold, model) for model, dataset in combinations]
    unused_paths = (
        path for path in iter_numbered_paths(DEFAULT_RUNS_DIRECTORY / "evaluations", "several") if not path.exists()
    )
    output_directory = parse_path(out) if out else next(unused_paths)
    overview: Overview = {"evaluations": [], "folder": str(output_directory)}
    titles = [get_run_title(plan.model_directories[0]).replace("/", "-") for plan in plans]
    has_name_clash = len(set(titles)) < len({plan.model_directories[0] for plan in plans})  # a/export, b/export
    with roll_back_on_error(output_directory):
        create_gitignored_directory(output_directory)
        for number, (plan, title) in enumerate(zip(plans, titles, strict=True), 1):
            label = str(plan.model_directories[0]) if has_name_clash else None
            subdirectory = output_directory / f"{number}-{title}-{plan.dataset.name}"
            overview["evaluations"].append(run_evaluation(plan._replace(model_label=label), subdirectory, errors))
        names = list(map(format_evaluation_title, overview["evaluations"]))
        write_overview("Evaluations", overview, build_overview_report(overview), names)
    return overview


def write_overview(title: str, overview: Overview, report: Report, names: Sequence[str]) -> None:
    """Write the HTML report and overview.json. `names` are the legend entries of the evaluations."""
    output_directory = parse_path(overview["folder"])
    directories = [parse_path(result["folder"]) for result in overview["evaluations"]]
    systems = [read_evaluation(directory, name) for directory, name in zip(directories, names, strict=True)]
    write_overview_report(output_directory / REPORT_FILE, title, report, systems)
    OVERVIEW_FORMAT.write(output_directory / OVERVIEW_FILE, overview)
    logger.info(f"all in one report: {output_directory / REPORT_FILE}")
