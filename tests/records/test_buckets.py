import gc
import json
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from padtf.errors import PadError
from padtf.records.dataset import Records
from padtf.records.loader import Loader
from padtf.records.subset import Subset
from padtf.training.pipeline import build_batches, build_frame_order
from tests.files.counting_filesystem import CountingFileSystem, upload_directory
from tests.helpers import LEGACY_FIXTURES

SHARD = "shard-000000.tfrecord"


def make_loader(directory):
    records = Records(directory)
    return Loader([Subset(records, records.entries)])


def read_faces(loader):
    return np.concatenate([batch["face"] for batch in loader.batches(["face"])])


@pytest.mark.slow
def test_loader_downloads_remote_records_once_for_two_epochs():
    size = sum(file.stat().st_size for file in (LEGACY_FIXTURES / "records").iterdir())
    train = make_loader(upload_directory(LEGACY_FIXTURES / "records", "counted://epochs"))
    dev = Loader(train.subsets)
    order = build_frame_order(train, 0)
    batches = build_batches(
        train, order, ["face"], lambda frame, _: frame, lambda batch, _: (batch, batch), size=1, seed=0
    )
    for _ in range(2):
        assert len(list(batches.take(len(train)))) == len(train) > 0
        assert np.array_equal(read_faces(dev), read_faces(make_loader(LEGACY_FIXTURES / "records")))
    assert size <= sum(CountingFileSystem.fetched) <= 1.1 * size


@pytest.mark.slow
def test_shard_cache_is_deleted_with_its_records(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    remote = upload_directory(LEGACY_FIXTURES / "records", "ram://changing")
    loader = make_loader(remote)
    content = (remote / SHARD).read_bytes()
    (remote / SHARD).write_bytes(content[:100] + bytes(50) + content[150:])
    assert len(read_faces(loader)) == len(loader)
    assert len(list(tmp_path.rglob("*.tfrecord"))) == 1
    del loader
    gc.collect()
    assert not list(tmp_path.glob("padtf-*"))
    with pytest.raises(PadError, match=f"the shard ram://changing/{SHARD} is corrupt"):
        read_faces(make_loader(remote))


def test_shard_cache_rejects_shard_modified_after_indexing():
    records = Records(upload_directory(LEGACY_FIXTURES / "records", "memory://racing"))
    subset = Subset(records, records.entries)
    (records.directory / SHARD).write_bytes(b"newer")
    with pytest.raises(PadError, match="changed while it was in use"):
        Loader([subset])


def test_shard_cache_checks_free_space_before_download(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(PadError, match="set TMPDIR"):
        make_loader(upload_directory(LEGACY_FIXTURES / "records", "memory://large"))


def test_records_report_unknown_reader_instead_of_corruption():
    file = Path(shutil.copytree(LEGACY_FIXTURES / "records", "records"), "manifest.json")
    manifest = json.loads(file.read_text())
    manifest["settings"]["reader"] = "mine"
    file.write_text(json.dumps(manifest))
    with pytest.raises(PadError, match=r"^(?!.*corrupt).*'mine'"):
        Records(file.parent)
