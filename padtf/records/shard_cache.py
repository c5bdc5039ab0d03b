"""A temporary local cache of remote shards.

Records are read individually in random order, and each open of a gs:// file downloads up to 64 MiB.
"""

from __future__ import annotations

import contextlib
import shutil
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from padtf.errors import ArtifactError, ConfigurationError
from padtf.files.directories import private_temporary_directory
from padtf.logging_utils import track_progress
from padtf.parallel import ordered_map

if TYPE_CHECKING:
    from upath import UPath


class ShardCache:
    """The cached files are deleted with this object, so no stale shards or face images remain."""

    def __init__(self, remote: UPath) -> None:
        stack = contextlib.ExitStack()
        self._remote, self._directory = remote, stack.enter_context(private_temporary_directory())
        self._files: dict[str, Path] = {}
        weakref.finalize(self, stack.close)

    def fetch_shards(self, sizes: Mapping[str, int]) -> list[Path]:
        """Download the uncached shards and return all local paths. `sizes` maps each shard to its indexed size."""
        if missing_shards := [shard for shard in sizes if shard not in self._files]:
            self._require_free_space(sum(sizes[shard] for shard in missing_shards))
            remote = self._remote
            # Local files are numbered, so a shard name in a manifest cannot cause path traversal.
            targets = {
                shard: self._directory / f"{index}.tfrecord"
                for index, shard in enumerate(missing_shards, len(self._files))
            }

            def fetch_shard(shard: str) -> str:
                remote.fs.get_file((remote / shard).path, str(targets[shard]))
                return shard

            for shard in track_progress(
                ordered_map(fetch_shard, missing_shards), f"fetching {remote}", total=len(missing_shards), unit="shard"
            ):
                if targets[shard].stat().st_size != sizes[shard]:
                    raise ArtifactError(f"{remote / shard} changed while it was in use: run the same command again")
                self._files[shard] = targets[shard]
        return [self._files[shard] for shard in sizes]

    def _require_free_space(self, required_bytes: int) -> None:
        if required_bytes > (free_bytes := shutil.disk_usage(self._directory).free):
            raise ConfigurationError(
                f"a copy of {self._remote} needs {required_bytes / 1e9:.1f} GB, and the temporary directory has "
                f"{free_bytes / 1e9:.1f} GB free: set TMPDIR to a larger disk"
            )
