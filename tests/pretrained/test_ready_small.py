"""The bundled model, and the training tool's deterministic parts."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.special import logit

import padtf
from padtf.pretrained.exports import get_export_directory
from padtf.simulate import HAGRID_NOTICE
from padtf.simulate.frames import simulate_frame
from padtf.simulate.framing import Photo
from tools.ready_small.config import Config
from tools.ready_small.photos import read_archive, write_archive
from tools.ready_small.training import CyclicSchedule, RandomView


def test_bundled_file_is_at_most_3_mb_and_credits_hagrid():
    directory = get_export_directory("ready-small")
    assert (directory / "model.tflite").stat().st_size <= 3_000_000
    assert HAGRID_NOTICE in (directory / "NOTICES.txt").read_text("utf-8")


def test_logit_is_stable_under_jpeg_and_one_pixel_shift():
    model, changes = padtf.load("ready-small"), []
    for seed, kind in enumerate(("live", "print", "screen") * 3):
        # Without the gradient, the uniform background would be cropped as letterbox bars in some variants.
        rgb = np.uint8(simulate_frame(kind, seed) * np.linspace(0.7, 1, 640)[:, None])
        Image.fromarray(rgb).save(buffer := io.BytesIO(), "JPEG", quality=90)
        scores = [model.predict(source).score for source in (rgb, buffer.getvalue(), np.roll(rgb, 1, axis=1))]
        if None not in scores:
            changes.extend(np.abs(logit(scores[1:]) - logit(scores[0])))
    assert len(changes) >= 12 and np.percentile(changes, 90) < 0.5


def test_archive_keeps_each_box_on_its_face():
    rgb = np.zeros((900, 1200, 3), np.uint8)
    rgb[300:500, 800:960] = 255
    photo = Photo(rgb, np.array([800.0, 300, 960, 500]))
    write_archive(Path("photos.npz"), [photo, photo])
    _, stored = read_archive(Path("photos.npz"))
    y, x = np.nonzero(stored.rgb[..., 0] > 127)
    np.testing.assert_allclose([x.min(), y.min(), x.max() + 1, y.max() + 1], stored.box, atol=1.5)


def test_random_view_moves_box_with_pixels():
    scenes, boxes = np.zeros((8, 128, 128, 3), np.uint8), np.float32([[16, 32, 48, 96]] * 8) / 128
    scenes[:, 32:96, 16:48] = 255
    noise = np.random.default_rng(0).random((8, RandomView.NOISE_COUNT), np.float32)
    view = RandomView(Config())(scenes, boxes, noise)
    assert 0 < np.mean(view["scene_box"][:, 0] > 0.5) < 1  # Some are mirrored.
    for scene, box in zip(np.asarray(view["scene"]), np.asarray(view["scene_box"]), strict=True):
        y, x = np.nonzero(scene[..., 1] > 110)
        np.testing.assert_allclose([x.min(), y.min(), x.max() + 1, y.max() + 1], 112 * box, atol=1)


def test_learning_rate_restarts_in_each_cycle():
    schedule = CyclicSchedule(Config(epochs_per_cycle=2, steps_per_epoch=100, learning_rate=1.0))
    assert [float(schedule(step)) for step in (0, 10, 199, 200, 210)] == pytest.approx([0.1, 1, 0, 0.1, 1], abs=1e-3)
