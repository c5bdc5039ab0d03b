"""Builds the head of the ready model."""
