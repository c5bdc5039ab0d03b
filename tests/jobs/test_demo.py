"""`demo`, end to end and on failure."""

import errno
import re
from pathlib import Path

import pytest

import padtf
from padtf.errors import PadError, PadWarning
from padtf.jobs import demo
from padtf.jobs.demo import predict_with_ready_model


def test_demo_runs_full_pipeline_and_ready_model(cli, ready):
    result = cli("demo")
    demo_verdicts, small_verdicts, ready_verdicts = (
        [line.split()[0] for line in section.splitlines() if "demo-001" in line]
        for section in re.split("ready-small, which|The ready model", result.out.partition("The demo's own model")[2])
    )
    assert demo_verdicts == ["bona_fide", "attack", "attack", "no_face"]
    assert small_verdicts[1:] == ready_verdicts[1:] == ["attack", "attack", "no_face"]
    assert "protects nothing" in result.out
    assert "protects nothing" in padtf.load("runs/demo-001/export").info["warning"]
    assert [path.name for path in Path().iterdir()] == ["runs"]
    assert "already exists" in cli.fails("demo", "--out", "runs/demo-001")


def test_predict_with_ready_model_warns_if_download_fails(monkeypatch):
    def raise_download_error(*_):
        raise PadError("could not download")

    monkeypatch.setattr(demo, "predict", raise_download_error)
    with pytest.warns(PadWarning, match="skipped the ready model: could not download"):
        assert predict_with_ready_model(["a.png"]) == []


def test_demo_removes_partial_output_when_disk_is_full(monkeypatch):
    def write_until_disk_is_full(root, _):
        root.mkdir()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("padtf.simulate.frames.write_simulated_dataset", write_until_disk_is_full)
    with pytest.raises(OSError, match="No space left"):
        demo.demo("out", weights="unused.safetensors")
    assert not Path("out").exists()
