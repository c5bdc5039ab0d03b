"""Formats the result of one evaluation as the tables that the terminal and the HTML report show."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, cast, get_args

from padtf.evaluation.figures import (
    Curve,
    CurveFigures,
    CurveKey,
    Figures,
    Level,
    Measures,
    RateKey,
    Rates,
    Setup,
    has_threshold,
)
from padtf.evaluation.metrics import APCER_TARGETS, HEADLINE_METRICS
from padtf.reporting.text_table import Report, TextTable, format_percent

_RATE_KEYS: tuple[Literal["apcer", "bpcer", "acer", "hter"], ...] = ("apcer", "bpcer", "acer", "hter")
_CURVE_KEYS: tuple[CurveKey, ...] = get_args(CurveKey)
_FTA_CAPTION = (
    "FTA is the share that got no score, which the other rates leave out: APNRR of the attacks, and BPNRR of "
    "the bona fide. APCER and APNRR are the worst species'."
)


def build_metrics_report(result: Figures | CurveFigures) -> Report:
    """Build the metadata lines, notes and tables of `result`."""
    tables = _iter_metric_tables(result) if has_threshold(result) else _iter_curve_tables(cast(CurveFigures, result))
    return Report(result.get("about", {}), result.get("notes", []), list(tables))


def format_metrics(result: Figures | CurveFigures) -> str:
    return build_metrics_report(result).format_text()


def describe_setup(setup: Setup) -> dict[str, str]:
    """Return `setup` as the labelled lines at the top of a report, which a result stores under "about"."""
    return {
        "Model": setup["model"],
        "Recipe": setup["recipe"],
        "Trained and tuned on": format_dataset_names(setup["training_datasets"]),
        "Dev from": format_dataset_names(setup["dev_datasets"]),
        "Tested on": format_test_set(setup),
    }


def format_dataset_names(names: Sequence[str]) -> str:
    return " + ".join(names) or "no dataset"


def format_test_set(setup: Setup) -> str:
    return ", ".join(filter(None, [setup["test_dataset"], setup["test_protocol"]]))


def _iter_curve_tables(result: CurveFigures) -> Iterator[TextTable]:
    """Yield the tables of a `result` that has no threshold."""

    def format_row(name: str, values: Curve) -> list[str]:
        bpcer_cells = (format_percent(values["bpcer_at_apcer"][str(rate)]) for rate in APCER_TARGETS)
        return [name, *(format_percent(values[key]) for key in _CURVE_KEYS), *bpcer_cells, *_format_count_cells(values)]

    header = [
        *_format_header(_CURVE_KEYS),
        *(f"BPCER % at {rate:.0%}" for rate in APCER_TARGETS),
        "Bona fide",
        "Attacks",
    ]
    rows = [format_row(result["unit"], result["test"])]
    if "per_frame" in result:
        rows.append(format_row("frame", result["per_frame"]["test"]))
    caption = f"Each BPCER is at that APCER, read off test's own curve. {_FTA_CAPTION}"
    yield TextTable("Test, without a threshold", ["Per", *header], rows, caption)
    if groups := result["test"]["by_group"]:
        yield TextTable(
            "Test by group", ["Group", *header], [format_row(name, group) for name, group in groups.items()]
        )


def _iter_metric_tables(result: Figures) -> Iterator[TextTable]:
    """Yield the tables of a `result` that has a threshold, in display order."""
    unit = result["unit"]
    yield _build_headline_table(result, result, unit)
    if "per_frame" in result:
        yield _build_headline_table(result, result["per_frame"], "frame")
    if "seeds" in result:
        yield _build_breakdown_table({str(child["seed"]): child for child in result["seeds"]}, unit, "seed")
    if "folds" in result:
        yield _build_breakdown_table({str(child["fold"]): child for child in result["folds"]}, unit, "fold")
    test = result["test"]
    yield _build_species_table(result)
    if groups := test.get("by_group"):
        rows = [[name, *_format_headline_cells(group), *_format_count_cells(group)] for name, group in groups.items()]
        yield TextTable("Test by group", ["Group", *_format_header(HEADLINE_METRICS), "Bona fide", "Attacks"], rows)
    if points := result.get("operating_points"):
        rows = [
            [
                format_percent(point["target_apcer"]),
                f"{point['threshold']:.6g}",
                *_format_rate_cells(point, ("apcer", "bpcer")),
            ]
            for point in points
        ]
        header = ["Dev APCER %", "Threshold", "Test APCER %", "Test BPCER %"]
        yield TextTable("Other operating points, set on dev", header, rows)
    yield from _iter_literature_tables(result)


def _build_breakdown_table(results: Mapping[str, Figures], unit: str, dimension: str) -> TextTable:
    """Tabulate `results` with one row per seed or per fold, as `dimension` says."""
    rows = [
        [name, _format_threshold(result["threshold"]), *_format_headline_cells(result["test"])]
        for name, result in results.items()
    ]
    return TextTable(
        f"Test, per {unit}, by {dimension}", [dimension.title(), "Threshold", *_format_header(HEADLINE_METRICS)], rows
    )


def _format_threshold(threshold: float | None) -> str:
    return "-" if threshold is None else f"{threshold:.6g}"


def describe_aggregation(result: Figures) -> str:
    """Return what `result` is a mean of, such as "3 seeds", or "" for a single trial."""
    if "seeds" in result:
        return f"{len(result['seeds'])} seeds"
    return f"{len(result['folds'])} folds" if "folds" in result else ""


def _get_split_metrics(level: Level) -> dict[str, tuple[Measures, Measures | None]]:
    """Return each split's metrics and their standard deviation over folds or seeds. An empty dev is omitted."""
    std = level.get("std")
    dev, test = (level["dev"], std["dev"] if std else None), (level["test"], std["test"] if std else None)
    return {"test": test} if level["dev"]["fta"] is None else {"dev": dev, "test": test}


def _build_species_table(result: Figures) -> TextTable:
    """Tabulate APCER and APNRR per attack species and split."""
    keys: dict[str, Literal["apcer_by_species", "apnrr_by_species"]]
    keys = {"APCER": "apcer_by_species", "APNRR": "apnrr_by_species"}
    columns = {
        f"{split.title()} {rate} %": (values[key], std[key] if std else {})
        for rate, key in keys.items()
        for split, (values, std) in _get_split_metrics(result).items()
    }
    names = sorted({name for values, _ in columns.values() for name in values})
    rows = [
        [name, *(format_percent(values.get(name), std.get(name)) for values, std in columns.values())] for name in names
    ]
    return TextTable("APCER and APNRR by attack species", ["Species", *columns], rows)


def _build_headline_table(result: Figures, level: Level, unit: str) -> TextTable:
    """Tabulate the headline metrics of `level`, which is `result` itself or its "per_frame" part."""
    splits, test = _get_split_metrics(level), level["test"]
    rows = [[split, *_format_headline_cells(metrics, std)] for split, (metrics, std) in splits.items()]
    blanks = [""] * (len(HEADLINE_METRICS) - len(_RATE_KEYS))
    captions = [_FTA_CAPTION]
    if intervals := test.get("confidence_95"):
        rows.append(
            ["test, 95% interval", *(" to ".join(map(format_percent, intervals[key])) for key in _RATE_KEYS), *blanks]
        )
        resampling_unit = (
            "samples" if (unit, intervals["resampled"]) == ("sample", "videos") else intervals["resampled"]
        )
        captions.append(
            f"Intervals resample {intervals['units']} {resampling_unit}; "
            "one without width only says that they all fared alike."
        )
    if test["fta"]:
        rows.append(["test, FTA as rejections", *_format_rate_cells(test["with_refusals"], _RATE_KEYS), *blanks])
    if "std" in level:
        title = f"Per {unit}: mean ± deviation over {describe_aggregation(result)}"
        return TextTable(title, ["", *_format_header(HEADLINE_METRICS)], rows, " ".join(captions))
    counts = test["counts"]
    captions.append(
        f"Test has {counts['bona_fide']} bona fide and {counts['attack']} attacks; {counts['failed']} failed."
    )
    # A model's stored threshold need not come from dev. In that case the notes state its origin.
    origin = "dev" if "dev" in splits and "setup" not in result else "the model"
    title = f"Per {unit}, at the threshold {_format_threshold(level['threshold'])} from {origin}"
    return TextTable(title, ["", *_format_header(HEADLINE_METRICS)], rows, " ".join(captions))


def _iter_literature_tables(result: Figures) -> Iterator[TextTable]:
    """Yield the test metrics under the optimistic conventions of papers, then any published results."""
    rows = []
    worst_species_keys: tuple[RateKey, ...] = ("apcer", "bpcer", "acer")
    pooled_keys: tuple[RateKey, ...] = ("apcer_pooled", "bpcer", "hter")
    levels: dict[str, Level | None] = {result["unit"]: result, "frame": result.get("per_frame")}
    for unit, level in levels.items():
        if level is None:
            continue
        std, (test, test_std) = level.get("std"), _get_split_metrics(level)["test"]
        rows.append([unit, "beforehand", "pooled", *_format_rate_cells(test, pooled_keys, test_std)])
        if rates_on_test := level["threshold_on_test"]:
            for species, keys in {"worst": worst_species_keys, "pooled": pooled_keys}.items():
                rows.append(
                    [
                        unit,
                        "on test",
                        species,
                        *_format_rate_cells(rates_on_test, keys, std["threshold_on_test"] if std else None),
                    ]
                )
    bpcer_text = ", ".join(
        f"{format_percent(result['test']['bpcer_at_apcer'][str(rate)])}% at {rate:.0%}" for rate in APCER_TARGETS
    )
    yield TextTable(
        "Test, as papers often report it (optimistic)",
        ["Per", "Threshold set", "Species", "APCER %", "BPCER %", "ACER %"],
        rows,
        "For comparison only: a deployed model cannot see test. "
        f"BPCER at an APCER, read off test's curve: {bpcer_text}.",
    )
    if published := result.get("published"):
        rows = [[method, *values] for method, values in published["rows"].items()]
        header = ["Method", *(f"{name} %" for name in published["columns"])]
        yield TextTable(f"Published: {published['source']}", header, rows, published["caveat"])


def _format_header(keys: Sequence[str]) -> list[str]:
    return [f"{key.upper()} %" for key in keys]


def _format_headline_cells(values: Measures, std: Measures | None = None) -> list[str]:
    return [format_percent(values[key], std[key] if std else None) for key in HEADLINE_METRICS]


def _format_rate_cells(values: Rates, keys: Sequence[RateKey], std: Rates | None = None) -> list[str]:
    return [format_percent(values[key], std[key] if std else None) for key in keys]


def _format_count_cells(values: Curve) -> list[str]:
    return [str(values["counts"]["bona_fide"]), str(values["counts"]["attack"])]
