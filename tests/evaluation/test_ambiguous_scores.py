"""Score files that could be read with the wrong meaning."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from padtf.errors import DataWarning, PadError
from padtf.evaluation.score_files import read_scores
from padtf.jobs.metrics import metrics

PREDICTIONS = "live,live,a.jpg,0.9\nlive,spoof,b.jpg,0.4\nspoof,spoof,c.jpg,0.1\nspoof,live,d.jpg,0.6\n"
BOB_ROWS = "ann ann a.jpg 0.9\nbo bo b.jpg 0.4\nann print c.jpg 0.1\nbo print d.jpg 0.6\n"


def parse_scores(text):
    Path("scores.csv").write_text(text)
    return read_scores(Path("scores.csv"))


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("rows", [PREDICTIONS, BOB_ROWS.replace(" ", ",")])
def test_read_scores_rejects_four_columns_under_unknown_header(rows, separator):
    with pytest.raises(PadError, match=r"line 1: the header .* has no column 'score'"):
        parse_scores(f"truth,prediction,file,probability\n{rows}".replace(",", separator))


def test_read_scores_counts_unnamed_index_column_in_header():
    with pytest.raises(PadError, match="has no column 'score'"):
        parse_scores(",person,image,output\n0,0,a.jpg,0.9\n1,5,b.jpg,0.1\n2,2,c.jpg,0.3\n")


@pytest.mark.parametrize(("bona_fide", "attack"), [("live", "spoof"), ("1", "0"), ("1", "-1"), ("True", "False")])
def test_read_scores_rejects_label_and_prediction_columns_as_ids(bona_fide, attack):
    with pytest.raises(PadError, match="not a claimed_id and a real_id"):
        parse_scores(PREDICTIONS.replace("live", bona_fide).replace("spoof", attack))


@pytest.mark.parametrize("first_line", ["claimed_id real_id test_label score", "Results of my system", "# a b c d"])
def test_read_scores_skips_bob_header_and_title(first_line):
    assert parse_scores(f"{first_line}\n{BOB_ROWS}").is_attack.tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    "text",
    ["1 N/A\n1 0.5\n-1 0.2\n", "NA,1\n0.5,1\n0.2,-1\n", "My run\nann ann a.jpg None\nann ann b 0.5\nann print c 0.2\n"],
)
def test_read_scores_parses_first_row_without_score_as_fta(text):
    np.testing.assert_array_equal(parse_scores(text).score, [np.nan, 0.5, 0.2])


@pytest.mark.parametrize("first_row", ["1\t", "1\tinf", "1\t#DIV/0!", "1\t0.9\t7", "N/A\t0.9", "2\tN/A"])
def test_read_scores_reports_invalid_first_row(first_row):
    with pytest.raises(PadError, match="line 1"):
        parse_scores(f"{first_row}\n1\t0.5\n-1\t0.2\n")


def test_read_scores_parses_first_row_with_class_name():
    scores = parse_scores("spoof 0.3\n1 0.5\n-1 0.2\n")
    assert (scores.score.tolist(), scores.is_attack.tolist()) == ([0.3, 0.5, 0.2], [True, False, True])


@pytest.mark.parametrize("first_line", ["l 0.9", "1,0.9", "1;0.9", "0.9", "True 0.9", "x nan", "a.jpg 1 0.9", "Run 1"])
def test_read_scores_warns_about_skipped_line_that_could_be_a_row(first_line):
    with pytest.warns(DataWarning, match="scores.csv, line 2: skipped as a title"):
        assert len(parse_scores(f"Results\n{first_line}\n1 0.5\n1 0.4\n-1 0.2\n")) == 3


@pytest.mark.filterwarnings("error::padtf.errors.DataWarning")
@pytest.mark.parametrize("first_line", ["# run 1", "Results", "truth output", "real fake"])
def test_read_scores_skips_title_without_warning(first_line):
    assert len(parse_scores(f"{first_line}\n1 0.5\n-1 0.2\n")) == 2


def test_read_scores_ignores_space_after_comma():
    assert parse_scores(BOB_ROWS.replace(" ", ", ")).species.to_list() == ["", "", "print", "print"]


def build_video_table(image_cell, video_cell, heading="video"):
    rows = [("a.jpg", image_cell), ("b.jpg", image_cell), ("c.mp4", video_cell), ("d.mp4", video_cell)]
    lines = [f"{label}/{name},{label},{cell},0.5\n" for label in ("real", "fake") for name, cell in rows]
    return f"file,label,{heading},score\n" + "".join(lines)


@pytest.mark.parametrize(
    "cells", [("no", "yes"), ("FALSE", "TRUE"), ("0", "1"), ("", "Y"), ("image", "video"), ("", "1080p")]
)
def test_read_scores_rejects_categorical_video_column(cells):
    with pytest.raises(PadError, match="the column 'video'"):
        parse_scores(build_video_table(*cells))


@pytest.mark.parametrize("placeholder", ["-", "N/A", "None", "nan"])
def test_read_scores_keeps_rows_with_null_video_key_separate(placeholder):
    assert len(parse_scores(build_video_table(placeholder, "", "video_key")).average_by_video()) == 8


def test_read_scores_accepts_0_and_1_as_video_keys():
    assert len(parse_scores(build_video_table("0", "1", "video_key")).average_by_video()) == 4


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_threshold", [False, True])
def test_compare_does_not_reward_fta_on_hard_bona_fide(cli, monkeypatch, seed, has_threshold):
    monkeypatch.setattr("padtf.evaluation.bootstrap.RESAMPLE_COUNT", 50)
    is_bona_fide = np.arange(200) % 2 == 0
    values = np.random.default_rng(seed).normal(1.5 * is_bona_fide)
    values_with_fta = np.where(is_bona_fide & (values < 1), np.nan, values)
    for name, column in {"all": values, "refusing": values_with_fta}.items():
        rows = (f"{index}.jpg,{is_bona_fide[index]},{value}\n" for index, value in enumerate(column))
        Path(f"{name}.csv").write_text("path,is_bonafide,score\n" + "".join(rows))
        if has_threshold:
            metrics("all.csv", f"{name}.csv", out=name)
    systems = ("all", "refusing") if has_threshold else ("all.csv", "refusing.csv")
    text = cli("compare", *systems).out
    assert "second" not in re.search(r"  better .*", text)[0]
    assert "Test, with FTA rejected" in text

    result = json.loads(cli("compare", *systems, "--json").out)
    expected = [np.mean(column[is_bona_fide, None] > column[~is_bona_fide]) for column in (values, values_with_fta)]
    assert [system["with_refusals"]["auc"] for system in result["systems"]] == pytest.approx(expected)
    difference = result["differences"][0]["paired"]["figures"]["auc"]["difference"]
    assert difference == pytest.approx(expected[0] - expected[1])
