"""Letterbox detection, and the `scene` view: the upright frame without uniform borders, resized to a square."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from padtf.face.sampler import FrameSampler
from padtf.geometry import SCENE_SIZE

SCENE_TAPS = 3  # samples along each axis of a scene pixel, in one pass
PROBE_LINE_COUNT = 192  # rows or columns that are probed for bars
PROBES_PER_LINE = 32
EDGE_BLUR_LINES = 4  # lines over which compression may spread a bar's edge
EDGE_PROBE_COUNT = 48  # probes across those lines; exact to the pixel in frames up to 1,800 px
COLOR_TOLERANCE = 8.0  # maximum difference between a bar and the corner pixel, out of 255
MIN_EDGE_FRACTION = 0.4  # of a bar's inner edge that must be visible. A uniform background has no straight edge.
EDGE_PEAK_RATIO = 0.7  # the edge is the outermost line that reaches this ratio of the peak content fraction


def sample_reduced_scene(frame: FrameSampler, bounds: tf.Tensor, size: int, *, match_records: bool) -> tf.Tensor:
    """Return the scene for a model that averages it down to `size`, at a cost independent of the frame's size.

    With `match_records` it is the stored view, exactly so up to 672 px a side, and the model reduces it. Otherwise
    it is sampled at `size`, which reads fewer pixels and moves a logit by about 0.1.
    """
    if match_records:
        return tf.round(sample_scene(frame, bounds, None))
    return frame.sample_lattice(bounds - 0.5, size)


def average_scene(frame: FrameSampler, bounds: tf.Tensor, output_size: int | None) -> tf.Tensor:
    """Return the mean of `sample_scene` over enough subpixel shifts to read every pixel inside `bounds`.

    Up to 672 px a side, that is one pass without a shift. A loop keeps all shapes static at any resolution.
    """
    tap_spacing = (bounds[2:] - bounds[:2]) / (SCENE_SIZE * SCENE_TAPS)
    shift_counts = tf.math.ceil(tap_spacing)
    pass_count = tf.reduce_prod(shift_counts)

    def add_pass(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        row = tf.floor((index + 0.5) / shift_counts[0])
        shift = ((tf.stack([index - row * shift_counts[0], row]) + 0.5) / shift_counts - 0.5) * tap_spacing
        return index + 1, total + sample_scene(frame, bounds + tf.tile(shift, [2]), output_size)

    size = output_size or SCENE_SIZE
    return (
        tf.while_loop(lambda index, _: index < pass_count, add_pass, (0.0, tf.zeros([size, size, 3])))[1] / pass_count
    )


def sample_scene(frame: FrameSampler, bounds: tf.Tensor, output_size: int | None) -> tf.Tensor:
    """Return the region `bounds` of `frame` as a square of SCENE_SIZE, subsampled to `output_size` if that is set."""
    return tf.squeeze(frame.sample_crops(bounds[None] - 0.5, SCENE_SIZE, taps=SCENE_TAPS, output_size=output_size), 0)


def locate_scene(frame: FrameSampler, box: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return `scene_bounds` in frame pixels, and the face `box` as `scene_box`, in fractions of the scene's size."""
    bounds = _detect_content_bounds(frame)
    origin, size = bounds[:2], bounds[2:] - bounds[:2]
    return {"scene_bounds": bounds, "scene_box": (box - tf.tile(origin, [2])) / tf.tile(size, [2])}


def _detect_content_bounds(frame: FrameSampler) -> tf.Tensor:
    """Return (x1, y1, x2, y2) without bars. Bars are pairs of one color, so two corners usually rule them out."""
    corners = _compute_bin_centers(PROBE_LINE_COUNT)[[0, -1], None]
    border_color, opposite_color = tf.unstack(frame.sample_nearest(corners * frame.width, corners * frame.height))

    def measure_content_fraction(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """Return the fraction of each line's probes that differ from `border_color`."""
        return tf.reduce_mean(
            tf.cast(tf.reduce_max(tf.abs(frame.sample_nearest(x, y) - border_color), -1) > COLOR_TOLERANCE, tf.float32),
            1,
        )

    def detect_inner_bounds() -> tf.Tensor:
        left, right = _detect_content_range(
            lambda x: measure_content_fraction(x[:, None], _compute_bin_centers(PROBES_PER_LINE) * frame.height),
            frame.width,
        )
        top, bottom = _detect_content_range(
            lambda y: measure_content_fraction(_compute_bin_centers(PROBES_PER_LINE) * frame.width, y[:, None]),
            frame.height,
        )
        return tf.stack([left, top, right, bottom])

    has_matching_corners = tf.reduce_max(tf.abs(opposite_color - border_color)) <= COLOR_TOLERANCE
    return tf.cond(has_matching_corners, detect_inner_bounds, lambda: tf.stack([0.0, 0.0, frame.width, frame.height]))


def _detect_content_range(
    measure_content_fraction: Callable[[tf.Tensor], tf.Tensor], length: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the start and end of the image content along an axis of `length` pixels."""
    has_content, indices = (
        tf.cast(measure_content_fraction(_compute_bin_centers(PROBE_LINE_COUNT) * length) > 0, tf.float32),
        np.arange(PROBE_LINE_COUNT, dtype=np.float32),
    )
    first_line, last_line = (
        PROBE_LINE_COUNT - tf.reduce_max(has_content * (PROBE_LINE_COUNT - indices)),
        tf.reduce_max(has_content * indices),
    )

    def locate_edge(line: tf.Tensor, direction: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the outermost content pixel near `line`, and the visible fraction of that edge."""
        pixels = tf.floor(
            (line + 0.5 + direction * (_compute_bin_centers(EDGE_PROBE_COUNT) * (EDGE_BLUR_LINES + 1) - 1))
            * (length / PROBE_LINE_COUNT)
        )
        fractions = measure_content_fraction(pixels)
        max_fraction = tf.reduce_max(fractions)
        return direction * tf.reduce_min(
            tf.where(fractions >= EDGE_PEAK_RATIO * max_fraction, direction * pixels, length)
        ), max_fraction

    (start, start_fraction), (end, end_fraction) = locate_edge(first_line, 1), locate_edge(last_line, -1)
    is_letterboxed = (
        (first_line > 0)
        & (last_line < PROBE_LINE_COUNT - 1)
        & (start < end)
        & (start_fraction + end_fraction > 2 * MIN_EDGE_FRACTION)
    )
    return tf.where(is_letterboxed, start, 0.0), tf.where(is_letterboxed, end + 1, length)


def _compute_bin_centers(count: int) -> np.ndarray:
    return (np.arange(count, dtype=np.float32) + 0.5) / count
