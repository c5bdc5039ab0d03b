"""Builds an expensive fixture once for all xdist workers and, with `PADTF_FIXTURE_CACHE`, for later invocations too."""

import os
import shutil
from pathlib import Path

from filelock import FileLock

CACHE_VARIABLE = "PADTF_FIXTURE_CACHE"
# Resolved at import, before a fixture changes the working directory.
PERSISTENT_DIRECTORY = Path(os.environ[CACHE_VARIABLE]).resolve() if os.environ.get(CACHE_VARIABLE) else None


class FixtureCache:
    """Entries are directories. Tests get copies of them, so that no test's writes reach another process."""

    def __init__(self, shared_directory, session_directory):
        self.shared_directory, self.session_directory = shared_directory, session_directory
        shared_directory.mkdir(parents=True, exist_ok=True)

    def build_once(self, name, build):
        """Returns the entry's path, after calling `build(path)` unless some process has already completed that call.

        An entry is built at its final path, because records and runs store absolute paths.
        """
        entry, marker = self.shared_directory / name, self.shared_directory / f"{name}.complete"
        with FileLock(self.shared_directory / f"{name}.lock"):
            if not (marker.exists() and entry.exists()):
                marker.unlink(missing_ok=True)
                if entry.exists():
                    shutil.rmtree(entry)
                build(entry)
                marker.touch()
        return entry

    def copy_entry(self, name, build):
        """As `build_once`, but returns a copy that only this process uses."""
        return shutil.copytree(self.build_once(name, build), self.session_directory / name)


def create_fixture_cache(tmp_path_factory):
    base_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # each worker's base is a child of the invocation's
        base_directory = base_directory.parent
    return FixtureCache((PERSISTENT_DIRECTORY or base_directory) / "padtf-fixtures", tmp_path_factory.mktemp("job"))
