"""The schemas of run.json and seen.json. The TypedDict keys are stored data."""

from __future__ import annotations

from typing import Any, Final, NotRequired, TypedDict

UNITS: Final = ("frame", "video")  # each unit has a separate threshold


class DatasetSummary(TypedDict):
    """The public description of a dataset that a run used."""

    name: str
    reader: str
    protocol: str
    fold: int
    counts: dict[str, dict[str, int]]  # by split and class


def has_dev_split(dataset: DatasetSummary) -> bool:
    """Return whether `dataset` contributed files to dev. An unlabelled or train-only dataset does not."""
    return bool(dataset["counts"].get("dev"))


class RunDataset(DatasetSummary):
    records: str  # the records directory when the run started
    fingerprint: str


class Provenance(TypedDict):
    """The training history that an export includes. It contains no path, subject or host name."""

    datasets: list[DatasetSummary]
    recipe: dict[str, Any]
    seed: int
    steps: int | None
    init: Provenance | None
    simulated: bool
    split_by_subject: bool


class ParentRun(TypedDict):
    provenance: Provenance
    weights: str  # the digest of the weights file


class RunSettings(TypedDict):
    """The inputs of a run. An interrupted run is resumed only with equal settings."""

    datasets: list[RunDataset]
    recipe: dict[str, Any]
    seed: int
    weights: str | None
    init: NotRequired[ParentRun | None]
    plugins: NotRequired[dict[str, str]]  # the origins of the recipe and backbone: for display, never loaded
    target_bpcer: NotRequired[float]
    geometry: dict[str, Any]
    simulated: bool


class SvmSummary(TypedDict):
    cost: float
    gamma: float
    support_vectors: int
    folds: int


class TrainingSummary(TypedDict, total=False):
    """Training statistics. Each recipe sets the keys that apply to it."""

    steps: int
    chosen_step: int
    devices: str
    dev_eer: float
    dev_loss: float
    texture: SvmSummary
    depth: SvmSummary


class RunOutcome(TypedDict):
    """The thresholds, statistics and report notes of a finished run."""

    thresholds: dict[str, float]
    training: TrainingSummary
    notes: list[str]
    split_by_subject: bool
    threshold_from: NotRequired[str]  # a sentence for reports, if the recipe has one
    own_threshold: NotRequired[bool]  # the recipe set the threshold, so it is not refitted on dev
    threshold_floors: NotRequired[dict[str, float]]  # by unit, if the thresholds were refitted on too few attacks
    trained_on_dev: NotRequired[bool]  # if true, only the stored out-of-fold dev scores are held out


class RunResult(RunOutcome):
    finished_at: str


class RunFile(TypedDict):
    settings: RunSettings
    result: RunResult | None


class NamedRecipe(TypedDict):
    name: str  # the other keys are the recipe's settings


class RunThresholds(TypedDict):
    frame: float
    video: float


class SeenFile(TypedDict):
    digests: dict[str, str]


def get_training_datasets(provenance: Provenance, split: str | None = None) -> list[str]:
    """Return the dataset names along the `--init` chain, oldest first. With `split`, only those with files in it."""
    parent_names = get_training_datasets(parent, split) if (parent := provenance["init"]) else []
    names = [dataset["name"] for dataset in provenance["datasets"] if split is None or dataset["counts"][split]]
    return list(dict.fromkeys([*parent_names, *names]))


def get_dev_datasets(provenance: Provenance) -> list[str]:
    """Return the names of the datasets that contributed files to dev."""
    return [dataset["name"] for dataset in provenance["datasets"] if has_dev_split(dataset)]
