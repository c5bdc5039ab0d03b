"""Writes self-contained HTML reports."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np

from padtf.errors import ConfigurationError
from padtf.evaluation.figures import CurveFigures, Figures, get_trials, has_threshold
from padtf.evaluation.scores import Scores
from padtf.evaluation.storage import System
from padtf.files.atomic import write_atomically
from padtf.files.paths import AnyPath
from padtf.reporting.metric_tables import build_metrics_report
from padtf.reporting.text_table import Report


class Misclassification(NamedTuple):
    name: str
    label: str
    score: float
    face: np.ndarray
    score_map: np.ndarray | None


class ReportImage(NamedTuple):
    title: str
    uri: str
    alt_text: str
    legend: Sequence[tuple[str, str, str]] = ()  # (name, line color, line style)


def write_evaluation_report(
    path: AnyPath,
    result: Figures | CurveFigures,
    splits: Sequence[tuple[Scores, Scores]],
    misclassifications: Sequence[Misclassification] = (),
) -> None:
    """Write the tables and curves of `result` to `path`.

    `splits` holds the (dev, test) scores of each trial, per frame or per video. Only `misclassifications` show faces.
    """
    from padtf.reporting.plots import plot_curves, plot_heat_map

    images, granularity = [], result["unit"]
    thresholds = (
        {name: trial["threshold"] for name, trial in get_trials(result).items()}
        if has_threshold(result)
        else {"": None}
    )
    for (name, threshold), (dev, test) in zip(thresholds.items(), splits, strict=True):
        if granularity == "video":
            dev, test = dev.average_by_video(), test.average_by_video()
        title = ", ".join(filter(None, [f"Curves, per {granularity}", name]))
        uri = plot_curves({"dev": dev, "test": test}, threshold)
        images.append(ReportImage(title, uri, "DET and ROC curves, and histograms of the scores"))
    heat_maps = [
        (misclassification, plot_heat_map(misclassification.face, misclassification.score_map))
        for misclassification in misclassifications
    ]
    _write_page(
        path,
        "Presentation attack detection report",
        build_metrics_report(result),
        images,
        granularity == "video",
        heat_maps,
    )


def write_overview_report(path: AnyPath, title: str, report: Report, systems: Sequence[System]) -> None:
    """Write the tables of `report`, and one DET plot of all `systems`, to `path`."""
    from padtf.reporting.plots import get_line_style, plot_det_curves

    uri = plot_det_curves([system.trials for system in systems])
    legend = [(system.name, *get_line_style(index)) for index, system in enumerate(systems)]
    has_several_trials = any(len(system.trials) > 1 for system in systems)
    image = ReportImage(
        "Curves on test" + (", one for each seed or fold" if has_several_trials else ""), uri, "DET curves", legend
    )
    _write_page(path, title, report, [image], any(system.unit == "video" for system in systems))


def require_new_report_path(path: AnyPath) -> None:
    if path.exists():
        raise ConfigurationError(f"{path} already exists: specify another report path, or remove the file")


def _write_page(
    path: AnyPath,
    title: str,
    report: Report,
    images: Sequence[ReportImage],
    has_videos: bool,
    misclassifications: Sequence[tuple[Misclassification, str]] = (),
) -> None:
    """Render report.html with autoescaping, and write it to `path` atomically."""
    import jinja2

    template = jinja2.Template((resources.files(__package__) / "report.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        title=title, images=images, has_videos=has_videos, misclassifications=misclassifications, **report._asdict()
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page.encode(errors="backslashreplace"))
