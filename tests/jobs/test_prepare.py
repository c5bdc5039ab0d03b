import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from padtf.datasets import select_folds
from padtf.errors import PadError
from padtf.face import cache
from padtf.face.cache import load_aligner_tflite
from padtf.files.directories import lock_directory
from padtf.geometry import Geometry
from padtf.jobs.prepare import prepare
from padtf.media.image import read_image
from padtf.records import extract, writer
from padtf.records.dataset import Records
from padtf.records.extract import extract_records
from padtf.records.loader import Loader
from padtf.records.source_files import SourceFiles
from padtf.records.splits import drop_cross_split_entries, select_test_subset, select_training_splits
from padtf.records.subset import Subset, build_frame_scores
from padtf.rig import write_rig
from padtf.runtime.interpreter import FrameInterpreter
from padtf.simulate.frames import simulate_frame
from padtf.simulate.portraits import load_portraits
from padtf.simulate.stereo import RIG, render_pair
from tests.helpers import FAST_TRAINING_OPTIONS, save_face, save_image, save_video

PREPARE_COMMAND = ("prepare", "--dataset", "folder", "--root", "own")
DEFAULT_FOLD = select_folds("folder")[0]


@pytest.fixture
def dataset_root(monkeypatch):
    monkeypatch.setattr(writer, "SHARD_FRAMES", 3)
    for seed in range(8):
        save_face(f"own/{('real', 'fake')[seed // 4]}/{seed}.png", ("live", "print")[seed // 4], seed)
    return Path("own")


def read_records(directory):
    """Return every serialized record in `directory`, read with plain `TFRecordDataset`."""
    return sorted(tf.data.TFRecordDataset(sorted(map(str, Path(directory).glob("*.tfrecord")))).as_numpy_iterator())


@pytest.mark.slow
def test_prepare_stores_exact_aligner_output(records):
    subset = Subset(records, records.entries[::9])
    aligner = FrameInterpreter(load_aligner_tflite(Geometry()))
    for (entry, _), batch in zip(
        subset.iter_single_face_frames(), Loader([subset]).batches(["face", "context"], 1), strict=True
    ):
        expected = aligner(read_image(Path(records.settings.root, entry.sample.path)))
        for view in ("face", "context"):
            np.testing.assert_array_equal(batch[view][0], expected[view])
        assert batch["label"][0] == ("real" in entry.sample.path)
    assert (records.directory / ".gitignore").read_text() == "*\n"


def test_load_aligner_tflite_rebuilds_corrupt_cache(monkeypatch):
    conversions = []
    monkeypatch.setattr(
        cache, "_convert_aligner", lambda geometry: conversions.append(geometry) or repr(geometry).encode()
    )
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", Path)
    load, other = load_aligner_tflite.__wrapped__, Geometry(context=Geometry().face)
    first = load(Geometry())
    assert (load(Geometry()), len(conversions)) == (first, 1)
    (file,) = Path("padtf").iterdir()
    file.write_bytes(first[:-1])
    assert (load(Geometry()), load(other), len(conversions)) == (first, repr(other).encode(), 3)
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", lambda name: file / name)  # cannot be created
    assert load(Geometry()) == first


@pytest.mark.slow
def test_prepare_counts_unreadable_and_faceless_files_as_failures_to_acquire(dataset_root, cli):
    save_image("own/real/wall.png", np.zeros((60, 80, 3), np.uint8))
    Path("own/fake/cut.png").write_bytes(Path("own/fake/4.png").read_bytes()[:500])
    save_video("own/real/clip.mp4", [simulate_frame("live", 0, (160, 120))] * 15)
    assert "MB in records/own" in cli(*PREPARE_COMMAND).err
    records = Records.find("own", None)
    assert records.manifest["no_face"] == ["real/wall.png"]
    assert [item["sample"]["path"] for item in records.manifest["unreadable"]] == ["fake/cut.png"]
    assert records.manifest["counts"]["frames"] == len(read_records(records.directory)) == 8 + 1 + 3
    scores = build_frame_scores([Subset(records, records.entries)], np.zeros(11))
    assert sorted(scores[~scores.is_acquired].video.to_list()) == ["fake/cut.png", "real/wall.png"]
    features = [tf.train.Example.FromString(record).features.feature for record in read_records(records.directory)]
    assert sum("face" not in feature for feature in features) == 1


@pytest.mark.slow
def test_prepare_reads_only_new_and_changed_files(dataset_root, monkeypatch):
    prepare("folder", dataset_root)
    Path("own/real/0.png").unlink()
    Path("own/real/1.png").rename("own/fake/1.png")
    save_face("own/real/2.png", "live", 20)
    extracted_paths, original = [], extract_records
    monkeypatch.setattr(
        extract, "extract_records", lambda sample, *rest: extracted_paths.append(sample.path) or original(sample, *rest)
    )
    updated = prepare("folder", dataset_root)
    assert sorted(extracted_paths) == ["fake/1.png", "real/2.png"]
    assert read_records(updated.directory) == read_records(prepare("folder", dataset_root, records="fresh").directory)
    assert len(list(Loader([Subset(updated, updated.entries)]).batches(["face"], 1))) == 7


@pytest.mark.slow
def test_prepare_resumes_after_full_disk(dataset_root, cli, monkeypatch):
    original = writer.write_index

    def fail_after_first_shard(directory, shard, entries):
        if shard != "shard-000000.tfrecord":
            raise tf.errors.ResourceExhaustedError(None, None, f"{shard}; No space left on device")
        original(directory, shard, entries)

    with monkeypatch.context() as patch:
        patch.setattr(writer, "write_index", fail_after_first_shard)
        assert "No space left" in cli.fails(*PREPARE_COMMAND)
    assert "unfinished" in cli.fails("train", "--dataset", "own")
    assert "5 of 8 files to read" in cli(*PREPARE_COMMAND).err
    assert read_records("records/own") == read_records(prepare("folder", dataset_root, records="fresh").directory)


def test_prepare_rejects_conflicting_arguments_without_changing_records(dataset_root, cli, monkeypatch):
    assert "does not exist" in cli.fails("prepare", "--dataset", "folder", "--root", "nowhere")
    assert "cannot name" in cli.fails(*PREPARE_COMMAND, "--name", "../up")
    assert "not empty" in cli.fails(*PREPARE_COMMAND, "--records", ".")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        assert "are free" in cli.fails(*PREPARE_COMMAND)
    cli(*PREPARE_COMMAND)
    before = read_records("records/own")
    shutil.copytree(dataset_root, "elsewhere/own")
    save_face("elsewhere/own/real/0.png", "live", 20)
    assert "another root" in cli.fails("prepare", "--dataset", "folder", "--root", "elsewhere/own", "--name", "own")
    assert "another sampling" in cli.fails(*PREPARE_COMMAND, "--frames", 3)
    with lock_directory(Path("records/own")):
        assert "another job" in cli.fails(*PREPARE_COMMAND)
    assert read_records("records/own") == before


@pytest.mark.slow
def test_records_report_corruption_and_unsupported_versions(dataset_root, cli):
    records = prepare("folder", dataset_root)
    shard = records.directory / "shard-000001.tfrecord"
    content = shard.read_bytes()
    shard.write_bytes(content[:900] + bytes([content[900] ^ 1]) + content[901:])
    with pytest.raises(PadError, match=shard.name):
        list(Loader([Subset(records, records.entries)]).batches(["face"]))
    shard.write_bytes(content[:-5])
    assert shard.name in cli.fails("train", "--dataset", "own", *FAST_TRAINING_OPTIONS)
    assert "3 of 8 files to read" in cli(*PREPARE_COMMAND).err
    (records.directory / "manifest.json").write_text(json.dumps({"format": "padtf-records", "version": 99}))
    assert "format version 99" in cli.fails("train", "--dataset", "own")
    assert "format version 99" in cli.fails(*PREPARE_COMMAND)


def test_select_training_splits_drops_duplicates(dataset_root):
    shutil.copy("own/real/0.png", "own/real/copy.png")
    subsets, notes, _ = select_training_splits(prepare("folder", dataset_root), DEFAULT_FOLD)
    assert sum(len(subset.entries) for subset in subsets.values()) == 8
    assert any("copies" in note for note in notes)
    assert any("optimistic" in note for note in notes)
    filtered = drop_cross_split_entries(
        {"train": [subsets["train"], subsets["test"]], "dev": [subsets["dev"]], "test": [subsets["test"]]}, notes
    )
    assert [len(subset.entries) for subset in filtered["train"]] == [len(subsets["train"].entries), 0]
    shutil.copy("own/real/0.png", "own/fake/copy.png")
    with pytest.raises(PadError, match="identical, but labelled attack and bona_fide"):
        select_training_splits(prepare("folder", dataset_root), DEFAULT_FOLD)


@pytest.mark.slow
def test_select_test_subset_excludes_seen_subjects_after_files_are_added(dataset_root):
    def prepare_manifest(seeds):
        for seed in seeds:
            save_face(f"own/{seed}.png", ("live", "print")[seed % 2], seed + 30)
        rows = [f"{seed}.png,{('real', 'fake')[seed % 2]},{seed // 2 % 6}" for seed in seeds]
        Path("own/manifest.csv").write_text("\n".join(["path,label,subject", *rows]))
        return prepare("folder", dataset_root)

    subsets, *_ = select_training_splits(prepare_manifest(range(8)), DEFAULT_FOLD)
    seen_entries = subsets["train"].entries + subsets["dev"].entries
    test, _ = select_test_subset(
        prepare_manifest(range(24)), DEFAULT_FOLD, {entry.digest: "train" for entry in seen_entries}
    )
    assert {entry.sample.subject for entry in test.entries} == set("012345") - {
        entry.sample.subject for entry in seen_entries
    }


@pytest.mark.slow
def test_siw_protocol_1_trains_on_first_60_frames():
    frames = [simulate_frame("live", 0, (96, 72))] * 70
    for directory in ("Train/001", "Train/003", "Test/002"):
        split, subject = directory.split("/")
        for kind, code in (("live", 1), ("spoof", 3)):
            save_video(f"siw/{split}/{kind}/{subject}/{subject}-1-{code}-2-1.mov", frames)
    records = prepare("siw", "siw", frames=2)
    for protocol, expected in (("1", list(range(60))), ("2", [17, 52])):
        subsets, *_ = select_training_splits(records, select_folds("siw", protocol)[0])
        assert [frame.frame_index for frame in subsets["train"].get_frames(subsets["train"].entries[0])] == expected
        assert [frame.frame_index for frame in subsets["dev"].get_frames(subsets["dev"].entries[0])] == [17, 52]


@pytest.mark.slow
def test_prepare_with_beam_matches_local_records(dataset_root):
    Path("own/fake/empty.png").touch()
    options = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]
    beam_records, local_records = (
        prepare("folder", dataset_root, records="beam", runner="FnApiRunner", beam_options=options),
        prepare("folder", dataset_root),
    )
    assert read_records(beam_records.directory) == read_records(local_records.directory)
    assert len(beam_records.manifest["shards"]) > 1
    assert beam_records.manifest | {"shards": None} == local_records.manifest | {"shards": None}


def test_prepare_treats_two_manifests_as_two_datasets(dataset_root):
    for name, seeds in (("monday", (0, 4)), ("tuesday", (1, 5))):
        (dataset_root / f"{name}.csv").write_text("path,label\nreal/{}.png,real\nfake/{}.png,fake\n".format(*seeds))
        prepare("folder", dataset_root / f"{name}.csv")
    assert [entry.sample.path for entry in Records.find("monday", None).entries] == ["fake/4.png", "real/0.png"]
    with pytest.raises(PadError, match="--dataset monday or tuesday"):
        Records.find("folder", None)


def test_prepare_reports_cross_split_duplicates_and_retains_last_split(dataset_root, cli):
    shutil.copytree(dataset_root, "split/train")
    for split, seeds in (("dev", (0, 1, 4, 5)), ("test", (1, 5))):
        for seed in seeds:
            save_face(f"split/{split}/{('real', 'fake')[seed // 4]}/{seed}.png", ("live", "print")[seed // 4], seed)
    duplicate_lines = [
        line for line in cli("prepare", "--dataset", "folder", "--root", "split").err.splitlines() if " = " in line
    ]
    assert len(duplicate_lines) == 4
    assert "  test/real/1.png = dev/real/1.png = train/real/1.png" in duplicate_lines
    records = Records.find("split", None)
    assert len(records.manifest["copies"]) == 4
    subsets, notes, _ = select_training_splits(records, DEFAULT_FOLD)
    used = {
        split: "".join(sorted(entry.sample.path[-5] for entry in subset.entries)) for split, subset in subsets.items()
    }
    assert used == {"train": "2367", "dev": "04", "test": "15"}
    test, test_notes = select_test_subset(
        records, DEFAULT_FOLD, {entry.digest: s for s in ("train", "dev") for entry in subsets[s].entries}
    )
    assert test.entries == subsets["test"].entries
    assert notes == test_notes
    assert "6 of them were in another split" in notes[0]


def test_prepare_reuses_records_at_new_root(dataset_root, cli, monkeypatch):
    cli(*PREPARE_COMMAND)
    before = read_records("records/own")
    shutil.copytree(dataset_root, "copy/own", copy_function=shutil.copy)  # changes the modification times
    command = ("prepare", "--dataset", "folder", "--root", "copy/own")
    assert "0 of 8 files to read" in cli(*command).err
    assert (read_records("records/own"), Records.find("own", None).settings.root) == (
        before,
        str(Path("copy/own").resolve()),
    )
    monkeypatch.setattr(SourceFiles, "compute_digest", None)  # the new signatures were stored
    assert "0 of 8 files to read" in cli(*command).err


def test_prepare_numbers_datasets_with_equal_root_names():
    for number, lab in enumerate("abc"):
        save_face(f"{lab}/Dataset/real/0.png", "live", number)
        save_face(f"{lab}/Dataset/fake/0.png", "print", number)
    names = [prepare("folder", f"{lab}/Dataset").name for lab in "abcba"]
    assert names == ["Dataset", "Dataset-2", "Dataset-3", "Dataset-2", "Dataset"]
    Path("b").rename("moved")
    assert prepare("folder", "moved/Dataset").name == "Dataset-2"


def test_records_find_accepts_either_unicode_form(dataset_root):
    first = prepare("folder", dataset_root.rename("cafe\u0301"))
    assert Records.find("caf\u00e9", None).directory == first.directory
    assert prepare("folder", "cafe\u0301", name="caf\u00e9").name == first.name


@pytest.mark.parametrize("rig", [RIG, replace(RIG, R=tuple(np.eye(3).ravel()))], ids=["converging", "parallel"])
@pytest.mark.slow
def test_prepare_rejects_swapped_cameras_before_writing(rig, cli):
    write_rig(Path("rig.yml"), rig)
    for name, kind, seed in (("real", "live", 3), ("real", "live", 4), ("real", "live", 5), ("fake", "screen", 3)):
        views = render_pair(kind, load_portraits()[1], seed, rig)
        save_image(f"right/{name}/{seed}.png", np.hstack(views))
        save_image(f"wrong/{name}/{seed}.png", np.hstack(views[::-1]))
    assert "swapped" in cli.fails("prepare", "--dataset", "folder", "--root", "wrong", "--rig", "rig.yml")
    assert not Path("records").exists()
    assert prepare("folder", "right", rig="rig.yml").manifest["counts"]["frames"] == 4
