"""The exceptions and warning categories of the public API."""

from __future__ import annotations


class PadError(Exception):
    """Base class of expected failures. The message is one line; the command line prints it and exits with status 1."""


class ConfigurationError(PadError):
    """An argument, option, recipe setting, plug-in or output path is invalid."""


class MediaError(PadError):
    """An image or a video cannot be decoded, or exceeds a documented limit."""


class DatasetError(PadError):
    """A dataset, manifest, score file or calibration is malformed, or insufficient for the requested job."""


class ArtifactError(PadError):
    """A run, export, set of records, evaluation or checkpoint is missing, corrupt, unfinished or incompatible."""


class DependencyError(PadError):
    """A required package, device or download is unavailable."""


class PadWarning(UserWarning):
    """Base class of the warnings that padtf issues."""


class DataWarning(PadWarning):
    """Input files were skipped, or the data has a property that can bias training or evaluation."""


class DeploymentWarning(PadWarning):
    """A model, an export or a server works, with a limitation that matters in production."""
