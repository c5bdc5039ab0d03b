"""Converts a run to a SavedModel and TFLite files, and validates them against the run."""
