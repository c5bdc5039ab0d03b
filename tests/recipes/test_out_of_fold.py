import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.recipes import load_model
from padtf.recipes.base import score_frames
from padtf.recipes.svm.classifier import compute_decision_values, fit_svm
from padtf.recipes.svm.out_of_fold import compute_out_of_fold_scores, is_dev_from_official_train
from padtf.records.loader import Loader
from padtf.records.subset import Subset
from tests.helpers import save_face


def prepare_nuaa(subject_count):
    kinds = {"Client": "live", "Imposter": "print"}
    for seed, (kind, subject, session) in enumerate(itertools.product(kinds, range(subject_count), (1, 2))):
        save_face(f"db/{kind}Raw/000{subject}/000{subject}_00_00_0{session}_0.jpg", kinds[kind], seed, (320, 240))
    return prepare("nuaa", "db")


@pytest.mark.parametrize(
    ("readers", "expected"),
    [("nuaa", True), ("nuaa casia_fasd", True), ("nuaa folder", False), ("oulu_npu", False), ("replay_mobile", False)],
)
def test_is_dev_from_official_train_requires_benchmark_without_dev(readers, expected):
    records = [SimpleNamespace(settings=SimpleNamespace(reader=reader)) for reader in readers.split()]
    assert is_dev_from_official_train(SimpleNamespace(subsets=[Subset(dataset, []) for dataset in records])) == expected


def test_fit_svm_excludes_held_out_groups_from_fold_support_vectors():
    """Each group is a separate cluster, so its label cannot be predicted from other groups."""
    groups = np.arange(80) % 8
    features = np.float32(np.eye(8)[groups] + np.random.default_rng(0).normal(0, 0.01, (80, 8)))
    svm = fit_svm(features, groups % 2 == 0, groups.astype(str))
    assert len(svm.folds) == 4
    for training_groups, weights in svm.folds:
        is_in_training = np.isin(groups.astype(str), list(training_groups))
        assert set((weights["vectors"] * weights["spread"] + weights["centre"]).argmax(1)) == set(
            groups[is_in_training]
        )
        assert (
            np.abs(compute_decision_values(features, weights))[~is_in_training].max()
            < np.abs(compute_decision_values(features, weights))[is_in_training].min()
        )


@pytest.mark.slow
def test_train_on_nuaa_uses_both_splits_and_stores_out_of_fold_scores(caplog):
    caplog.set_level("INFO", "padtf")
    records = prepare_nuaa(4)
    (run,) = train("nuaa", recipe="spmt", texture="lbp")
    assert "support vectors from 16 frames" in caplog.text
    assert run.result["trained_on_dev"]
    assert "4 folds" in run.result["threshold_from"]
    dev = Loader([Subset(records, [entry for entry in records.entries if entry.sample.path in run.dev.path.values])])
    in_sample_scores, sign = score_frames(load_model(run), dev), np.where(run.dev.is_attack, -1, 1)
    assert (sign * run.dev.score).mean() < (sign * in_sample_scores).mean() - 0.01

    def make_constant_model(score):
        return SimpleNamespace(views=(), batch=1, score=lambda batch: {"score": [score]})

    dev = Loader([Subset(records, records.entries[::2])])
    models = [({"0000", "0002"}, make_constant_model(0.25)), ({"0001"}, make_constant_model(0.5))]
    assert compute_out_of_fold_scores(models, dev).tolist() == [0.5, 0.25] * 4
    assert compute_out_of_fold_scores(models[:1], dev) is None


@pytest.mark.slow
def test_train_with_one_subject_excludes_dev():
    prepare_nuaa(1)
    (run,) = train("nuaa", recipe="spmt", texture="lbp")
    assert ("trained_on_dev" in run.result, len(run.load_weights()["texture/vectors"])) == (False, 2)
