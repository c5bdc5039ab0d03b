"""YOLO datasets and Roboflow exports."""

from pathlib import Path

import pytest

from padtf.datasets import scan_dataset
from padtf.errors import PadError
from tests.helpers import touch_files

ROBOFLOW_YAML = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n\nnc: 2\nnames: ['fake', 'real']\n"
ONE_IMAGE_PER_CLASS = {"images/a.jpg": [0], "images/b.jpg": [1]}


def write_yolo_dataset(yaml, boxes, root="data"):
    """`boxes` has each image's class numbers, or None where it has no label file."""
    for image, class_ids in boxes.items():
        touch_files(root, [image])
        if class_ids is not None:
            name = Path(image.replace("images/", "labels/")).with_suffix(".txt")
            (touch_files(root, [name]) / name).write_text(
                "".join(f"{class_id} 0.5 0.5 0.2 0.3\n" for class_id in class_ids)
            )
    if yaml:
        Path(root, "data.yaml").write_text(yaml)


def scan_species_and_splits(bona_fide=None, root="data"):
    return {
        sample.path: (sample.species or "live", sample.split)
        for sample in scan_dataset("folder", Path(root), bona_fide)[1]
    }


@pytest.mark.parametrize("root", ["data", "data/live", "data/live/data.yaml"])
def test_yolo_reader_ignores_parent_directory_with_class_name(root, recwarn):
    boxes = {"train/images/a.1.JPG": [0, 0], "valid/images/b.jpg": [1], "test/images/c.jpg": [0]}
    ambiguous = {"train/images/empty.jpg": [], "train/images/none.jpg": None, "train/images/both.jpg": [0, 1]}
    write_yolo_dataset(ROBOFLOW_YAML, boxes | ambiguous, "data/live")
    assert scan_species_and_splits(root=root) == dict(
        zip(boxes, [("attack", "train"), ("live", "dev"), ("attack", "test")], strict=True)
    )
    warnings = "\n".join(str(warning.message) for warning in recwarn)
    assert "2 images that have no box" in warnings and "1 images that have boxes of both" in warnings


@pytest.mark.parametrize(
    ("splits", "expected"),
    [
        ("train: C:\\work\\set\\images\\one\nval: [/content/set/images/two/]\ntest:", ["train", "dev"]),
        ("path: ../set\ntrain: images\ntest: held.txt", ["train", "test"]),
        ("train: images\nval: images", ["train", "train"]),
        ("", ["", ""]),
    ],
)
def test_yolo_reader_takes_splits_from_yaml(splits, expected):
    write_yolo_dataset(
        f"{splits}\nnames:\n  1: Live Face\n  0: Print\n", {"images/one/a.jpg": [0], "images/two/b.jpg": [1]}
    )
    Path("data/held.txt").write_text("./images/two/B.jpg\n\n")
    assert list(scan_species_and_splits().values()) == list(zip(["print", "live"], expected, strict=True))


@pytest.mark.parametrize("yaml", ["", "names: [0, 1]", "names: ['1', '0']"])
def test_yolo_reader_requires_bona_fide_for_numeric_classes(yaml):
    write_yolo_dataset(yaml, ONE_IMAGE_PER_CLASS)
    with pytest.raises(PadError, match="--bona-fide"):
        scan_species_and_splits()
    assert [[species for species, _ in scan_species_and_splits(class_id).values()] for class_id in (0, 1)] == [
        ["live", "attack"],
        ["attack", "live"],
    ]


@pytest.mark.parametrize(
    ("yaml", "bona_fide", "message"),
    [
        ("names: [fake, real]", 0, "contradicts"),
        ("names: [face, real]", None, r"class 0 \('face'\) is ambiguous"),
        ("names: [real]", None, "b.txt, line 1: the class 1 has no name"),
        ("names: fake, real", None, "should list the classes"),
        ("names: [fake, real", None, "not valid YAML"),
    ],
)
def test_yolo_reader_rejects_invalid_yaml(yaml, bona_fide, message):
    write_yolo_dataset(yaml, ONE_IMAGE_PER_CLASS)
    with pytest.raises(PadError, match=message):
        scan_species_and_splits(bona_fide)


def test_folder_reader_prefers_class_directories_to_face_boxes():
    write_yolo_dataset("names: [face]", {"real/images/a.jpg": [0], "fake/images/b.jpg": [0]})
    assert scan_species_and_splits()["real/images/a.jpg"] == ("live", "")


@pytest.mark.parametrize("with_test", [True, False])
def test_roboflow_reader_keeps_augmented_copies_in_one_split(with_test):
    copies = {"train/images/a_jpg.rf.1f.jpg": [0], "valid/images/a_jpg.rf.2e.jpg": [0]}
    others = {"train/images/a_jpg.rf.3d.jpg": [1], "train/images/a_jpg.rf.4c.jpg": [1]}
    write_yolo_dataset(ROBOFLOW_YAML, copies | others | ({"test/images/b.jpg": [1]} if with_test else {}))
    assert {path.split(".")[2] for path in scan_species_and_splits() if ".rf." in path} == {
        "2e",
        "3d",
        *["4c"] * with_test,
    }


def test_roboflow_reader_handles_numeric_tables_with_augmented_copies():
    for split, copy in (("train", "1f"), ("test", "2e")):
        touch_files(f"data/{split}", [f"a_jpg.rf.{copy}.jpg", f"{split}.jpg"])
        Path(f"data/{split}/_classes.csv").write_text(f"filename, 0, 1\na_jpg.rf.{copy}.jpg, 0, 1\n{split}.jpg, 1, 0\n")
    with pytest.raises(PadError, match="--bona-fide"):
        scan_species_and_splits()
    assert scan_species_and_splits(0) == {
        "train/train.jpg": ("live", "train"),
        "test/test.jpg": ("live", "test"),
        "test/a_jpg.rf.2e.jpg": ("attack", "test"),
    }
