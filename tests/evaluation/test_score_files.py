"""Reading and writing score files."""

import csv
import json
import math
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from padtf.errors import PadError
from padtf.evaluation.score_files import read_scores, write_scores
from padtf.evaluation.scores import Scores

CLEAN = "is_bonafide,attack_type,score\nTrue,,0.75\nFalse,print,-0.5\nFalse,print,nan\n"


def parse_scores(text, encoding="utf-8"):
    Path("scores.csv").write_bytes(text.encode(encoding))
    return read_scores(Path("scores.csv"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "My scores, May\n,,\n" + CLEAN.replace("\nFalse", "\n,,\n\nFalse") + ",,\n",
        'Score,Is Bonafide,Attack Type,Note\n"0,75",TRUE\n"-0,5",FALSE,print,"a,b"\n,false,PRINT\n',
        "label,species,score\nLive,,7.5E-1\nspoof,print,-.5\nattack,print,#N/A\n",
        "a a x 0.75\nb print y -0.5\nb print z nan\n",
        "Scores of May 2024\n\na;a;x;0,75\nb;print;y;-0,5\n;;;\nb;print;z;NaN\n",
    ],
)
def test_read_scores_accepts_spreadsheet_variants(text):
    scores = parse_scores(text)
    np.testing.assert_array_equal(scores.score, [0.75, -0.5, math.nan])
    assert [name.lower() for name in scores.species.to_list()] == ["", "print", "print"]
    assert len(scores.species.get_row_masks()) == 1


@pytest.mark.parametrize(
    "text", ["1 0.75\n-1 -0.5\n", "# run 3\n+1\t0,75\n\n-1\t-0,5", "1,0.75\n-1,-0.5\n", "label;score\n1;0,75\n-1;-0,5"]
)
def test_read_scores_accepts_two_columns(text):
    scores = parse_scores(text)
    assert (scores.score.tolist(), scores.is_attack.tolist()) == ([0.75, -0.5], [False, True])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a score file"),
        ("is_bonafide,score\n", "contains no scores"),
        ("name,score\na,1\n", "no 'is_bonafide'"),
        ("is_bonafide,score\nTrue,0,75\n", "line 2: 3 cells .* decimal comma"),
        ("is_bonafide;score\nTrue;1,234\nFalse;0.5\n", "line 2: .* other scores have decimal points"),
        ("is_bonafide,score\nTrue,high\n", "line 2: .* not a number"),
        ("is_bonafide,score\nTrue,inf\n", "infinite"),
        ("is_bonafide,score\nmaybe,1\n", "line 2: the label 'maybe'"),
        ("is_bonafide,score,score\nTrue,1,2\n", "two columns"),
        ('is_bonafide,score,note\nTrue,1,"open\nFalse,0,x\n', "never closed"),
        ("label,score\n1,0.5\n0,0.2\n", "line 3: the label '0'"),
        ("0.9 1\n0.2 0\n", "line 2: the label '0' .* --bona-fide 1"),
        ("1 0.5\n1 0.4\n-1\n", "line 3: 1 columns"),
        ("Scores of May 2024\na a x 1\na b y 0\n", "line 1: this could be a title"),
    ],
)
def test_read_scores_reports_cause_of_invalid_file(text, cause):
    with pytest.raises(PadError, match=cause):
        parse_scores(text)


def test_read_scores_rejects_utf16():
    with pytest.raises(PadError, match="UTF-8"):
        parse_scores(CLEAN, "utf-16")


@given(
    st.lists(st.text("ab=+-@'\",; \u00e9", min_size=1).filter(lambda s: s == s.strip()), min_size=1, max_size=5),
    st.floats(0, 1),
)
def test_write_scores_round_trips_and_escapes_formulas(tmp_path_factory, names, score):
    file = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_scores(file, Scores.from_columns([score] * len(names), names, names, names, names))
    restored = read_scores(file)
    assert (restored.video.to_list(), restored.species.to_list(), set(restored.score)) == (names, names, {score})
    rows = list(csv.reader(file.read_text().splitlines()))
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)


def test_write_scores_writes_bob_columns():
    write_scores(Path("s.csv"), Scores.from_columns([0.5, math.nan], ["", "print"], ["1", "2"], video=["a", "b"]))
    rows = csv.DictReader(Path("s.csv").read_text().splitlines())
    expected_columns = ("is_bonafide", "attack_type", "score", "claimed_id", "video_key", "frame_id")
    assert [[row[key] for key in expected_columns] for row in rows] == [
        ["True", "", "0.5", "1", "a", "0"],
        ["False", "print", "nan", "2", "b", "0"],
    ]


def test_report_is_self_contained_and_escapes_names(cli):
    name = "<script>alert(1)</script>"
    Path("<b>.csv").write_text(CLEAN.replace("print", name))
    cli("metrics", "--dev", "<b>.csv", "--test", "<b>.csv", "--report", "report.html")
    tags, sources, text = [], [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: (
        tags.append(tag),
        sources.extend(v for k, v in attributes if k in ("src", "href")),
    )
    parser.handle_data = text.append
    parser.feed(Path("report.html").read_text())
    assert not {"script", "b", "link"} & set(tags)
    assert sources and all(source.startswith("data:image/") for source in sources)
    assert {name, "<b>.csv"} <= set(text)
    assert "already exists" in cli.fails("metrics", "--dev", "<b>.csv", "--test", "<b>.csv", "--report", "<b>.csv")


@pytest.mark.parametrize(
    "text",
    [
        "0.75 1\n-0.5 0\n",
        "1,0.75\n0,-0.5\n",
        "0.75 1E+00\n-0.5 0E+00\n",
        "score;label\n0,75;1\n-0,5;0\n",
        "7.500000000000000000e-01 1.000000000000000000e+00\n-5.000000000000000000e-01 0.000000000000000000e+00\n",
    ],
)
def test_read_scores_requires_bona_fide_option_for_labels_0_and_1(text):
    with pytest.raises(PadError, match="--bona-fide"):
        parse_scores(text)
    for bona_fide, attacks in ((1, [False, True]), (0, [True, False])):
        scores = read_scores(Path("scores.csv"), bona_fide)
        assert (scores.score.tolist(), scores.is_attack.tolist()) == ([0.75, -0.5], attacks)


def test_read_scores_accepts_score_before_label(cli):
    assert parse_scores("1 1\n0.5 -1\n").is_attack.tolist() == [False, True]
    with pytest.raises(PadError, match="either column"):
        parse_scores("1 0\n0 1\n")
    Path("s.txt").write_text("0.9 1\n0.8 1\n0.3 1\n0.6 0\n0.2 0\n0.1 0\n")
    command = ("metrics", "--dev", "s.txt", "--test", "s.txt", "--bona-fide")
    assert json.loads(cli(*command, 1, "--json").out)["test"]["eer"] == pytest.approx(1 / 3)
    inverted = cli(*command, 0).out
    assert inverted.index("Attacks score higher") < inverted.index("APCER")


@pytest.mark.parametrize("column", ["claimed_id", "group"])
def test_metrics_separates_equal_video_keys_by_subject_and_group(cli, column):
    pairs = enumerate([(0.9, 0.1), (0.8, 0.2), (0.7, 0.3), (0.4, 0.6)])
    rows = [
        f"{identifier},1,True,{bona_fide}\n{identifier},2,False,{attack}\n" * 2
        for identifier, (bona_fide, attack) in pairs
    ]
    Path("s.csv").write_text(f"{column},video_key,is_bonafide,score\n" + "".join(rows))
    test = json.loads(cli("metrics", "--dev", "s.csv", "--test", "s.csv", "--json").out)["test"]
    assert (test["eer"], test["counts"]["bona_fide"], test["counts"]["attack"]) == (0.25, 4, 4)


def test_read_scores_matches_names_across_unicode_forms():
    nfc, nfd = "jos\u00e9", "jose\u0301"
    assert parse_scores(f"{nfc} {nfd} x 0.9\n{nfc} print y 0.1\n").is_attack.tolist() == [False, True]
    scores = parse_scores(f"subject,video,species,label,score\n{nfc},{nfc},{nfc},fake,0\n{nfd},{nfd},{nfd},fake,1\n")
    assert scores.average_by_video().score.tolist() == [0.5]
