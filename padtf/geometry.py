"""The size and eye positions of each view that is cropped from a frame."""

from __future__ import annotations

from dataclasses import dataclass, field

from padtf.rig import Rig

SCENE_SIZE = 224  # width and height of the full-frame view, in pixels


def picked(size: int, side: int) -> list[int]:
    """Return the indices of the rows and columns that a model reads from a view. An export samples only these.

    Args:
        size: The width and height of the view, in pixels.
        side: The width and height of the model's input, at most `size`.

    Returns:
        `side` evenly spaced indices in `range(size)`.
    """
    return [(2 * index + 1) * size // (2 * side) for index in range(side)]


@dataclass(frozen=True)
class View:
    """A square crop with horizontal eyes. Lengths are in pixels, and pixel centers have integer coordinates."""

    size: int
    eye_distance: float
    eye_x: float  # midway between the eyes
    eye_y: float

    @property
    def eyes(self) -> list[tuple[float, float]]:
        """The (x, y) of both eyes, leftmost in the image first."""
        return [(self.eye_x + sign * self.eye_distance / 2, self.eye_y) for sign in (-1, 1)]


@dataclass(frozen=True)
class Geometry:
    """The view definitions. Records, runs and exports store them, so inference uses the crops of training."""

    face: View = View(size=224, eye_distance=112.5, eye_x=111.75, eye_y=56.0)  # Bob's alignment
    context: View = View(size=128, eye_distance=16.0, eye_x=63.5, eye_y=55.5)  # four times as wide
    rig: Rig | None = None  # for stereo pairs; the views are the right camera's
    # Whether the scene averages every pixel of a large frame. Up to 0.4.0 it read 672 rows and columns at most.
    averages_scene: bool = field(default=False, metadata={"optional": True})
    # Whether the detector scores half of its windows, and skips its smallest scale if it has found a large face.
    coarse_to_fine: bool = field(default=False, metadata={"optional": True})
    # If set, `predict` decodes a JPEG at 1/2, 1/4 or 1/8 scale as long as its longer dimension has this many pixels.
    min_decoded_size: int | None = field(default=None, metadata={"optional": True})

    def is_compatible(self, other: Geometry) -> bool:
        """Return whether both define the same views. The other fields only change their noise, so they may differ."""
        return (self.face, self.context, self.rig) == (other.face, other.context, other.rig)

    @property
    def sizes(self) -> dict[str, int]:
        """The width and height of each view in pixels, by name."""
        return {"face": self.face.size, "context": self.context.size, "scene": SCENE_SIZE}
