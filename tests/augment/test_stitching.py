from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from padtf.augment.color_jitter import flip_and_jitter
from padtf.augment.stitch import stitch_patches
from padtf.recipes import configure_recipe
from padtf.records.loader import Loader
from padtf.records.subset import Subset
from padtf.simulate.frames import simulate_frame
from padtf.training.pipeline import build_frame_order


@settings(max_examples=15)
@pytest.mark.parametrize("mode", ["random", "controlled", "none"])
@given(labels=st.lists(st.sampled_from([0.0, 1.0]), min_size=2, max_size=5), seed=st.integers(0, 2**31))
def test_stitch_patches_keeps_each_patch_with_its_label(mode, labels, seed):
    # Each pixel encodes its source face, row and column.
    faces = np.moveaxis(np.indices((len(labels), 224, 224), np.uint8), 0, -1)
    mosaics, label_maps = map(
        np.asarray, stitch_patches(tf.constant(faces), tf.constant(labels), mode, tf.constant([seed, 0], tf.int64))
    )
    origins = {}
    for n, row, column in np.ndindex(len(labels), 7, 7):
        patch = mosaics[n, 32 * row : 32 * row + 32, 32 * column : 32 * column + 32]
        source, y, x = origins[n, 32 * row, 32 * column] = tuple(map(int, patch[0, 0]))
        np.testing.assert_array_equal(patch, faces[source, y : y + 32, x : x + 32])
        assert (label_maps[n, 2 * row : 2 * row + 2, 2 * column : 2 * column + 2] == labels[source]).all()
    assert set(origins.values()) == set(origins)
    assert any(destination[0] != origin[0] for destination, origin in origins.items()) == (mode != "none")
    assert any(destination[1:] != origin[1:] for destination, origin in origins.items()) == (mode == "random")


def test_flip_and_jitter_matches_pillow():
    face = simulate_frame("live", 0, (224, 224)) // 2 + 30
    flips = set()
    for seed in ([n, 0] for n in range(6)):
        flip, *factors = tf.random.stateless_uniform([4], seed, 0.85, 1.15).numpy().tolist()
        expected = Image.fromarray(face[:, ::-1] if flip < 1 else face)
        for enhancer, factor in zip(
            (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color), factors, strict=True
        ):
            expected = enhancer(expected).enhance(factor)
        assert np.abs(flip_and_jitter(tf.constant(face), seed).numpy() - np.asarray(expected, int)).max() <= 4
        flips.add(flip < 1)
    assert flips == {True, False}


def test_build_frame_order_balances_and_shuffles_sorted_records(records):
    # 12 long bona fide videos after 40 attack videos, each of 20 frames.
    usable = [entry for entry, _ in Subset(records, records.entries).iter_single_face_frames()]
    videos = [entry for entry in usable if entry.sample.species][:40] + [
        entry for entry in usable if not entry.sample.species
    ][:12]
    videos = [replace(video, frames=video.frames * 20) for video in videos]
    frame_indices = np.stack(list(build_frame_order(Loader([Subset(records, videos)]), seed=0).batch(32).take(300)))
    for batch in frame_indices // 20:
        assert Counter(videos[video].sample.label for video in batch) == {"attack": 16, "bona_fide": 16}
        assert len(set(batch)) >= 16
    assert len(np.unique(frame_indices)) > 0.99 * 52 * 20


@pytest.mark.parametrize(("recipe", "view"), [("patch-shuffle", "face"), ("mobile", "scene")])
@pytest.mark.slow
def test_batches_depend_only_on_seed_and_step(records, recipe, view):
    loader = Loader([Subset(records, records.entries)])

    def read_images(seed, count, **options):
        batches = configure_recipe(recipe, batch=8).batches(loader, seed, **options)
        assert all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(batches.element_spec))
        return np.stack([inputs[view] for inputs, _ in batches.take(count)])

    all_batches = read_images(0, 4)
    np.testing.assert_array_equal(read_images(0, 2, start_step=2), all_batches[2:])
    np.testing.assert_array_equal(read_images(0, 2, worker_index=1, worker_count=2), all_batches[1::2])
    assert not np.array_equal(read_images(1, 1), all_batches[:1])
