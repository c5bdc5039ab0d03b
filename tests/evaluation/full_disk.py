"""A mock that makes selected file writes fail as on a full disk."""

import contextlib
import errno
import os
from pathlib import Path
from unittest import mock


@contextlib.contextmanager
def simulate_full_disk(failing_name):
    """A write to a file whose name contains `failing_name` leaves it empty and raises ENOSPC."""
    write_bytes = Path.write_bytes

    def write_or_fail(path, content):
        if failing_name not in path.name:
            return write_bytes(path, content)
        write_bytes(path, b"")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with mock.patch.object(Path, "write_bytes", write_or_fail):
        yield
