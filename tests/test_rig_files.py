"""Reading calibration files in other tools' formats, generated from the simulator's rig."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np
import pytest

from padtf.errors import PadError
from padtf.rig import Rig, read_rig, write_rig
from padtf.simulate.stereo import RIG

ROS_FILES = [Path("left.yaml"), Path("right.yaml")]


def write_ros_files(rig, model="plumb_bob"):
    """ROS's calibrator stores what cv2.stereoRectify returns."""
    cameras = [
        (rig.get_matrix(f"M{camera_number}"), np.array(getattr(rig, f"D{camera_number}")[:5]))
        for camera_number in (1, 2)
    ]
    r1, r2, p1, p2, *_ = cv2.stereoRectify(
        *cameras[0], *cameras[1], rig.size, rig.get_matrix("R"), np.reshape(rig.T, (3, 1))
    )
    for file, (matrix, distortion), rotation, projection in zip(ROS_FILES, cameras, (r1, r2), (p1, p2), strict=True):
        text = "image_width: {}\nimage_height: {}\n".format(*rig.size)
        text += f"camera_name: narrow_stereo/{file.stem}\ndistortion_model: {model}\n"
        names = "camera_matrix", "distortion_coefficients", "rectification_matrix", "projection_matrix"
        for name, array in zip(names, (matrix, distortion[None], rotation, projection), strict=True):
            rows = ",\n         ".join(", ".join(map(repr, row)) for row in array.tolist())
            text += f"{name}:\n  rows: {len(array)}\n  cols: {array.shape[1]}\n  data: [{rows}]\n"
        file.write_text(text)


def test_read_rig_accepts_lists_and_nested_lists():
    write_rig(file := Path("rig.yml"), RIG)
    file.write_text(file.read_text().partition("\nT:")[0] + f"\nT: {list(RIG.T)}\n")
    assert read_rig([file]) == RIG
    content = asdict(RIG) | {
        "R": RIG.get_matrix("R").tolist(),
        "image_width": str(RIG.size[0]),
        "image_height": RIG.size[1],
    }
    Path("rig.json").write_text(json.dumps(content, indent=1))
    assert read_rig([Path("rig.json")]) == RIG
    Path("rig.json").write_text(json.dumps(content | {"T": [-60, 0]}, indent=1))
    with pytest.raises(PadError, match="T should hold 3"):
        read_rig([Path("rig.json")])


@pytest.mark.parametrize("baseline", [(-0.06, 0.002, 0.004), (0.003, -0.06, 0.002)], ids=["level", "vertical"])
def test_read_rig_recovers_rig_from_ros_files_in_either_order(baseline):
    rig = Rig.from_arrays(**asdict(RIG) | {"T": baseline, "R": cv2.Rodrigues(np.array([0.02, 0.07, -0.03]))[0]})
    write_ros_files(rig)
    for files in (ROS_FILES, ROS_FILES[::-1]):
        for name, value in asdict(read_rig(files)).items():
            assert value == pytest.approx(getattr(rig, name), abs=1e-9)


def test_read_rig_accepts_pyyaml_block_lists():
    write_ros_files(RIG)
    expected = read_rig(ROS_FILES)
    for file in ROS_FILES:
        file.write_text(re.sub(r" \[|,\s+", "\n  - ", file.read_text()).replace("]", ""))
    assert read_rig(ROS_FILES) == expected
    text = "".join(f"{name}:\n" + "".join(f"- {value}\n" for value in getattr(RIG, name)) for name in ("D1", "D2", "T"))
    for name in ("M1", "M2", "R"):
        text += f"{name}:\n" + "".join("- - {}\n  - {}\n  - {}\n".format(*row) for row in RIG.get_matrix(name).tolist())
    Path("rig.yml").write_text(text)
    assert read_rig([Path("rig.yml")]).with_size(*RIG.size) == RIG


def test_read_rig_reports_parser_error():
    write_ros_files(RIG)
    ROS_FILES[0].write_text(ROS_FILES[0].read_text().replace("\n  rows", "\n\trows"))
    with pytest.raises(PadError, match=r"^left.yaml is not .*Tabs are prohibited.*\)$"):
        read_rig(ROS_FILES)


def test_read_rig_reports_cause_for_invalid_ros_files():
    write_ros_files(RIG)
    with pytest.raises(PadError, match="one camera: give --rig twice"):
        read_rig(ROS_FILES[:1])
    with pytest.raises(PadError, match="no baseline"):
        read_rig(ROS_FILES[:1] * 2)
    write_ros_files(RIG, model="equidistant")
    with pytest.raises(PadError, match="'equidistant' is not supported"):
        read_rig(ROS_FILES)
