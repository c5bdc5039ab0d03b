"""A bundled model's name, with the test session's export in place of its files."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import padtf
from padtf.errors import DependencyError
from padtf.pretrained import exports
from tests.helpers import run_python, save_image


def test_name_selects_bundled_export_unless_a_local_export_has_that_name(exported, ready_export, monkeypatch):
    Path("data").mkdir()
    Path("data/ready-small").symlink_to(exported)
    monkeypatch.setattr(exports, "DATA_DIRECTORY", Path("data"))
    assert padtf.load("ready-small").info == padtf.load(exported).info
    shutil.copytree(ready_export, "ready-small", copy_function=lambda source, link: Path(link).symlink_to(source))
    assert padtf.load("ready-small").info == padtf.load(ready_export).info


def test_predict_on_jpeg_does_not_import_slow_modules():
    save_image("a.jpg", np.zeros((48, 64, 3), np.uint8))
    program = "import sys, padtf.cli\ntry: padtf.cli.main()\nfinally: print(*sys.modules)"
    output_words = run_python("-c", program, "predict", "--model", "ready-small", "a.jpg").stdout.split()
    assert {"no_face", "ai_edge_litert"} <= set(output_words)
    assert not {"av", "pillow_heif", "urllib.request", "importlib.metadata", "yaml", "tqdm"} & set(output_words)


def test_download_error_names_bundled_model(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    monkeypatch.delenv("PADTF_SIGLIP", raising=False)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(DependencyError, match=r"HF_HUB_OFFLINE is set.*--model ready-small$"):
        padtf.load()


def test_bundled_model_has_the_geometry_that_inputs_page_documents():
    geometry = padtf.load("ready-small").geometry
    assert (geometry.coarse_to_fine, geometry.min_decoded_size) == (True, 960)
