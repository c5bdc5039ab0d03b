"""Presentation attack instruments: a reproduced face on a screen, a sheet, a cut-out or a mask."""

from __future__ import annotations

import cv2
import numpy as np

from padtf.simulate import image_ops as ops
from padtf.simulate.framing import Photo
from padtf.simulate.image_ops import LEVELS, Rng

_OUTWARD = np.array([-1, -1, 1, 1])  # the sign with which a margin moves each of x1, y1, x2, y2


def composite_screen(content: Photo, background: np.ndarray, rng: Rng) -> Photo:
    """Show `content` on a phone, a tablet or a monitor."""
    size, unit = ops.get_size(content.rgb), content.face_size[0]
    bounds, layer = _sample_bounds(content, rng), content.rgb
    if rng.random() < 0.4:  # the viewer app letterboxes the image
        bar_color = ops.fill_color(rng.uniform(215, 255) if rng.random() < 0.25 else rng.uniform(0, 45), size)
        layer = ops.blend(layer, bar_color, ops.draw_mask(ops.make_rectangle(bounds), size))
        is_upright = bounds[3] - bounds[1] > 0.8 * (bounds[2] - bounds[0])
        bounds = bounds + _OUTWARD * np.tile([not is_upright, is_upright], 2) * unit * rng.uniform(0.1, 0.9)
    if rng.random() < 0.35:
        layer = _draw_interface(layer, bounds, unit, rng)
    radius, bezel_width = unit * 0.22 * rng.random() ** 1.5, unit * (0.025 + 0.25 * rng.random() ** 2.5)
    bezel_level = rng.uniform(130, 240) if rng.random() < 0.12 else rng.uniform(0, 55)
    bezel = ops.fill_color(bezel_level * ops.sample_factors(rng, 1.12), size)
    bezel = ops.apply_gain(bezel, ops.sample_field(rng, size, 0.6, 1.4))
    display_mask = ops.draw_mask(ops.make_rectangle(bounds, radius), size, unit * rng.uniform(0.003, 0.015))
    layer = ops.blend(layer, bezel, display_mask)
    outline = ops.make_rectangle(bounds + _OUTWARD * bezel_width, radius + bezel_width * rng.random())
    if rng.random() < 0.5:  # the rim of a case
        color = (rng.uniform(40, 190) * ops.sample_factors(rng, 1.25)).tolist()
        cv2.polylines(layer, [outline.astype(np.int32)], True, color, 1 + int(unit * rng.uniform(0, 0.04)), cv2.LINE_AA)
    if rng.random() < 0.5:  # auto-exposure darkens the room
        background = ops.apply_curve(background, LEVELS * rng.uniform(0.25, 0.9))
    return _hold_up(Photo(layer, content.box), outline, background, rng)


def composite_print(content: Photo, background: np.ndarray, rng: Rng) -> Photo:
    """Show `content` on a sheet of paper, which may be bent and have a margin."""
    size, unit = ops.get_size(content.rgb), content.face_size[0]
    bounds, layer = _sample_bounds(content, rng), content.rgb
    if rng.random() < 0.5:
        paper = ops.fill_color(rng.uniform(150, 250) * ops.sample_factors(rng, 1.04), size)
        paper = ops.apply_gain(paper, ops.sample_field(rng, size, 0.85, 1.1))
        layer = ops.blend(layer, paper, ops.draw_mask(ops.make_rectangle(bounds), size))
        bounds = bounds + _OUTWARD * unit * (0.04 + 0.6 * rng.random() ** 3)
    corners = ops.make_rectangle(bounds)[::6]
    steps = np.linspace(0, 1, 12, endpoint=False)[:, None]
    outline = (corners[:, None] + steps * (np.roll(corners, -1, 0) - corners)[:, None]).reshape(-1, 2)
    outline += unit * rng.normal(0, 0.06, 2) * (((outline - content.face_center) / unit) ** 2)[:, ::-1].clip(0, 4)
    return _hold_up(Photo(layer, content.box), outline, background, rng)


def composite_cutout(content: Photo, background: np.ndarray, rng: Rng) -> Photo:
    """Show the head in `content`, or its head and shoulders, cut out with scissors."""
    center, face_size = content.face_center, content.face_size
    radii = face_size * rng.uniform((0.52, 0.6), (0.75, 0.78))
    outline = _make_cut_outline(center - (0, 0.1 * face_size[1]), radii, rng)
    if rng.random() < 0.5:
        neck, shoulder, bottom = rng.uniform((0.35, 0.45, 0.75), (0.55, 1.1, 1.3))
        right_half = np.array([[neck, 0.5], [shoulder, 0.72], [shoulder, bottom]])
        body = center + face_size * np.concatenate([right_half, right_half[::-1] * (-1, 1)])
        is_above_neck = outline[:, 1] < center[1] + 0.35 * face_size[1]
        outline = np.insert(outline[is_above_neck], int(np.argmin(is_above_neck)), body, axis=0)
    return _hold_up(content, outline, background, rng)


def composite_mask(content: Photo, wearer: np.ndarray, rng: Rng) -> Photo:
    """Put the face in `content` on the person in `wearer`, whose face is at the same position, as a paper mask."""
    size, center, face_size = ops.get_size(content.rgb), content.face_center, content.face_size
    extent = rng.random()  # 0 is the face alone, and 1 the whole head
    outline = _make_cut_outline(center - (0, 0.1 * extent * face_size[1]), face_size * (0.5 + 0.22 * extent), rng)
    layer = content.rgb.copy()
    if rng.random() < 0.3:  # the cut edge of the paper
        cv2.polylines(layer, [outline.astype(np.int32)], True, (rng.uniform(150, 240),) * 3, 2, cv2.LINE_AA)
    eye_radii = face_size * rng.uniform((0.08, 0.03), (0.15, 0.07))
    holes = [((-0.23, -0.11), eye_radii), ((0.23, -0.11), eye_radii)] if rng.random() < 0.8 else []
    if rng.random() < 0.25:
        holes.append(((0, 0.27), face_size * rng.uniform((0.15, 0.04), (0.24, 0.09))))
    shaded_wearer = ops.apply_curve(wearer, LEVELS * rng.uniform(0.35, 0.9))
    for offset, radii in holes:
        hole = _make_cut_outline(center + face_size * rng.normal(offset, 0.008), radii, rng)
        layer = ops.blend(shaded_wearer, layer, ops.draw_mask(hole, size))
    background = _cast_shadow(wearer, outline, face_size[0], rng)
    return Photo(ops.blend(layer, background, ops.draw_mask(outline, size)), content.box)


def apply_keystone(content: Photo, rng: Rng) -> Photo:
    """View `content` slightly off axis, so that it still fills the frame."""
    size = ops.get_size(content.rgb)
    corners = ops.make_rectangle(np.array([0, 0, *size]))[::6]
    inset = corners + (np.array(size) / 2 - corners) * rng.uniform(0, 0.06, (4, 2))
    return _warp_photo(content, cv2.getPerspectiveTransform(inset.astype(np.float32), corners.astype(np.float32)))


def draw_fingers(rgb: np.ndarray, edge_point: np.ndarray, direction: np.ndarray, width: float, rng: Rng) -> np.ndarray:
    """Draw fingers, each `width` pixels wide, that grip an edge at `edge_point` and point along `direction`."""
    mask, across = np.zeros(rgb.shape[:2], np.uint8), np.array([-direction[1], direction[0]])
    for index in range(rng.integers(1, 5)):
        tip = edge_point + width * (1.1 * index * across + rng.uniform(-0.3, 0.5) * direction)
        base = tip - width * rng.uniform(1, 4) * direction + (0, width * rng.uniform(0, 1.2))
        cv2.line(mask, tip.astype(int).tolist(), base.astype(int).tolist(), (255,), max(1, int(width)), cv2.LINE_AA)
    skin = ops.fill_color(rng.uniform(60, 220) * np.array([1, 0.74, 0.62]) ** rng.uniform(0.6, 1.3), ops.get_size(rgb))
    skin = ops.apply_gain(skin, ops.blur(mask, width / 3) * np.float32(1.1 / 255))
    return ops.blend(skin, rgb, ops.blur(mask, 1 + width / 30) * np.float32(1 / 255))


def _sample_bounds(content: Photo, rng: Rng) -> np.ndarray:
    """Sample the bounds of the shown image. Most of its edges are inside the frame."""
    size, unit = ops.get_size(content.rgb), content.face_size[0]
    free_space = np.abs(np.array([0, 0, *size]) - content.box)
    min_margins = unit * np.array([0.1, 0.22, 0.1, 0.12])
    if rng.random() < 0.2:  # The instrument nearly fills the frame.
        return content.box + _OUTWARD * np.maximum(min_margins, free_space + max(size) * rng.normal(-0.04, 0.05, 4))
    extent = np.minimum(free_space * (1.1, 1.4, 1.1, 1.6), 2.5 * unit) - min_margins
    fractions = (np.tile(rng.random(2), 2) ** (1.4, 0.8, 1.4, 0.8) + rng.normal(0, 0.15, 4)).clip(0, None)
    return content.box + _OUTWARD * (min_margins + np.maximum(extent, 0) * fractions)


def _make_cut_outline(center: np.ndarray, radii: np.ndarray, rng: Rng) -> np.ndarray:
    ellipse = ops.make_ellipse((0, 0), radii, int(rng.integers(14, 40)))
    return center + ellipse * rng.normal(1, rng.uniform(0.003, 0.02), (len(ellipse), 1))


def _draw_interface(rgb: np.ndarray, bounds: np.ndarray, unit: float, rng: Rng) -> np.ndarray:
    """Draw a status bar and a row of buttons."""
    rgb, color = rgb.copy(), (rng.uniform(170, 255),) * 3
    for y in (bounds[1] + 0.1 * unit, bounds[3] - 0.15 * unit):
        for x in np.linspace(bounds[0], bounds[2], rng.integers(4, 9))[1:-1]:
            label = "".join(rng.choice(list("<>o=+:0123456789"), rng.integers(1, 4)))
            cv2.putText(rgb, label, (int(x), int(y)), cv2.FONT_HERSHEY_SIMPLEX, unit / 400, color, 1, cv2.LINE_AA)
    return rgb


def _cast_shadow(background: np.ndarray, outline: np.ndarray, unit: float, rng: Rng) -> np.ndarray:
    offset = unit * rng.normal((0, 0.04), 0.04)
    shadow = ops.draw_mask(outline + offset, ops.get_size(background), unit * rng.uniform(0.015, 0.06))
    return ops.apply_gain(background, 1 - rng.uniform(0, 0.6) * shadow)


def _warp_photo(photo: Photo, homography: np.ndarray) -> Photo:
    rgb = cv2.warpPerspective(photo.rgb, homography, ops.get_size(photo.rgb), borderMode=cv2.BORDER_REPLICATE)
    midpoints = photo.face_center + photo.face_size / 2 * np.array([[-1, 0], [0, -1], [1, 0], [0, 1]])
    midpoints = cv2.perspectiveTransform(midpoints[None], homography)[0]
    return Photo(rgb, np.concatenate([midpoints.min(0), midpoints.max(0)]))


def _hold_up(instrument: Photo, outline: np.ndarray, background: np.ndarray, rng: Rng) -> Photo:
    """Tilt the part of `instrument` inside `outline`, and composite it over `background`, often with fingers."""
    size, center, unit = ops.get_size(background), instrument.face_center, instrument.face_size[0]
    angle = rng.normal(0, 0.07)
    tilt = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
    tilt[2, :2] = rng.uniform(-0.25, 0.25, 2) / max(size)
    shift = np.array([[1, 0, center[0]], [0, 1, center[1]], [0, 0, 1]])
    homography = shift @ tilt @ np.linalg.inv(shift)
    instrument, outline = _warp_photo(instrument, homography), cv2.perspectiveTransform(outline[None], homography)[0]
    alpha = ops.draw_mask(outline, size, max(size) * rng.uniform(0.001, 0.004))
    rgb = ops.blend(instrument.rgb, _cast_shadow(background, outline, unit, rng), alpha)
    if rng.random() < 0.4:
        side = float(rng.choice([-1, 1]))
        edge_point = np.array([side * (side * outline[:, 0]).max(), center[1] + unit * rng.uniform(-0.1, 0.9)])
        rgb = draw_fingers(rgb, edge_point, np.array([-side, 0]), unit * rng.uniform(0.14, 0.35), rng)
    return Photo(rgb, instrument.box)
