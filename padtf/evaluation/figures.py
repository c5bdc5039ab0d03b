"""Types of the dictionaries that `--json` prints. Rates are fractions, and an undefined metric is None."""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict, TypeGuard

ResamplingUnit = Literal["subjects", "videos", "files"]
PublishedKey = Literal["apcer", "bpcer", "acer", "hter", "eer", "auc", "accuracy"]
RateKey = Literal["apcer", "apcer_pooled", "bpcer", "acer", "hter"]
CurveKey = Literal["eer", "auc", "fta", "apnrr", "bpnrr"]
HeadlineKey = Literal["apcer", "bpcer", "acer", "hter", "eer", "auc", "fta", "apnrr", "bpnrr"]


class Rates(TypedDict):
    """Error rates at one threshold."""

    apcer: float | None
    apcer_by_species: dict[str, float | None]
    apcer_pooled: float | None
    bpcer: float | None
    acer: float | None
    hter: float | None


class Counts(TypedDict):
    """Row counts per class. `failed` counts the failures to acquire in both classes."""

    bona_fide: int
    attack: int
    failed: int


class Intervals(TypedDict):
    """95% bootstrap intervals as [lower, upper], from `units` resampling units."""

    resampled: ResamplingUnit
    units: int
    apcer: list[float]
    bpcer: list[float]
    acer: list[float]
    hter: list[float]


class Details(TypedDict, total=False):
    """Keys that only the test split of a single trial has."""

    confidence_95: Intervals | None
    by_group: dict[str, Measures]


class Curve(TypedDict):
    """Metrics that need no threshold. A mean over folds or seeds has no `counts`."""

    eer: float | None
    auc: float | None
    fta: float | None
    fta_by_class: dict[str, float | None]
    apnrr: float | None
    apnrr_by_species: dict[str, float | None]
    bpnrr: float | None
    counts: NotRequired[Counts]
    bpcer_at_apcer: dict[str, float | None]


class Measures(Rates, Curve, Details):
    """All metrics of one split or group. `with_refusals` counts failures to acquire as rejections."""

    with_refusals: Rates


class OperatingPoint(Rates):
    """Test error rates at the threshold that meets `target_apcer` on dev."""

    target_apcer: float
    threshold: float


class OnTest(Rates):
    """Test error rates at test's EER threshold. They are optimistic, and only for comparison with papers."""

    threshold: float | None
    min_hter: float | None


class Splits(TypedDict):
    dev: Measures
    test: Measures
    threshold_on_test: OnTest | None


class Level(Splits):
    """Metrics per frame or per video. A mean over folds or seeds has `std`, and no threshold or operating points."""

    threshold: float | None
    operating_points: NotRequired[list[OperatingPoint]]
    std: NotRequired[Splits]


class Published(TypedDict):
    """A results table from a paper."""

    source: str
    caveat: str
    metrics: tuple[PublishedKey, ...]
    columns: tuple[str, ...]  # the heading of each of `metrics`
    rows: dict[str, tuple[str, ...]]  # by method: percentages, as printed in the paper


class Setup(TypedDict):
    """The model and the datasets of an evaluation. `about` holds the same information as display text."""

    model: str
    recipe: str
    training_datasets: list[str]
    dev_datasets: list[str]
    test_dataset: str
    test_protocol: str | None  # such as "protocol 4, fold 2"; None if the dataset has no official protocol
    cross_dataset_note: str | None  # the item of `notes` that says that dev is from another dataset


class Extras(TypedDict, total=False):
    """Optional keys of a result. The jobs add those from `fold` on."""

    per_frame: Level
    folds: list[Figures]
    seeds: list[Figures]
    fold: int
    seed: int
    setup: Setup  # absent if the scores came from files and not from a model
    about: dict[str, str]
    notes: list[str]
    simulated: bool
    published: Published | None
    folder: str


class Figures(Level, Extras):
    """The result of an evaluation. `unit` is its granularity: "video" or "sample"."""

    unit: str


class GroupedCurve(Curve):
    by_group: dict[str, Curve]


class CurveLevel(TypedDict):
    test: GroupedCurve


class CurveFigures(CurveLevel):
    """The result for a test score file without dev scores, and so without a threshold."""

    unit: str
    per_frame: NotRequired[CurveLevel]
    about: dict[str, str]
    notes: list[str]


def has_threshold(result: Figures | CurveFigures) -> TypeGuard[Figures]:
    return "threshold" in result


def get_trials(result: Figures) -> dict[str, Figures]:
    """Return the result of each seed and fold in `result`, keyed by a name such as "seed 1, fold 2"."""
    if "seeds" in result:
        return {
            ", ".join(filter(None, [f"seed {child['seed']}", name])): trial
            for child in result["seeds"]
            for name, trial in get_trials(child).items()
        }
    return {f"fold {child['fold']}": child for child in result["folds"]} if "folds" in result else {"": result}
