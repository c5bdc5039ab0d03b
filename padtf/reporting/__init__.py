"""Renders evaluation results as text tables, plots and HTML reports."""
