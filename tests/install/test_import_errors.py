"""A dependency that is installed but fails at import."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from padtf.extras import require_extras
from tests.helpers import REPOSITORY


def run_with_broken_library(library, source, *arguments):
    Path("site", library).mkdir(parents=True)
    Path("site", library, "__init__.py").write_text(source)
    search_path = os.pathsep.join([str(Path("site").resolve()), str(REPOSITORY)])
    environment = os.environ | {"PYTHONPATH": search_path, "PADTF_DEBUG": "", "XDG_CACHE_HOME": str(Path.cwd())}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment, timeout=120)


@pytest.mark.parametrize(
    ("library", "source", "expected_cause"),
    [
        ("tensorflow", "import numpy; numpy.removed_name", "AttributeError: module 'numpy' has no attribute"),
        ("tensorflow", "import missing_dependency", "ModuleNotFoundError: No module named 'missing_dependency'"),
        ("numpy", "raise ImportError('\\nlong\\nadvice') from OSError('libm.so\\nmore')", "OSError: libm.so)"),
        ("ai_edge_litert", "raise RuntimeError('unsupported CPU')", "RuntimeError: unsupported CPU"),
    ],
)
def test_cli_prints_one_line_for_broken_dependency(library, source, expected_cause):
    command = ("export", "ready") if library == "tensorflow" else ("predict", "selfie.jpg")
    result = run_with_broken_library(library, source, "-m", "padtf", *command)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"error: {library} failed at import ({expected_cause}")


def test_load_raises_pad_error_for_broken_dependency():
    program = "import padtf\ntry: padtf.load('export')\nexcept padtf.PadError as error: print(error)"
    assert run_with_broken_library("numpy", "1 / 0", "-c", program).stdout.startswith("numpy failed at import")


def test_require_extras_propagates_errors_raised_after_import():
    import numpy as np

    with pytest.raises(ValueError, match="at least one array"), require_extras():
        np.stack([])
