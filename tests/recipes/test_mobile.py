import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, logit

from padtf.errors import DatasetError
from padtf.evaluation.scores import Scores
from padtf.geometry import Geometry
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.recipes import configure_recipe
from padtf.recipes.mobile import teacher
from padtf.recipes.mobile.augmentation import augment_batch
from padtf.recipes.mobile.balanced_loader import BalancedLoader
from padtf.recipes.mobile.teacher import get_teacher_logits
from padtf.recipes.ready_small.network import PooledHeads
from padtf.records.dataset import Records
from padtf.records.subset import Subset
from padtf.runs.ready import open_run
from padtf.simulate import HAGRID_NOTICE
from padtf.simulate.frames import write_simulated_dataset

BOX = (0.4, 0.3, 0.6, 0.7)


def make_batch(labels, box=BOX):
    """Bona fide frames are bright, and recorded attacks are black."""
    scenes = np.ascontiguousarray(
        np.broadcast_to(np.uint8(200 * labels)[:, None, None, None], (len(labels), 224, 224, 3))
    )
    return {"scene": scenes, "scene_box": np.float32([box] * len(labels)), "label": np.float32(labels)}


def test_combine_without_simulation_keeps_each_label_with_its_frame():
    labels = np.random.default_rng(0).permutation(np.arange(16) < 11)
    recipe = configure_recipe("mobile", batch=16, simulate=False)
    inputs, targets = recipe.combine(make_batch(labels), tf.constant([0, 0], tf.int64), Geometry())
    np.testing.assert_array_equal(np.mean(inputs["scene"], (1, 2, 3)) > 90, labels)
    np.testing.assert_array_equal(targets["scene"] > 0.5, labels)
    np.testing.assert_array_equal(targets["logits_weight"], np.tile(labels[:, None], 3))


@pytest.mark.parametrize("bona_fide_count", [8, 13, 16])
def test_augment_batch_balances_classes_with_simulated_attacks(bona_fide_count):
    labels = np.arange(16) < bona_fide_count
    batch = augment_batch(*make_batch(labels).values(), 32, np.random.default_rng(0), simulate=True)
    is_bona_fide = batch.labels > 0
    assert is_bona_fide.sum() == 8 and not (is_bona_fide & ~labels).any()
    assert (batch.head_labels[is_bona_fide] == 1).all() and (batch.head_labels[~is_bona_fide] <= 0).all()
    assert ((batch.head_labels[labels & ~is_bona_fide] == 0).sum(1) == 1).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("box", [[-0.1, -0.2, 1.1, 1.2], [0, 0, 0.05, 0.08], [0.8, 0.7, 1.1, 1.2], [0, 0.2, 1, 0.7]])
def test_augment_batch_accepts_extreme_boxes(box):
    batch = augment_batch(*make_batch(np.ones(16), box).values(), 32, np.random.default_rng(0), simulate=True)
    assert (batch.scenes.shape, batch.scenes.dtype) == ((16, 32, 32, 3), np.uint8)
    assert np.isfinite(batch.boxes).all()


def test_read_in_averages_scene_by_area():
    scene = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    reduced = configure_recipe("mobile").read_in({"scene": tf.constant(scene[None])})["scene"][0]
    np.testing.assert_allclose(
        reduced, cv2.resize(np.float32(scene), (112, 112), interpolation=cv2.INTER_AREA), atol=1e-3
    )


@pytest.mark.parametrize(("frame_width", "recapture_logit"), [(360, 2), (480, 2), (560, 2.5), (640, 3), (853, 3)])
def test_read_out_takes_lowest_head_after_offsets(frame_width, recapture_logit):
    box = tf.constant([[100, 100, 200, 230]], tf.float32) / [frame_width, 480, frame_width, 480]
    cells = np.random.default_rng(0).normal(size=(1, 7, 7, 3)).astype(np.float32)
    recipe = configure_recipe("mobile", head_offsets=(0, 1, 2), landscape_offset=1.0)
    outputs = recipe.read_out({"logits": tf.constant([[3.0, 0.5, 0.0]]), "cells": tf.constant(cells), "box": box})
    logits = {name: logit(value.numpy()).mean() for name, value in outputs.items()}
    expected = {"score": 1.5, "map": 1.5, "cue_instrument": 3, "cue_mask": 1.5, "cue_recapture": recapture_logit}
    assert logits == pytest.approx(expected, abs=1e-3)


def test_pooled_heads_are_linear_in_mean_and_two_gaussian_windows():
    rng = np.random.default_rng(0)
    features, box = rng.random((1, 7, 7, 5), np.float32), np.float32([[0.1, 0.4, 0.4, 0.9]])
    kernel, layer = rng.normal(size=(5, 3, 3)), PooledHeads()
    layer.build(features.shape)
    layer.kernel.assign(kernel.reshape(5, 9))
    y, x = (np.indices((7, 7)) + 0.5) / 7
    squared_distances = ((x - 0.25) / 0.3) ** 2 + ((y - 0.65) / 0.5) ** 2
    windows = [np.exp(-squared_distances / (2 * sigma**2)) for sigma in (np.inf, 0.5, 1.1)]
    means = np.array([np.average(features[0].reshape(-1, 5), 0, window.ravel()) for window in windows])
    np.testing.assert_allclose(layer(features, box)[0][0], np.einsum("wf,fwh->h", means, kernel), atol=1e-4)


def test_default_step_count_depends_on_frame_count():
    steps = [configure_recipe("mobile").plan_schedule(count).steps for count in (50, 2500, 10_000, 490_000)]
    assert steps == [400, 400, 700, 4900]
    assert configure_recipe("mobile", epochs=2).plan_schedule(3200).steps == 200


def test_notice_credits_hagrid_only_if_weights_derive_from_ready_small():
    assert HAGRID_NOTICE in configure_recipe("mobile").shipping.notices
    assert HAGRID_NOTICE not in configure_recipe("mobile", backbone="mobilenet-short").shipping.notices


def test_training_starts_from_ready_small(run):
    initial, final = open_run("ready-small").load_weights(), run.load_weights()
    frozen_name = "scene_trunk/blocks.0.0.conv_dw/kernel"
    np.testing.assert_array_equal(final[frozen_name], initial[frozen_name])
    assert 0.9 < np.corrcoef(final["heads/kernel"].ravel(), initial["heads/kernel"].ravel())[0, 1] < 1


@pytest.mark.parametrize(
    ("attacks", "expected"),
    [
        ([-6] * 20, 0.0),
        ([-6] * 17 + [1, 1.5, 2], 2.0),  # attacks that fill the frame, of which one may pass
        (np.linspace(1.005, 3.005, 21), 2.5),  # half of them overlap the bona fide scores
    ],
)
def test_threshold_is_one_half_unless_dev_attacks_exceed_it(attacks, expected):
    dev = Scores.from_columns(expit([*attacks, *np.linspace(2, 4, 21)]), ["print"] * len(attacks) + [""] * 21)
    threshold, _ = configure_recipe("mobile").select_dev_threshold(dev)
    assert logit(threshold) == pytest.approx(expected, abs=0.06)


def test_get_teacher_logits_computes_each_frame_once_across_interruptions(records, monkeypatch):
    copied_records = Records(Path(shutil.copytree(records.directory, "sim")))
    entries = [entry for entry, _ in Subset(copied_records, copied_records.entries).iter_single_face_frames()]

    def run_teacher(entries, interrupted_after=None):
        computed = []

        def compute_mean_pixels(loader):
            for batch in loader.batches(["scene"], 1):
                if len(computed) == interrupted_after:
                    raise KeyboardInterrupt
                computed.append(float(np.mean(batch["scene"])))
                yield computed[-1]

        monkeypatch.setattr(teacher, "_compute_logits", compute_mean_pixels)
        return get_teacher_logits(Subset(copied_records, entries), 12), len(computed)

    with pytest.raises(KeyboardInterrupt):
        run_teacher(entries, 5)
    logits, computed_count = run_teacher(entries)
    assert (len(set(logits.values())), computed_count) == (12, 7)
    min(Path("sim/teacher").iterdir()).write_bytes(b"corrupt")
    assert run_teacher(entries[::-1]) == ({len(entries) - 1 - index: value for index, value in logits.items()}, 1)


@pytest.fixture(scope="module")
def unlabelled_records(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kiosk")
    write_simulated_dataset(directory / "frames", {"train": 3})
    return prepare("folder", directory / "frames", name="kiosk", records=directory, unlabelled=True)


def test_balanced_loader_samples_only_confident_pseudo_labels(unlabelled_records, records):
    teacher_logits = {0: 4.0, 1: 0.5, 2: -0.5, 3: -4.0, 4: 2.0}
    labelled = Subset(records, records.entries)
    loader = BalancedLoader(
        [Subset(unlabelled_records, unlabelled_records.entries), labelled],
        [teacher_logits, {}],
    )
    sampled_indices = np.array(list(loader.build_order(0).take(3200).as_numpy_iterator()))
    assert set(sampled_indices[sampled_indices < 12]) == {0, 3, 4}
    assert [float(loader.read(tf.constant(index), ())["label"]) for index in (0, 3, 4)] == [1, 0, 1]
    assert np.mean(sampled_indices == 3) == pytest.approx(
        0.5 / 31, abs=0.003
    )  # one frame of a class counts for a thirtieth
    assert np.abs(loader.labels[sampled_indices].reshape(-1, 32).sum(1) - 16).max() <= 2


def test_balanced_loader_weights_long_and_short_videos_equally(records):
    entries = [entry for entry in records.entries if not entry.sample.species][:2]
    weights = BalancedLoader(
        [Subset(records, [replace(entries[0], frames=entries[0].frames * 9), entries[1]])]
    ).sampling_weights
    assert weights[:9].sum() == pytest.approx(weights[9])


def test_teacher_logits_match_ready_model(unlabelled_records, ready):
    logits = get_teacher_logits(Subset(unlabelled_records, unlabelled_records.entries), 2)
    root, entries = unlabelled_records.settings.root, unlabelled_records.entries
    results = [ready.predict(Path(root, entries[index].sample.path)) for index in logits]
    expected = [logit(result.score) - logit(result.threshold) for result in results]
    assert list(logits.values()) == pytest.approx(expected, abs=0.5)


def test_train_without_bona_fide_pseudo_labels_fails(unlabelled_records, monkeypatch):
    monkeypatch.setattr("padtf.recipes.mobile.recipe.get_teacher_logits", lambda *_, **__: {0: 0.5, 1: -3.0})
    with pytest.raises(DatasetError, match="no bona fide pseudo-labels"):
        train("kiosk", records=unlabelled_records.directory, recipe="mobile")


@pytest.mark.slow
def test_train_without_labels_keeps_default_threshold(unlabelled_records, monkeypatch):
    monkeypatch.setattr("padtf.recipes.mobile.recipe.get_teacher_logits", lambda *_, **__: dict.fromkeys(range(6), 3.0))
    (run,) = train("kiosk", records=unlabelled_records.directory, recipe="mobile", steps=3, batch=8)
    assert "no labels" in run.result["threshold_from"]
    assert run.result["thresholds"]["frame"] == 0.5
