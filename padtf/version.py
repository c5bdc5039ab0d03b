"""The package version. The build backend reads it from this file."""

from __future__ import annotations

__version__ = "0.5.0"
