"""The same as `padtf evaluate`."""

from __future__ import annotations

import sys

from padtf.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
