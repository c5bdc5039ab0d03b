"""The ready model's cache, with a stub in place of the model file."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

from padtf.errors import ArtifactError
from padtf.pretrained import cache
from padtf.pretrained.cache import get_ready_export_directory, load_ready_model

SECONDS_PER_DAY = 24 * 3600


@pytest.fixture(autouse=True)
def builds(monkeypatch, tmp_path):
    output_directories = []

    def fill_stub(template_path, tensors, output_directory):
        output_directories.append(output_directory)
        (output_directory / "model.tflite").write_text("valid")

    def load_stub(directory, *_):
        if not directory.exists() or (directory / "model.tflite").read_text() != "valid":
            raise ArtifactError("missing or corrupt")

    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr("padtf.backbones.siglip.checkpoint.get_checkpoint_path", Path)
    monkeypatch.setattr("padtf.export.template.fill_template", fill_stub)
    monkeypatch.setattr(cache, "ExportedModel", load_stub)
    return output_directories


def set_age(path, days):
    os.utime(path, (time.time() - days * SECONDS_PER_DAY,) * 2)


def create_entry(name, *, directory_age_days=8, model_age_days=8):
    model_path = Path("cache", name, "ready", "model.tflite")
    model_path.parent.mkdir(parents=True)
    model_path.touch()
    Path("cache", name, "lock").touch()
    set_age(model_path, model_age_days)
    set_age(Path("cache", name), directory_age_days)
    return name


def test_concurrent_first_uses_share_one_build(builds):
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: load_ready_model(), range(4)))
    assert len(builds) == 1


def test_corrupt_and_interrupted_builds_are_replaced(builds):
    load_ready_model()
    (get_ready_export_directory() / "model.tflite").write_text("corrupt")
    (interrupted_directory := get_ready_export_directory().with_name(".partial-1")).mkdir()
    load_ready_model()
    assert len(builds) == 2
    assert not interrupted_directory.exists()


def test_load_removes_only_unlocked_entries_that_were_unused_for_a_week():
    create_entry("ready-" + "0" * 16)
    locked_name = create_entry("ready-" + "1" * 16)
    expected_names = {
        get_ready_export_directory().parent.name,
        locked_name,
        create_entry("ready-" + "2" * 16, directory_age_days=6),
        create_entry("ready-" + "3" * 16, model_age_days=6),
        create_entry("ready-backup"),
    }
    with FileLock(Path("cache", locked_name, "lock")):
        set_age(Path("cache", locked_name), 8)
        load_ready_model()
    assert {path.name for path in Path("cache").iterdir()} == expected_names


def test_alternating_versions_build_once_each(builds, monkeypatch):
    for version in ("1.0", "2.0") * 2:
        monkeypatch.setattr(cache, "__version__", version)
        load_ready_model()
    assert len(builds) == 2


def test_load_updates_the_modification_time_of_its_entry():
    load_ready_model()
    set_age(entry_directory := get_ready_export_directory().parent, 8)
    load_ready_model()
    assert time.time() - entry_directory.stat().st_mtime < SECONDS_PER_DAY


def test_cache_key_depends_on_the_template(monkeypatch):
    previous_directory = get_ready_export_directory()
    Path("template.zip").write_bytes(b"another template")
    monkeypatch.setattr(cache, "READY_TEMPLATE_PATH", Path("template.zip"))
    assert get_ready_export_directory() != previous_directory


def test_unwritable_cache_raises_artifact_error():
    Path("cache").touch()
    with pytest.raises(ArtifactError, match="cannot build the ready model in"):
        load_ready_model()
