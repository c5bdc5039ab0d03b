"""`padtf calibrate`: computes a rig file from stereo pairs of a chessboard."""

from __future__ import annotations

import glob
import re
from pathlib import Path
from typing import Any

import numpy as np

from padtf.errors import ConfigurationError, DatasetError
from padtf.extras import require_extras
from padtf.files.paths import require_local_path
from padtf.logging_utils import emit_warning, format_truncated_list
from padtf.media.discovery import has_media_suffix, walk_files
from padtf.media.image import read_image
from padtf.parallel import ordered_map
from padtf.rig import Rig, write_rig

MIN_PAIR_COUNT = 5
MAX_REPROJECTION_ERROR = 1.0  # pixels at REFERENCE_IMAGE_SIZE; a nose has only a few pixels of disparity
REFERENCE_IMAGE_SIZE = 640  # the longer side, in pixels


@require_extras("tensorflow", feature="calibrate")
def calibrate(left: str, right: str, *, board: str, square: float, out: str | Path) -> dict[str, Any]:
    """Write the rig file `out`, and return the baseline and the reprojection errors in pixels.

    Args:
        left: A glob or directory of the left camera's images. Files are paired in sorted order.
        right: The same for the right camera.
        board: The number of inner corners, such as "9x6".
        square: The side length of a square, in millimeters.
        out: The rig file, which must not exist.

    Returns:
        "rms", "baseline" in the unit of `square`, and "pairs" with each pair's "left", "right" and "error".

    Raises:
        ConfigurationError: If `board`, `square` or `out` is invalid.
        DatasetError: If the images do not pair up, too few show the board, or a pair's error is too large.
        MediaError: If an image cannot be decoded.
    """
    from padtf.stereo.calibration import calibrate_rig, find_corners

    board_match = re.fullmatch(r"(\d+)x(\d+)", board.lower())
    if not board_match or min(board_shape := (int(board_match[1]), int(board_match[2]))) < 3 or not 0 < square < np.inf:
        raise ConfigurationError("--board counts the inner corners, such as 9x6, and --square is a square's side in mm")
    if (out := require_local_path(out, "--out", "copy the rig file there")).exists():
        raise ConfigurationError(f"{out} already exists: choose another file, or remove it")
    left_files, right_files = _list_image_files(left), _list_image_files(right)
    if len(left_files) != len(right_files) or set(left_files) & set(right_files):
        raise DatasetError(
            f"--left matches {len(left_files)} files and --right {len(right_files)}: they must be pairs, one from each"
        )

    def detect_board(file: Path) -> tuple[tuple[int, int], np.ndarray | None]:
        rgb = read_image(file)
        return (rgb.shape[1], rgb.shape[0]), find_corners(rgb, board_shape)

    detections = dict(zip(left_files + right_files, ordered_map(detect_board, left_files + right_files), strict=True))
    size = detections[left_files[0]][0]
    if mismatched_files := [str(file) for file, (image_size, _) in detections.items() if image_size != size]:
        raise DatasetError(
            f"{format_truncated_list(mismatched_files)}: "
            f"another resolution than {left_files[0]}, which is {size[0]}x{size[1]}"
        )
    corners_by_pair = {
        (left_item, right_item): (detections[left_item][1], detections[right_item][1])
        for left_item, right_item in zip(left_files, right_files, strict=True)
    }
    pairs = {
        files: (left_item, right_item)
        for files, (left_item, right_item) in corners_by_pair.items()
        if left_item is not None and right_item is not None
    }
    if len(pairs) < MIN_PAIR_COUNT:
        raise DatasetError(
            f"a board of {board} inner corners was detected in {len(pairs)} pairs, and {MIN_PAIR_COUNT} are needed"
        )
    if skipped := [str(left_item) for left_item, right_item in corners_by_pair if (left_item, right_item) not in pairs]:
        emit_warning(f"skipped pairs without the full board in both images: {format_truncated_list(skipped)}")
    result = calibrate_rig(list(pairs.values()), board_shape, square, size)
    errors = [
        {"left": str(left_item), "right": str(right_item), "error": error}
        for (left_item, right_item), error in zip(pairs, result.errors, strict=True)
    ]
    if max(result.errors) > MAX_REPROJECTION_ERROR * max(size) / REFERENCE_IMAGE_SIZE:
        worst = errors[int(np.argmax(result.errors))]
        raise DatasetError(
            f"{worst['left']} and {worst['right']} do not fit the rig ({worst['error']:.1f} px; all pairs "
            f"{result.rms:.1f} px): the two must be taken at the same moment. Remove that pair"
        )
    rig = Rig.from_arrays(size, **result.arrays)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_rig(out, rig)
    return {"rms": result.rms, "baseline": float(np.linalg.norm(rig.T)), "pairs": errors}


def _list_image_files(pattern: str) -> list[Path]:
    """Return the sorted files of `pattern`, a directory or a glob."""
    directory = Path(pattern)
    files = (
        [directory / name for name in walk_files(directory) if has_media_suffix(name)]
        if directory.is_dir()
        else glob.glob(pattern)
    )
    if not files:
        raise DatasetError(f"no images match {pattern}")
    return sorted(map(Path, files))
