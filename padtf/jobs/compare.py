"""`padtf compare`: compares evaluations and score files, with paired confidence intervals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from padtf.errors import ArtifactError, ConfigurationError
from padtf.evaluation.comparison import Comparison, compare_systems
from padtf.evaluation.score_files import read_scores
from padtf.evaluation.storage import METRICS_FILE, System, make_system_from_scores, read_evaluation
from padtf.extras import require_extras
from padtf.files.paths import AnyPath, parse_path
from padtf.logging_utils import format_truncated_list
from padtf.reporting.comparison_tables import build_comparison_report
from padtf.reporting.html_report import require_new_report_path, write_overview_report

MAX_SYSTEMS = 12  # The number of paired bootstraps is quadratic in this.


@require_extras(feature="the report")
def compare(
    systems: Sequence[str | AnyPath],
    *,
    names: Sequence[str] = (),
    report: str | AnyPath | None = None,
    bona_fide: int | None = None,
) -> Comparison:
    """Compute each system's test metrics, and the paired difference of every two systems.

    Args:
        systems: From 2 to 12 evaluation directories or test score files.
        names: A distinct display name for each system. Defaults to the model or file names.
        report: Path of a new HTML report.
        bona_fide: The label that means bona fide, if the labels are 0 and 1.

    Returns:
        The dictionary that `--json` prints.

    Raises:
        ConfigurationError: `systems` or `names` is invalid, or `report` already exists.
        ArtifactError: An evaluation is missing or corrupt.
        DatasetError: A score file is malformed or ambiguous.
    """
    if isinstance(systems, str) or not 2 <= len(systems) <= MAX_SYSTEMS:
        count = 1 if isinstance(systems, str) else len(systems)
        raise ConfigurationError(f"expected from 2 to {MAX_SYSTEMS} evaluations or score files, got {count}")
    if names and not len(set(names)) == len(names) == len(systems):
        raise ConfigurationError(
            f"--name must be omitted, or passed once for each of the {len(systems)} systems with distinct values, "
            f"got {list(names)}"
        )
    if report is not None:
        require_new_report_path(parse_path(report))
    loaded_systems = [_load_system(parse_path(system), bona_fide) for system in systems]
    name_counts = Counter(system.name for system in loaded_systems)
    names = names or [
        loaded.name if name_counts[loaded.name] == 1 else str(path)
        for loaded, path in zip(loaded_systems, systems, strict=True)
    ]
    loaded_systems = [system._replace(name=name) for system, name in zip(loaded_systems, names, strict=True)]
    comparison = compare_systems(loaded_systems)
    if report is not None:
        plotted_systems = [
            loaded._replace(trials=[trial.reject_failures_to_acquire() for trial in loaded.trials])
            for loaded in loaded_systems
        ]
        write_overview_report(parse_path(report), "Comparison", build_comparison_report(comparison), plotted_systems)
    return comparison


def _load_system(path: AnyPath, bona_fide: int | None) -> System:
    """Load `path`: an evaluation directory or its figures.json, a score file, or a run with one evaluation."""
    if path.name == METRICS_FILE or (path / METRICS_FILE).exists():
        return read_evaluation(path.parent if path.name == METRICS_FILE else path)
    if not path.is_dir():
        return make_system_from_scores(path.name, read_scores(path, bona_fide))
    directories = sorted(file.parent for file in path.glob(f"evaluations/*/{METRICS_FILE}"))
    if len(directories) > 1:
        raise ConfigurationError(
            f"{path} has {len(directories)} evaluations, so specify one: {format_truncated_list(map(str, directories))}"
        )
    if not directories:
        raise ArtifactError(f"{path} contains no evaluation: specify the output directory of `padtf evaluate`")
    return read_evaluation(directories[0])
