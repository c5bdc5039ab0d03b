"""Renders the plots of the reports as data URIs."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from padtf.evaluation.roc import compute_roc
from padtf.evaluation.scores import Scores

_COLORS = {"dev": "#8a8f98", "test": "#0b5cad", "bona fide": "#0072b2", "attack": "#d55e00"}
_PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's
# Fixed margins, because matplotlib's layout engines render the figure twice.
_MARGINS = {"left": 0.07, "right": 0.99, "bottom": 0.07, "top": 0.96, "wspace": 0.18, "hspace": 0.34}
_DET_TICKS = np.array([0, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99, 1])
_MIN_DET_RATE = 2e-4  # The probit of 0 and of 1 is infinite.
_HISTOGRAM_BINS = 50
_POINTS_PER_LOGIT = 40
_compute_probit = np.vectorize(
    lambda rate: NormalDist().inv_cdf(min(max(rate, _MIN_DET_RATE), 1 - _MIN_DET_RATE)), [float]
)


def plot_curves(splits: Mapping[str, Scores], threshold: float | None) -> str:
    """Plot the DET curve, ROC curve and score histogram of each of `splits`, and mark `threshold` in them."""
    splits = {name: scores for name, scores in splits.items() if len(scores)}  # a model may have no dev
    figure = Figure(figsize=(10, 7.6))
    (det, roc), histograms = figure.subplots(2, 2, height_ratios=(3, 2), gridspec_kw=_MARGINS)
    for axes in histograms[len(splits) :]:
        axes.remove()
    for (split, scores), axes in zip(splits.items(), histograms, strict=False):
        _plot_histogram(axes, split, *scores.split_by_class(), threshold)
        if scores.has_both_classes:
            curve_points, operating_point = _compute_error_points(scores, threshold)
            _plot_curve(
                det, _compute_probit(curve_points), _compute_probit(operating_point), color=_COLORS[split], label=split
            )
            _plot_curve(
                roc,
                *(100 * np.stack([far, 1 - frr]) for far, frr in (curve_points, operating_point)),
                color=_COLORS[split],
                label=split,
            )
    _configure_det_axes(det, has_operating_points=threshold is not None)
    roc.set(title="ROC", xlabel="APCER, pooled (%)", ylabel="Bona fide accepted (%)")
    roc.grid(alpha=0.3)
    for axes in (det, roc):
        if axes.lines:
            axes.legend()
    return _encode_data_uri(figure, "svg")


def get_line_style(index: int) -> tuple[str, str]:
    """Return the (color, line style) of system `index`, as values that are valid in both matplotlib and CSS."""
    cycle, color_index = divmod(index, len(_PALETTE))
    return _PALETTE[color_index], ("solid", "dashed", "dotted")[cycle % 3]


def plot_det_curves(systems: Sequence[Sequence[tuple[Scores, float | None]]]) -> str:
    """Plot one DET curve per trial, in its system's style. The legend is HTML, which can render any script."""
    figure = Figure(figsize=(6.4, 6), layout="constrained")
    det = figure.subplots()
    for index, system in enumerate(systems):
        color, line_style = get_line_style(index)
        for scores, threshold in system:
            if scores.has_both_classes:
                curve_points, operating_point = _compute_error_points(scores, threshold)
                _plot_curve(
                    det,
                    _compute_probit(curve_points),
                    _compute_probit(operating_point),
                    color=color,
                    linestyle=line_style,
                    linewidth=2 / len(system) ** 0.5,
                )
    _configure_det_axes(det, has_operating_points=True)
    return _encode_data_uri(figure, "svg")


def _compute_error_points(scores: Scores, threshold: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Return (FAR, FRR) arrays along the curve, and at `threshold` unless it is None."""
    attacks, bona_fide = scores.split_by_class()
    curve = compute_roc(attacks, bona_fide)
    points = [] if threshold is None else [(np.mean(attacks >= threshold), np.mean(bona_fide < threshold))]
    return np.stack(_downsample_curve(np.append(curve.far, 0), np.append(curve.frr, 1))), np.reshape(points, (-1, 2)).T


def _plot_curve(axes: Axes, curve_points: np.ndarray, operating_point: np.ndarray, **style: Any) -> None:
    axes.plot(*curve_points, **style)
    axes.plot(*operating_point, "o", color=style["color"])


def _configure_det_axes(axes: Axes, *, has_operating_points: bool) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(_compute_probit(_DET_TICKS), [f"{100 * tick:g}" for tick in _DET_TICKS])
    limits = (float(_compute_probit(0)) - 0.15, float(_compute_probit(1)) + 0.15)
    title = "DET (dot: the threshold)" if has_operating_points else "DET"
    axes.set(title=title, xlabel="APCER, pooled (%)", ylabel="BPCER (%)", xlim=limits, ylim=limits)
    axes.grid(alpha=0.3)


def plot_heat_map(face: np.ndarray, score_map: np.ndarray | None) -> str:
    """Plot `face` twice, the second time under `score_map`: blue is bona fide and red is attack."""
    figure = Figure(figsize=(3.2, 1.6))
    for column in range(2):
        axes = figure.add_axes((column / 2, 0, 0.5, 1))
        axes.set_axis_off()
        axes.imshow(face, extent=(0, 1, 0, 1))
    if score_map is not None:
        axes.imshow(score_map, extent=(0, 1, 0, 1), cmap="RdBu", vmin=0, vmax=1, alpha=0.6)
    return _encode_data_uri(figure, "png")


def _plot_histogram(
    axes: Axes, split: str, attacks: np.ndarray, bona_fide: np.ndarray, threshold: float | None
) -> None:
    markers = [] if threshold is None else [threshold]
    edges = np.histogram_bin_edges(np.concatenate([attacks, bona_fide, markers]), _HISTOGRAM_BINS)
    for name, values in {"attack": attacks, "bona fide": bona_fide}.items():
        percentages = 100 * np.histogram(values, edges)[0] / max(1, len(values))
        axes.stairs(percentages, edges, fill=True, alpha=0.55, color=_COLORS[name], label=name)
    for marker in markers:
        axes.axvline(marker, color="black", linestyle="--", label="threshold")
    axes.set(title=f"Scores on {split}", xlabel="Score", ylabel="Share of the class (%)")
    axes.legend()


def _downsample_curve(far: np.ndarray, frr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the points that are too close to be visible, keeping more in the tails that a DET plot stretches."""
    position = np.log((frr + 1e-4) / (1.0001 - frr)) - np.log((far + 1e-4) / (1.0001 - far))
    indices = np.unique(np.round(position * _POINTS_PER_LOGIT), return_index=True)[1]
    return far[indices], frr[indices]


def _encode_data_uri(figure: Figure, image_format: str) -> str:
    content = io.BytesIO()
    figure.savefig(content, format=image_format)
    mime = {"svg": "image/svg+xml", "png": "image/png"}[image_format]
    return f"data:{mime};base64,{base64.b64encode(content.getvalue()).decode()}"
