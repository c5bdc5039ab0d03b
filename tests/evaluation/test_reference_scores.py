"""Metrics against the values that Bob computes on real and published score files."""

import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from padtf.datasets import select_folds
from padtf.datasets.base import Sample
from padtf.evaluation.metrics import compute_error_rates, summarize_scores
from padtf.evaluation.roc import compute_roc
from padtf.evaluation.score_files import read_scores
from padtf.evaluation.scores import Scores, TextColumn
from padtf.evaluation.thresholds import select_far_threshold, select_threshold


@pytest.fixture
def scores_directory(reference):
    return reference / "scores"


@pytest.fixture
def expected(scores_directory):
    return json.loads((scores_directory / "expected.json").read_text())


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    """Bob's reference values include no confidence interval."""
    monkeypatch.setattr("padtf.evaluation.bootstrap.RESAMPLE_COUNT", 10)


def rename_species(scores, rename):
    return replace(
        scores, species=TextColumn.from_strings([name and rename(name) for name in scores.species.to_list()])
    )


def assert_reproduces(result, entry):
    test = result["test"]
    actual = [
        result["threshold"],
        result["dev"]["eer"],
        *(test[k] for k in ("apcer_pooled", "hter", "apcer", "bpcer", "acer")),
    ]
    keys = ("eer_threshold", "dev_eer", "test_far_pooled", "test_hter", "test_apcer", "test_bpcer", "test_acer")
    assert actual == pytest.approx([entry[key] for key in keys], abs=1e-12)
    assert test["apcer_by_species"] == pytest.approx(entry["test_apcer_per_pai"], abs=1e-12)


@pytest.mark.parametrize("suffix", ["csv", "4col"])
@pytest.mark.parametrize("grouping", ["by_attack_type", "grouped_by_regex"])
def test_threshold_criteria_match_bob(scores_directory, expected, suffix, grouping):
    entries = expected["bob_pad_base_per_pai"][grouping]
    patterns = entries["eer"]["apcer_per_pai"]
    scores = read_scores(scores_directory / f"bob_pad_base/per_pai_scores-dev.{suffix}")
    scores = rename_species(scores, lambda name: next(p for p in patterns if re.match(p, name)))
    thresholds = {
        "eer": select_threshold(scores),
        "bpcer20": select_threshold(scores, 0.05),
        "far": select_far_threshold(scores.split_by_class()[0], 0.1),
        "min-hter": compute_roc(*scores.split_by_class()).compute_min_hter()[0],
    }
    for criterion, entry in entries.items():
        result = compute_error_rates(scores, thresholds[criterion])
        assert (thresholds[criterion], result["bpcer"]) == pytest.approx((entry["threshold"], entry["bpcer"]))
        assert result["apcer_by_species"] == pytest.approx(entry["apcer_per_pai"])


@pytest.mark.parametrize("system", ["system_1", "system_2"])
def test_metrics_matches_bob_on_two_column_files_with_nan(scores_directory, expected, system, cli):
    entry = expected["bob_measure_two_column"][system]
    result = json.loads(
        cli(
            "metrics", "--dev", scores_directory / entry["dev"], "--test", scores_directory / entry["test"], "--json"
        ).out
    )
    assert result["threshold"] == pytest.approx(entry["eer_threshold_7_digits"], rel=1e-6)
    for split in ("dev", "test"):
        assert result[split]["apcer"] == np.divide(*entry[f"{split}_false_accepts"])
        assert result[split]["bpcer"] == np.divide(*entry[f"{split}_false_rejects"])
        assert result[split]["fta"] > 0


def test_thresholds_match_bob_on_separable_and_tied_scores(expected):
    separable, ties = (expected["bob_measure_edge_cases"][name] for name in ("separable", "ties"))
    curve = compute_roc(np.array(separable["negatives"]), np.array(separable["positives"]))
    assert (curve.compute_eer()[0], curve.compute_min_hter()[0]) == pytest.approx(
        (separable["eer_threshold"], separable["min_hter_threshold"])
    )
    assert select_far_threshold(np.array(ties["negatives"]), 0.5) == ties["threshold_for_far_0.5"]
    assert select_far_threshold(np.array(ties["negatives"]), 0.4) == np.nextafter(1, 2)


@pytest.mark.parametrize("name", ["iqm", "gabor", "gabor_splits_swapped"])
def test_summarize_scores_matches_bob_on_replay_mobile_frames(scores_directory, expected, name):
    entry = expected["replay_mobile_biosig2016"][name]
    arrays = dict(np.load(scores_directory / entry["file"]))

    def load_split(prefix):
        scores_by_species = {
            key.split("__")[1].replace("real", ""): v.ravel() for key, v in arrays.items() if key.startswith(prefix)
        }
        return Scores.from_columns(
            np.concatenate(list(scores_by_species.values())), [k for k, v in scores_by_species.items() for _ in v]
        )

    splits = [load_split("devel"), load_split("test")]
    assert_reproduces(summarize_scores(*(splits[::-1] if "swapped" in name else splits)), entry)


def test_summarize_scores_matches_bob_on_oulu_protocols(scores_directory, expected):
    entries = expected["gradgpad_auxiliary"]["oulu_npu"]
    files = {split: scores_directory / entries.pop(split) for split in ("dev", "test")}
    scores = {split: read_scores(file) for split, file in files.items()}
    names = {
        split: [row["filename"] for row in csv.DictReader(file.read_text().splitlines())]
        for split, file in files.items()
    }
    assert len(entries) == 15
    for key, entry in entries.items():
        protocol, fold = re.match(r"protocol_(\d)(?:_fold_(\d))?", key).groups()
        (selection,) = select_folds("oulu_npu", protocol, int(fold or 1))
        selected = [
            scores[split][
                np.array(
                    [bool(selection.filter_samples([Sample(path, "attack", split=split)])) for path in names[split]]
                )
            ]
            for split in files
        ]
        if "four" not in key:
            selected = [rename_species(split_scores, lambda name: name.split("/")[0]) for split_scores in selected]
        assert_reproduces(summarize_scores(*selected), entry)


def test_metrics_matches_bob_on_replay_mobile_videos_and_working_point(scores_directory, expected, cli):
    entry = expected["gradgpad_auxiliary"]["replay_mobile"]
    result = cli(
        "metrics", "--dev", scores_directory / entry["dev"], "--test", scores_directory / entry["test"], "--json"
    )
    assert_reproduces(json.loads(result.out), entry["grandtest"])
    point = expected["gradgpad_auxiliary_working_point"]
    threshold, rate = compute_roc(*read_scores(scores_directory / point["file"]).split_by_class()).compute_eer()
    assert threshold == pytest.approx(point["recomputed_with_bob"]["threshold"], abs=1e-12)
    assert rate == pytest.approx(point["eer"], abs=1e-4)
