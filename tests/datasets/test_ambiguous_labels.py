"""Datasets with ambiguous labels or splits."""

import io
import sys
from pathlib import Path

import pytest

from padtf import datasets
from padtf.cli import main
from padtf.datasets import scan_dataset
from padtf.datasets.base import ATTACK, BONA_FIDE, Dataset, Sample
from padtf.errors import DatasetError, DataWarning
from tests.helpers import touch_files


def write_files(files):
    for name, text in files.items():
        (touch_files("data", [name]) / name).write_text(text, encoding="utf-8")


def write_yolo_tree(directory, subdirectory=""):
    for class_id in "01":
        name = f"{subdirectory}{class_id}"
        write_files({f"{directory}images/{name}.jpg": "", f"{directory}labels/{name}.txt": f"{class_id} .5 .5 .2 .2"})


def scan_samples(root="data", reader="folder"):
    return scan_dataset(reader, Path(root))[1]


def list_bona_fide_paths(root="data"):
    return sorted(sample.path for sample in scan_samples(root) if sample.label == BONA_FIDE)


@pytest.mark.parametrize("first_yaml", ["a/data.yaml", "data.yaml", "a/config/classes.yml"])
@pytest.mark.parametrize("second_yaml", ["b/offline.yaml", "b/data.yaml", "b/config/offline.yaml"])
def test_yolo_reader_uses_each_trees_class_order(first_yaml, second_yaml):
    write_yolo_tree("a/")
    write_yolo_tree("b/")
    write_files({first_yaml: "names: [fake, real]", second_yaml: "names: [real, fake]", "chart.yaml": "{{ a }"})
    assert list_bona_fide_paths() == ["a/images/1.jpg", "b/images/0.jpg"]


def test_yolo_reader_ignores_sibling_class_order():
    write_yolo_tree("a/")
    write_yolo_tree("b/")
    write_files({"a/data.yaml": "names: [fake, real]"})
    with pytest.raises(DatasetError, match=r"b: the label files' class 0 is ambiguous"):
        scan_samples()


def test_yolo_reader_reports_conflicting_yaml_files():
    write_yolo_tree("", "a/")
    write_yolo_tree("", "b/")
    write_files({"data.yaml": "train: images/a\nnames: [fake, real]", "b.yaml": "train: images/b\nnames: [real, fake]"})
    with pytest.raises(DatasetError, match=r"data\.yaml and .*b\.yaml give different class names"):
        scan_samples()
    assert list_bona_fide_paths("data/b.yaml") == ["images/b/0.jpg"]
    write_files({"b.yaml": "names: {0: Spoof, 1: Live}"})
    assert list_bona_fide_paths() == ["images/a/1.jpg", "images/b/1.jpg"]


def write_manifest(headings, *cells):
    rows = [f"{index}.jpg,real,{cell}\n" for index, cell in enumerate(cells)]
    write_files({f"{index}.jpg": "" for index in range(len(cells))})
    write_files({"manifest.csv": f"path,label,{headings}\n" + "".join(rows)})


@pytest.mark.parametrize("heading", ["phase", "Usage", "Teilmenge"])
def test_manifest_infers_split_column(heading, recwarn):
    write_manifest(heading, "Test", "train", "val")
    assert [sample.split for sample in scan_samples()] == ["test", "train", "dev"]
    assert not recwarn


def test_manifest_rejects_two_split_columns():
    write_manifest("fold1,fold2", "train,test", "test,train")
    with pytest.raises(DatasetError, match="fold1, fold2"):
        scan_samples()


def test_manifest_warns_about_ignored_columns():
    write_manifest("is_train,identity", "1,ann", "0,bo")
    with pytest.warns(DataWarning, match="ignored the columns is_train, identity"):
        scan_samples()


def test_manifest_warns_about_ignored_split_directories():
    write_files({"train/a.jpg": "", "test/b.jpg": "", "manifest.csv": "path,label\ntrain/a.jpg,real\ntest/b.jpg,fake"})
    with pytest.warns(DataWarning, match="has no column 'split'"):
        scan_samples()


def test_manifest_excludes_flags_and_placeholders_from_clips():
    write_manifest("clip", "n/a", "-", "take-1")
    assert [bool(sample.clip) for sample in scan_samples()] == [False, False, True]
    write_manifest("clip", "yes", "no", "no")
    with pytest.raises(DatasetError, match="'clip' contains flags"):
        scan_samples()


@pytest.mark.parametrize(
    "table",
    [
        "filename, Unlabeled, fake, real\na.jpg, 0, 0, 1\nb.jpg, 1, 0, 0\nc.jpg, 0, 1, 0\n",
        "filename,class\na.jpg,real\nb.jpg,unlabelled\nc.jpg,fake\n",
    ],
)
def test_manifest_skips_unlabelled_rows_with_warning(table):
    write_files({"train/a.jpg": "", "train/b.jpg": "", "train/c.jpg": "", "train/_classes.csv": table})
    with pytest.warns(DataWarning, match=r"1 unlabelled rows: b\.jpg"):
        samples = scan_samples()
    assert {sample.path: sample.label for sample in samples} == {"train/a.jpg": BONA_FIDE, "train/c.jpg": ATTACK}


@pytest.fixture
def scan_plugin(monkeypatch):
    """Scans with a plug-in reader that returns two samples and `extra_sample`."""

    def scan_with(extra_sample):
        samples = [Sample("a.jpg", BONA_FIDE, split="train"), Sample("b.jpg", ATTACK, split="train"), extra_sample]
        monkeypatch.setattr(datasets.DATASETS, "_added", {})
        datasets.DATASETS.add("lab", Dataset(lambda root: (root, samples)))
        return scan_samples(".", "lab")

    return scan_with


@pytest.mark.parametrize("path", ["a.jpg", "./a.jpg"])
def test_scan_dataset_rejects_conflicting_plugin_samples(scan_plugin, path):
    with pytest.raises(DatasetError, match="twice, with split 'train' and 'test'"):
        scan_plugin(Sample(path, BONA_FIDE, split="test"))
    with pytest.raises(DatasetError, match="twice, with label 'bona_fide' and 'attack'"):
        scan_plugin(Sample(path, ATTACK, split="train"))
    assert len(scan_plugin(Sample(path, BONA_FIDE, split="train"))) == 2


@pytest.mark.parametrize("code_page", ["cp1252", "cp932", "cp437"])
def test_list_writes_valid_manifest_under_any_code_page(monkeypatch, code_page):
    paths = ["fake/\u5f20.jpg", "real/jos\u00e9.jpg"]
    touch_files("data", paths)
    monkeypatch.setenv("PADTF_DEBUG", "1")
    with io.TextIOWrapper(Path("data/listing.csv").open("wb"), code_page) as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        with pytest.raises(SystemExit):
            main(["list", "--dataset", "folder", "--root", "data"])
    assert [sample.path for sample in scan_samples("data/listing.csv")] == paths
