"""Reads stereo pairs from two files, or from one file with side-by-side frames."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from padtf.errors import MediaError
from padtf.media import open_media, read_frames
from padtf.media.sampling import Sampling
from padtf.media.sources import MediaSource
from padtf.rig import Rig

if TYPE_CHECKING:
    from padtf.media.video import Video


def read_stereo_frames(
    source: MediaSource | Video, left: MediaSource | Video | None, sampling: Sampling, rig: Rig | None
) -> Iterator[tuple[int, np.ndarray, np.ndarray | None, bool]]:
    """Yield (frame index, right frame, left frame, is_extra), like `read_frames`. Without `rig`, `left` is ignored."""
    right_media = open_media(source)
    right_frames = read_frames(right_media, sampling)
    if rig is None:
        yield from ((index, rgb, None, is_extra) for index, rgb, is_extra in right_frames)
    elif left is None:
        for index, rgb, is_extra in right_frames:
            yield index, *split_stereo_pair(right_media.name, rgb, None, rig), is_extra
    else:
        left_media = open_media(left)
        left_frames = read_frames(left_media, sampling)
        for index, rgb, is_extra in right_frames:
            left_index, left_rgb, _ = next(left_frames, (None, None, None))
            if left_index != index:
                raise build_frame_count_error(left_media.name, right_media.name)
            yield index, *split_stereo_pair(right_media.name, rgb, left_rgb, rig), is_extra


def build_frame_count_error(left_name: str, right_name: str) -> MediaError:
    return MediaError(f"{left_name} and {right_name} have different numbers of frames, so they are not synchronized")


def split_stereo_pair(
    name: object, right: np.ndarray, left: np.ndarray | None, rig: Rig
) -> tuple[np.ndarray, np.ndarray]:
    """Return (right, left), validated against `rig`. If `left` is None, it is the left half of `right`."""
    if left is None:
        if right.shape[1::-1] == rig.size:
            raise MediaError(
                f"{name}: has the size of one camera's frame; expected left and right, or a side-by-side frame"
            )
        left, right = np.array_split(right, 2, axis=1)
    rig.validate_frame_sizes(name, left, right)
    return right, left
