import cv2
import numpy as np
import pytest
import tensorflow as tf
from mtcnn import MTCNN
from mtcnn.network.onet import ONet
from scipy.special import expit

from padtf.face import detector
from padtf.face.mtcnn import ProposalNetwork, compute_window_boxes, load_frozen_network
from padtf.face.sampler import FRAME_SIGNATURE, FrameSampler
from padtf.runtime.interpreter import build_frame_inputs
from padtf.simulate.frames import simulate_frame


def create_sampler(rgb):
    return FrameSampler(**{name: tf.constant(value) for name, value in build_frame_inputs(rgb).items()})


@pytest.mark.slow
def test_networks_match_mtcnn_package():
    stages = {stage.name.lower(): stage.model for stage in MTCNN().stages}
    (pnet,), (onet,) = (
        [model for name, model in stages.items() if network_name in name] for network_name in ("pnet", "onet")
    )
    for size in (12, 31, 48):
        pixels = simulate_frame("live", size, (4 * size, 4 * size))[None, ::4, ::4].astype(np.float32)
        actual, (offsets, classes) = ProposalNetwork()(pixels), pnet((pixels - 127.5) / 128)
        np.testing.assert_allclose(actual[:, :4] * size / 12, np.reshape(offsets, (-1, 4)), atol=1e-5)
        np.testing.assert_allclose(expit(actual[:, 4]), np.ravel(classes[..., 1]), atol=1e-5)
    for actual, expected in zip(load_frozen_network(ONet(), "onet")(pixels), onet((pixels - 127.5) / 128), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.slow
def test_detector_result_is_unchanged_by_skipping_second_box(monkeypatch):
    single_face_images = [simulate_frame(("live", "print")[seed % 2], seed, (240, 300)) for seed in range(6)]
    images = [
        *single_face_images,
        np.hstack(single_face_images[:2]),
        np.hstack([single_face_images[2], single_face_images[3] // 8]),
        single_face_images[4][:90],
    ]
    frames = list(map(create_sampler, images))
    detect, conditions = detector.Detector(), []
    detections = [detect(frame) for frame in frames]
    monkeypatch.setattr(
        tf, "cond", lambda condition, true_branch, _: conditions.append(bool(condition)) or true_branch()
    )
    for frame, actual in zip(frames, detections, strict=True):
        expected = detect(frame)
        assert actual.faces == expected.faces
        np.testing.assert_array_equal(actual.boxes[: actual.faces], expected.boxes[: actual.faces])
        np.testing.assert_array_equal(actual.landmarks, expected.landmarks)
    assert {int(actual.faces) for actual in detections} == {0, 1, 2}
    assert 0 < sum(conditions) < len(frames) / 2


@pytest.mark.parametrize("size", [48, 66])
def test_checkerboard_scores_every_second_window_of_full_grid(size):
    pixels, network = np.random.default_rng(0).uniform(0, 255, (1, size, size, 3)).astype(np.float32), ProposalNetwork()
    expected_by_window = dict(zip(map(tuple, compute_window_boxes(size)), network(pixels).numpy(), strict=True))
    windows = compute_window_boxes(size, checkerboard=True)
    assert len(set(map(tuple, windows))) == (len(expected_by_window) + 1) // 2
    expected = [expected_by_window[tuple(window)] for window in windows]
    np.testing.assert_allclose(network(pixels, checkerboard=True), expected, atol=1e-4)


@pytest.mark.slow
def test_coarse_to_fine_search_matches_full_search_and_skips_finest_level_for_large_face(monkeypatch):
    coarse_to_fine, finest_level_count = detector.Detector(coarse_to_fine=True), tf.Variable(0)
    pnet = coarse_to_fine.pnet

    def count_finest_level(level, **options):
        finest_level_count.assign_add(int(level.shape[1] == detector.PYRAMID_SIZES[0]))
        return pnet(level, **options)

    def trace_detector(detect):
        function = tf.function(lambda *buffer: detect(FrameSampler(*buffer)), FRAME_SIGNATURE, autograph=False)
        return lambda rgb: function(*build_frame_inputs(rgb).values())

    monkeypatch.setattr(coarse_to_fine, "pnet", count_finest_level)
    detect_fully, detect_coarse_to_fine = trace_detector(detector.Detector()), trace_detector(coarse_to_fine)
    frame = simulate_frame("live", 0)
    x1, y1, x2, y2 = detect_fully(frame).box.numpy().astype(int)
    portrait = frame[max(0, y1 - 30) : y2 + 30, x1 - 30 : x2 + 30]

    def compose_frame(*face_sizes):
        canvas = np.full((480, 640, 3), 120, np.uint8)
        for index, face_size in enumerate(face_sizes):
            scale = face_size / (y2 - y1)
            face = cv2.resize(portrait, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            canvas[40 : 40 + face.shape[0], 20 + 320 * index :][:, : face.shape[1]] = face
        return canvas

    for face_sizes in [(), (75,), (120, 75), (220,), (200, 120)]:
        finest_level_count.assign(0)
        rgb = compose_frame(*face_sizes)
        actual, expected = detect_coarse_to_fine(rgb), detect_fully(rgb)
        assert actual.faces == expected.faces == len(face_sizes)
        assert finest_level_count.numpy() == (max(face_sizes, default=0) < 160)
        if face_sizes:
            np.testing.assert_allclose(actual.landmarks, expected.landmarks, atol=0.05 * face_sizes[0])


def test_lattice_sampling_matches_area_resize_on_stripes_and_ramps():
    rgb = np.zeros((200, 200, 3), np.uint8)
    rgb[:, ::5, 0] = rgb[3::5, :, 1] = 250
    rgb[..., 2] = np.add.outer(np.arange(200), np.arange(200)) // 2
    actual = create_sampler(rgb).sample_lattice(tf.constant([0.0, 0, 200, 200]) - 0.5, 40)
    np.testing.assert_allclose(actual, cv2.resize(rgb, (40, 40), interpolation=cv2.INTER_AREA), atol=1)
