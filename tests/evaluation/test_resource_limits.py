"""Oversized inputs, and a full disk."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from tests.evaluation.full_disk import simulate_full_disk
from tests.helpers import REPOSITORY, touch_files

SCORES = "label,score\nreal,0.9\nreal,0.4\nfake,0.6\nfake,0.1\n"
MIB = 2**20
READERS = {
    "scores.csv": "metrics --test scores.csv",
    "evaluation/figures.json": "compare evaluation evaluation",
    "run/run.json": "evaluate --dataset a --model run",
    "data/manifest.csv": "list --dataset folder --root data",
    "yolo/data.yaml": "list --dataset folder --root yolo",
    "yolo/labels/a.txt": "list --dataset folder --root yolo",
    "celeba/metas/intra_test/train_label.json": "list --dataset celeba_spoof --root celeba",
}


def write_sparse_file(name, size, prefix=b""):
    touch_files(".", ["yolo/images/a.jpg", "yolo/labels/a.txt", "celeba/metas/intra_test/test_label.json", name])
    Path(name).write_bytes(prefix)
    os.truncate(name, size)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and sparse files")
@pytest.mark.parametrize("name", READERS)
def test_cli_rejects_3_gb_file_without_reading_it(name):
    write_sparse_file(name, 3000 * MIB)
    program = "import resource, padtf.cli; resource.setrlimit(resource.RLIMIT_AS, (2**31,) * 2); padtf.cli.main()"
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", program, *READERS[name].split()]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: {name} exceeds the size limit")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("prefix", [b"", b"INFO request served\n" * 60_000], ids=["binary", "log"])
@pytest.mark.parametrize("name", ["scores.csv", "evaluation/figures.json", "data/manifest.csv"])
def test_cli_rejects_invalid_file_by_its_prefix(cli, name, prefix):
    write_sparse_file(name, 1)
    cli.fails(*READERS[name].split())  # imports do not count towards the peak
    write_sparse_file(name, 40 * MIB, prefix)
    tracemalloc.start()
    try:
        error = cli.fails(*READERS[name].split())
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert name in error
    assert peak_bytes < 20 * MIB


@pytest.mark.parametrize("header", ["path,label,score\r\n", ""])
def test_read_scores_reads_all_rows_beyond_prefix(header):
    from padtf.evaluation.score_files import read_scores

    name = "\u00e9" * 500
    row = f'"{name}",real,0.5\r\n' if header else f"ann ann {name} 0.5\r"
    Path("scores.csv").write_bytes((header + row * 1100).encode())
    assert len(read_scores(Path("scores.csv"))) == 1100


@pytest.mark.parametrize("failing_name", [".gitignore", "figures.json", "scores-dev", "scores-test", "page.html"])
def test_metrics_can_be_rerun_after_full_disk(cli, monkeypatch, failing_name):
    monkeypatch.setattr("padtf.reporting.plots.plot_curves", lambda *_: "")
    Path("scores.csv").write_text(SCORES)
    command = ("metrics", "--dev", "scores.csv", "--test", "scores.csv", "--out", "result", "--report", "page.html")
    with simulate_full_disk(failing_name):
        assert "No space left" in cli.fails(*command)
    assert os.listdir() == ["scores.csv"]
    cli(*command)
    assert Path("result/.gitignore").read_text() == "*\n"
    assert "not empty" in cli.fails(*command[:-2])
    assert Path("result/scores-test.csv").exists()


def test_metrics_rolls_back_remote_output_if_report_fails(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("padtf.reporting.plots.plot_curves", lambda *_: "")
    Path("scores.csv").write_text(SCORES)
    command = ("metrics", "--dev", "scores.csv", "--test", "scores.csv", "--out", f"memory://{tmp_path.name}/result")
    with simulate_full_disk("page.html"):
        assert "No space left" in cli.fails(*command, "--report", "page.html")
    cli(*command, "--report", "page.html")
    assert "0.00" in cli("compare", command[-1], "scores.csv").out


def test_create_gitignored_directory_rewrites_empty_gitignore():
    from padtf.files.directories import create_gitignored_directory

    create_gitignored_directory(touch_files("records", [".gitignore"]))
    assert Path("records/.gitignore").read_text() == "*\n"
