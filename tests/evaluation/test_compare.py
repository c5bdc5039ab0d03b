"""`padtf compare`: row matching, the paired bootstrap and the reports."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from padtf.errors import PadError
from padtf.evaluation.bootstrap import COMPARED_METRICS, _WeightedTrial, compute_paired_difference
from padtf.evaluation.metrics import compute_metrics
from padtf.evaluation.score_files import write_scores
from padtf.evaluation.scores import Scores
from padtf.evaluation.storage import Trial, make_system_from_scores, read_evaluation
from padtf.jobs.compare import compare
from padtf.jobs.metrics import metrics
from tests.evaluation.html_text import extract_page_text

SUBJECT, IS_BONA_FIDE = np.repeat(np.arange(16), 12), np.arange(192) % 2 == 0
SPECIES = ["" if is_bona_fide else "print" for is_bona_fide in IS_BONA_FIDE]
PATHS = [f"{'real' if is_bona_fide else 'fake'}/{index // 2}.jpg" for index, is_bona_fide in enumerate(IS_BONA_FIDE)]


@pytest.fixture
def few_resamples(monkeypatch):
    monkeypatch.setattr("padtf.evaluation.bootstrap.RESAMPLE_COUNT", 50)


def make_scores(separation, seed, **columns):
    """Return scores whose per-subject offsets are the same for every `seed`, so that systems are correlated."""
    subject_offsets = np.random.default_rng(0).normal(0, 1, 16)[SUBJECT]
    values = IS_BONA_FIDE * (separation + subject_offsets) + np.random.default_rng(seed).normal(0, 0.4, 192)
    return Scores.from_columns(values, SPECIES, **{"subject": list(map(str, SUBJECT)), "path": PATHS} | columns)


def compare_scores(first, second):
    difference = compute_paired_difference(make_system_from_scores("a", first), make_system_from_scores("b", second))
    return difference["paired"] or difference["why_unpaired"]


@pytest.mark.parametrize("seed", range(20))
def test_weighted_trial_matches_metrics_of_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([0, 0.25, 0.5, 0.75, 1, math.nan], 60)
    table = Scores.from_columns(values, rng.choice(["", "", "print", "mask"], 60).tolist())
    units, weights = rng.integers(9, size=60), rng.integers(3, size=9)
    repeated = table[np.repeat(np.arange(60), weights[units])]
    expected = compute_metrics(replace(repeated, score=np.nan_to_num(repeated.score, nan=-5)), 0.5)
    expected["hter_with_refusals"] = compute_metrics(repeated, 0.5)["with_refusals"]["hter"]
    with np.errstate(invalid="ignore"):
        assert _WeightedTrial(Trial(table, 0.5), units).compute_metrics(weights) == pytest.approx(
            [expected[key] for key in COMPARED_METRICS]
        )


def test_paired_difference_matches_reference_bootstrap_over_subjects():
    first, second, rng = make_scores(1.5, 1), make_scores(1.0, 2), np.random.default_rng(5)

    def compute_auc_difference(rows):
        is_bona_fide = IS_BONA_FIDE[rows]
        aucs = [
            np.mean(values[is_bona_fide, None] > values[~is_bona_fide])
            for values in (first.score[rows], second.score[rows])
        ]
        return aucs[0] - aucs[1]

    resampled = [
        compute_auc_difference(np.arange(192).reshape(16, 12)[rng.integers(16, size=16)].ravel()) for _ in range(2000)
    ]
    actual = compare_scores(first, second[rng.permutation(192)])
    assert (actual["resampled"], actual["units"], list(actual["figures"])) == ("subjects", 16, ["eer", "auc"])
    assert actual["figures"]["auc"]["difference"] == pytest.approx(compute_auc_difference(slice(None)))
    assert actual["figures"]["auc"]["confidence_95"] == pytest.approx(np.percentile(resampled, [2.5, 97.5]), abs=0.008)
    assert compare_scores(first, first)["figures"]["eer"] == {"difference": 0, "confidence_95": [0, 0]}


@pytest.mark.parametrize("path_format", ["C:\\data\\{}.JPG", "/data/set/{}.jpg", "./{}", "{}.png"])
def test_match_rows_ignores_path_prefix_separator_and_suffix(path_format, few_resamples):
    reformatted = make_scores(1, 2, subject=(), path=[path_format.format(path[:-4]) for path in PATHS])
    assert compare_scores(make_scores(1.5, 1), reformatted) == compare_scores(make_scores(1.5, 1), make_scores(1, 2))
    assert compare_scores(reformatted, make_scores(1.5, 1))["units"] == 16


def test_match_rows_falls_back_from_subjects_to_videos_to_files(few_resamples):
    clips = make_scores(1, 1, subject=(), video=[f"{index % 2}-{index // 6}" for index in range(192)])
    files = make_scores(1, 2, subject=())
    for first, second, expected in (
        (clips, clips, ("video", 64, "videos", 64)),
        (clips, files, ("frame", 192, "videos", 64)),
        (files, files, ("sample", 192, "files", 192)),
    ):
        assert tuple(map(compare_scores(first, second).get, ("unit", "rows", "resampled", "units"))) == expected
    assert compare_scores(files, files[:150])["left_out"] == [42, 0]


@pytest.mark.parametrize(
    ("paths", "reason"),
    [
        ((), "b has rows without a name"),
        ([f"other{path}" for path in PATHS], "no name is in both"),
        ([*PATHS[1:], PATHS[0]], "different labels"),
        (["x"] * 192, "several rows named x"),
        (
            [
                path if is_bona_fide else f"{index}.x"
                for index, (path, is_bona_fide) in enumerate(zip(PATHS, IS_BONA_FIDE, strict=True))
            ],
            "of one class",
        ),
        ([f"{index}.jpg" for index in range(192)], "matches several rows"),
    ],
)
def test_paired_difference_reports_why_rows_do_not_match(paths, reason):
    assert reason in compare_scores(make_scores(1, 1), make_scores(1, 2, path=paths))


def test_compare_accepts_evaluations_and_score_files(cli, few_resamples):
    name = "<b>$x^$ _\u4e2d"
    for file, table in {"dev.csv": make_scores(2, 0), "a.csv": make_scores(2, 1), "b.csv": make_scores(0.5, 2)}.items():
        write_scores(Path(file), table)
    rows = zip(PATHS, IS_BONA_FIDE, make_scores(2, 3).score, strict=True)
    Path("four.txt").write_text(
        "".join(f"p {'p' if is_bona_fide else 'print'} {path} {score}\n" for path, is_bona_fide, score in rows)
    )
    Path(f"{name}.txt").write_text("1 0.1\n-1 0.9\n")
    evaluation = metrics("dev.csv", "a.csv", out="a")
    cli("metrics", "--dev", "dev.csv", "--test", "b.csv", "--out", "b")
    command = ("compare", "a", "b/figures.json", "four.txt", f"{name}.txt")
    result = json.loads(cli(*command, "--json", "--report", "page.html").out)
    first, _, without_threshold, _ = (system["test"] for system in result["systems"])
    assert (first["acer"], first["eer"], without_threshold["acer"]) == (
        evaluation["test"]["acer"],
        evaluation["test"]["eer"],
        None,
    )
    metric_counts = [len(item["paired"]["figures"]) if item["paired"] else 0 for item in result["differences"]]
    assert metric_counts == [5, 2, 0, 2, 0, 0]
    assert result["differences"][0]["paired"]["figures"]["hter"]["difference"] == pytest.approx(
        first["hter"] - result["systems"][1]["test"]["hter"]
    )
    text = cli(*command).out
    assert re.search(r"a minus b\n.*\n.*\n.*\n  better +first +first +first", text)
    assert f"Note: {name}.txt: Attacks score higher" in text
    assert "cannot be paired, as" in text
    assert extract_page_text("page.html").count(f"{name}.txt") == 2  # in the table and in the legend
    assert [system["name"] for system in compare(["a", "b"], names=["x", "y"])["systems"]] == ["x", "y"]

    Path("b/figures.json").write_text("{")
    for arguments, cause in (
        (("a",), "from 2 to 12"),
        (("a", "b"), "corrupt"),
        (("a", "."), "contains no evaluation"),
        (("a", "gone.csv"), "No such file"),
        (("a", "a.csv", "--name", "x"), "once for each"),
        (("a", "a.csv", "--report", "page.html"), "already exists"),
    ):
        assert cause in cli.fails("compare", *arguments)


@pytest.mark.parametrize(
    ("stored_keys", "expected"),
    [
        ({"setup": {"model": "run x", "test_dataset": "a"}, "about": {"Model": "y", "Tested on": "b"}}, ("run x", "a")),
        ({"about": {"Model": "run x", "Tested on": "oulu_npu, protocol 4, fold 2"}}, ("run x", "oulu_npu")),
        ({"about": {"Dev": "s.csv", "Test": "s.csv"}}, ("evaluation", "")),
    ],
    ids=["current", "legacy", "score_files"],
)
def test_read_evaluation_returns_model_and_dataset(stored_keys, expected):
    directory = Path("evaluation")
    directory.mkdir()
    write_scores(directory / "scores-test.csv", make_scores(1, 1))
    (directory / "figures.json").write_text(json.dumps({"unit": "sample", "threshold": 0.5} | stored_keys))
    system = read_evaluation(directory)
    assert (system.name, system.dataset) == expected


def test_read_evaluation_checks_format_version(few_resamples):
    write_scores(Path("s.csv"), make_scores(1, 1))
    result, path = metrics("s.csv", "s.csv", out="evaluation"), Path("evaluation/figures.json")
    assert json.loads(path.read_text()) == {"format": "padtf-evaluation", "version": 1} | result
    path.write_text(json.dumps(result))  # as 0.4.0 wrote it
    assert read_evaluation(path.parent).trials[0].threshold == result["threshold"]
    for header, cause in (({"version": 2}, "format version 2"), ({"format": "padtf-run"}, "not a padtf-evaluation")):
        path.write_text(json.dumps(header | result))
        with pytest.raises(PadError, match=cause):
            read_evaluation(path.parent)


def test_metrics_without_dev_returns_only_threshold_free_metrics(cli, few_resamples):
    write_scores(
        Path("s.csv"),
        make_scores(1, 1, video=[f"{index % 2}-{index // 6}" for index in range(192)], group=list("aabb") * 48),
    )
    without_dev, with_dev = json.loads(cli("metrics", "--test", "s.csv", "--json").out), metrics("s.csv", "s.csv")
    assert not re.search(r'"(threshold\w*|dev|apcer|bpcer|acer|hter)"', json.dumps(without_dev))
    for actual, reference in ((without_dev, with_dev), (without_dev["per_frame"], with_dev["per_frame"])):
        assert actual["test"]["by_group"]["a"].items() <= reference["test"]["by_group"]["a"].items()
        assert (actual["test"]["eer"], actual["test"]["auc"]) == (reference["test"]["eer"], reference["test"]["auc"])
    assert "HTER %" not in cli("metrics", "--test", "s.csv", "--report", "r.html").out
    assert "Test, without a threshold" in extract_page_text("r.html")
    assert "requires --dev" in cli.fails("metrics", "--test", "s.csv", "--out", "e")
    write_scores(Path("live.csv"), make_scores(1, 1)[IS_BONA_FIDE])
    assert "one class" in cli.fails("metrics", "--test", "live.csv")


def test_report_on_images_does_not_mention_videos(cli, few_resamples):
    write_scores(Path("s.csv"), make_scores(1, 1, subject=()))
    text = cli("metrics", "--dev", "s.csv", "--test", "s.csv", "--report", "r.html").out
    assert "192 samples" in " ".join(text.split())
    assert "video" not in text + "".join(extract_page_text("r.html"))
