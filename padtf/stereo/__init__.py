"""Paper 2's depth: calibration, matching, triangulation and registration."""
