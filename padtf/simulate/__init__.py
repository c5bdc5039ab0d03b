"""Simulated frames and attacks, for training, the demo and the tests."""

from __future__ import annotations

# If a dataset's root contains this file, its records, runs, reports and exports include SIMULATED_WARNING.
SIMULATED_MARKER_FILE = "SIMULATED.txt"
SIMULATED_WARNING = "DEMONSTRATION ONLY: this model was trained on simulated captures, and protects nothing."
HAGRID_NOTICE = (
    "The network holds weights that were trained on, or derive from training on, photos from HaGRID (Kapitanov et al., "
    "https://github.com/hukenovs/hagrid), changed by simulation. Those weights are offered on the terms of HaGRID's "
    "licence, a reworked CC BY-SA 4.0: https://github.com/hukenovs/hagrid/blob/master/license/en_us.pdf"
)
PORTRAITS_NOTICE = (
    "Their simulated attacks also show public-domain portraits from https://github.com/unitedstates/images."
)
