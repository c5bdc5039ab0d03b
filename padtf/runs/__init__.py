"""Run directories: their file formats, migrations from earlier format versions, and the ready model's run."""
