"""Compares the texture methods on a test split, over several codebooks. Usage: texture_accuracy.py RECORDS DATASET

RECORDS is from `padtf prepare`. The SVMs train on the frames that `padtf train` uses, and each frame is measured once.
`spmt` has no random step, so its further rows each train on a random 80% of the frames, which changes its codebook.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from padtf.datasets import select_folds
from padtf.datasets.base import BONA_FIDE
from padtf.evaluation.roc import compute_roc
from padtf.recipes.base import Weights
from padtf.recipes.svm.classifier import compute_decision_values, fit_svm
from padtf.recipes.svm.features import FeatureExtractor
from padtf.recipes.svm.out_of_fold import get_group_key, is_dev_from_official_train, merge_train_and_dev
from padtf.recipes.svm.recipe import SPMT, SvmRecipe
from padtf.records.dataset import Records
from padtf.records.loader import Loader
from padtf.records.splits import select_training_splits

SEEDS = range(4)
ROWS = [  # (texture method, seed, fraction of the training frames)
    ("spmt", 0, 1.0),
    ("lbp", 0, 1.0),
    *(("spmt", seed, 0.8) for seed in SEEDS),
    *(("paper", seed, 1.0) for seed in SEEDS),
]


def measure_frames(loader: Loader) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the LBP maps of both of `spmt`'s crops, the bona fide mask and the cross-validation groups."""
    extractor = SPMT.cues(loader.geometry)["texture"]
    measure = tf.function(lambda batch: extractor.measure(batch, portable=False)[0], autograph=False)
    samples = [entry.sample for subset in loader.subsets for entry, _ in subset.iter_single_face_frames()]
    return (
        np.stack([measure(batch).numpy() for batch in loader.batches(extractor.views, 1)]),
        np.array([sample.label == BONA_FIDE for sample in samples]),
        np.array([get_group_key(sample) for sample in samples]),
    )


def extract_features(extractor: FeatureExtractor, maps: np.ndarray, parameters: Weights) -> np.ndarray:
    frames = tf.data.Dataset.from_tensor_slices(maps).map(lambda frame: extractor.features(frame, parameters)[0])
    return np.concatenate(list(frames.batch(256).as_numpy_iterator()))


def main(records_directory: str, dataset: str) -> None:
    records = Records.find(dataset, Path(records_directory))
    subsets = select_training_splits(records, select_folds(records.settings.reader)[0]).subsets
    train, dev, test = (Loader([subsets[split]]) for split in ("train", "dev", "test"))
    if is_dev_from_official_train(dev):
        train = merge_train_and_dev(train, dev)
    train_maps, is_bona_fide, groups = measure_frames(train)
    test_maps, is_test_bona_fide, _ = measure_frames(test)
    print(f"{len(train_maps)} frames in train, {len(test_maps)} in test. Method, seed, fraction, test EER and AUC in %")
    for method, seed, fraction in ROWS:
        extractor = SvmRecipe("spmt", texture=method).cues(train.geometry)["texture"]
        crops, rng = slice(None if method == "spmt" else 1), np.random.default_rng(seed)
        frames = np.flatnonzero(rng.random(len(groups)) < fraction) if fraction < 1 else np.arange(len(groups))
        parameters, svm_rows = extractor.fit_parameters(train_maps[frames, crops], is_bona_fide[frames], rng)
        rows = frames[svm_rows]
        features = extract_features(extractor, train_maps[rows, crops], parameters)
        svm = fit_svm(features, is_bona_fide[rows], groups[rows])
        test_features = extract_features(extractor, test_maps[:, crops], parameters)
        scores = compute_decision_values(tf.constant(test_features), svm.weights).numpy()
        curve = compute_roc(scores[~is_test_bona_fide], scores[is_test_bona_fide])
        eer, auc = 100 * curve.compute_eer()[1], 100 * curve.compute_auc()
        print(f"{method:<6}{seed:3}{fraction:5.1f}{eer:8.2f}{auc:8.2f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
