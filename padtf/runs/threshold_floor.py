"""The threshold floors that a run stores or inherits. `padtf.evaluation.thresholds` computes and applies them."""

from __future__ import annotations

from padtf.datasets.base import ATTACK
from padtf.evaluation.scores import Scores
from padtf.evaluation.thresholds import MIN_ATTACK_COUNT, compute_floors, count_attacks
from padtf.runs.ready import READY_RUN_DIRECTORY
from padtf.runs.run import Run
from padtf.runs.schema import Provenance


def get_inherited_floors(run: Run) -> dict[str, float]:
    """Return the floors that bound `run`'s thresholds, or an empty dictionary if none do."""
    if "threshold_floors" in run.result:
        return run.result["threshold_floors"]
    if _is_ready_model_without_attacks(run.provenance):  # 0.4.0 stored no floors
        return compute_floors(Run(READY_RUN_DIRECTORY).result["thresholds"])
    return {}


def compute_refit_floors(run: Run) -> dict[str, float]:
    """Return the floors for a refit of `run`'s thresholds. They never decrease along a chain of `--init` runs."""
    return compute_floors(run.result["thresholds"], get_inherited_floors(run))


def format_floor_warning(unit: str, fitted_threshold: float, floor: float, dev: Scores) -> str:
    """Format the warning that `floor` has overridden `fitted_threshold`."""
    return (
        f"The {unit} threshold is held at {floor:.6g}, although dev's scores give {fitted_threshold:.6g}. A lower one "
        f"needs {MIN_ATTACK_COUNT} attack videos or photos in dev to measure what it accepts, and dev has "
        f"{count_attacks(dev)}."
    )


def _is_ready_model_without_attacks(provenance: Provenance) -> bool:
    """Return whether the `--init` chain starts at a pretrained model, and every dev split in it had too few attacks."""
    attack_count = sum(dataset["counts"].get("dev", {}).get(ATTACK, 0) for dataset in provenance["datasets"])
    parent = provenance["init"]
    if parent is None or attack_count >= MIN_ATTACK_COUNT:
        return False
    return not parent["datasets"] or _is_ready_model_without_attacks(parent)
