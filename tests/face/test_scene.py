import io
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from padtf.face.cache import load_aligner_tflite
from padtf.geometry import Geometry
from padtf.jobs.prepare import prepare
from padtf.records.loader import Loader
from padtf.records.subset import Subset
from padtf.runtime.interpreter import FrameInterpreter
from padtf.simulate.frames import simulate_frame
from tests.helpers import LEGACY_FIXTURES, save_face

FRAME = simulate_frame("live", 0)


@pytest.fixture(scope="module")
def aligner():
    return FrameInterpreter(load_aligner_tflite(Geometry(averages_scene=True)))


def compute_mean_absolute_error(actual, expected):
    return np.abs(actual.astype(int) - expected).mean()


@pytest.mark.slow
def test_scene_view_matches_area_resize_at_any_resolution(aligner):
    large = simulate_frame("live", 0, (4000, 3000))
    expected = cv2.resize(large, (224, 224), interpolation=cv2.INTER_AREA)
    for quarter_turns, height in enumerate((480, 1080, 3000)):
        frame = cv2.resize(large, (height * 4 // 3, height), interpolation=cv2.INTER_AREA)
        detection = aligner(np.ascontiguousarray(np.rot90(frame, quarter_turns)), 90 * quarter_turns)
        assert compute_mean_absolute_error(detection["scene"], expected) < 1.2
        np.testing.assert_allclose(detection["scene_box"] * np.tile(frame.shape[1::-1], 2), detection["box"], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(1344, 756), (1920, 1080), (4032, 3024)])
def test_scene_view_does_not_alias_one_pixel_stripes(aligner, size):
    stripes = np.zeros((size[1], size[0], 3), np.uint8)
    stripes[:, ::2, 0] = stripes[::2, :, 1] = 200
    expected = cv2.resize(stripes, (224, 224), interpolation=cv2.INTER_AREA)
    assert compute_mean_absolute_error(aligner(stripes)["scene"], expected) < 10  # Point sampling gives up to 67.


@pytest.mark.slow
def test_scene_view_up_to_672_pixels_equals_that_of_stored_geometries(aligner):
    noise = np.random.default_rng(0).integers(0, 256, (480, 672, 3), np.uint8)
    stored_aligner = FrameInterpreter(load_aligner_tflite(Geometry()))
    np.testing.assert_array_equal(aligner(noise)["scene"], stored_aligner(noise)["scene"])


@settings(max_examples=20)
@given(st.sampled_from([0, 20, 90]), st.sampled_from([0, 16, 107]), st.sampled_from([0, 16, 255]), st.booleans())
def test_scene_bounds_exclude_uniform_bars(aligner, rows, columns, color, compressed):
    letterboxed = np.pad(FRAME, ((rows, rows), (columns, columns), (0, 0)), constant_values=color)
    if compressed:
        Image.fromarray(letterboxed).save(jpeg := io.BytesIO(), "JPEG", quality=80)
        letterboxed = np.asarray(Image.open(jpeg))
    bounds = aligner(letterboxed)["scene_bounds"]
    np.testing.assert_allclose(bounds, [columns, rows, columns + 640, rows + 480], atol=3 if compressed else 0)


def test_scene_bounds_include_white_background_and_single_bar(aligner):
    y, x = np.indices(FRAME.shape[:2])
    white_background = np.where((y > 60 + (x - 320) ** 2 / 150)[..., None], FRAME, 255).astype(np.uint8)
    single_bar = np.where((x < 60)[..., None], 0, FRAME).astype(np.uint8)
    for frame in (white_background, single_bar, np.zeros_like(FRAME)):
        assert aligner(frame)["scene_bounds"].tolist() == [0, 0, 640, 480]


def test_train_on_records_without_scene_suggests_prepare(cli):
    shutil.copytree(LEGACY_FIXTURES / "records", "records/old")
    name = json.loads(Path("records/old/manifest.json").read_text())["name"]
    error_message = cli.fails("train", "--dataset", name, "--records", "records/old", "--init", "ready")
    assert "run the same `padtf prepare` command again" in error_message


def test_prepare_adds_scene_to_version_1_records(cli):
    for seed, directory in enumerate(("real", "fake")):
        save_face(f"dataset/{directory}/a.png", "live", seed)
    for file in prepare("folder", "dataset").directory.glob("*.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 1}))
    assert "2 of 2 files to read" in cli("prepare", "--dataset", "folder", "--root", "dataset").err
    records = prepare("folder", "dataset")
    records.require_views(["scene"])
    assert next(Loader([Subset(records, records.entries)]).batches(["scene"]))["scene"].shape == (2, 224, 224, 3)
