"""Corrupt JSON files raise a one-line error, and content is synced to disk before it is renamed."""

import copy
import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from padtf.datasets.base import Sample
from padtf.errors import PadError, PadWarning
from padtf.files.atomic import atomic_directory, write_atomically
from padtf.records.dataset import Records
from padtf.records.shard_index import Entry, StoredFrame
from padtf.records.subset import Subset, build_frame_scores
from padtf.records.writer import write_shard
from padtf.runs.run import SEEN_FORMAT, Run, iter_all_runs, read_seen_digests
from padtf.simulate.stereo import RIG
from padtf.training.fold_plan import get_default_run_directory
from tests.helpers import LEGACY_FIXTURES


def write_finished_run(directory):
    content = json.loads((LEGACY_FIXTURES / "mobile/run.json").read_text())
    dataset = {"name": "a", "reader": "folder", "protocol": "default", "fold": 1, "counts": {}}
    content["settings"]["datasets"] = [dataset | {"records": "/a", "fingerprint": "0"}]
    content["settings"]["geometry"]["rig"] = asdict(RIG)
    content["result"] = {
        "finished_at": "2026-01-01",
        "thresholds": {"frame": 0.5, "video": 0.5},
        "training": {},
        "notes": [],
        "split_by_subject": True,
    }
    Path(directory).mkdir(parents=True)
    Path(directory, "run.json").write_text(json.dumps(content))
    Path(directory, "seen.json").write_text(json.dumps(SEEN_FORMAT.add_header({"digests": {"0": "dev"}})))
    return Path(directory)


def iter_key_paths(value, prefix=()):
    """Yield the key path of each dict entry, and of the first item of each list."""
    items = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    for key, item in items:
        yield (*prefix, key)
        yield from iter_key_paths(item, (*prefix, key))


@pytest.mark.parametrize(
    "name", ["run/run.json", "run/seen.json", "records/manifest.json", "records/shard-000000.json"]
)
def test_missing_key_or_wrong_type_raises_one_line_error(name):
    def open_all_files():
        return Run(Path("run")).provenance, read_seen_digests(Path("run")), Records(Path("records")).entries

    write_finished_run("run")
    shutil.copytree(LEGACY_FIXTURES / "records", "records")
    open_all_files()
    valid_content, error_count = json.loads(Path(name).read_text()), 0
    for *parent_keys, key in iter_key_paths(valid_content):
        if parent_keys[-1:] == ["recipe"] and key != "name":  # validated by the recipe, not by the schema
            continue
        optional = isinstance(key, int) or key == "init" or parent_keys[-1:] in (["counts"], ["digests"])
        for missing in (False,) if optional else (False, True):
            content = container = copy.deepcopy(valid_content)
            for step in parent_keys:
                container = container[step]
            if missing:
                del container[key]
            else:
                container[key] = [[None]]
            Path(name).write_text(json.dumps(content))
            with pytest.raises(PadError, match=Path(name).stem) as error:
                open_all_files()
            assert "\n" not in str(error.value), (parent_keys, key, missing)
            error_count += 1
    assert error_count >= 7  # the loop has run


def test_iter_all_runs_skips_corrupt_run():
    write_finished_run("runs/good")
    (write_finished_run("runs/a-001") / "run.json").write_text("")
    with pytest.warns(PadWarning, match="a-001"):
        assert [run.directory.name for run in iter_all_runs()] == ["good"]
    assert get_default_run_directory("a", [{"datasets": []}]) == Path("runs/a-002")


@pytest.fixture
def synced_names(monkeypatch):
    """The name of each file or directory at the time of its fsync."""
    names, original = [], os.fsync

    def record_fsync(descriptor):
        names.extend(path.name for path in Path().rglob("*") if os.path.samestat(path.stat(), os.fstat(descriptor)))
        original(descriptor)

    monkeypatch.setattr(os, "fsync", record_fsync)
    Path("out").mkdir()
    return names


def test_write_atomically_syncs_file_before_rename_and_directory_after(synced_names):
    write_atomically(Path("out/a"), b"1")
    assert synced_names == [".a.partial", "out"]


def test_write_shard_syncs_shard_before_index(synced_names):
    write_shard(
        Path("out"), "s.tfrecord", [(Entry(Sample("a", "attack"), frames=(StoredFrame(0, 0, False, 0),)), [b"1"])]
    )
    assert synced_names == ["s.tfrecord", ".s.json.partial", "out"]


def test_atomic_directory_syncs_every_entry(synced_names):
    with atomic_directory(Path("out/export")) as staging_directory:
        (staging_directory / "nested").mkdir()
        (staging_directory / "nested/model").write_bytes(b"1")
    assert synced_names == ["nested", "model", "content", "out"]


def test_build_frame_scores_uses_label_regardless_of_species():
    index = Path(shutil.copytree(LEGACY_FIXTURES / "records", "records"), "shard-000000.json")
    swapped = index.read_text().replace('"attack", "attack"', '"attack", ""').replace('_fide", ""', '_fide", "print"')
    index.write_text(swapped)
    records = Records(Path("records"))
    scores = build_frame_scores([Subset(records, records.entries)], [0.1, 0.9])
    assert (scores.path.to_list(), scores.is_attack.tolist()) == (["fake/1.png", "real/0.png"], [True, False])
