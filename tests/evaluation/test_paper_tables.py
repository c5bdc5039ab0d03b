"""The cells of the tables that `padtf reproduce` prints."""

import math

from padtf.evaluation.metrics import aggregate_folds, average_metrics, summarize_scores
from padtf.evaluation.scores import Scores
from padtf.reporting.paper_tables import PaperTable, build_paper_table
from padtf.reporting.published_results import get_published_results

DEV = Scores.from_columns([0.9, 0.1], ["", "print"])  # the threshold is 0.5


def make_result(bona_fide, attacks, **columns):
    return summarize_scores(
        DEV, Scores.from_columns([*bona_fide, *attacks], [""] * len(bona_fide) + ["print"] * len(attacks), **columns)
    )


def build_rows(reader, protocol, result):
    return {
        name: cells
        for name, *cells in build_paper_table(
            PaperTable("", get_published_results(reader, protocol), {"x": result})
        ).rows
    }


def test_paper_table_accuracy_excludes_fta():
    result = make_result([0.9, 0.8, 0.7, 0.4, math.nan], [0.1, math.nan])
    assert build_rows("nuaa", "default", result)["x, here"] == ["0.00", "100.00", "80.00"]


def test_paper_table_reports_std_over_folds_or_seeds_and_per_frame_test_threshold():
    perfect, strict = (make_result(bona_fide, [0.1] * 2, video=list("aabb")) for bona_fide in ([0.9, 0.8], [0.4, 0.05]))
    folds = aggregate_folds([perfect | {"fold": 1}, strict | {"fold": 2}])
    table = build_rows("oulu_npu", "4", folds)
    assert table["x, here"] == ["0.00 ± 0.00", "50.00 ± 70.71", "25.00 ± 35.36"]
    assert table["x, here, per frame, threshold set on test"][1] == "25.00 ± 35.36"
    assert table["Shuffled patches, published"][2] == "11.54 ± 7.84"
    seeds = [folds | {"seed": 0}, aggregate_folds([perfect | {"fold": fold} for fold in (1, 2)]) | {"seed": 1}]
    assert build_rows("oulu_npu", "4", average_metrics(seeds) | {"seeds": seeds})["x, here"][1] == "25.00 ± 35.36"
