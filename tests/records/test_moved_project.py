import json
from pathlib import Path

import pytest

from padtf.jobs.evaluate import evaluate
from padtf.jobs.export import export
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.simulate.frames import write_simulated_dataset
from padtf.training.fold_plan import get_default_run_directory


@pytest.mark.slow
def test_jobs_find_records_after_project_is_moved(monkeypatch, tmp_path):
    write_simulated_dataset(Path("old/data/captures"), {"train": 4, "dev": 2, "test": 1})
    monkeypatch.chdir("old")
    prepare("folder", "data/captures", records="work/faces")
    (run,) = train("captures", records="work/faces", recipe="spmt", texture="lbp")
    run_metrics = evaluate("captures", records="work/faces")
    monkeypatch.chdir(tmp_path)
    Path("elsewhere").mkdir()
    monkeypatch.chdir(Path("old").rename("elsewhere/new"))

    export_metrics = evaluate("captures", records="work/faces", model=export(run.directory))
    assert export_metrics["test"]["counts"] == run_metrics["test"]["counts"]
    assert export_metrics["threshold"] == pytest.approx(run_metrics["threshold"])
    assert evaluate("captures", records="work/faces")["test"] == run_metrics["test"]
    records = prepare("folder", "data/captures", records="work/faces")
    assert records.directory == Path("work/faces/captures")

    # An interrupted run resumes in its relocated directory.
    content = json.loads((run.directory / "run.json").read_text())
    (run.directory / "run.json").write_text(json.dumps(content | {"result": None}))
    (run.directory / "checkpoints").mkdir()
    content["settings"]["datasets"][0]["records"] = str(records.directory.resolve())
    assert get_default_run_directory("captures-spmt", [content["settings"]]) == run.directory
