"""Converts high-bit-depth pixels to uint8. Files do not declare their effective range, so it is inferred."""

from __future__ import annotations

import numpy as np

from padtf.errors import MediaError

_BIT_DEPTHS = (8, 10, 12, 16)
_FLOAT_WHITE_LEVELS = (1, *(2**bit_depth - 1 for bit_depth in _BIT_DEPTHS))
_OVERSHOOT_FRACTION = 0.1  # of the range: resampling moves float values slightly beyond black and white
_MIN_UNNORMALIZED_PEAK = 2  # floats that peak at or below this are not on an integer scale
_LOW_BITS_MASK = 0b111111  # zero if 10 or fewer bits were shifted up to 16
_BYTE_REPLICATION_FACTOR = 0x0101


def convert_to_uint8(values: np.ndarray, name: str) -> np.ndarray:
    """Scale `values` from the smallest standard range that contains them to [0, 255], without contrast stretching."""
    minimum, maximum = values.min().item(), values.max().item()
    if values.dtype.kind == "f":
        for white_level in _FLOAT_WHITE_LEVELS:
            lower_bound, upper_bound = -_OVERSHOOT_FRACTION * white_level, (1 + _OVERSHOOT_FRACTION) * white_level
            is_in_range = lower_bound <= minimum and maximum <= upper_bound
            if is_in_range and (white_level == 1 or maximum > _MIN_UNNORMALIZED_PEAK):
                return (values * np.float32(255 / white_level)).round().clip(0, 255).astype(np.uint8)
    elif minimum >= 0 and maximum < 2**16:
        bit_depth = next(candidate for candidate in _BIT_DEPTHS if maximum < 2**candidate)
        if bit_depth < 16 and _is_padded_to_16_bits(values):  # a dark 16-bit image must not be brightened
            bit_depth = 16
        return (values >> (bit_depth - 8)).astype(np.uint8)
    raise MediaError(
        f"{name}: pixel values from {minimum:g} to {maximum:g} fit no standard range: save the image with 8 or 16 bits"
    )


def _is_padded_to_16_bits(values: np.ndarray) -> bool:
    """Return whether `values` were widened by zero padding (from 10 bits or fewer) or by byte replication."""
    return not (values & _LOW_BITS_MASK).any() or not (values % _BYTE_REPLICATION_FACTOR).any()
