"""File handling: local and remote paths, atomic writes, size-limited reads, CSV and versioned JSON."""
