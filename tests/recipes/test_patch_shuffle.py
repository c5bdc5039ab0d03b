import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score

from padtf.augment.photometric import adjust_saturation, randomize_color_grade
from padtf.errors import ConfigurationError, DataWarning
from padtf.evaluation.scores import Scores
from padtf.evaluation.thresholds import select_midpoint_threshold
from padtf.jobs.reproduce import PAPERS
from padtf.jobs.train import train
from padtf.recipes import configure_recipe, patch_shuffle
from padtf.records.label_leakage import detect_color_leakage
from padtf.records.loader import Loader
from padtf.records.subset import Subset
from padtf.runs.run import Run
from padtf.simulate.frames import simulate_frame
from tests.helpers import LEGACY_FIXTURES

IS_BONA_FIDE = np.arange(200) < 100


def make_faces(transform):
    """Return copies of one face, with `transform` applied to the attacks."""
    face = simulate_frame("live", 0, (64, 64))
    return np.stack([face if is_bona_fide else transform(face) for is_bona_fide in IS_BONA_FIDE])


def fade_colors(face):
    return adjust_saturation(face, 0.2) // 2 + 110


@pytest.mark.parametrize(
    ("statistic", "transform"),
    [
        ("brightness", lambda face: face // 2),
        ("contrast", lambda face: np.uint8(face - face.mean(2, keepdims=True) * 0.2 + face.mean() * 0.2)),
        ("saturation", lambda face: adjust_saturation(face, 0.5)),
    ],
)
def test_detect_color_leakage_names_predictive_statistic(statistic, transform):
    rng = np.random.default_rng(0)
    faces = np.uint8(make_faces(transform) * rng.uniform(0.9, 1, (200, 1, 1, 1)) + rng.uniform(0, 3, (200, 1, 1, 3)))
    for labels in (IS_BONA_FIDE, ~IS_BONA_FIDE):
        assert f"{statistic} alone predicts" in detect_color_leakage(faces, labels)
    assert detect_color_leakage(faces, rng.permutation(IS_BONA_FIDE)) is None
    assert detect_color_leakage(faces[95:105], IS_BONA_FIDE[95:105]) is None


def test_randomize_color_grade_removes_color_leakage():
    rng, faces = np.random.default_rng(0), make_faces(fade_colors)
    assert detect_color_leakage(faces, IS_BONA_FIDE)
    assert detect_color_leakage(np.stack([randomize_color_grade(face, rng) for face in faces]), IS_BONA_FIDE) is None


def test_randomize_color_grade_makes_brightness_independent_of_class():
    rng = np.random.default_rng(0)
    means = np.array([randomize_color_grade(face, rng).mean() for face in make_faces(lambda face: face // 3)])
    assert roc_auc_score(IS_BONA_FIDE, means) == pytest.approx(0.5, abs=0.1)
    assert means.min() < 70 and means.max() > 170


@pytest.mark.slow
def test_fit_warns_of_leakage_and_validates_on_regraded_dev(records, monkeypatch):
    monkeypatch.setattr(
        patch_shuffle,
        "detect_color_leakage",
        lambda faces, is_bona_fide: f"{is_bona_fide.sum()} of {len(faces)} are bona fide.",
    )
    with pytest.warns(DataWarning) as warnings:
        (run,) = train(
            "sim",
            records=records.directory,
            backbone="mobilenet-short",
            steps=1,
            batch=2,
            regrade=True,
            threshold="midpoint",
        )
    frames = Subset(records, records.entries).iter_single_face_frames()
    note = f"32 of {sum(entry.sample.split == 'train' for entry, _ in frames)} are bona fide."
    assert note in run.result["notes"] and note in [str(warning.message) for warning in warnings]
    attacks, bona_fide = run.dev.split_by_class()
    recorded_loss = -np.log(np.concatenate([1 - attacks, bona_fide])).mean()
    assert run.result["training"]["dev_loss"] != pytest.approx(recorded_loss, abs=1e-3)
    assert run.result["thresholds"] == dict.fromkeys(("frame", "video"), select_midpoint_threshold(run.dev))


def test_threshold_setting_is_validated_and_defaults_to_eer():
    with pytest.raises(ConfigurationError, match="threshold must be one of auto, eer, midpoint"):
        configure_recipe("patch-shuffle", threshold="0.5")
    dev = Scores.from_columns([0.9, 0.2], ["", "screen"])
    assert configure_recipe("patch-shuffle").select_dev_threshold(dev) is None


def test_for_checks_regrades_dev_deterministically(records):
    dev = Loader([Subset(records, records.entries[:4])])
    recorded, first, second, without_regrade = (
        next(frames.batches(["face"]))["face"].numpy()
        for frames in (
            dev,
            *(configure_recipe("patch-shuffle", regrade=regrade).for_checks(dev) for regrade in (True, True, False)),
        )
    )
    assert np.array_equal(first, second) and np.array_equal(recorded, without_regrade)
    assert (first != recorded).any((1, 2, 3)).all()


def test_augment_uses_paper_jitter_for_reproductions_and_legacy_runs():
    frame = {"face": tf.fill((32, 32, 3), np.uint8(100)), "label": 1.0}
    recipes = [
        configure_recipe(options.pop("recipe"), **options)
        for options in map(dict, PAPERS["patches"][0].methods.values())
    ]
    for recipe in [*recipes, configure_recipe(**Run(LEGACY_FIXTURES / "patch-shuffle").settings["recipe"])]:
        faces = np.stack([recipe.augment(frame, tf.constant([n, 0], tf.int64))["face"] for n in range(10)])
        assert 85 <= faces.min() < faces.max() <= 115
