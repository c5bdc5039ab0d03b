"""Evaluation and export of a run in an object store."""

import json
from pathlib import Path

import pytest

from padtf.evaluation.metrics import compute_error_rates
from padtf.evaluation.score_files import read_scores
from padtf.files.paths import parse_path
from padtf.jobs.evaluate import evaluate
from padtf.jobs.train import train
from padtf.recipes import RECIPES
from tests.files.counting_filesystem import upload_directory
from tests.jobs.stub_recipe import StubRecipe


@pytest.mark.slow
def test_evaluate_and_export_at_target_bpcer_in_object_store(records, cli, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(RECIPES, "_added", {})
    (run,) = train("sim", records=records.directory, recipe=StubRecipe(), out=tmp_path_factory.mktemp("run"))
    upload_directory(run.directory, "ram://remote/run")
    upload_directory(records.directory, "ram://remote/records/sim")
    metrics = evaluate("sim", records="ram://remote/records", model="ram://remote/run")
    assert metrics["folder"] == "ram://remote/run/evaluations/sim-default"
    stored_metrics = json.loads((parse_path(metrics["folder"]) / "figures.json").read_bytes())
    command = ("export", "ram://remote/run", "--records", "ram://remote/records", "--out", "ram://remote/export")
    assert "needs 100 bona fide" in cli.fails(*command, "--target-bpcer", 0.01)
    assert cli(*command, "--target-bpcer", 0.25).out == "ram://remote/export\n"
    export_metrics = evaluate(
        "sim", records="ram://remote/records", model="ram://remote/export", out="ram://remote/evaluation"
    )
    assert not list(Path().iterdir())

    assert (
        stored_metrics["test"] == evaluate("sim", records=records.directory, model=run.directory, out="local")["test"]
    )
    metadata = json.loads(parse_path("ram://remote/export/model.json").read_bytes())
    assert (metadata["target_bpcer"], metadata["target_apcer"]) == (0.25, None)
    dev, threshold = read_scores(parse_path("ram://remote/export/scores-dev.csv")), metadata["thresholds"]["frame"]
    assert compute_error_rates(dev, threshold)["bpcer"] <= 0.25 < compute_error_rates(dev, threshold + 1e-6)["bpcer"]
    assert export_metrics["threshold"] == threshold
    assert parse_path("ram://remote/export/saved_model/saved_model.pb").is_file()
