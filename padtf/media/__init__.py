"""Decodes images and videos to upright sRGB frames."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from padtf.media.sampling import Sampling
from padtf.media.sources import MediaSource, ProbedSource, probe_source

if TYPE_CHECKING:  # The decoders are imported on first use: listing a dataset does not need them.
    from padtf.media.video import Video


def open_media(source: MediaSource | Video) -> ProbedSource | Video:
    """Return a `Video` if `source` is a video, and the probed source otherwise. An open `Video` is reused."""
    if not isinstance(source, MediaSource):
        return source
    probed = probe_source(source)
    if not probed.is_video:
        return probed
    from padtf.media.video import Video

    return Video(probed)


def read_frames(source: MediaSource | Video, sampling: Sampling) -> Iterator[tuple[int, np.ndarray, bool]]:
    """Yield (frame index, RGB array, is_extra) for each sampled frame. An image is frame 0.

    `is_extra` is true for a frame that only `sampling.first` selects.
    """
    media = open_media(source)
    if isinstance(media, ProbedSource):
        from padtf.media.image import read_image

        yield 0, read_image(media), False
        return
    sampled_indices = set(sampling.select_indices(media.frame_count, media.duration_seconds))
    for index, rgb in media.read_frames(sampled_indices | set(range(sampling.first))):
        yield index, rgb, index not in sampled_indices
