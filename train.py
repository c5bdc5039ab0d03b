"""The same as `padtf train`."""

from __future__ import annotations

import sys

from padtf.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
