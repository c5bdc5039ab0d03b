"""Shared fixtures: one small simulated dataset, prepared, trained on and exported once per test session."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from padtf.cli import main
from padtf.jobs.export import export
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.model_loader import load_export
from padtf.pretrained.cache import get_ready_export_directory
from padtf.records.dataset import Records
from padtf.runs.run import Run
from padtf.simulate.frames import write_simulated_dataset
from tests.fixture_cache import CACHE_VARIABLE, PERSISTENT_DIRECTORY, create_fixture_cache

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

REFERENCE = Path(os.environ["PADTF_REFERENCE"]).resolve() if os.environ.get("PADTF_REFERENCE") else None
SLOW_FIXTURES = {"run", "ready_export"}  # `exported` and `ready` depend on these


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: trains, converts or installs something; `make test-fast` deselects it")


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_terminal_summary(terminalreporter):
    if PERSISTENT_DIRECTORY:
        terminalreporter.write_line(
            f"{CACHE_VARIABLE}={PERSISTENT_DIRECTORY}: delete it after a change to prepare, train or export"
        )


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def reference():
    if REFERENCE is None:
        pytest.skip("PADTF_REFERENCE does not name the directory of reference listings, scores and chessboards")
    return REFERENCE


@pytest.fixture
def cli(capsys, monkeypatch):
    """A function that runs a command in this process. `cli.fails` expects one error line, and returns it."""
    monkeypatch.setenv("PADTF_DEBUG", "1")

    def run_command(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert (exit_info.value.code or 0) == status, err
        return SimpleNamespace(out=out, err=err)

    def run_failing_command(*arguments):
        result = run_command(*arguments, status=1)
        (line,) = [line for line in result.err.splitlines() if line.startswith("error: ")]
        assert result.err.endswith(line + "\n")
        return line

    run_command.fails = run_failing_command
    return run_command


@pytest.fixture(scope="session")
def fixture_cache(tmp_path_factory):
    return create_fixture_cache(tmp_path_factory)


@pytest.fixture(scope="session")
def records(fixture_cache):
    def write_captures(directory):
        write_simulated_dataset(directory, {"train": 16, "dev": 6, "test": 5})

    def write_records(directory):
        prepare("folder", captures_directory, name="sim", records=directory)

    captures_directory = fixture_cache.build_once("private-captures", write_captures)
    return Records.find("sim", fixture_cache.copy_entry("records", write_records))


@pytest.fixture(scope="session")
def run(fixture_cache, records):
    def write_run(directory):
        options = {"recipe": "mobile", "steps": 80, "batch": 16}
        train("sim", records=fixture_cache.shared_directory / "records", out=directory, **options)

    return Run(fixture_cache.copy_entry("run", write_run))


@pytest.fixture(scope="session")
def exported(fixture_cache, run):
    return fixture_cache.copy_entry("export", lambda directory: export(run.directory, out=directory))


@pytest.fixture(scope="session")
def ready_export():
    """The real ready model. padtf builds it once in the user's cache, and its first use downloads SigLIP 2."""
    load_export(None)
    return get_ready_export_directory()


@pytest.fixture(scope="session")
def ready(ready_export):
    return load_export(ready_export)
