"""The cache key of the aligner, computed by a modified copy of the package."""

import shutil
from pathlib import Path

import pytest

import padtf
from tests.helpers import REPOSITORY, run_python

PRINT_KEY = """
import pathlib, sys, tempfile, types
import platformdirs
from padtf.face import cache
from padtf.geometry import Geometry

sys.modules["tensorflow"] = types.SimpleNamespace(__version__="2")
cache_directory = pathlib.Path(tempfile.mkdtemp(dir="."))
platformdirs.user_cache_path = lambda name: cache_directory
cache._convert_aligner = lambda geometry: b"graph"
cache.load_aligner_tflite(Geometry())
print(next(cache_directory.iterdir()).name)
"""


def compute_key(directory):
    return run_python("-P", "-c", PRINT_KEY, PYTHONPATH=str(Path(directory).resolve())).stdout


@pytest.fixture
def package_copy():
    return Path(shutil.copytree(REPOSITORY / "padtf", "copy/padtf"))


@pytest.mark.slow
def test_key_ignores_the_install_directory_bytecode_and_hidden_files(package_copy):
    expected = compute_key("copy")
    for bytecode_directory in list(package_copy.rglob("__pycache__")):
        shutil.rmtree(bytecode_directory)
    (package_copy / ".DS_Store").write_text("hidden")
    assert compute_key(package_copy.parent.rename("moved")) == expected


@pytest.mark.slow
def test_key_changes_with_the_version_and_with_a_file_at_any_path(package_copy):
    version_file, moved_module = package_copy / "version.py", package_copy / "new" / "nested" / "convert.py"
    moved_module.parent.mkdir(parents=True)
    moved_module.write_text("size = 1")
    keys = [compute_key("copy")]
    for file, content in [
        (version_file, version_file.read_text().replace(padtf.__version__, "99.0")),
        (moved_module, "size = 2"),
        (moved_module.with_name("weights.safetensors"), "data"),
    ]:
        file.write_text(content)
        keys.append(compute_key("copy"))
    assert len(set(keys)) == 4
