"""The entry point of `python -m padtf`."""

from __future__ import annotations

from padtf.cli import main

main()
