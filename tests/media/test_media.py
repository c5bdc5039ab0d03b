"""Decoding of images and videos: orientation, formats, limits and frame sampling."""

import struct
import tempfile
import zlib
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from padtf.errors import MediaError
from padtf.media import read_frames
from padtf.media.image import read_image
from padtf.media.sampling import Sampling
from padtf.media.sources import resolve_source
from padtf.simulate.frames import simulate_frame
from tests.helpers import save_image, save_video

UPRIGHT_IMAGE = simulate_frame("live", 0, (160, 120))
# The transform from an upright image to the stored pixels, by EXIF orientation.
STORED_IMAGES = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def compute_mean_error(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(int) - expected).mean()


def save_oriented_image(path, rgb, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return save_image(path, STORED_IMAGES[orientation](rgb), exif=exif, quality=98, subsampling=0)


@pytest.mark.parametrize("orientation", STORED_IMAGES)
def test_read_image_applies_exif_orientation(orientation):
    file = save_oriented_image("a.jpg", UPRIGHT_IMAGE, orientation)
    assert compute_mean_error(read_image(file), UPRIGHT_IMAGE) < 2
    assert compute_mean_error(read_image(file), cv2.imread(str(file), cv2.IMREAD_COLOR_RGB)) < 1


def test_read_image_decodes_phone_formats():
    gray = UPRIGHT_IMAGE[..., 1]
    cv2.imwrite("rgb16.png", UPRIGHT_IMAGE[..., ::-1].astype(np.uint16) * 257)
    pillow_heif.from_pillow(Image.fromarray(UPRIGHT_IMAGE)).save("a.HEIC", quality=95)
    for file in (
        save_image("alpha.png", np.dstack([UPRIGHT_IMAGE, gray])),
        "rgb16.png",
        save_image("ñ 顔.webp", UPRIGHT_IMAGE, lossless=True),
    ):
        assert compute_mean_error(read_image(Path(file)), UPRIGHT_IMAGE) == 0
    for file in (save_image("gray.png", gray), save_image("grey16.png", gray.astype(np.uint16) * 257)):
        assert compute_mean_error(read_image(file), np.dstack([gray] * 3)) == 0
    assert compute_mean_error(read_image(Path("a.HEIC")), UPRIGHT_IMAGE) < 5


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "mp4", "avi"])
@pytest.mark.parametrize("fraction", [0, 0.6])
def test_truncated_file_raises_one_line_error(suffix, fraction):
    file = Path(f"a.{suffix}")
    if suffix in ("mp4", "avi"):
        save_video(file, [simulate_frame("live", n, (160, 120)) for n in range(6)], movflags="faststart")
    else:
        save_image(file, UPRIGHT_IMAGE)
    file.write_bytes(file.read_bytes()[: int(fraction * file.stat().st_size)])
    with pytest.raises(MediaError, match=rf"^a\.{suffix}: [^\n]+$"):
        list(read_frames(file, Sampling()))


@pytest.mark.parametrize("size", [9000, 60000])
def test_read_image_rejects_oversized_image_from_header(size):
    content = save_image("a.png", UPRIGHT_IMAGE).read_bytes()
    header = b"IHDR" + struct.pack(">II", size, size) + content[24:29]
    Path("a.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(MediaError, match="limit of 70 megapixels"):
        read_image(Path("a.png"))


def test_read_frames_rejects_video_over_duration_limit():
    with pytest.raises(MediaError, match="limit of 20 minutes"):
        list(read_frames(save_video("a.mp4", [UPRIGHT_IMAGE] * 25, rate=Fraction(1, 60)), Sampling()))


def test_read_frames_does_not_follow_playlist():
    save_video("other.mp4", [UPRIGHT_IMAGE])
    Path("a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(MediaError, match="cannot be read as a video"):
        list(read_frames(Path("a.mp4"), Sampling()))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_read_frames_applies_display_matrix_once(turns, mirrored):
    file = save_video("a.mov", [UPRIGHT_IMAGE] * 2, turns=turns, mirrored=mirrored)
    actual = next(read_frames(file, Sampling()))[1]
    assert compute_mean_error(actual, UPRIGHT_IMAGE) < 6
    if not mirrored:
        assert compute_mean_error(actual, cv2.VideoCapture(str(file)).read()[1][..., ::-1]) < 3


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {}), ("a.webm", {"codec": "libvpx", "live": "1"})])
def test_sampling_matches_bob_with_or_without_header_frame_count(name, options):
    file = save_video(name, [np.full((32, 32, 3), 5 * n, np.uint8) for n in range(50)], **options)

    def list_sampled_frames(sampling):
        frames = list(read_frames(file, sampling))
        assert [round(rgb.mean() / 5) for _, rgb, _ in frames] == [index for index, _, _ in frames]
        return [(index, is_extra) for index, _, is_extra in frames]

    assert list_sampled_frames(Sampling(count=20)) == [(int((i + 0.5) * 50 / 20), False) for i in range(20)]
    assert len(list_sampled_frames(Sampling(count=None))) == 10
    assert len(list_sampled_frames(Sampling(count=99))) == 50
    assert list_sampled_frames(Sampling(count=2, first=2)) == [(0, True), (1, True), (12, False), (37, False)]


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tiff", "webp", "mp4"])
def test_in_memory_upload_is_not_written_to_disk(suffix, monkeypatch):
    name = Path(f"a.{suffix}")
    if suffix == "mp4":
        save_video(name, [UPRIGHT_IMAGE] * 3)
    else:
        Image.fromarray(UPRIGHT_IMAGE).save(name, compression="tiff_lzw")
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    with tempfile.SpooledTemporaryFile() as file:
        file.write(name.read_bytes())
        uploaded, stored = (next(read_frames(source, Sampling(1)))[1] for source in (resolve_source(file), name))
    np.testing.assert_array_equal(uploaded, stored)
