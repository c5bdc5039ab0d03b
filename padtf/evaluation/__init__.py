"""ISO/IEC 30107-3 metrics, threshold selection, confidence intervals and score files."""
