"""Code shared by several jobs: scorers, model discovery and resumable experiments."""
