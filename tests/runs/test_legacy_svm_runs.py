"""Runs of `spmt` and `stereo` from 0.3.0 and 0.4.0 keep their scores. Their large weights are generated."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from padtf.geometry import Geometry
from padtf.recipes import load_model
from padtf.records.dataset import Records
from padtf.records.loader import Loader
from padtf.records.subset import Subset
from padtf.runs.run import Run
from padtf.simulate.portraits import load_portraits
from padtf.simulate.stereo import RIG, render_pair
from padtf.stereo.mean_shape import MEAN_LANDMARKS, MEAN_SHAPE
from tests.helpers import LEGACY_FIXTURES

EXPECTED_SCORES = {"spmt": [0.543234, 0.577624], "stereo": [0.570922, 0.604744]}
EXPECTED_SCORES_040 = [0.545016, 0.540629]  # `spmt` with that release's default crop
EYE_CENTERS = {"left": (348, 222), "right": (324, 226)}  # the midpoint of the eyes, in the simulated pair
EYE_DISTANCE = 35


def generate_weights(cues):
    rng = np.random.default_rng(0)
    weights = {
        "texture/codebook": rng.integers(0, (59, 59, 243), (256, 3)),
        "texture/averages": rng.uniform(0, 9, (2, 4, 256)),
        "depth/template": 60 * np.column_stack([MEAN_SHAPE, np.square(MEAN_SHAPE[:, 0])]),
        "fusion/weights": np.full(len(cues), 2),
        "fusion/bias": 0,
    }
    for cue, size, scale in (("texture", 3328, 1), ("depth", 68, 100)):
        svm = {"centre": np.zeros(size), "spread": scale, "gamma": 0.1, "intercept": 0, "reach": 100}
        svm |= {"vectors": rng.normal(0, 0.02, (8, size)), "coefficients": np.tile([10, -10], 4)}
        weights |= {f"{cue}/{name}": value for name, value in svm.items()}
    return {name: np.asarray(value, np.float32, order="C") for name, value in weights.items()}


def score_legacy_run(name, version=3, **overrides):
    is_stereo, directory = name == "stereo", Path(name)
    recipe = {
        "name": name,
        "texture": "spmt",
        "depth": "epipolar" if is_stereo else None,
        "crop": 5.25,
        "landmarks": None,
    }
    settings = {"datasets": [], "recipe": recipe | overrides, "seed": 0, "weights": None, "simulated": True}
    settings["geometry"] = asdict(Geometry(rig=RIG if is_stereo else None))
    directory.mkdir(exist_ok=True)
    content = {"format": "padtf-run", "version": version, "settings": settings, "result": None}
    (directory / "run.json").write_text(json.dumps(content))
    safetensors.numpy.save_file(
        generate_weights(["texture", "depth"][: 1 + is_stereo]), directory / "weights.safetensors"
    )
    stereo_inputs = {}
    for camera, rgb in render_pair("live", load_portraits()[1], 3)._asdict().items() if is_stereo else ():
        landmarks = np.float32(EYE_CENTERS[camera] + EYE_DISTANCE * MEAN_LANDMARKS)
        stereo_inputs |= {camera: rgb, f"{camera}_offset": np.zeros(2, np.float32), f"{camera}_landmarks": landmarks}
    stereo_inputs = {key: tf.constant(value[None]) for key, value in stereo_inputs.items()}
    model, records = load_model(Run(directory)), Records(LEGACY_FIXTURES / "records")
    batches = Loader([Subset(records, records.entries)]).batches(
        [view for view in model.views if view not in stereo_inputs], 1
    )
    return [float(model.score(batch | stereo_inputs)["score"][0]) for batch in batches]


@pytest.mark.parametrize("name", EXPECTED_SCORES)
@pytest.mark.slow
def test_legacy_svm_run_reproduces_released_scores(name):
    assert score_legacy_run(name) == pytest.approx(EXPECTED_SCORES[name], abs=2e-4)


@pytest.mark.slow
def test_spmt_run_from_040_reproduces_released_scores():
    assert score_legacy_run("spmt", 4, coarse=False, crop=4.0) == pytest.approx(EXPECTED_SCORES_040, abs=2e-4)


@pytest.mark.slow
def test_legacy_svm_run_scores_depend_on_coarse_crop():
    assert score_legacy_run("spmt", coarse=False) != pytest.approx(EXPECTED_SCORES["spmt"], abs=2e-3)
