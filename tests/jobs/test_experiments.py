"""Seeds, several evaluations, `cross` and `reproduce`, with a stub recipe that needs no training."""

import csv
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score

import padtf
from padtf.backbones.download import download_checkpoint
from padtf.datasets import DATASETS
from padtf.datasets.base import UNLABELLED, Dataset, Protocol
from padtf.evaluation.metrics import compute_metrics
from padtf.evaluation.score_files import read_scores
from padtf.files.download import DownloadError
from padtf.jobs import reproduce
from padtf.jobs.compare import compare
from padtf.jobs.evaluate import evaluate
from padtf.jobs.prepare import prepare
from padtf.jobs.reproduce import STEREO_PAIRS_READER
from padtf.recipes import RECIPES, configure_recipe
from padtf.recipes.base import Fitted, Shipping
from padtf.recipes.settings import serialize_settings
from padtf.records.dataset import Records
from padtf.records.loader import Loader
from padtf.records.subset import Subset
from padtf.runs.migrations import migrate_recipe_settings
from padtf.runs.run import SEEN_FORMAT, Run
from tests.docs.inputs import prepare_datasets
from tests.evaluation.full_disk import simulate_full_disk
from tests.evaluation.html_text import extract_page_text
from tests.evaluation.test_ocim import compute_reference_hter
from tests.helpers import save_face

pytestmark = pytest.mark.slow  # every test needs `prepared_records`

DATASET_NAMES = ("a", "b", "c<i>")
RESULT_KEYS = {"unit", "threshold", "dev", "test", "operating_points", "threshold_on_test", "fold", "about", "notes"}
RESULT_KEYS |= {"simulated", "published", "folder", "setup"}


@dataclass(frozen=True)
class MeanColorRecipe:
    """Scores a face by projecting its mean color on a random direction that depends on the seed."""

    name: str = "tint"
    gain: float = 1.0
    views: ClassVar = ("face",)
    stereo: ClassVar = False
    shipping: ClassVar = Shipping()
    run_directories: ClassVar = []
    max_fit_count: ClassVar = 1000  # `fit` raises KeyboardInterrupt after this many calls

    def fit(self, training):
        if len(self.run_directories) >= self.max_fit_count:
            raise KeyboardInterrupt
        self.run_directories.append(training.folder)
        direction = np.random.default_rng(training.seed).normal(0, self.gain, 3).astype(np.float32)
        return Fitted({"direction": direction}, {})

    def load(self, weights, geometry):
        class Model:
            batch, views = 32, self.views

            def score(self, batch):
                color = np.mean(batch["face"], axis=(1, 2)) / 255
                return {"score": tf.sigmoid((color - color.mean(1, keepdims=True)) @ weights["direction"])}

        return Model()


@pytest.fixture(scope="module")
def prepared_records(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sets")
    for number, name in enumerate(DATASET_NAMES):
        for seed, split in enumerate(["train", "dev", *["test"] * 4], 6 * number):
            for kind, label in {"live": "real", "print": "fake"}.items():
                save_face(directory / name / split / label / f"{seed}.png", kind, seed)
        prepare("folder", directory / name, records=directory / "records")
    return directory / "records"


@pytest.fixture(autouse=True)
def project(temporary_working_directory, prepared_records, monkeypatch):
    monkeypatch.setattr("padtf.reporting.plots.plot_curves", lambda *_: "")  # slow, and covered by tests/evaluation
    monkeypatch.setattr("padtf.reporting.plots.plot_det_curves", lambda *_: "")
    monkeypatch.setattr("padtf.evaluation.bootstrap.RESAMPLE_COUNT", 20)
    shutil.copytree(prepared_records, "records")
    RECIPES.add("tint", MeanColorRecipe())
    MeanColorRecipe.run_directories.clear()
    yield
    RECIPES._added.clear()
    DATASETS._added.clear()


def run_until_interrupt(cli, monkeypatch, command, completed_count):
    with monkeypatch.context() as patch:
        patch.setattr(MeanColorRecipe, "max_fit_count", completed_count)
        cli(*command, status=130)


def test_train_seeds_resumes_and_evaluate_reports_mean_and_std(cli, monkeypatch):
    train = ("train", "--dataset", "a", "--recipe", "tint", "--seed", 0, "--seed", 10)
    directory = "runs/a-tint-seeds-001"
    assert "no setting" in cli.fails(*train, "--steps", 1)
    assert "duplicate values" in cli.fails(*train, "--seed", 0)
    run_until_interrupt(cli, monkeypatch, train, completed_count=1)
    assert "has not finished" in cli.fails("evaluate", "--dataset", "a", "--model", directory)
    assert cli(*train).out.split() == [f"{directory}/seed-0", f"{directory}/seed-10"]
    cli(*train, "--seed", 2, "--out", directory)
    assert MeanColorRecipe.run_directories == [f"{directory}/seed-{seed}" for seed in (0, 10, 2)]
    assert "other settings" in cli.fails(*train, "--set", "gain=2", "--out", directory)

    result = json.loads(cli("evaluate", "--dataset", "a", "--json").out)
    assert (result["folder"], result["threshold"]) == (f"{directory}/evaluations/a-default", None)
    single_seed = evaluate("a", model=f"{directory}/seed-2")
    assert (single_seed.keys(), single_seed["test"]) == (RESULT_KEYS, result["seeds"][1]["test"])
    tests = [read_scores(Path(result["folder"], f"seed-{seed}/scores-test.csv")) for seed in (0, 2, 10)]
    aucs = [compute_metrics(scores, 0)["auc"] for scores in tests]
    assert (result["test"]["auc"], result["std"]["test"]["auc"]) == pytest.approx((np.mean(aucs), np.std(aucs, ddof=1)))
    assert np.ptp(aucs) > 0
    assert "Per sample: mean ± deviation over 3 seeds" in extract_page_text(Path(result["folder"], "report.html"))
    comparison = json.loads(cli("compare", directory, single_seed["folder"], "--json").out)
    difference = comparison["differences"][0]["paired"]["figures"]["auc"]["difference"]
    assert (comparison["systems"][0]["trials"], difference) == (3, pytest.approx(np.mean(aucs) - aucs[1]))

    cli(*train[:5], "--seed", 5, "--set", "gain=2", "--out", f"{directory}/seed-5")
    assert "differ in recipe, data or folds" in cli.fails("evaluate", "--dataset", "a", "--model", directory)


@pytest.mark.parametrize("command", [("train", "--seed", 0, "--seed", 1), ("cross", "--dataset", "b")])
def test_resumed_experiment_keeps_its_settings_after_defaults_change(cli, monkeypatch, command):
    command = (*command, "--dataset", "a", "--recipe", "tint")
    run_until_interrupt(cli, monkeypatch, command, completed_count=1)
    RECIPES._added.clear()
    RECIPES.add("tint", MeanColorRecipe(gain=2.0))
    cli(*command)
    assert [Run(Path(path)).settings["recipe"]["gain"] for path in MeanColorRecipe.run_directories] == [1, 1]


def test_evaluate_averages_folds_within_each_seed(cli, monkeypatch, prepared_records):
    halves = Protocol(
        ({}, {}), lambda sample, fold: sample.split != "test" or int(Path(sample.path).stem) % 2 != fold - 1
    )
    DATASETS.add("halves", Dataset(DATASETS["folder"].scan, {"two": halves}))
    prepare("halves", prepared_records.parent / "a")
    train = ("train", "--dataset", "halves", "--recipe", "tint", "--seed", 0, "--seed", 1)
    run_until_interrupt(cli, monkeypatch, train, completed_count=3)
    assert len(cli(*train).out.split()) == len(MeanColorRecipe.run_directories) == 4
    result, single_seed = evaluate("halves"), evaluate("halves", model="runs/halves-tint-seeds-001/seed-1")
    assert single_seed["folder"] == "runs/halves-tint-seeds-001/seed-1/evaluations/halves-two"
    assert result["seeds"][1]["test"] == single_seed["test"]
    aucs = np.array([[fold["test"]["auc"] for fold in seed["folds"]] for seed in result["seeds"]])
    assert result["std"]["test"]["auc"] == pytest.approx(aucs.mean(1).std(ddof=1))
    assert "Curves, per sample, seed 1, fold 2" in extract_page_text(Path(result["folder"], "report.html"))
    row = compare([result["folder"], single_seed["folder"]])["systems"][0]
    assert (row["trials"], row["test"]["auc"]) == (4, pytest.approx(aucs.mean()))


def test_evaluate_scores_each_model_on_each_dataset(cli):
    for seed, out in enumerate(("x/run", "y/run")):
        cli("train", "--dataset", "a", "--recipe", "tint", "--seed", seed, "--out", out)
    command = ("evaluate", "--model", "x/run", "--model", "y/run", "--dataset", "a", "--dataset")
    assert "no records of 'gone'" in cli.fails(*command, "gone")
    assert not Path("runs").exists()
    evaluations = json.loads(cli(*command, "b", "--json").out)["evaluations"]
    cross_dataset_note = "The thresholds and the dev figures are from a, and test is b."
    assert [evaluation["setup"]["cross_dataset_note"] for evaluation in evaluations] == [None, cross_dataset_note] * 2
    assert cross_dataset_note in evaluations[1]["notes"]
    assert cross_dataset_note not in Path("runs/evaluations/several-001/report.html").read_text("utf-8")
    names = [(evaluation["about"]["Model"], evaluation["about"]["Tested on"]) for evaluation in evaluations]
    assert names == [(f"run {model}/run", dataset) for model in "xy" for dataset in "ab"]
    assert evaluations[3]["test"] == evaluate("b", model="y/run")["test"]
    assert "run y/run on b" in extract_page_text("runs/evaluations/several-001/report.html")
    assert (
        "one was tested on a and the other on b"
        in cli("compare", evaluations[0]["folder"], evaluations[1]["folder"]).out
    )


def test_cross_holds_out_each_dataset_and_resumes(cli, monkeypatch, prepared_records):
    command = ("cross", "--recipe", "tint", *(f"--dataset={name}" for name in DATASET_NAMES))
    assert "at least twice" in cli.fails(*command[:4], "--dataset", "a")
    run_until_interrupt(cli, monkeypatch, command, completed_count=2)
    result = json.loads(cli(*command, "--json").out)
    assert MeanColorRecipe.run_directories == [f"runs/cross-tint-001/without-{name}/seed-0" for name in DATASET_NAMES]
    for name, evaluation in zip(DATASET_NAMES, result["evaluations"], strict=True):
        others = " + ".join(other for other in DATASET_NAMES if other != name)
        datasets = [evaluation["about"][key] for key in ("Tested on", "Trained and tuned on", "Dev from")]
        assert datasets == [name, others, others]
        assert evaluation["test"]["counts"] == {"bona_fide": 4, "attack": 4, "failed": 0}
    assert result["mean"]["hter"] == pytest.approx(
        np.mean([evaluation["test"]["hter"] for evaluation in result["evaluations"]])
    )
    assert {"c<i>", "b + c<i>", "mean"} <= set(extract_page_text("runs/cross-tint-001/report.html"))

    shutil.copytree(prepared_records.parent / "a", "a")
    shutil.rmtree("records/a")
    save_face("a/train/real/new.png", "live", 99)
    prepare("folder", "a")
    assert "other settings or data" in cli.fails(*command, "--out", "runs/cross-tint-001")
    assert "was trained on b" in cli.fails("cross", *command[3:], "--init", MeanColorRecipe.run_directories[0])


def count_files_by_split(run_directory):
    """Return the number of train and dev files of each dataset of a run, in the order of its dataset indices."""
    return [
        (dataset["name"], *(sum(dataset["counts"][split].values()) for split in ("train", "dev")))
        for dataset in Run(Path(run_directory)).settings["datasets"]
    ]


def test_cross_ocim_uses_whole_datasets_and_matches_reference_metrics(cli):
    readers = {"M": "msu_mfsd", "C": "casia_fasd", "I": "replay_attack", "O": "oulu_npu"}
    command = ("cross", "--protocol", "OCIM", "--recipe", "tint")
    assert "no records of 'msu_mfsd'" in cli.fails(*command)
    assert "no protocol '4'" in cli.fails("cross", "--protocol", 4)
    prepare_datasets(*readers.values())
    assert "as --train-only" in cli.fails(*command, *(f"--dataset={name}" for name in (*readers.values(), "a")))
    result = json.loads(cli(*command, "--train-only", "a", "--json").out)

    # `a` has 4 files outside its test split. The benchmarks have 6, 6, 6 and 20, of which 0, 0, 2 and 4 are dev.
    counts = [("msu_mfsd", 6, 0), ("casia_fasd", 6, 0), ("replay_attack", 4, 2), ("oulu_npu", 16, 4), ("a", 4, 0)]
    for index, (letter, name) in enumerate(readers.items()):
        evaluation, sources = result["evaluations"][index], counts[:index] + counts[index + 1 :]
        assert count_files_by_split(f"runs/ocim-tint-001/without-{name}/seed-0") == sources
        assert evaluation["setup"]["dev_datasets"] == [source for source, _, dev_count in sources if dev_count]
        rows = list(csv.DictReader(Path(evaluation["folder"], "scores-test.csv").read_text().splitlines()))
        assert len(rows) == sum(counts[index][1:])
        is_bona_fide, values = np.array([row["is_bonafide"] == "True" for row in rows]), [row["score"] for row in rows]
        values, is_dev = np.array(values, float), np.array([row["test_label"][:3].lower() == "dev" for row in rows])
        expected = [
            (
                compute_reference_hter(is_bona_fide[mask], values[mask], threshold),
                roc_auc_score(is_bona_fide[mask], values[mask]),
            )
            for mask, threshold in ((slice(None), evaluation["threshold"]), (slice(None), None), (~is_dev, None))
        ]
        actual = [[row["targets"][letter][key]["mean"] for key in ("hter", "auc")] for row in result["ocim"]]
        np.testing.assert_allclose(actual, expected)
    page_text = extract_page_text("runs/ocim-tint-001/report.html")
    assert page_text[page_text.index("SSDG-R") :].count("7.38") == 1
    assert "M 3 + 3, C 3 + 3, I 3 + 3, O 10 + 10" in page_text

    train = ("train", "--recipe", "tint", "--protocol", "ocim", "--dataset", "msu_mfsd")
    assert "leaves no dev split" in cli.fails(*train, "--dataset", "casia_fasd")
    cli(*train, "--dataset", "replay_attack", "--out", "limited")
    assert evaluate("oulu_npu", protocol="ocim", model="limited")["test"]["counts"]["attack"] == 10
    assert "trained or tuned on test files" in cli.fails("evaluate", "--dataset", "msu_mfsd", "--model", "limited")


def test_train_only_dataset_is_never_in_dev_or_held_out(cli):
    for seed in range(70, 73):
        save_face(f"selfies/real/{seed}.png", "live", seed)
    prepare("folder", "selfies")
    command = ("cross", "--recipe", "tint", "--dataset", "selfies", "--dataset", "a", "--dataset", "b")
    result = json.loads(cli(*command, "--train-only", "c<i>", "--json").out)
    assert [evaluation["setup"]["test_dataset"] for evaluation in result["evaluations"]] == ["a", "b"]
    run_directory = MeanColorRecipe.run_directories[0]
    assert count_files_by_split(run_directory) == [("b", 2, 2), ("selfies", 3, 0), ("c<i>", 4, 0)]
    assert [path.split("/")[0] for path in Run(Path(run_directory)).dev.path.to_list()] == ["dev"] * 2
    assert evaluate("c<i>", model=run_directory)["test"]["counts"] == {"bona_fide": 4, "attack": 4, "failed": 0}
    assert "leaves no dev split" in cli.fails("train", "--recipe", "tint", "--dataset", "a", "--train-only", "a")


def test_loader_returns_dataset_index_of_each_frame():
    first, second = Records.find("a", None), Records.find("b", None)
    loader = Loader([Subset(first, first.entries[:3]), Subset(first, []), Subset(second, second.entries[:2])])
    assert loader.dataset_names == ["a", "a", "b"]
    assert next(loader.batches(("face",)))["dataset_index"].numpy().tolist() == [0, 0, 0, 2, 2]


def test_cross_rejects_overlapping_datasets_and_evaluate_reports_overlap(cli, prepared_records):
    for label, kind in {"real": "live", "fake": "print"}.items():
        shutil.copytree(prepared_records.parent / "a" / "train" / label, f"overlap/{label}")
        for seed in range(50, 53):
            save_face(f"overlap/{label}/{seed}.png", kind, seed)
    prepare("folder", "overlap")
    error = cli.fails("cross", "--recipe", "tint", "--dataset", "overlap", "--dataset", "a")
    assert "2 of 8 files of overlap are also in a" in error
    assert not MeanColorRecipe.run_directories

    cli("train", "--dataset", "a", "--recipe", "tint", "--out", "run")
    assert "Only 6 of 8 files of overlap are tested" in " ".join(evaluate("overlap", model="run")["notes"])
    error = cli.fails("cross", "--init", "run", "--dataset", "overlap", "--dataset", "b")
    assert "2 of 8 files of overlap are also in the training data of run" in error


@pytest.mark.parametrize(
    ("command", "failing_name"),
    [
        ("evaluate --model seeds --dataset a", "figures.json"),
        ("evaluate --model seeds/seed-0 --dataset a --dataset b", "overview.json"),
        ("cross --recipe tint --dataset a --dataset b", "run.json"),
    ],
)
def test_evaluate_and_cross_can_be_rerun_after_full_disk(cli, command, failing_name):
    if "seeds" in command:
        cli("train", "--dataset", "a", "--recipe", "tint", "--seed", 0, "--seed", 1, "--out", "seeds")
    with simulate_full_disk(failing_name):
        assert "No space left" in cli.fails(*command.split(), "--out", "result")
    cli(*command.split(), "--out", "result")
    assert Path("result/report.html").exists()


@pytest.mark.parametrize("failing_name", [".gitignore", ".json"])
def test_prepare_and_train_can_be_rerun_after_full_disk(cli, prepared_records, failing_name):
    for command in (
        ("prepare", "--dataset", "folder", "--root", prepared_records.parent / "a", "--name", "copy"),
        ("train", "--dataset", "copy", "--recipe", "tint", "--out", "run"),
    ):
        with simulate_full_disk(failing_name):
            assert "No space left" in cli.fails(*command)
        cli(*command)
    assert [Path(name, ".gitignore").read_text() for name in ("records/copy", "run")] == ["*\n"] * 2


def test_reproduce_prints_published_and_reproduced_rows(cli, monkeypatch):
    for session in (1, 2, 3):
        for index, (kind, directory) in enumerate([("live", "Client")] * 3 + [("print", "Imposter")] * 2):
            subject, seed = f"000{index + 1}", 10 * session + index
            save_face(f"nuaa/{directory}Raw/{subject}/{subject}_00_00_0{session}_{index}.jpg", kind, seed)
    prepare("nuaa", "nuaa")
    nuaa, pairs = reproduce.PAPERS["binocular"]
    monkeypatch.setitem(reproduce.PAPERS, "binocular", [nuaa._replace(methods={"SPMT": {"recipe": "tint"}}), pairs])
    assert "no table for a" in cli.fails("reproduce", "binocular", "--dataset", "nuaa", "--dataset", "a")
    text = cli("reproduce", "binocular", "--dataset", "nuaa").out
    overview = json.loads(Path("runs/paper-binocular-001/overview.json").read_text())
    assert (overview["format"], overview["version"]) == ("padtf-overview", 1)
    (evaluation,) = overview["evaluations"]
    test = read_scores(Path(evaluation["folder"], "scores-test.csv"))
    expected = (
        evaluation["test"]["eer"],
        evaluation["test"]["auc"],
        np.mean((test.score >= evaluation["threshold"]) != test.is_attack),
    )
    rows = [line.split() for line in text.splitlines()]
    assert ["SPMT,", "here", *(f"{100 * value:.2f}" for value in expected)] in rows
    assert ["SPMT,", "published", "2.0", "99.5", "97.9"] in rows
    assert "Not run." in text
    assert "have no backbone" in cli.fails("reproduce", "binocular", "--dataset", "nuaa", "--backbone", "mobilenet")


@dataclass(frozen=True)
class BackboneRecipe(MeanColorRecipe):
    name: str = "trunk"
    backbone: str = "densenet121"


@pytest.fixture
def patches_command(monkeypatch, prepared_records):
    """The command for a paper with one table, that of OULU-NPU's protocol 1, on the dataset `a`."""
    published = reproduce.PAPERS["patches"][1].published
    monkeypatch.setattr(reproduce, "get_published_results", lambda *_: published)
    experiment = reproduce.PaperExperiment("folder", None, {"Shuffled patches": {"recipe": "trunk"}})
    monkeypatch.setitem(reproduce.PAPERS, "patches", [experiment])
    RECIPES.add("trunk", BackboneRecipe())
    return ("reproduce", "patches", "--dataset", "a")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((), "densenet161"),
        (("--backbone", "densenet121"), "densenet121"),
        (("--set", "backbone=mobilenet"), "mobilenet"),
    ],
)
def test_reproduce_trains_and_names_backbone(cli, patches_command, options, expected):
    text = cli(*patches_command, *options, "--out", "paper").out
    assert Run(Path(*MeanColorRecipe.run_directories)).settings["recipe"]["backbone"] == expected
    labels = [f"Shuffled patches, here, {expected}{suffix}" for suffix in ("", ", per frame, threshold set on test")]
    assert set(labels) <= set(extract_page_text("paper/report.html"))
    assert (f"Changed settings: backbone={expected}\n" in text) == bool(options)
    # With the recipe's own backbone, the stored options equal those of 0.4.0, whose jobs therefore resume.
    (model,) = json.loads(Path("paper/experiment.json").read_text())["models"].values()
    assert ("backbone" in model["options"]) == (not options)


@pytest.mark.parametrize(("options", "expected"), [((), 2.0), (("--set", "gain=3"), 3.0)])
def test_reproduce_applies_paper_settings_unless_overridden(cli, monkeypatch, patches_command, options, expected):
    monkeypatch.setitem(reproduce.PAPER_SETTINGS, "trunk", {"gain": 2.0})
    cli(*patches_command, *options)
    assert Run(Path(*MeanColorRecipe.run_directories)).settings["recipe"]["gain"] == expected


def test_reproduce_names_both_options_if_download_is_refused(cli, monkeypatch, patches_command):
    def refuse_download(*_):
        raise DownloadError("the server returned HTTP 403. Check any token, mirror or proxy")

    monkeypatch.setattr("padtf.backbones.download.download_file", refuse_download)
    monkeypatch.setattr(BackboneRecipe, "fit", lambda *_: download_checkpoint("test/uncached"))
    line = cli.fails(*patches_command)
    assert "HTTP 403" in line
    assert line.endswith("with --weights, or select another backbone than densenet161 with --backbone")


def test_evaluate_reports_threshold_origin_of_export_without_dev(exported, monkeypatch):
    model = padtf.load(exported)
    model.info["threshold_from"] = threshold_note = "The threshold follows the <b>teacher</b>."
    model.info["provenance"]["datasets"][0]["counts"] = {"train": {UNLABELLED: 64}, "dev": {}}
    shutil.copytree(exported, "export", ignore=shutil.ignore_patterns("scores-*", "saved_model"))
    Path("export/seen.json").write_text(json.dumps(SEEN_FORMAT.add_header({"digests": {}})))
    monkeypatch.setattr("padtf.jobs.common.scorers.ExportedModel", lambda _: model)
    result = evaluate("a", model="export")
    assert (result.keys(), result["dev"]["eer"], result["about"]["Dev from"]) == (RESULT_KEYS, None, "no dataset")
    assert threshold_note in extract_page_text(Path(result["folder"], "report.html"))


def test_paper_methods_have_published_rows_and_valid_recipes():
    for experiment in (experiment for experiments in reproduce.PAPERS.values() for experiment in experiments):
        assert (experiment.published is reproduce.PUBLISHED_STEREO_RESULTS) == (
            experiment.reader == STEREO_PAIRS_READER
        )
        for method, options in experiment.methods.items():
            assert method in experiment.published["rows"]
            settings = {**reproduce.PAPER_SETTINGS.get(options["recipe"], {}), **options}
            configure_recipe(settings.pop("recipe"), **settings)


@pytest.mark.parametrize("name", ["patch-shuffle", "deeppixbis", "spmt", "stereo"])
def test_paper_settings_equal_migrated_defaults_of_release_0_4(name):
    """Otherwise `reproduce` can neither resume that release's runs, nor add a seed to them."""
    stored = serialize_settings(configure_recipe(name))
    stored = {key: value for key, value in stored.items() if key not in ("open_photos", "threshold", "wide_crop")}
    current = serialize_settings(configure_recipe(name, **reproduce.PAPER_SETTINGS.get(name, {})))
    assert migrate_recipe_settings(stored, 4) == current
