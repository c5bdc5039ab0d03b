import itertools
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from padtf.augment import recapture
from padtf.errors import ConfigurationError
from padtf.evaluation.scores import Scores
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.recipes import configure_recipe, open_photos
from padtf.records.loader import Loader
from padtf.records.subset import Subset
from padtf.simulate.frames import simulate_frame

RECIPE = configure_recipe("patch-shuffle", open_photos=True, stitch="none", batch=8)


def create_photo_loader(records):
    entries = [entry for entry in records.entries if entry.sample.split == "dev"]
    return open_photos.PhotoLoader([Subset(records, entries)], [Subset(records, entries[:3])])


def test_simulate_capture_is_seeded_and_recapture_changes_face_more():
    face = simulate_frame("live", 0, (224, 224))

    def simulate_faces(is_recaptured):
        rngs = map(np.random.default_rng, range(20))
        return np.stack([recapture.simulate_capture(face, rng, recapture=is_recaptured) for rng in rngs])

    bona_fide, attacks = simulate_faces(False), simulate_faces(True)
    assert attacks.shape[1:] == face.shape and attacks.dtype == np.uint8
    assert np.array_equal(attacks, simulate_faces(True))
    assert np.abs(attacks - face.astype(int)).mean() > np.abs(bona_fide - face.astype(int)).mean() > 1


def test_only_photos_with_attack_label_are_recaptured(records, monkeypatch):
    monkeypatch.setattr(open_photos, "CAMERA_PROBABILITY", 1)
    monkeypatch.setattr(open_photos, "simulate_capture", lambda face, _, recapture: np.full_like(face, 200 * recapture))
    for inputs, targets in RECIPE.batches(create_photo_loader(records), 0).take(2).as_numpy_iterator():
        rows = zip(targets["binary"].tolist(), inputs["face"].any((1, 2, 3)).tolist(), strict=True)
        assert Counter(rows) == {(1, False): 4, (0, False): 2, (0, True): 2}


def test_resumed_batches_equal_uninterrupted_ones(records):
    loader = create_photo_loader(records)
    uninterrupted, resumed = (
        next(itertools.islice(RECIPE.batches(loader, 0, start).as_numpy_iterator(), 1 - start, None))[0]["face"]
        for start in (0, 1)
    )
    assert np.array_equal(uninterrupted, resumed)
    assert len(loader) == len(Loader(loader.subsets[:1])) + 6


def test_threshold_is_one_half_unless_dev_attacks_exceed_it():
    def select_threshold(recipe, attack_score):
        return recipe.select_dev_threshold(Scores.from_columns([0.99, attack_score], ["", "screen"]))

    assert select_threshold(RECIPE, 0.4)[0] == 0.5
    assert 0.7 < select_threshold(RECIPE, 0.7)[0] < 0.71
    assert select_threshold(replace(RECIPE, threshold="eer"), 0.4) is None


@pytest.mark.slow
def test_train_uses_unlabelled_photos_only_with_option(records):
    Path("photos").mkdir()
    for seed in range(2):
        cv2.imwrite(f"photos/{seed}.jpg", simulate_frame("live", 1000 + seed)[..., ::-1])
    prepare("folder", "photos", unlabelled=True)
    Path("records/sim").symlink_to(records.directory)
    options = {"backbone": "mobilenet-short", "steps": 1, "batch": 4}
    with pytest.raises(ConfigurationError, match="photos has no labels"):
        train(["sim", "photos"], **options)
    for name in ("sim", "photos"):
        with pytest.raises(ConfigurationError, match="needs a labelled dataset, and photos"):
            train(name, open_photos=True, **options)
    (run,) = train(["sim", "photos"], open_photos=True, **options)
    assert "2 unlabelled frames were taken as bona fide, and attacks were simulated from them." in run.result["notes"]
    assert run.result["own_threshold"] and run.result["thresholds"]["video"] >= 0.5
