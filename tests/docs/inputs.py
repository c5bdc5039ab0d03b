"""Small simulated inputs for the manual's commands."""

import itertools
from pathlib import Path

import cv2
import numpy as np
from pillow_heif import from_bytes

from padtf.jobs.prepare import prepare
from padtf.simulate.frames import simulate_dim_selfie, simulate_frame
from padtf.simulate.portraits import load_portraits
from padtf.simulate.stereo import RIG, SIZE, render_pair, write_stereo_dataset
from tests.helpers import add_camera_motion, save_face, save_image, save_video

FRAME_SIZE = (320, 240)
SUBJECTS = ("ann", "bo", "cy", "dee", "eli")
_SEEDS = itertools.count(5000)  # no two files are alike, and none is in the session's dataset

# Path templates for a bona fide and an attack recording, and the values of their fields.
LAYOUTS = {
    "captures": ("real/{}.mp4", "fake/print/{}.mp4", [(name,) for name in SUBJECTS]),
    "stills": ("{}/real/{}.png", "{}/fake/{}.png", list(itertools.product(("train", "dev", "test"), "ab"))),
    "nuaa": (
        "ClientRaw/000{0}/000{0}_00_00_0{1}_0.jpg",
        "ImposterRaw/000{0}/000{0}_00_00_0{1}_0.jpg",
        list(itertools.product("1234", "123")),
    ),
    "replay_mobile": (
        "{}/real/client00{}_session01_authenticate_mobile_adverse.mov",
        "{}/attack/attack_client00{}_session01_print_hand_mobile_photo_lighton.mov",
        [("train", 1), ("devel", 2), ("test", 3)],
    ),
    "replay_attack": (
        "{}/real/client00{}_session01_webcam_authenticate_adverse_1.mov",
        "{}/attack/hand/attack_print_client00{}_session01_highdef_photo_adverse.mov",
        [("train", 1), ("devel", 2), ("test", 3)],
    ),
    "oulu_npu": (
        "{}_files/{}_{}_0{}_1.avi",
        "{}_files/{}_{}_0{}_{}.avi",
        [(split, phone, 1, user, 2) for user, split in enumerate(("Train", "Dev")) for phone in (1, 2)]
        + [("Test", phone, 3, 2, 3) for phone in range(1, 7)],
    ),
    "casia_fasd": ("{}_release/{}/1.avi", "{}_release/{}/3.avi", [("train", 1), ("train", 2), ("test", 1)]),
    "msu_mfsd": (
        "real/real_client00{}_android_SD_scene01.mp4",
        "attack/attack_client00{}_android_SD_printed_photo_scene01.mp4",
        [(1,), (2,), (3,)],
    ),
}


def write_recording(path, kind, frames=1):
    if Path(path).suffix in (".png", ".jpg"):
        return save_face(path, kind, next(_SEEDS), FRAME_SIZE)
    return save_video(path, add_camera_motion([simulate_frame(kind, next(_SEEDS), FRAME_SIZE)] * frames))


def write_dataset(layout, root):
    bona_fide, attack, field_values = LAYOUTS[layout]
    for fields in field_values:
        write_recording(Path(root, bona_fide.format(*fields)), "live", 5)
        write_recording(Path(root, attack.format(*fields)), "print", 5)
    return root


def prepare_datasets(*names):
    for name in names:
        reader = name if name in LAYOUTS else "folder"
        prepare(reader, write_dataset(name if name in LAYOUTS else "stills", f"data/{name}"), frames=1)


def write_photos():
    save_image("selfie.jpg", simulate_dim_selfie(), quality=100)
    write_recording("phone.jpg", "screen")
    write_recording("folder/a.png", "print")
    write_recording("clip.mov", "print", 2)
    from_bytes("RGB", FRAME_SIZE, simulate_frame("live", 0, FRAME_SIZE).tobytes()).save("selfie.heic")


def write_stereo_inputs():
    """Write chessboard pairs for the simulated rig, without lens distortion, and stereo pairs of faces."""
    board = np.kron(np.indices((7, 10)).sum(0) % 2 * 255, np.ones((25, 25))).astype(np.uint8)  # a pixel is 1 mm
    cameras = {
        "left": RIG.get_matrix("M1") @ np.eye(3, 4),
        "right": RIG.get_matrix("M2") @ np.column_stack([RIG.get_matrix("R"), RIG.T]),
    }
    for index, angles in enumerate(np.random.default_rng(0).uniform(-0.4, 0.4, (6, 3))):
        plane = np.vstack([np.column_stack([cv2.Rodrigues(angles)[0][:, :2], [-95, -90, 550]]), [0, 0, 1]])
        for camera_name, camera in cameras.items():
            save_image(
                f"board/{camera_name}{index}.png", cv2.warpPerspective(board, camera @ plane, SIZE, borderValue=(255,))
            )
    portraits = {split: {split: load_portraits()[1:]} for split in ("train", "dev", "test")}
    write_stereo_dataset(Path("pairs"), portraits, {"train": 12, "dev": 4, "test": 2})
    for name, rgb in zip(("l.png", "r.png"), render_pair("live", load_portraits()[1], 3), strict=True):
        save_image(name, rgb)
