"""Converts a missing package, or one that fails at import, to a one-line `DependencyError`."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import traceback
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from padtf.errors import DependencyError, PadError

if TYPE_CHECKING:  # Every command imports this module, so modules that only an error needs are imported on first use.
    from importlib import metadata

# The top-level modules that each extra in pyproject.toml provides.
EXTRA_MODULES = {
    "tensorflow": (
        *("tensorflow", "keras", "cv2", "litert_quantizer", "joblib", "mtcnn"),
        *("scipy", "skimage", "sklearn", "tensorboard"),
    ),
    "report": ("jinja2", "matplotlib"),
    "serve": ("starlette", "uvicorn", "python_multipart"),
    "beam": ("apache_beam",),
    "dlib": ("dlib",),
    "dev": ("huggingface_hub", "sentencepiece"),
}
# The top-level modules of the dependencies that every install has.
BASE_MODULES = (
    *("ai_edge_litert", "av", "click", "filelock", "msgspec", "numpy", "PIL", "pillow_heif", "platformdirs"),
    *("safetensors", "tqdm", "upath", "yaml"),
)


def is_extra_installed(extra: str) -> bool:
    return all(map(find_spec, EXTRA_MODULES[extra]))


@contextlib.contextmanager
def require_extras(*extras: str, feature: str = "this") -> Iterator[None]:
    """Check that `extras` are installed, and translate import failures in the block. Also works as a decorator.

    Args:
        extras: Names of extras to check on entry. Any other extra is checked when the block fails to import it.
        feature: The command or feature that requires them, which starts the error message.

    Raises:
        DependencyError: An extra is missing (the message has the install command), or a dependency fails at import.
    """
    if missing_extras := [extra for extra in extras if not is_extra_installed(extra)]:
        raise _build_missing_extras_error(feature, missing_extras)
    try:
        yield
    except Exception as error:  # a library can raise any exception at import
        package = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
        if missing_extras := [
            extra for extra, modules in EXTRA_MODULES.items() if package in modules and not find_spec(package)
        ]:
            raise _build_missing_extras_error(feature, missing_extras) from None
        if library := _find_failed_import(error):
            raise DependencyError(_describe_import_failure(library, error)) from error
        raise


def _find_failed_import(error: Exception) -> str | None:
    """Return the innermost dependency whose import raised `error`, or None if it was not raised by an import."""
    if isinstance(error, PadError):
        return None
    dependencies = set(BASE_MODULES).union(*EXTRA_MODULES.values())
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code.co_name == "<module>")
    module_names = [frame.f_globals.get("__name__", "") for frame in frames]
    if isinstance(error, ImportError) and error.name in dependencies:  # it is missing, or lacks an imported name
        module_names.insert(0, error.name)
    packages = (name.partition(".")[0] for name in reversed(module_names))
    return next((package for package in packages if package in dependencies), None)


def _describe_import_failure(library: str, error: BaseException) -> str:
    while error.__cause__:  # TensorFlow and NumPy wrap the original error in a page of advice
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return (
        f"{library} failed at import ({type(error).__name__}: {first_line}). Install padtf in a new environment; "
        f"`python -c 'import {library}'` prints the traceback"
    )


def build_install_command(*extras: str) -> str:
    """Return the shell command that installs `extras` in this environment, from the origin of the installed padtf.

    padtf is not on PyPI, where anyone could register the name.
    """
    import shlex
    import subprocess

    extras_suffix = f"[{','.join(extras)}]"
    argv = [sys.executable, "-m", "pip", "install"]
    if not find_spec("pip"):  # uv creates environments without pip
        argv = ["uv", "pip", "install", "--python", sys.executable]
    if distribution := _find_distribution("padtf"):
        argv += _build_requirement_arguments(distribution, extras_suffix)
    else:
        argv.append(f"{Path(__file__).parents[1]}{extras_suffix}")
    return subprocess.list2cmdline(argv) if os.name == "nt" else shlex.join(argv)


def _build_requirement_arguments(distribution: metadata.Distribution, extras_suffix: str) -> list[str]:
    """Return pip arguments for the origin that direct_url.json records (PEP 610)."""
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    url, subdirectory = origin.get("url", ""), origin.get("subdirectory", "")
    path = Path(url2pathname(urlsplit(url).path))
    if not url or (url.startswith("file:") and not path.exists()):
        return [f"padtf{extras_suffix}=={distribution.version}"]  # already satisfied, so only the extras are downloaded
    if "dir_info" in origin:
        return ["-e"] * origin["dir_info"].get("editable", False) + [f"{path / subdirectory}{extras_suffix}"]
    if vcs_info := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # pip 23 rejects a VCS URL without a host
        url = f"{vcs_info['vcs']}+{url}@{vcs_info['commit_id']}"
    return [f"padtf{extras_suffix} @ {url}" + (f"#subdirectory={subdirectory}" if subdirectory else "")]


def _build_missing_extras_error(feature: str, extras: list[str]) -> DependencyError:
    extras = [_select_tensorflow_extra() if extra == "tensorflow" else extra for extra in extras]
    return DependencyError(f"{feature} needs packages that are not installed. Run: {build_install_command(*extras)}")


def _select_tensorflow_extra() -> str:
    """Return the extra that preserves the installed builds: TensorFlow builds overwrite each other, as OpenCV's do."""
    if _find_distribution("tensorflow-tpu"):
        return "tpu"
    return (
        "tensorflow-own-opencv"
        if find_spec("cv2") and not _find_distribution("opencv-python-headless")
        else "tensorflow"
    )


def _find_distribution(name: str) -> metadata.Distribution | None:
    from importlib import metadata

    return next(iter(metadata.distributions(name=name)), None)
