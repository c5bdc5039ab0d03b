"""Renders a training batch: each input image, next to its target labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

BONA_FIDE_COLOR, ATTACK_COLOR, IGNORED_COLOR = (0, 130, 230), (230, 60, 20), (190, 190, 190)
MAX_EXAMPLES = 64  # per batch
# Lengths in pixels.
MAX_ROW_WIDTH = 1900
EXAMPLE_SPACING, TARGET_SPACING = 12, 4  # between examples, and between an image and its targets
FONT_SIZE, TEXT_LINE_HEIGHT = 18, 30
LABEL_BAR_WIDTH = 16  # for a scalar label
MIN_GRID_CELL_SIZE = 4  # smaller cells get no grid lines
_LEGEND = "Blue is bona fide, red is attack, and grey does not count in the loss."


class Section(NamedTuple):
    """The rendering of one network input."""

    title: str
    tiles: list[np.ndarray]  # one for each example: its image, with its targets to the right


def build_sections(
    inputs: Mapping[str, np.ndarray], targets: Mapping[str, np.ndarray], output_names: Sequence[str]
) -> list[Section]:
    """Build one section for each image input, with the `targets` that are in `output_names`.

    A target is a label [n] or a label map [n, rows, columns]. It belongs to the input of the same name, or else to
    the first input.
    """
    image_inputs = {name: values for name, values in inputs.items() if values.ndim == 4 and values.shape[-1] in (1, 3)}
    target_names = [name for name in output_names if name in targets and targets[name].ndim in (1, 3)]
    sections = []
    for index, (view, images) in enumerate(image_inputs.items()):
        view_targets = [name for name in target_names if name == view or (index == 0 and name not in image_inputs)]
        height, width = images.shape[1:3]
        title, columns = f"{view}, {width}x{height} px", [list(_convert_to_rgb(images[:MAX_EXAMPLES]))]
        for name in view_targets:
            label_images = [_upscale_labels(colors, height) for colors in _colorize_target(targets, name)]
            columns.append([_pad_with_white(image, (0, 0), (TARGET_SPACING, 0)) for image in label_images])
            title += f"; then '{name}', {_describe_target(targets[name])}"
        sections.append(Section(title, [np.hstack(example) for example in zip(*columns, strict=True)]))
    return sections


def render_preview(title: str, sections: Sequence[Section], legend: str = _LEGEND) -> Image.Image:
    """Stack `title`, `legend` and `sections` vertically. Tiles wrap at MAX_ROW_WIDTH."""
    font = ImageFont.load_default(FONT_SIZE)
    rows = [_render_text(title, font), _render_text(legend, font)]
    for section in sections:
        tiles_per_row = max(1, MAX_ROW_WIDTH // (section.tiles[0].shape[1] + EXAMPLE_SPACING))
        tiles = [_pad_with_white(tile, (0, EXAMPLE_SPACING), (0, EXAMPLE_SPACING)) for tile in section.tiles]
        rows.append(_render_text(section.title, font))
        for start in range(0, len(tiles), tiles_per_row):
            rows.append(Image.fromarray(np.hstack(tiles[start : start + tiles_per_row])))
    width = EXAMPLE_SPACING + max(row.width for row in rows)
    height = EXAMPLE_SPACING + sum(row.height for row in rows)
    canvas = Image.new("RGB", (width, height), "white")
    top = EXAMPLE_SPACING
    for row in rows:
        canvas.paste(row, (EXAMPLE_SPACING, top))
        top += row.height
    return canvas


def _convert_to_rgb(images: np.ndarray) -> np.ndarray:
    """Convert `images` to uint8 RGB. Images that a recipe has normalized are rescaled to 0..255."""
    if images.dtype != np.uint8 and (images.min() < 0 or images.max() <= 1):
        images = 255 * (images - images.min()) / max(np.ptp(images), 1e-9)
    return np.broadcast_to(images.clip(0, 255).round().astype(np.uint8), (*images.shape[:3], 3))


def _colorize_target(targets: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    """Map the labels of the target `name` to RGB. Labels with a loss weight of 0 get IGNORED_COLOR."""
    labels = targets[name][:MAX_EXAMPLES, ..., None].clip(0, 1)
    loss_weights = np.broadcast_to(targets.get(f"{name}_weight", 1), targets[name].shape)[:MAX_EXAMPLES, ..., None]
    colors = labels * BONA_FIDE_COLOR + (1 - labels) * ATTACK_COLOR
    return np.where(loss_weights != 0, colors, IGNORED_COLOR).round().astype(np.uint8)


def _upscale_labels(colors: np.ndarray, size: int) -> np.ndarray:
    """Upscale a label map to `size` x `size` with white grid lines, or one label to a bar of height `size`."""
    if colors.ndim == 1:
        return np.tile(colors, (size, LABEL_BAR_WIDTH, 1))
    rows, columns = (np.arange(size) * cell_count // size for cell_count in colors.shape[:2])
    image = colors[rows][:, columns]
    if size >= MIN_GRID_CELL_SIZE * max(colors.shape[:2]):
        image[np.diff(rows, prepend=0) > 0] = image[:, np.diff(columns, prepend=0) > 0] = 255
    return image


def _pad_with_white(rgb: np.ndarray, vertical: tuple[int, int], horizontal: tuple[int, int]) -> np.ndarray:
    return np.pad(rgb, (vertical, horizontal, (0, 0)), constant_values=255)


def _describe_target(target: np.ndarray) -> str:
    return "one label" if target.ndim == 1 else f"{target.shape[2]}x{target.shape[1]} labels"


def _render_text(text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> Image.Image:
    image = Image.new("RGB", (int(font.getlength(text)) + EXAMPLE_SPACING, TEXT_LINE_HEIGHT), "white")
    ImageDraw.Draw(image).text((0, 2), text, "black", font)
    return image
