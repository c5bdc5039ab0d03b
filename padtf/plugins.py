"""Loads recipes, backbones and dataset readers from a user's Python file."""

from __future__ import annotations

import importlib.util
import sys
import traceback
import zlib
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from padtf.backbones import BACKBONES
from padtf.datasets import DATASETS
from padtf.errors import ConfigurationError
from padtf.recipes import RECIPES
from padtf.registry import Registry

_REGISTRIES: dict[str, Registry[Any]] = {"RECIPES": RECIPES, "BACKBONES": BACKBONES, "DATASETS": DATASETS}


def load_plugin(file: str | Path) -> None:
    """Execute a Python file, and register the entries of its dicts RECIPES, BACKBONES and DATASETS.

    Args:
        file: The path of the plug-in.

    Raises:
        ConfigurationError: `file` is missing, raises an exception, or defines no entry or an invalid one.
    """
    if not Path(file).is_file():
        raise ConfigurationError(f"there is no plug-in file {file}")
    path = Path(file).resolve()
    declared_entries = {
        key: entries
        for key, entries in vars(_execute_module(path)).items()
        if key in _REGISTRIES and isinstance(entries, dict)
    }
    if not any(declared_entries.values()):
        raise ConfigurationError(
            f"{file} adds nothing: a plug-in must define a non-empty dict named {' or '.join(_REGISTRIES)}"
        )
    for key, entries in declared_entries.items():
        for name, entry in entries.items():
            _REGISTRIES[key].add(name, entry, str(path))


def _execute_module(path: Path) -> ModuleType:
    """Execute the source at `path` as a module with a unique name."""
    # Dataclasses look up their module in sys.modules, where the file's name could shadow a library.
    loader = SourceFileLoader(f"padtf_plugin_{zlib.crc32(bytes(path)):x}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    try:
        exec(loader.source_to_code(path.read_bytes(), path), vars(module))  # Cached bytecode can be stale.
    except Exception as error:  # a plug-in may raise anything
        line_numbers = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        location = f", line {line_numbers[-1]}" if line_numbers else ""
        raise ConfigurationError(f"the plug-in {path}{location}: {type(error).__name__}: {error}") from error
    return module
