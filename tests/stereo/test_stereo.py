import json
import os
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import padtf
from padtf.errors import PadError
from padtf.face.cache import load_aligner_tflite
from padtf.face.sampler import FrameSampler
from padtf.geometry import Geometry
from padtf.jobs.calibrate import calibrate
from padtf.jobs.evaluate import evaluate
from padtf.jobs.export import export
from padtf.jobs.prepare import prepare
from padtf.jobs.train import train
from padtf.rig import Rig, read_rig, write_rig
from padtf.runtime.interpreter import FrameInterpreter, build_frame_inputs
from padtf.simulate.portraits import load_portraits
from padtf.simulate.stereo import RIG, render_pair, write_stereo_dataset
from padtf.stereo.cameras import CameraImage, compute_paper_depth
from padtf.stereo.mean_shape import NOSE_TIP_INDEX
from padtf.stereo.reconstruction import reconstruct_surface
from padtf.stereo.registration import register_points
from tests.helpers import save_image

DLIB_MODEL = os.environ.get("PADTF_DLIB_MODEL")
VERTICAL_RIG = Rig.from_arrays(**asdict(RIG) | {"T": (0, -60, 0), "R": np.eye(3)})


@pytest.fixture(scope="module")
def stereo_records(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stereo")
    portraits = {split: {split: load_portraits()} for split in ("train", "dev", "test")}
    write_stereo_dataset(directory / "pairs", portraits, {"train": 72, "dev": 24, "test": 24})
    return prepare("folder", directory / "pairs", records=directory / "records", rig=directory / "pairs" / "rig.yml")


@pytest.fixture(scope="module")
def stereo_export(stereo_records):
    (run,) = train(
        "pairs", records=stereo_records.directory, recipe="stereo", out=stereo_records.directory.parent / "run"
    )
    return export(run.directory, out=stereo_records.directory.parent / "export")


@pytest.mark.slow
def test_calibrate_matches_opencv_sample_calibration(reference, cli):
    left, right = (str(reference / "stereo" / f"{side}*.jpg") for side in ("left", "right"))
    result = calibrate(left, right, board="9x6", square=1, out="rig.yml")
    assert (result["rms"] < 0.3, result["baseline"], len(result["pairs"])) == (True, pytest.approx(3.33, rel=0.01), 13)
    actual = read_rig([Path("rig.yml")])
    expected = read_rig([reference / "stereo" / name for name in ("intrinsic.yml", "extrinsic.yml")]).with_size(
        640, 480
    )
    assert (actual.size, actual.T) == (expected.size, pytest.approx(expected.T, abs=0.05))
    assert "swapped" in cli.fails("calibrate", "--left", right, "--right", left, "--square", 1, "--out", "other.yml")
    assert "already exists" in cli.fails("calibrate", "--left", left, "--right", right, "--square", 1)
    with pytest.raises(PadError, match="not calibrated at 1280x720"):
        replace(expected, size=()).with_size(1280, 720)


def test_read_rig_round_trips_and_rejects_invalid_files():
    write_rig(file := Path("rig.yml"), RIG)
    text = file.read_text()
    for variant in (text, "\ufeff" + text.replace("\n", "\r\n"), text.replace("M1", "K1").replace("D2", "distCoeffs2")):
        file.write_bytes(variant.encode())
        assert read_rig([file]) == RIG
    invalid_files = {"": "not an OpenCV", "a,b": "not an OpenCV", text.replace("T:", "Q:"): "lacks T"}
    for content, message in (invalid_files | {text.replace("version: 1", "version: 2"): "format version 2"}).items():
        file.write_text(content)
        with pytest.raises(PadError, match=message):
            read_rig([file])


def test_compute_paper_depth_matches_opencv_triangulation():
    points = np.random.default_rng(0).uniform((-150, -100, 400), (150, 100, 1000), (50, 3))
    poses = np.eye(3, 4), np.column_stack([RIG.get_matrix("R"), RIG.T])
    intrinsics = [(RIG.get_matrix("M1"), np.array(RIG.D1)), (RIG.get_matrix("M2"), np.array(RIG.D2))]
    projections = [
        cv2.projectPoints(points, cv2.Rodrigues(pose[:, :3])[0], pose[:, 3], *camera)[0]
        for pose, camera in zip(poses, intrinsics, strict=True)
    ]
    undistorted = [
        cv2.undistortPoints(pixels, *camera).reshape(-1, 2).T
        for pixels, camera in zip(projections, intrinsics, strict=True)
    ]
    triangulated = cv2.triangulatePoints(*poses, *undistorted)
    actual = compute_paper_depth(*(tf.constant(pixels.reshape(-1, 2), tf.float32) for pixels in projections), RIG)
    np.testing.assert_allclose(actual, (poses[1] @ (triangulated / triangulated[3]))[2], rtol=1e-3)


@settings(max_examples=15)
@given(st.integers(0, 10**6))
@pytest.mark.slow
def test_register_points_recovers_similarity_despite_outliers(seed):
    rng = np.random.default_rng(seed)
    template = rng.normal(size=(68, 3)) * (40, 50, 15)
    points = rng.uniform(0.3, 3) * Rotation.random(rng=rng).apply(template) + rng.normal(0, 100, 3)
    np.testing.assert_allclose(
        register_points(*(tf.constant(a, tf.float32) for a in (points, template))), template, atol=0.01
    )
    points[:12] += rng.normal(0, 30, (12, 3))
    registered = register_points(tf.constant(points, tf.float32), tf.constant(template, tf.float32), iteration_count=20)
    np.testing.assert_allclose(registered[12:], template[12:], atol=0.05)


@pytest.mark.parametrize("rig", [RIG, VERTICAL_RIG], ids=["horizontal", "vertical"])
@pytest.mark.slow
def test_reconstruct_surface_has_nose_relief_for_face_and_is_planar_for_print(rig):
    aligner = FrameInterpreter(load_aligner_tflite(Geometry()))

    def compute_relief(kind, seed):
        views = render_pair(kind, load_portraits()[1], seed, rig)
        frames = [
            FrameSampler(**{name: tf.constant(value) for name, value in build_frame_inputs(rgb).items()})
            for rgb in views
        ]
        images = [
            CameraImage(frame, tf.zeros(2), tf.constant(aligner(rgb)["landmarks"]))
            for frame, rgb in zip(frames, views, strict=True)
        ]
        points, reason = map(np.asarray, reconstruct_surface(*images, rig))
        assert reason == 0
        assert 70 < np.linalg.norm(points[0] - points[29]) < 130  # millimeters from cheek to cheek
        plane = np.column_stack([points[:, :2], np.ones(68)])
        return points[:, 2] - plane @ np.linalg.lstsq(plane, points[:, 2])[0]

    assert np.median([compute_relief("live", seed)[NOSE_TIP_INDEX] for seed in range(5)]) < -12
    assert np.median([compute_relief("flat_print", seed).std() for seed in range(5)]) < 2.5


@pytest.mark.slow
def test_stereo_export_matches_run_scores(stereo_records, stereo_export):
    check = json.loads((stereo_export / "model.json").read_text())["check"]
    assert check["largest_score_difference"] < 0.01
    metrics = evaluate("pairs", records=stereo_records.directory, model=stereo_export)
    assert (metrics["test"]["auc"] > 0.9, metrics["test"]["fta"] < 0.2, metrics["simulated"]) == (True, True, True)


@pytest.mark.slow
def test_predict_rejects_pairs_inconsistent_with_rig(stereo_export, cli):
    left, right = render_pair("live", load_portraits()[1], 3)
    model = padtf.load(stereo_export)
    assert model.predict(right, left=left).score == model.predict(np.hstack([left, right])).score is not None
    other_subject_left = render_pair("live", load_portraits()[0], 3).left
    assert model.predict(right, left=other_subject_left).score is None
    invalid_pairs = {
        "does not fit the rig": (right, left),
        "does not fit the rig ": (np.roll(left, 40, 0), right),
        "calibrated at 640x480": (left[::2, ::2], right[::2, ::2]),
    }
    for message, (left_image, right_image) in invalid_pairs.items():
        result = cli(
            "predict",
            "--model",
            stereo_export,
            "--left",
            save_image("l.png", left_image),
            "--right",
            save_image("r.png", right_image),
            status=1,
        )
        assert result.out.startswith("error")
        assert message in result.err
    with pytest.raises(PadError, match="one camera's frame"):
        model.predict(right)


@pytest.mark.slow
def test_prepare_writes_same_records_for_all_stereo_layouts(cli):
    write_rig(Path("rig.yml"), RIG)
    for name, kind in (("real", "live"), ("fake", "screen")):
        left, right = render_pair(kind, load_portraits()[1], 3)
        save_image(f"two/{name}/left/a.png", left), save_image(f"two/{name}/right/a.png", right)
        save_image(f"one/{name}/a.png", np.hstack([left, right]))
    Path("two/list.csv").write_text(
        "Left;Right;Label\n" + "".join(f"{n}/left/a.png;{n}/right/a.png;{n}\n" for n in ("real", "fake"))
    )

    def prepare_crops(name, root):
        directory = prepare("folder", root, name=name, rig="rig.yml").directory
        records = tf.data.TFRecordDataset(str(directory / "shard-000000.tfrecord")).as_numpy_iterator()
        features = [tf.train.Example.FromString(record).features.feature for record in records]
        return [[feature[key] for key in ("left", "right", "left_offset", "rig")] for feature in features]

    assert prepare_crops("a", "two") == prepare_crops("b", "two/list.csv") == prepare_crops("c", "one")
    assert "--rig" in cli.fails("prepare", "--dataset", "folder", "--root", "two/list.csv", "--name", "d")
    write_rig(Path("small.yml"), replace(RIG, size=(320, 240)))
    assert "calibrated at 320x240" in cli.fails("prepare", "--dataset", "folder", "--root", "two", "--rig", "small.yml")


@pytest.mark.skipif(not DLIB_MODEL, reason="PADTF_DLIB_MODEL does not name dlib's 68-point model")
@pytest.mark.slow
def test_paper_depth_trains_but_does_not_export(stereo_records, cli):
    (run,) = train("pairs", records=stereo_records.directory, recipe="tfbd", depth="paper", landmarks=DLIB_MODEL)
    assert run.load_weights()["depth/vectors"].shape[1] == 68
    attacks, live = run.dev.split_by_class()
    assert attacks.mean() < live.mean()
    assert "cannot be exported" in cli.fails("export", run.directory)
    assert not list(Path("exports").iterdir())
