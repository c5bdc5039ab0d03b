import json
from pathlib import Path

import pytest

from padtf.datasets import ProtocolFold
from padtf.jobs.prepare import prepare
from padtf.records.dataset import Records
from padtf.records.splits import select_test_subset
from tests.helpers import save_face, touch_files


@pytest.mark.slow
def test_prepare_adds_protocol_lists_to_version_2_records_without_rewriting_shards():
    paths = [f"Data/train/{subject}/{name}/{subject}.png" for subject in (1, 2) for name in ("live", "spoof")]

    def write_labels(directory, split, image_paths):
        labels = {path: [0] * 40 + [int("spoof" in path)] * 4 for path in image_paths}
        (touch_files("data", [file := f"metas/{directory}/{split}_label.json"]) / file).write_text(json.dumps(labels))

    for seed, path in enumerate(paths):
        save_face(Path("data", path), "live", seed)
    write_labels("intra_test", "train", paths)
    write_labels("intra_test", "test", ["Data/test/3/live/gone.png"])
    before = prepare("celeba_spoof", "data")
    entries, files = before.entries, [before.directory / name for name in ("manifest.json", "shard-000000.json")]
    manifest, index = (json.loads(file.read_text()) | {"version": 2} for file in files)
    del manifest["unlabelled"], manifest["unreadable"][0]["sample"]["listed"]
    for row in (index["sample"], *(entry[0] for entry in index["entries"])):
        row.pop()
    for file, content in zip(files, (manifest, index), strict=True):
        file.write_text(json.dumps(content))
    assert Records(before.directory).entries == entries

    write_labels("protocol1", "train", paths[:2])
    write_labels("protocol1", "test", paths[2:])
    after = prepare("celeba_spoof", "data")
    assert after.manifest["shards"] == before.manifest["shards"]
    assert [
        entry.sample.path for entry in select_test_subset(after, ProtocolFold("celeba_spoof", "1", 1), {})[0].entries
    ] == paths[2:]
