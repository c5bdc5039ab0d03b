"""Translates TensorFlow's file and device errors to `OSError`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

import tensorflow as tf


@contextlib.contextmanager
def translate_os_errors() -> Iterator[None]:
    """Raise `OSError` for a full disk or device, and for a denied permission."""
    try:
        yield
    except (tf.errors.ResourceExhaustedError, tf.errors.PermissionDeniedError) as error:
        raise OSError(_strip_op_names(error.message)) from error


@contextlib.contextmanager
def translate_file_errors() -> Iterator[None]:
    """Raise `OSError` for any `OpError`. Use it only around blocks that do nothing but file I/O."""
    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(_strip_op_names(error.message)) from error


def _strip_op_names(message: str) -> str:
    """Return the first line of `message`, without TensorFlow's op names."""
    return re.sub(r"\{\{.*?\}\} | \[Op:.*", "", message.strip().partition("\n")[0])
