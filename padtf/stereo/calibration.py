"""Stereo calibration from chessboard images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-6)


class Calibration(NamedTuple):
    arrays: dict[str, np.ndarray]  # as `Rig.from_arrays` takes them
    rms: float  # reprojection error in pixels
    errors: list[float]  # the RMS error of each pair


def find_corners(rgb: np.ndarray, board: tuple[int, int]) -> np.ndarray | None:
    """Return the [n, 2] sub-pixel inner corners of a `board` (columns, rows), or None if it is not detected."""
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    is_found, corners = cv2.findChessboardCorners(gray, board)
    if not is_found:
        return None
    grid = corners.reshape(board[1], board[0], 2)
    spacing = min(np.linalg.norm(np.diff(grid, axis=axis), axis=-1).min() for axis in (0, 1))
    half_window = max(2, round(0.3 * spacing))  # a window that includes the adjacent corner is biased
    return cv2.cornerSubPix(gray, corners, (half_window, half_window), (-1, -1), _TERMINATION_CRITERIA).reshape(-1, 2)


def calibrate_rig(
    pairs: Sequence[tuple[np.ndarray, np.ndarray]], board: tuple[int, int], square_size: float, size: tuple[int, int]
) -> Calibration:
    """Calibrate each camera, then refine both jointly. `pairs` contains the left and right corners."""
    grid = np.zeros((board[0] * board[1], 3), np.float32)
    grid[:, :2] = np.mgrid[: board[0], : board[1]].T.reshape(-1, 2) * square_size
    object_points, left_corners = [grid] * len(pairs), [left for left, _ in pairs]
    # The detector may start from opposite ends of the board in the two views.
    right_corners = [
        right if (left[-1] - left[0]) @ (right[-1] - right[0]) > 0 else right[::-1].copy() for left, right in pairs
    ]
    # k3 is fixed at zero: boards near the center do not constrain it, and it diverges at the image borders.
    (m1, d1), (m2, d2) = (
        cv2.calibrateCamera(object_points, corners, size, np.eye(3), np.zeros(5), flags=cv2.CALIB_FIX_K3)[1:3]
        for corners in (left_corners, right_corners)
    )
    flags = cv2.CALIB_USE_INTRINSIC_GUESS | cv2.CALIB_FIX_K3
    result: tuple[Any, ...] = cv2.stereoCalibrateExtended(
        object_points,
        left_corners,
        right_corners,
        m1,
        d1,
        m2,
        d2,
        size,
        np.eye(3),
        np.zeros((3, 1)),
        flags=flags,
        criteria=_TERMINATION_CRITERIA,
    )
    rms, *arrays = result
    errors = np.sqrt(np.mean(np.square(arrays[-1]), axis=1)).tolist()
    return Calibration(dict(zip(("M1", "D1", "M2", "D2", "R", "T"), arrays, strict=False)), rms, errors)
