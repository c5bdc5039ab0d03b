"""Texture features against scikit-image, OpenCV, scikit-learn and the paper's equations."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import tensorflow as tf
from skimage.feature import local_binary_pattern
from sklearn.svm import SVC

from padtf.evaluation.score_files import read_scores
from padtf.face.align import compute_view_transform
from padtf.face.sampler import FrameSampler
from padtf.geometry import Geometry
from padtf.jobs.export import export
from padtf.jobs.train import train
from padtf.recipes.svm import recipe
from padtf.recipes.svm.classifier import compute_decision_values, fit_svm
from padtf.recipes.svm.features import TextureExtractor
from padtf.runtime.interpreter import build_frame_inputs
from padtf.simulate.portraits import load_portraits
from padtf.texture.codebook import assign_visual_words, fit_word_table, look_up_visual_words
from padtf.texture.grayscale_crop import crop_coarse_face, crop_grayscale_face
from padtf.texture.lbp import compute_label_bits, compute_lbp, compute_lbp_with_scikit_image
from padtf.texture.pyramid import compute_class_average, compute_spmt_features, count_words_by_quadrant


@pytest.mark.parametrize("levels", [1, 3, 256])
def test_compute_lbp_matches_scikit_image_in_flat_regions(levels):
    blocks = np.random.default_rng(levels).integers(0, levels, (4, 32, 32, 3)) * (255 // max(1, levels - 1))
    view = Geometry().context
    faces = crop_coarse_face(tf.image.resize(blocks, (view.size, view.size), "nearest"), view, 4.0)
    actual, expected = compute_lbp(faces).numpy(), compute_lbp_with_scikit_image(faces).numpy()
    assert expected.shape == (4, 72, 64, 3)
    assert (actual == expected).mean() > 0.9995


def test_compute_lbp_counts_tie_as_brighter_at_every_gray_level():
    levels = np.arange(0, 256, 15, dtype=np.float32)[:, None, None]
    assert (compute_lbp(levels + tf.zeros((76, 68))).numpy() == (57, 57, 241)).all()  # the labels of all ones
    noise = np.random.default_rng(0).integers(0, 3, (1, 76, 68)).astype(np.float32)
    maps = compute_lbp(tf.constant(levels + noise)).numpy()
    assert (maps == maps[0]).all()


@pytest.mark.parametrize("crop", [2.0, 4.0])
def test_crop_grayscale_face_matches_opencv_crop_of_frame(crop):
    """The eyes are level and 64 px apart, so OpenCV can cut the reference without a warp."""
    portrait, geometry = load_portraits()[1], Geometry()
    rgb = cv2.resize(portrait.rgb, (400, 400), interpolation=cv2.INTER_AREA)
    landmarks = tf.constant(np.add((199.5, 167.5), [(-32, 0), (32, 0), (0, 32), (-24, 64), (24, 64)]), tf.float32)
    frame = FrameSampler(**{name: tf.constant(value) for name, value in build_frame_inputs(rgb).items()})
    face = frame.warp_bilinear(compute_view_transform(landmarks, geometry.face), geometry.face.size)
    context = frame.warp_mean(compute_view_transform(landmarks, geometry.context), geometry.context.size, taps=3)
    x, y = int(34 * crop), int(38 * crop)
    box = cv2.cvtColor(rgb[200 - y : 200 + y, 200 - x : 200 + x], cv2.COLOR_RGB2GRAY)
    reference = cv2.resize(box, (68, 76), interpolation=cv2.INTER_AREA).astype(np.float32)
    actual = crop_grayscale_face(face[None], context[None], geometry, crop)[0].numpy()
    assert (actual == np.round(actual)).all()
    assert np.abs(actual - reference).mean() < 0.3 * np.abs(np.diff(reference, axis=0)).mean()  # a third of a pixel
    if crop < 4:  # finer than the context view's pixels
        context_only = Geometry(face=geometry.context)
        from_context = crop_grayscale_face(context[None], context[None], context_only, crop)[0].numpy()
        assert np.abs(actual - reference).mean() < 0.6 * np.abs(from_context - reference).mean()


@pytest.mark.parametrize("pseudocount", [0, 1])
def test_compute_spmt_features_matches_paper_equations(pseudocount):
    rng = np.random.default_rng(0)
    maps, codebook = rng.integers(0, 59, (1, 72, 64, 3)), rng.integers(0, 800, (256, 3)) / 8
    averages = rng.integers(0, 3, (2, 4, 256)).astype(np.float32)
    codes = np.square(maps[0, :, :, None] - codebook).sum(-1).argmin(-1)
    quadrants = [np.bincount(codes[y : y + 36, x : x + 32].ravel(), minlength=256) for y in (0, 36) for x in (0, 32)]
    histograms = [0.5 * sum(quadrants) / codes.size, *(counts / counts.sum() for counts in quadrants)]
    for average in averages:
        for counts, mean in zip(quadrants, average, strict=True):
            pairs = zip(counts + pseudocount, mean + pseudocount, strict=True)
            match = np.array([1 if f == a == 0 else min(f / a, a / f) if f * a else 0 for f, a in pairs])
            histograms.append(match / match.sum())
    words = assign_visual_words(tf.constant(maps, tf.float32), codebook.astype(np.float32))
    features = compute_spmt_features(count_words_by_quadrant(words), averages, pseudocount)[0]
    assert features.shape == (3328,)
    np.testing.assert_allclose(features, np.concatenate(histograms), atol=1e-6)


def test_compute_label_bits_matches_scikit_image_patterns():
    image = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    labels, patterns = (local_binary_pattern(image, 8, 1, method).astype(int) for method in ("nri_uniform", "default"))
    bits, is_uniform = compute_label_bits(8), labels < 58
    assert len(np.unique(labels)) == len(bits) == 59
    np.testing.assert_array_equal((bits[labels] @ 2 ** np.arange(8))[is_uniform], patterns[is_uniform])
    assert (bits[58] == 0.5).all()


def test_fit_word_table_assigns_unseen_triples_by_bit_distance():
    """With fewer than 256 distinct triples, each is a center, in order of frequency."""
    rng = np.random.default_rng(0)
    centers, queries = rng.integers(0, (59, 59, 243), (20, 3)), rng.integers(0, (59, 59, 243), (1, 72, 64, 3))
    table = fit_word_table(np.repeat(centers, np.arange(20, 0, -1), 0))
    assert table[tuple(centers.T)].tolist() == list(range(20))
    query_bits, center_bits = (
        np.concatenate([compute_label_bits(count)[triples[..., index]] for index, count in enumerate((8, 8, 16))], -1)
        for triples in (queries, centers)
    )
    distances = np.square(query_bits[..., None, :] - center_bits).sum(-1)
    words = look_up_visual_words(tf.constant(queries, tf.float32), table).numpy()
    np.testing.assert_allclose(np.take_along_axis(distances, words[..., None], -1)[..., 0], distances.min(-1))


@pytest.mark.parametrize(("method", "is_seed_independent"), [("spmt", True), ("paper", False)])
def test_fit_parameters_depends_on_seed_only_for_paper_method(method, is_seed_independent):
    maps = np.random.default_rng(0).integers(0, 8, (4, 1, 72, 64, 3), np.uint8)  # 512 distinct triples
    extractor, is_bona_fide = TextureExtractor(method, Geometry(), [4.0], coarse=False), np.arange(4) < 2
    first, second = (extractor.fit_parameters(maps, is_bona_fide, np.random.default_rng(seed))[0] for seed in (0, 1))
    assert all(np.array_equal(first[name], second[name]) for name in first) == is_seed_independent


@pytest.mark.parametrize(
    ("options", "feature_count"),
    [({"wide_crop": None}, 3328), ({"coarse": True}, 4608), ({"texture": "lbp"}, 833)],
)
def test_texture_extractor_reads_wide_crop_only_for_spmt(options, feature_count):
    geometry, rng = Geometry(), np.random.default_rng(0)
    extractor = replace(recipe.SPMT, **options).cues(geometry)["texture"]
    batch = {view: rng.integers(0, 256, (1, size, size, 3), np.uint8) for view, size in geometry.sizes.items()}
    parameters = {"word_table": np.zeros((59, 59, 243), np.uint8), "averages": np.ones((2, 4, 256), np.float32)}
    assert extractor.features(extractor.measure(batch, portable=False)[0], parameters).shape == (1, feature_count)


def test_compute_class_average_with_literal_averages_word_indices():
    codes = np.stack([np.full((72, 64), word, np.int32) for word in (10, 20)])
    assert np.flatnonzero(compute_class_average(codes, literal=True)[0]).tolist() == [15]
    assert np.flatnonzero(compute_class_average(codes, literal=False)[0]).tolist() == [10, 20]


def test_compute_decision_values_matches_scikit_learn_and_rejects_outliers():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 5)).astype(np.float32)
    is_bona_fide = np.square(features).sum(1) > 4  # so that the intercept classifies distant points as bona fide
    svm, summary, _ = fit_svm(features[:200], is_bona_fide[:200], np.arange(200) % 7)
    gamma = summary["gamma"] / float(svm["spread"]) ** 2
    reference_svm = SVC(C=summary["cost"], gamma=gamma, class_weight="balanced").fit(features[:200], is_bona_fide[:200])
    np.testing.assert_allclose(
        compute_decision_values(tf.constant(features[200:]), svm),
        reference_svm.decision_function(features[200:]),
        atol=2e-2,
    )
    assert (
        reference_svm.decision_function(features[:1] * 100)
        > 0
        > compute_decision_values(tf.constant(features[:1] * 100), svm)
    )


@pytest.mark.parametrize(
    ("options", "svm_frame_count", "feature_count"),
    [({}, 50, 3328 + 1280), ({"texture": "paper"}, 40, 3328)],  # the paper's class averages take a fifth of the frames
)
@pytest.mark.slow
def test_train_spmt_respects_frame_limit_and_exports(
    records, monkeypatch, caplog, options, svm_frame_count, feature_count
):
    monkeypatch.setattr(recipe, "MAX_FRAMES", 50)
    caplog.set_level("INFO", "padtf")
    (run,) = train("sim", records=records.directory, recipe="spmt", **options)
    assert f"from {svm_frame_count} frames" in caplog.text
    assert run.load_weights()["texture/vectors"].shape[1] == feature_count
    attacks, bona_fide = run.dev.split_by_class()
    assert attacks.mean() < 0.5 < bona_fide.mean()
    np.testing.assert_allclose(read_scores(export(run.directory) / "scores-dev.csv").score, run.dev.score, atol=5e-3)
