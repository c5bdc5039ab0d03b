"""The readers on empty trees with the real datasets' file names. The counts are the datasets' published ones."""

import csv
import json
from collections import Counter
from pathlib import Path

import pytest

from padtf import datasets
from padtf.datasets import scan_dataset, select_folds
from padtf.errors import DataWarning, PadError
from tests.helpers import touch_files

REPLAY_MOBILE_COUNTS, OULU_3_COUNTS, OULU_4_COUNTS = (
    (120, 96, 160, 128, 110, 96),
    (300, 1200, 225, 900, 60, 240),
    (200, 400, 150, 300, 20, 40),
)
# Bona fide and attacks in train, dev and test. Four numbers: train and dev together, and test.
EXPECTED_COUNTS = {
    "replay_mobile": {
        "grandtest": [(120, 192, 160, 256, 110, 192)],
        "print": [REPLAY_MOBILE_COUNTS],
        "mattescreen": [REPLAY_MOBILE_COUNTS],
    },
    "oulu_npu": {
        "1": [(240, 960, 180, 720, 120, 480)],
        "2": [(360, 720, 270, 540, 360, 720)],
        "3": [OULU_3_COUNTS] * 6,
        "4": [OULU_4_COUNTS] * 6,
    },
    "siw": {
        "1": [(636, 1504, 78, 198, 599, 1462)],
        "2": [(714, 1003, 599, 300), (714, 1003, 599, 300), (714, 1005, 599, 298), (714, 1078, 599, 250)],
        "3": [(714, 339, 599, 1148), (714, 1363, 599, 314)],
    },
    "casia_fasd": {
        "grandtest": [(60, 180, 90, 270)],
        **dict.fromkeys(("low", "normal", "high"), ((20, 60, 30, 90),)),
        **dict.fromkeys(("warped_photo", "cut_photo", "video_replay"), ((60, 60, 90, 90),)),
    },
    "replay_attack": {
        "grandtest": [(60, 300, 60, 300, 80, 400)],
        "print": [(60, 60, 60, 60, 80, 80)],
        "photo": [(60, 180, 60, 180, 80, 240)],
        **dict.fromkeys(("mobile", "highdef", "digitalphoto", "video"), ((60, 120, 60, 120, 80, 160),)),
    },
    "msu_mfsd": {"grandtest": [(30, 90, 40, 120)]},
}


def read_listing(reference, name):
    return (reference / "listings" / f"{name}.txt").read_text().split()


def count_samples(samples):
    counts = Counter((sample.split, sample.label) for sample in samples)
    return tuple(counts[split, label] for split in ("train", "dev", "test") for label in ("bona_fide", "attack"))


@pytest.mark.parametrize("name", EXPECTED_COUNTS)
@pytest.mark.slow
def test_protocol_folds_match_published_counts(reference, name):
    _, samples = scan_dataset(name, touch_files("download/unpacked", read_listing(reference, name)).parent)
    assert {sample.path for sample in samples} <= set(read_listing(reference, name))
    assert EXPECTED_COUNTS[name].keys() == datasets.DATASETS[name].protocols.keys() - {"ocim"}
    for protocol, folds in EXPECTED_COUNTS[name].items():
        for selection, expected in zip(select_folds(name, protocol), folds, strict=True):
            selected, _ = selection.assign_splits(samples)
            actual = count_samples(selected)
            assert min(actual) > 0
            assert (
                actual if len(expected) == 6 else (actual[0] + actual[2], actual[1] + actual[3], *actual[4:])
            ) == expected
            assert selection.describe_count_mismatch(samples) is None
            assert len({(sample.subject, sample.split) for sample in selected}) == len(
                {sample.subject for sample in selected}
            )


# Bona fide and attack videos outside the official dev split, as SSDG lists them and as FLIP's list files count them.
OCIM_TRAIN_COUNTS = {
    "msu_mfsd": (70, 210),
    "casia_fasd": (150, 450),
    "replay_attack": (140, 700),
    "oulu_npu": (720, 2880),
}
OCIM_TARGET_COUNTS = {"msu_mfsd": 280, "casia_fasd": 600, "replay_attack": 1200, "oulu_npu": 4950}


@pytest.mark.parametrize("name", OCIM_TRAIN_COUNTS)
def test_ocim_uses_every_listed_video_as_source_and_as_target(reference, name):
    listing = read_listing(reference, name)
    videos = {path for path in listing if path.endswith((".avi", ".mov", ".mp4")) and "enroll" not in path}
    _, samples = scan_dataset(name, touch_files("download", listing))
    (selection,) = select_folds(name, "ocim")
    assert selection.describe_count_mismatch(samples) is None
    assert "differs" in selection.describe_count_mismatch(samples[1:])

    target_paths = sorted(sample.path for sample in selection.select_test_samples(samples))
    assert (target_paths, len(target_paths)) == (sorted(videos), OCIM_TARGET_COUNTS[name])

    source, _ = selection.assign_splits(samples)
    dev_videos = {path for path in videos if path.startswith(("Dev_files/", "devel/"))}
    expected_splits = dict.fromkeys(videos, "train") | dict.fromkeys(dev_videos, "dev")
    assert {sample.path: sample.split for sample in source} == expected_splits
    assert count_samples(source)[:2] == OCIM_TRAIN_COUNTS[name]


@pytest.mark.slow
def test_oulu_reader_matches_list_files_when_nested_twice(reference):
    root = touch_files("oulu", [f"{path.split('/')[0]}/{path}" for path in read_listing(reference, "oulu_npu")])
    _, samples = scan_dataset("oulu_npu", root)
    files = sorted((reference / "oulu_npu/Protocols").glob("*/*.txt"))
    assert len(files) == 42
    for file in files:
        split, _, fold = file.stem.lower().partition("_")
        (selection,) = select_folds("oulu_npu", file.parent.name[-1], int(fold or 1))
        actual = {
            (Path(sample.path).stem, sample.species == "")
            for sample in selection.filter_samples(samples)
            if sample.split == split
        }
        assert actual == {(stem, label == "+1") for label, stem in csv.reader(file.read_text().split())}


@pytest.mark.slow
def test_nuaa_reader_matches_list_files(reference):
    official = {
        f"{category.title()}Raw/{line}".replace("\\", "/"): (label, split)
        for category, label in (("client", "bona_fide"), ("imposter", "attack"))
        for split in ("train", "test")
        for line in (reference / f"nuaa/raw/{category}_{split}_raw.txt").read_text().split()
    }
    _, samples = scan_dataset("nuaa", touch_files("nuaa/raw", official).parent)
    assert {sample.path: (sample.label, sample.split) for sample in samples} == official
    split_samples, grouping_key = select_folds("nuaa")[0].assign_splits(samples)
    train, dev = ({sample.subject for sample in split_samples if sample.split == split} for split in ("train", "dev"))
    assert (grouping_key, train & dev) == ("subject", set())
    assert {sample.path.split("_")[3] for sample in split_samples if sample.split == "train"} == {"01", "02"}


def test_msu_reader_matches_subject_lists(reference):
    _, samples = scan_dataset("msu_mfsd", touch_files("msu", read_listing(reference, "msu_mfsd")))
    for split in ("train", "test"):
        subjects = (reference / f"msu_mfsd/{split}_sub_list.txt").read_text().split()
        assert {int(sample.subject) for sample in samples if sample.split == split} == set(map(int, subjects))


def test_casia_reader_distinguishes_hr_2_from_2():
    _, samples = scan_dataset("casia_fasd", touch_files("c", ["train_release/1/2.avi", "test_release/1/HR_2.avi"]))
    assert [(sample.species, sample.subject) for sample in samples] == [("warped_photo", "21"), ("", "01")]


def test_list_reports_count_mismatch(reference, cli):
    paths = [path for path in read_listing(reference, "replay_mobile") if "client002_session02" not in path]
    result = cli("list", "--dataset", "replay_mobile", "--root", touch_files("rm", paths))
    assert "test has 100 bona_fide instead of 110" in result.err
    assert result.out.startswith("path,label,species,subject,split\n")
    assert len(result.out.splitlines()) == 1 + 1020


def test_celeba_reader_parses_json_labels():
    for split, subjects in {"train": range(10), "test": range(10, 12)}.items():
        labels = {
            f"Data/{split}/{subject}/{directory}/{n}.jpg": [0] * 40 + [category, 0, 0, spoof]
            for subject in subjects
            for n, (directory, category, spoof) in enumerate([("live", 0, 0), ("spoof", 9, 1), ("live", 0, 1)])
        }
        touch_files("download/CelebA_Spoof", [file := f"metas/intra_test/{split}_label.json"])
        Path("download/CelebA_Spoof", file).write_text(json.dumps(labels))
    with pytest.warns(DataWarning, match="skipped 12 images whose directory contradicts"):
        root, samples = scan_dataset("celeba_spoof", Path("download"))
    assert root.name == "CelebA_Spoof"
    assert [(sample.label, sample.species) for sample in samples[:2]] == [("bona_fide", ""), ("attack", "phone")]
    assert count_samples(select_folds("celeba_spoof")[0].assign_splits(samples)[0]) == (8, 8, 2, 2, 2, 2)


def test_readers_reject_invalid_roots_and_protocols():
    files = ["Train_files/1_1_01_1.avi", "Train_files/1_1_01_2.avi"]
    with pytest.raises(PadError, match="twice"):
        scan_dataset("oulu_npu", touch_files("two", [f"{copy}/{file}" for copy in "ab" for file in files]))
    with pytest.raises(PadError, match="look like Train/live"):
        scan_dataset("siw", Path("two"))
    with pytest.raises(PadError, match="choose from 1, 2, 3, 4"):
        select_folds("oulu_npu", "5")
    with pytest.raises(PadError, match="no fold 7"):
        select_folds("oulu_npu", "4", 7)


@pytest.mark.parametrize(
    ("name", "bona_fide", "attack"),
    [
        ("msu_mfsd", "real/real_client001_android_SD_scene01.mp4", "attack/attack_client001_android_SD_scene01.mp4"),
        ("siw", "Train/live/001/001-1-1-1-1.mov", "Train/spoof/001/001-1-1-1-2.mov"),
    ],
)
def test_readers_label_attack_without_species_as_attack(name, bona_fide, attack):
    _, samples = scan_dataset(name, touch_files("data", [bona_fide, attack]))
    assert {sample.path: sample.label for sample in samples} == {bona_fide: "bona_fide", attack: "attack"}


def test_celeba_reader_falls_back_to_directory_labels():
    names = ("live/1.jpg", "live/2.png", "spoof/3.jpg", "spoof/3_BB.txt")
    touch_files(
        "download/CelebA_Spoof", [f"Data/{directory}/{name}" for directory in ("train/7", "test/8") for name in names]
    )
    with pytest.warns(DataWarning, match="2,022 spoofs"):
        _, samples = scan_dataset("celeba_spoof", Path("download"))
    assert (count_samples(samples), {sample.subject for sample in samples}) == ((2, 1, 0, 0, 2, 1), {"7", "8"})
    label_file = touch_files("download/CelebA_Spoof", [file := "metas/intra_test/train_label.txt"]) / file
    label_file.write_text("Data/train/7/live/1.jpg 0\nData/train/7/live/2.png 1\nData/train/7/spoof/3.jpg 1\n")
    assert count_samples(scan_dataset("celeba_spoof", Path("download"))[1]) == (1, 1, 0, 0, 2, 1)


def test_celeba_protocols_follow_list_files(cli):
    def write_lists(directory, **subjects):
        for split, split_subjects in subjects.items():
            labels = {
                f"Data/{'test' if subject == 9 else 'train'}/{subject}/{name}/{subject}.jpg": [0] * 40
                + [spoof, 0, 0, spoof]
                for subject in split_subjects
                for spoof, name in enumerate(("live", "spoof"))
            }
            (touch_files("data", [file := f"metas/{directory}/{split}_label.json"]) / file).write_text(
                json.dumps(labels)
            )

    def list_subjects(*selection):
        options = zip(("--protocol", "--fold"), selection, strict=False)
        out = cli("list", "--dataset", "celeba_spoof", "--root", "data", *sum(options, ())).out
        rows = [line.split(",") for line in out.splitlines()[1:]]
        assert {row[4] for row in rows} == {"train", "dev", "test"}
        return [{int(row[3]) for row in rows if (row[4] == "test") == test} for test in (False, True)]

    write_lists("intra_test", train=range(9), test=[9])
    write_lists("protocol1", train=[1, 2, 3, 9], test=[0])
    write_lists("protocol2/test_on_middle_quality_device", train=[4, 5, 6], test=[6, 7])
    assert list_subjects() == [set(range(9)), {9}]
    assert list_subjects(1) == [{1, 2, 3, 9}, {0}]
    assert list_subjects(2, 2) == [{4, 5}, {6, 7}]
    line = cli.fails("list", "--dataset", "celeba_spoof", "--root", "data", "--protocol", 2, "--fold", 3)
    assert "test_on_high_quality_device" in line
