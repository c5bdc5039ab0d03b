"""Pairs the files in left/ and right/ directories."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from padtf.datasets.base import Sample
from padtf.datasets.label_parsing import CAMERA_NAMES
from padtf.errors import DatasetError
from padtf.files.text import normalize_nfc


def pair_stereo_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Merge samples whose paths differ only in 'left' and 'right'. Other samples are returned unchanged."""
    other_samples, pairs = [], dict[str, dict[str, Sample]]()
    for sample in samples:
        camera = next((name for name in sample.path.lower().split("/")[:-1] if name in CAMERA_NAMES), None)
        if camera is None or sample.left:
            other_samples.append(sample)
        else:
            pair_key = re.sub("|".join(CAMERA_NAMES), "*", normalize_nfc(sample.path), flags=re.IGNORECASE)
            if pairs.setdefault(pair_key, {}).setdefault(camera, sample) is not sample:
                raise DatasetError(
                    f"{sample.path} and {pairs[pair_key][camera].path} match the same stereo pair: rename one"
                )
    for pair in pairs.values():
        if len(pair) == 1:
            ((camera, sample),) = pair.items()
            raise DatasetError(
                f"{sample.path} is unpaired: each {camera}/ file needs a matching file of the other camera"
            )
    return [*other_samples, *(replace(pair["right"], left=pair["left"].path) for pair in pairs.values())]
