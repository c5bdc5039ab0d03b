"""The tone branch, the loss and the training frames of `ready-small` and `mobile`."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from padtf.recipes.ready_small.network import HeadMixer, compute_loss, get_head_labels
from padtf.recipes.ready_small.simulation import simulate_training_frame
from padtf.recipes.ready_small.tone import ToneStatistics
from padtf.simulate.framing import Photo
from padtf.simulate.simulator import Simulator


def test_tone_statistics_are_means_weighted_by_luminance_and_window():
    scene = np.random.default_rng(0).integers(256, size=(32, 32, 3)).astype(np.float32)
    statistics = np.reshape(ToneStatistics()(scene[None], np.float32([[0.1, 0.4, 0.4, 0.9]])), (2, 9, 4))
    cells = scene.reshape(8, 4, 8, 4, 3).mean((1, 3)) / 255
    luminance, (y, x) = cells @ (0.3, 0.59, 0.11), (np.indices((8, 8)) + 0.5) / 8
    face_window = np.exp(-(((x - 0.25) / 0.3) ** 2 + ((y - 0.65) / 0.5) ** 2) / (2 * 0.4**2))
    expected_shadow = np.average(luminance, weights=np.exp(-100 * luminance))
    expected_saturation = np.average(np.ptp(cells, -1), weights=face_window * np.exp(10 * luminance))
    assert statistics[0, 0, 0] == pytest.approx(5 * (expected_shadow - 0.5), abs=1e-4)
    assert statistics[1, 6, 3] == pytest.approx(15 * (expected_saturation - 0.1), abs=1e-4)


def test_mixed_logits_are_averages_and_remain_mean_of_cells():
    cells = np.random.default_rng(0).normal(size=(2, 7, 7, 3)).astype(np.float32)
    (instrument, mask, recapture), tone = cells.mean((1, 2)).T, np.float32([-3, 1])
    logits, mixed_cells = HeadMixer()(cells.mean((1, 2)), cells, tone[:, None])
    mixed_recapture = (recapture + tone) / 2
    np.testing.assert_allclose(logits, np.c_[(instrument + mixed_recapture) / 2, mask, mixed_recapture], atol=1e-5)
    np.testing.assert_allclose(np.mean(mixed_cells, (1, 2)), logits, atol=1e-5)


def test_loss_balances_classes_and_weights_heads_by_attack_share():
    kinds = ["bona_fide"] * 5 + ["screen", "print", "cutout", "recapture"]
    labels, logits = np.stack([get_head_labels(kind) for kind in kinds]), np.random.default_rng(0).normal(size=(9, 3))

    def compute_head_loss(head):
        is_labelled = labels[:, head] >= 0
        targets, scores = labels[is_labelled, head], expit(logits[is_labelled, head])
        weights = 1 / np.bincount(targets.astype(int))[targets.astype(int)]
        exact, flipped = (log_loss(values, scores, sample_weight=weights) for values in (targets, 1 - targets))
        return 0.98 * exact + 0.02 * flipped

    expected = (3 / 4) ** 0.5 * compute_head_loss(0) + (1 / 4) ** 0.5 * compute_head_loss(2)
    assert float(compute_loss(labels, np.float32(logits))) == pytest.approx(expected, rel=1e-4)


def test_training_frames_share_framing_and_recaptures_have_good_camera():
    simulator = Simulator([Photo(np.full((90, 120, 3), 128, np.uint8), np.array([45.0, 25, 75, 65]))])
    pairs = [
        [simulate_training_frame(simulator, kind, (seed,)) for kind in ("bona_fide", "recapture")] for seed in range(24)
    ]
    assert any("apply_poor_camera" in bona_fide.effects for bona_fide, _ in pairs)
    assert not any("apply_poor_camera" in recapture.effects for _, recapture in pairs)
    face_widths = np.array([[(frame.box[2] - frame.box[0]) / frame.rgb.shape[1] for frame in pair] for pair in pairs])
    np.testing.assert_allclose(face_widths[:, 1], face_widths[:, 0], rtol=0.1)
    assert face_widths.min() < 0.2  # The photo covers a frame only with a face of a quarter of its width.
