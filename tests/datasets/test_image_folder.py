from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padtf.datasets import scan_dataset
from padtf.datasets.base import Sample
from padtf.datasets.splits import assign_missing_splits
from padtf.datasets.stereo_pairs import pair_stereo_samples
from padtf.errors import DatasetError, DataWarning
from padtf.evaluation.bootstrap import compute_confidence_intervals
from padtf.evaluation.score_files import read_scores, write_scores
from padtf.evaluation.thresholds import require_enough_attacks
from padtf.records.label_leakage import detect_size_leakage
from padtf.records.shard_index import Entry, StoredFrame
from padtf.records.subset import Subset, build_frame_scores
from tests.helpers import touch_files

MANIFEST = "path,label,split,subject,species\nclips/a.mp4,bona_fide,train,ann,\nclips/b.mp4,attack,dev,bo,print\n"


def scan_paths(*paths):
    return scan_dataset("folder", touch_files("data", paths))[1]


def scan_manifest(text):
    touch_files("data", ["clips/a.mp4", "clips/b.mp4"])
    Path("data/manifest.csv").write_bytes(text.encode())
    return scan_dataset("folder", Path("data"))[1]


@pytest.mark.parametrize(
    ("bona_fide", "attack"), [("real", "fake"), ("LIVE", "Spoof"), ("Bona Fide", "attack"), ("bona_fide", "Attacks")]
)
def test_folder_reader_accepts_class_aliases_and_wrapper_directories(bona_fide, attack):
    samples = scan_paths(
        f"zip/zip/{bona_fide}/a.JPG",
        f"zip/zip/{attack}/Print/b.mov",
        f"zip/zip/{bona_fide}/a.txt",
        f"zip/zip/{bona_fide}/._a.JPG",
    )
    assert {(sample.path, sample.label, sample.species) for sample in samples} == {
        (f"{bona_fide}/a.JPG", "bona_fide", ""),
        (f"{attack}/Print/b.mov", "attack", "print"),
    }


def test_folder_reader_accepts_split_as_parent_or_child_of_class():
    samples = scan_paths("Train/real/a.png", "val/fake/b.png", "fake/test/c.png")
    assert {(sample.split, sample.species) for sample in samples} == {
        ("train", ""),
        ("dev", "attack"),
        ("test", "attack"),
    }


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["real/a.png", "fake/notes.txt"], "class attack"),
        (["cats/a.png"], "no images or videos in class directories"),
        (["one/real/a.png", "two/fake/a.png"], "several locations"),
        (["real/fake/a.png", "fake/a.png"], "conflicting"),
    ],
)
def test_folder_reader_rejects_invalid_layouts(paths, message):
    with pytest.raises(DatasetError, match=message):
        scan_paths(*paths)


def test_folder_reader_traverses_symlink_cycle_once():
    touch_files("data", ["real/a.png", "fake/b.png"])
    Path("data/real/again").symlink_to(Path("data").resolve())
    assert len(scan_paths()) == 2


@pytest.mark.parametrize(
    "text",
    [
        MANIFEST,
        MANIFEST.upper(),
        "\ufeff" + MANIFEST.replace("\n", "\r\n").replace(",", ";").replace("/", "\\"),
        "Captures, January\n,,,,\n" + MANIFEST.replace("\nclips", "\n\n,,,,\n ./clips"),
        MANIFEST.replace("bona_fide", "Live").replace("dev", "Validation").replace(",", "\t"),
    ],
)
def test_manifest_accepts_spreadsheet_dialects(text):
    assert scan_manifest(text) == [
        Sample("clips/a.mp4", "bona_fide", "", "ann", "train"),
        Sample("clips/b.mp4", "attack", "print", "bo", "dev"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MANIFEST.replace("attack", "0"), "line 3: the label '0'"),
        (MANIFEST.replace("dev", "holdout"), "line 3: the split"),
        (MANIFEST.replace("b.mp4", "c.mp4"), "line 3: there is no file"),
        (MANIFEST.replace("b.mp4", "a.mp4"), "listed twice"),
        ("clips/a.mp4,real\n", "no header row"),
    ],
)
def test_manifest_rejects_invalid_rows(text, message):
    with pytest.raises(DatasetError, match=message):
        scan_manifest(text)


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=6, max_size=60))
def test_assign_missing_splits_yields_both_classes_and_disjoint_groups(recordings):
    samples = [
        Sample(f"{i}.mp4", "bona_fide" if bona_fide else "attack", subject=str(subject))
        for i, (subject, bona_fide) in enumerate(recordings)
    ]
    if all(is_bona_fide for _, is_bona_fide in recordings):  # threshold-only data is not split
        assert {sample.split for sample in assign_missing_splits(samples, required_splits=("dev", "test"))[0]} == {
            "train"
        }
        return
    if min(sum(bona_fide == side for _, bona_fide in recordings) for side in (True, False)) < 3:
        with pytest.raises(DatasetError, match="Record at least 3"):
            assign_missing_splits(samples, required_splits=("dev", "test"))
        return
    split, grouping_key = assign_missing_splits(samples, required_splits=("dev", "test"))
    assert len({(sample.split, sample.label) for sample in split}) == 6
    assert set(assign_missing_splits(samples[::-1], required_splits=("dev", "test"))[0]) == set(split)
    if grouping_key == "subject":
        assert len({(sample.subject, sample.split) for sample in split}) == len({sample.subject for sample in split})
    else:
        assert (
            len(
                {subject for subject, bona_fide in recordings if bona_fide}
                & {subject for subject, bona_fide in recordings if not bona_fide}
            )
            < 3
        )


def test_list_splits_by_clip_and_warns(cli):
    touch_files(
        "data",
        [f"{label}/{clip}/{index}.png" for label in ("real", "fake/print") for clip in range(5) for index in range(4)],
    )
    result = cli("list", "--dataset", "folder", "--root", "data")
    rows = [line.split(",") for line in result.out.splitlines()[1:]]
    assert len({(row[0].rpartition("/")[0], row[4]) for row in rows}) == 10
    assert "optimistic" in result.err


def test_detect_size_leakage_reports_predictive_sizes():
    def make_entries(bona_fide_sizes, attack_sizes):
        attack = Entry(Sample("", "attack"), frames=(StoredFrame(0, 1, False, 0),))
        bona_fide = replace(attack, sample=Sample("", "bona_fide"))
        return [replace(bona_fide, size=size) for size in bona_fide_sizes] + [
            replace(attack, size=size) for size in attack_sizes
        ]

    assert "orientation" in detect_size_leakage(make_entries([(3, 4)] * 5, [(4, 3)] * 9))
    assert "resolution" in detect_size_leakage(make_entries([(8, 6)] * 5, [(4, 3)] * 9))
    assert detect_size_leakage(make_entries([(4, 3), (8, 6)] * 2, [(4, 3), (8, 6)] * 20)) is None
    assert (
        detect_size_leakage(make_entries([(index, 1) for index in range(2, 9)], [(index, 1) for index in range(9, 16)]))
        is None
    )


def test_pair_stereo_samples_matches_left_and_right_directories():
    samples = scan_paths(
        "real/Left/left01.png", "real/Right/right01.png", "left/fake/print/a.png", "right/fake/print/a.png"
    )
    assert {(sample.left, sample.path, sample.species) for sample in pair_stereo_samples(samples)} == {
        ("real/Left/left01.png", "real/Right/right01.png", ""),
        ("left/fake/print/a.png", "right/fake/print/a.png", "print"),
    }
    with pytest.raises(DatasetError, match="is unpaired"):
        pair_stereo_samples(samples[1:])


@pytest.mark.parametrize(
    ("bona_fide", "attack", "species", "clip"),
    [
        ("real/v1", "fake/v1", "attack", "fake/v1"),
        ("real", "fake/Video_07", "attack", "fake/Video_07"),
        ("real/ann", "fake/ann", "attack", "fake/ann"),
        ("real/v1", "fake/print", "print", ""),
        ("real/v1", "fake/Printed Photos", "printed photos", ""),
        ("real", "fake/hologram", "hologram", ""),
        ("real/v1", "fake/hologram/v1", "hologram", "fake/hologram/v1"),
    ],
)
def test_folder_reader_distinguishes_clips_from_species(bona_fide, attack, species, clip):
    actual = scan_paths(f"{bona_fide}/1.jpg", f"{attack}/1.jpg", f"{attack}/2.jpg")
    assert {(sample.species, sample.clip) for sample in actual if sample.label == "attack"} == {(species, clip)}


def test_assign_missing_splits_keeps_clips_in_one_split():
    def scan_clips(count):
        return scan_paths(
            *(
                f"{label}/v{clip_index}/{index}.jpg"
                for label in ("real", "fake")
                for clip_index in range(count)
                for index in range(9)
            )
        )

    with pytest.raises(DatasetError, match="there are 2 bona fide and 2 attacks"):
        assign_missing_splits(scan_clips(2), required_splits=("dev", "test"))
    split, _ = assign_missing_splits(scan_clips(5), required_splits=("dev", "test"))
    assert len({(Path(sample.path).parent, sample.split) for sample in split}) == 10


def test_build_frame_scores_counts_clip_as_one_video():
    samples = scan_paths(
        *(
            f"{label}/v{clip_index}/{index}.jpg"
            for label in ("real", "fake")
            for clip_index in range(2)
            for index in range(100)
        )
    )
    entries = [Entry(sample, frames=(StoredFrame(0, 1, False, 0),)) for sample in samples]
    write_scores(Path("s.csv"), build_frame_scores([Subset(None, entries)], [0.2] * 200 + [0.8] * 200))
    scores = read_scores(Path("s.csv"))
    assert scores.path.to_list() == [sample.path for sample in samples]
    assert compute_confidence_intervals(scores, 0.5)["units"] == 4
    with pytest.raises(DatasetError, match="has 2"):
        require_enough_attacks(scores, 0.02)


def test_manifest_scopes_clip_names_by_subject():
    touch_files("data", "abcd")
    Path("data/manifest.csv").write_text("path,label,subject,clip\na,real,x,1\nb,real,x,1\nc,real,y,1\nd,fake,y,1\n")
    a, b, c, d = (sample.clip for sample in scan_paths())
    assert a == b and len({"", b, c, d}) == 4


def test_manifest_requires_bona_fide_for_numeric_labels(cli):
    touch_files("data", ["a.png", "b.png"])
    Path("data/manifest.csv").write_text("path,label\na.png,1\nb.png,0.0\n")
    for command in ("list", "prepare"):
        assert "--bona-fide" in cli.fails(command, "--dataset", "folder", "--root", "data")
    for number, bona_fide in ((1, "a.png"), (0, "b.png")):
        rows = cli("list", "--dataset", "folder", "--root", "data", "--bona-fide", number).out.splitlines()
        assert [row.split(",")[0] for row in rows if "bona_fide" in row] == [bona_fide]


def test_roboflow_reader_parses_one_hot_tables():
    for split in ("train", "valid"):
        touch_files(f"data/{split}", ["a.jpg", "b.jpg"])
        Path(f"data/{split}/_classes.csv").write_text("filename, fake, real\na.jpg, 0, 1\nb.jpg, 1, 0\n")
    actual = {(sample.path, sample.split) for sample in scan_paths() if sample.label == "bona_fide"}
    assert (actual, len(scan_paths())) == ({("train/a.jpg", "train"), ("valid/a.jpg", "dev")}, 4)
    Path("data/valid/_classes.csv").write_text("filename, fake, real\na.jpg, 1, 1\n")
    with pytest.raises(DatasetError, match="line 2: one class"):
        scan_paths()


@pytest.mark.parametrize(("first_form", "second_form"), [("\u00e9", "e\u0301"), ("e\u0301", "\u00e9")])
def test_folder_reader_matches_names_in_either_unicode_form(first_form, second_form):
    assert (
        len(
            pair_stereo_samples(
                scan_paths(f"real/left/{first_form}.png", f"real/right/{second_form}.png", "fake/a.png")
            )
        )
        == 2
    )
    Path("data/manifest.csv").write_text(
        f"path,label,subject\nreal/left/{second_form}.png,real,{first_form}\nfake/a.png,fake,{second_form}\n", "utf-8"
    )
    assert {(sample.path, sample.subject) for sample in scan_paths()} == {
        (f"real/left/{first_form}.png", "\u00e9"),
        ("fake/a.png", "\u00e9"),
    }


def test_list_writes_one_row_per_stereo_pair(cli):
    touch_files(
        "data",
        [
            f"{label}/{side}/{index}.png"
            for label in ("real", "fake")
            for side in ("left", "right")
            for index in range(5)
        ],
    )
    header, *rows = (row.split(",") for row in cli("list", "--dataset", "folder", "--root", "data").out.splitlines())
    assert (header[-1], len(rows)) == ("left", 10)
    assert all(row[-1] == row[0].replace("right", "left") != row[0] for row in rows)


def test_folder_reader_warns_about_unsupported_files():
    with pytest.warns(DataWarning, match=r"2 \.xyz"):
        scan_paths("real/a.png", "fake/b.png", "fake/c.xyz", "fake/d.xyz")


def test_list_rejects_image_as_root(cli):
    Path("a.jpg").write_bytes(b"\xff\xd8\xff")
    assert "pass the dataset's directory" in cli.fails("list", "--dataset", "folder", "--root", "a.jpg")
