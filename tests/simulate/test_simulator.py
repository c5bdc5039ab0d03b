"""The attack simulator, on the two public-domain portraits."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from padtf.simulate.distractors import SCENE_DISTRACTORS, SOFTWARE_DISTRACTORS
from padtf.simulate.framing import Photo, convert_scene_to_photo
from padtf.simulate.portraits import load_portraits
from padtf.simulate.reproduction import recapture_good_screen
from padtf.simulate.simulator import ATTACK_KINDS, BONA_FIDE, KINDS, Simulator

BOXES = np.array([[180.0, 62, 272, 175], [172, 105, 355, 330]])
PHOTOS = [Photo(portrait.rgb, box) for portrait, box in zip(load_portraits(), BOXES, strict=True)]
SIMULATOR = Simulator(PHOTOS)
DISTRACTOR_NAMES = {distractor.__name__ for distractor in SCENE_DISTRACTORS | SOFTWARE_DISTRACTORS}


@settings(max_examples=60, deadline=None)
@given(st.sampled_from(KINDS), st.integers(0, 2**32), st.tuples(st.integers(48, 300), st.integers(48, 300)))
def test_simulate_frame_is_seeded_and_has_the_requested_size(kind, seed, size):
    frame, repeated = (SIMULATOR.simulate_frame(kind, seed, size) for _ in range(2))
    assert (frame.rgb.shape, frame.rgb.dtype, frame.kind) == ((size[1], size[0], 3), np.uint8, kind)
    np.testing.assert_array_equal(frame.rgb, repeated.rgb)
    center = (frame.box[:2] + frame.box[2:]) / 2
    assert (center > 0).all() and (center < size).all()


def test_simulate_frame_does_not_modify_the_photos():
    photos = [Photo(photo.rgb.copy(), photo.box.copy()) for photo in PHOTOS]
    for seed in range(60):
        Simulator(photos, photos).simulate_frame(KINDS[seed % len(KINDS)], seed, 96)
    for actual, expected in zip(photos, PHOTOS, strict=True):
        np.testing.assert_array_equal(actual.rgb, expected.rgb)
        np.testing.assert_array_equal(actual.box, expected.box)


@pytest.mark.parametrize("kind", KINDS)
def test_box_covers_the_presented_face(kind):
    rgb = np.zeros((600, 600, 3), np.uint8)
    rgb[235:365, 250:350] = 255
    simulator = Simulator([Photo(np.zeros_like(rgb), np.array([250.0, 235, 350, 365]))])
    for seed in range(6):
        subject = Photo(rgb, np.array([250.0, 235, 350, 365]))
        frame = simulator.simulate_frame(kind, seed, 200, subject=subject, distractors=False)
        x1, y1, x2, y2 = frame.box.clip(0).astype(int)
        assert np.median(frame.rgb[y1:y2, x1:x2]) > 110


def test_both_classes_get_the_same_camera_and_distractors():
    applied_names = set()
    for seed in range(150):
        bona_fide, attack = (SIMULATOR.simulate_frame(kind, seed, 64) for kind in (BONA_FIDE, ATTACK_KINDS[seed % 5]))
        assert attack.rgb.shape == bona_fide.rgb.shape
        assert tuple(name for name in attack.effects if not name.startswith("recapture_")) == bona_fide.effects
        applied_names.update(bona_fide.effects)
    assert applied_names == DISTRACTOR_NAMES | {"apply_good_camera", "apply_poor_camera"}


def test_good_screen_raises_blacks_and_compresses_highlights():
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (256, 256, 3)).copy()
    curve = np.mean([recapture_good_screen(ramp, ramp, np.random.default_rng(seed)) for seed in range(20)], (0, 1, 3))
    assert curve[2] > 25 and curve[253] < 240
    assert curve[250] - curve[200] < 0.8 * 50


def test_convert_scene_to_photo_restores_the_aspect_ratio():
    scene = cv2.resize(PHOTOS[0].rgb, (224, 224))
    photo = convert_scene_to_photo(scene, np.array([100, 100, 200, 230]) / (640, 360, 640, 360))
    assert photo.rgb.shape == (224, 398, 3)
    assert photo.face_size[1] / photo.face_size[0] == pytest.approx(1.3, abs=0.01)


def test_simulator_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="photos is empty"):
        Simulator([])
    with pytest.raises(ValueError, match="not 'replay'"):
        SIMULATOR.simulate_frame("replay", 0)
