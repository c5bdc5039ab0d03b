"""Stereo calibration: the `Rig` type, OpenCV calibration files, and ROS camera_info files."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from padtf.errors import DatasetError
from padtf.files.atomic import write_atomically
from padtf.files.bounded_reads import MIB, read_text
from padtf.files.paths import require_local_path

RIG_FORMAT_VERSION = 1
MAX_RIG_FILE_BYTES = 16 * MIB
MAX_PRINCIPAL_POINT_OFFSET = 0.12  # from the image center, as a fraction of the image size
FloatTuple = tuple[float, ...]
RigFiles = str | Path | Sequence[str | Path]

# padtf's key first, then those of OpenCV's samples and tutorials.
_KEY_ALIASES = {
    "M1": ("M1", "K1", "cameraMatrix1", "cameraMatrixL"),
    "D1": ("D1", "distCoeffs1", "distCoeffsL"),
    "M2": ("M2", "K2", "cameraMatrix2", "cameraMatrixR"),
    "D2": ("D2", "distCoeffs2", "distCoeffsR"),
    "R": ("R",),
    "T": ("T",),
}
_VALUE_COUNTS = {"M": 9, "D": 8, "R": 9, "T": 3}
_SIZE_KEYS = ("image_width", "image_height")
_ROS_VALUE_COUNTS = {"camera_matrix": 9, "rectification_matrix": 9, "projection_matrix": 12}


@dataclass(frozen=True)
class Rig:
    """A stereo calibration with OpenCV's names. Camera 1 is the left one; R x + T maps its points to camera 2."""

    M1: FloatTuple
    D1: FloatTuple  # k1, k2, p1, p2, k3, k4, k5, k6
    M2: FloatTuple
    D2: FloatTuple
    R: FloatTuple
    T: FloatTuple
    size: tuple[int, ...] = ()  # width and height; empty if the file omits them

    def __post_init__(self) -> None:
        for name in _KEY_ALIASES:
            values = getattr(self, name)
            if len(values) != _VALUE_COUNTS[name[0]] or not np.isfinite(values).all():
                raise DatasetError(
                    f"the rig's {name} should hold {_VALUE_COUNTS[name[0]]} finite numbers, got {values}"
                )
        if len(self.size) not in (0, 2):
            raise DatasetError(f"the rig's size should be a width and a height, got {self.size}")
        x, y, _ = self.T
        if not np.allclose(self.get_matrix("R") @ self.get_matrix("R").T, np.eye(3), atol=1e-3) or not (x or y):
            raise DatasetError(f"the rig's R is not a rotation, or its T {self.T} has no baseline")
        if x > abs(y):
            raise DatasetError("the cameras are swapped: the left one is on the left as seen from behind the rig")

    @classmethod
    def from_arrays(cls, size: Sequence[int], **arrays: Any) -> Rig:
        """Create a rig from array-likes keyed by field name. Distortion vectors are padded to 8 coefficients."""
        values = {name: tuple(np.ravel(array).astype(float).tolist()) for name, array in arrays.items()}
        for name in ("D1", "D2"):
            if len(values[name]) not in (4, 5, 8, 12, 14):
                raise DatasetError(f"the rig's {name} should hold 4, 5 or 8 finite numbers, got {len(values[name])}")
            if any(values[name][8:]):
                raise DatasetError(
                    f"the rig's {name}: thin-prism and tilted lens models are not supported: run `padtf calibrate`"
                )
            values[name] = (*values[name], 0.0, 0.0, 0.0, 0.0)[:8]
        return cls(**values, size=tuple(map(int, size)))

    def get_matrix(self, name: str) -> np.ndarray:
        return np.reshape(getattr(self, name), (3, 3))

    def with_size(self, width: int, height: int) -> Rig:
        """Return the rig with this size if it has none. An off-center principal point indicates a wrong size."""
        if self.size:
            return self
        if max(abs(self.M2[2] / width - 0.5), abs(self.M2[5] / height - 0.5)) > MAX_PRINCIPAL_POINT_OFFSET:
            raise DatasetError(
                f"the rig was not calibrated at {width}x{height}: add image_width and image_height to it"
            )
        return replace(self, size=(width, height))

    def validate_frame_sizes(self, name: object, *frames: np.ndarray) -> None:
        """Raise unless each of `frames` has the calibrated size. `name` identifies the source in the message."""
        for frame in frames:
            if frame.shape[1::-1] != self.size:
                sizes = ("x".join(map(str, size)) for size in (frame.shape[1::-1], self.size))
                raise DatasetError("{}: a camera's frame is {}, and the rig was calibrated at {}".format(name, *sizes))


def read_rig(files: Sequence[Path]) -> Rig:
    """Read one rig from `files`. OpenCV's sample splits intrinsics from extrinsics; ROS has a file per camera."""
    contents = [_read_calibration_file(file) for file in files]
    if any(_ROS_VALUE_COUNTS.keys() & content.keys() > {"camera_matrix"} for content in contents):
        return _convert_ros_cameras(files, contents)
    values: dict[str, Any] = {}
    for content in contents:
        for name, aliases in (_KEY_ALIASES | {key: (key,) for key in ("version", *_SIZE_KEYS)}).items():
            if key := next((key.lower() for key in aliases if content.get(key.lower())), None):
                values[name] = content[key]
    if (version := values.get("version", [RIG_FORMAT_VERSION])[0]) > RIG_FORMAT_VERSION:
        raise DatasetError(
            f"{files[0]} has format version {version:g}, and this padtf reads version {RIG_FORMAT_VERSION}"
        )
    if missing_keys := [name for name in _KEY_ALIASES if name not in values]:
        raise DatasetError(
            f"{files[0]} lacks {', '.join(missing_keys)}: if they are in a second file, give --rig twice"
        )
    return Rig.from_arrays(_get_image_size(values), **{name: values[name] for name in _KEY_ALIASES})


def _convert_ros_cameras(files: Sequence[Path], cameras: list[dict[str, list[float]]]) -> Rig:
    """Build a rig from two camera_info files, each with a rectifying rotation and a projection K [I | t]."""
    if len(files) != 2:
        raise DatasetError(
            "a ROS camera_info file describes one camera: give --rig twice, for the left and the right one"
        )
    for file, camera in zip(files, cameras, strict=True):
        for key, length in _ROS_VALUE_COUNTS.items():
            if len(camera.get(key, ())) != length or not np.isfinite(camera[key]).all():
                raise DatasetError(f"{file}: {key} should hold {length} finite numbers")
        if not np.linalg.det(np.reshape(camera["projection_matrix"], (3, 4))[:, :3]):
            raise DatasetError(f"{file}: projection_matrix is empty, as for a camera that was never calibrated")

    def compute_translation(camera: dict[str, list[float]]) -> np.ndarray:
        projection = np.reshape(camera["projection_matrix"], (3, 4))
        return np.linalg.solve(projection[:, :3], projection[:, 3])

    left, right = sorted(
        cameras, key=lambda camera: float(np.linalg.norm(compute_translation(camera)))
    )  # The left camera is the origin.
    if np.array_equal(compute_translation(left), compute_translation(right)):
        raise DatasetError(f"{files[0]} and {files[1]} hold no baseline: calibrate the two cameras as a stereo pair")
    left_size, right_size = _get_image_size(left), _get_image_size(right)
    if left_size != right_size:
        raise DatasetError(f"{files[0]} and {files[1]} have different image sizes: {left_size} and {right_size}")
    left_rotation, right_rotation = (np.reshape(camera["rectification_matrix"], (3, 3)) for camera in (left, right))
    return Rig.from_arrays(
        right_size,
        M1=left["camera_matrix"],
        D1=left.get("distortion_coefficients", ()),
        M2=right["camera_matrix"],
        D2=right.get("distortion_coefficients", ()),
        R=right_rotation.T @ left_rotation,
        T=right_rotation.T @ (compute_translation(right) - compute_translation(left)),
    )


def _get_image_size(content: dict[str, list[float]]) -> list[int]:
    """Return [width, height], or an empty list if either is missing or not finite."""
    dimensions = [value for key in _SIZE_KEYS for value in content.get(key, ())]
    return list(map(int, dimensions)) if len(dimensions) == 2 and np.isfinite(dimensions).all() else []


def _read_calibration_file(file: Path) -> dict[str, list[float]]:
    """Parse `file` into a flat list of numbers for each lowercase key."""
    import cv2

    text, parser_error = read_text(file, MAX_RIG_FILE_BYTES).lstrip(), None
    if not text.startswith(("%", "<", "{")):  # OpenCV 4 detects YAML by a directive that ROS omits.
        # It also requires list items to be indented under their key, which PyYAML does not do.
        text = "%YAML:1.0\n" + re.sub(r"(?m)^(?= *(- )+[-+.\d])", " ", text)
    try:
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        nodes = {name.strip().lower(): storage.getNode(name) for name in storage.root().keys()}  # noqa: SIM118
        distortion_model = nodes["distortion_model"].string() if "distortion_model" in nodes else "plumb_bob"
        content = {key: _flatten_node(node) for key, node in nodes.items()}
    except (cv2.error, SystemError, RecursionError) as error:
        content, parser_error = {}, re.search(r"\(\d+\): (.+)'", str(error.__cause__ or error))
    if not content:
        detail = f" (OpenCV says: {parser_error[1]})" if parser_error else ""
        raise DatasetError(
            f"{file} is not an OpenCV calibration file in YAML, XML or JSON, nor ROS's camera_info{detail}"
        )
    if "camera_matrix" in content and distortion_model not in ("plumb_bob", "rational_polynomial"):
        raise DatasetError(f"{file}: the lens model '{distortion_model}' is not supported: run `padtf calibrate`")
    return content


def _flatten_node(node: Any) -> list[float]:
    """Return the numbers in a `cv2.FileNode`: a matrix, a list (OpenCV's Vec3d), a list of rows, or a scalar."""
    if node.isMap():
        return _flatten_node(node.getNode("data"))
    if node.isSeq():
        return [number for index in range(node.size()) for number in _flatten_node(node.at(index))]
    if node.isString():  # a number in quotes
        with contextlib.suppress(ValueError):
            return [float(node.string())]
    return [node.real()] if node.isReal() or node.isInt() else []


def write_rig(file: Path, rig: Rig) -> None:
    """Write `rig` to `file` atomically, in OpenCV's YAML."""
    import cv2

    storage = cv2.FileStorage(".yml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    for key, value in {"version": RIG_FORMAT_VERSION, "image_width": rig.size[0], "image_height": rig.size[1]}.items():
        storage.write(key, value)
    for name in _KEY_ALIASES:
        storage.write(name, np.reshape(getattr(rig, name), (1 if name[0] == "D" else 3, -1)))
    write_atomically(file, storage.releaseAndGetString().encode())


def load_rig(files: RigFiles) -> Rig:
    """Read a rig from the value of --rig: one local path or several."""
    return read_rig(
        [require_local_path(file, "--rig") for file in ([files] if isinstance(files, str | Path) else files)]
    )
