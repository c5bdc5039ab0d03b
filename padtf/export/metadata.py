"""Builds an export's metadata, and writes model.json, seen.json and the license notices."""

from __future__ import annotations

import importlib.metadata
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import tensorflow as tf

from padtf.face.quality import is_close_up
from padtf.recipes.base import Recipe
from padtf.records.loader import Loader
from padtf.records.schema import parse_face_box
from padtf.records.subset import Subset
from padtf.runs.run import SEEN_FILE, SEEN_FORMAT, Run
from padtf.runs.schema import get_dev_datasets, get_training_datasets
from padtf.runtime.metadata import EXPORT_FORMAT, Metadata
from padtf.runtime.model import METADATA_FILE
from padtf.runtime.results import REASONS, VERDICTS
from padtf.simulate import SIMULATED_WARNING
from padtf.version import __version__

MIN_CLOSE_UP_FRACTION = 0.1  # of dev's bona fide frames. From here on, the model is taken to be for face crops.
MIN_UNLABELLED_CLOSE_UP_FRACTION = 0.5  # Without labels, a smaller fraction could consist of attacks only.
_CLOSE_UP_SAMPLE_SIZE = 200  # frames

NOTICES_FILE = "NOTICES.txt"
DETECTOR_NOTICE = (
    "The face detector's weights are from the package mtcnn, by Iván de Paz Centeno, under the MIT licence. "
    "They go back to Zhang, Zhang, Li and Qiao (2016)."
)
_DATASET_NOTICE = "Weights that were trained or tuned on a dataset may also be bound by that dataset's terms."


def build_metadata(run: Run, recipe: Recipe, dev: list[Subset], precision: str) -> Metadata:
    """Build the metadata with `run`'s thresholds. For a run without labels, `dev` is a sample of its training data."""
    provenance, thresholds = run.provenance, run.result["thresholds"]
    uses_background = bool({"context", "scene"} & set(recipe.views))
    return {
        "version": EXPORT_FORMAT.version,
        "thresholds": {"frame": thresholds["frame"], "video": thresholds["video"]},
        "clip_frames": recipe.shipping.clip_frames,
        "target_apcer": None,
        "refuses_close_ups": uses_background and not (dev and _has_close_ups(dev)),
        "precision": precision,
        "warning": SIMULATED_WARNING if run.settings["simulated"] else None,
        "notices": [*recipe.shipping.notices, DETECTOR_NOTICE],
        "verdicts": list(VERDICTS),
        "reasons": list(REASONS),
        "geometry": json.loads(json.dumps(asdict(run.geometry))),
        "trained_on": get_training_datasets(provenance, "train"),
        "thresholds_from": get_dev_datasets(provenance),
        "provenance": provenance,
        "versions": {
            "padtf": __version__,
            "tensorflow": tf.__version__,
            **{package: importlib.metadata.version(package) for package in ("keras", "ai-edge-litert")},
        },
    }


def write_metadata_files(directory: Path, metadata: Metadata, seen_digests: dict[str, str]) -> None:
    """Write the files that, together with model.tflite, make `directory` an export."""
    _write_notices(directory, metadata["notices"])
    SEEN_FORMAT.write(directory / SEEN_FILE, {"digests": seen_digests}, indent=None)
    EXPORT_FORMAT.write(directory / METADATA_FILE, metadata)


def _write_notices(directory: Path, notices: Sequence[str]) -> None:
    """Write `notices` and the full text of mtcnn's license, which that license requires."""
    package_files = importlib.metadata.files("mtcnn") or ()
    licenses = [file.read_text("utf-8") for file in package_files if file.name == "LICENSE"]
    (directory / NOTICES_FILE).write_text("\n\n".join([*notices, _DATASET_NOTICE, *licenses]), "utf-8")


def _has_close_ups(subsets: list[Subset]) -> bool:
    """Return whether close-ups are common among the frames of `subsets` that are not labelled as attacks."""
    bona_fide_subsets = [
        replace(subset, entries=[entry for entry in subset.entries if not entry.sample.species]) for subset in subsets
    ]
    loader = Loader(bona_fide_subsets)
    indices = tf.data.Dataset.range(0, len(loader), len(loader) // _CLOSE_UP_SAMPLE_SIZE + 1)
    with loader.translate_data_loss_errors():
        flags = list(
            indices.map(lambda index: is_close_up(parse_face_box(loader.read_serialized(index)))).as_numpy_iterator()
        )
    min_fraction = MIN_UNLABELLED_CLOSE_UP_FRACTION if subsets[0].records.unlabelled else MIN_CLOSE_UP_FRACTION
    return sum(flags) >= min_fraction * len(flags)
