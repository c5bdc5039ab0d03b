"""Files that a viewer would display differently from what is decoded, and extreme aspect ratios."""

import struct
import zlib
from pathlib import Path

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from padtf.errors import MediaError
from padtf.media import read_frames
from padtf.media.image import convert_image_to_array, read_image
from padtf.media.sampling import Sampling
from tests.helpers import run_python, save_image, save_video
from tests.media.test_media import UPRIGHT_IMAGE, compute_mean_error
from tests.runtime.test_edited_videos import MarkerModel


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.avif"])
def test_read_image_rejects_animated_image(name):
    path = save_image(
        name, UPRIGHT_IMAGE, save_all=True, append_images=[Image.fromarray(255 - UPRIGHT_IMAGE)], duration=[10, 9000]
    )
    with pytest.raises(MediaError, match="animated image"):
        read_image(path)
    with Image.open(path) as image, pytest.raises(MediaError, match="animated image"):
        convert_image_to_array(image, name)


def test_read_image_rejects_heic_with_video_track():
    pillow_heif.from_pillow(Image.fromarray(UPRIGHT_IMAGE)).save("a.heic")
    content = save_video("a.mp4", [UPRIGHT_IMAGE] * 2).read_bytes()
    Path("a.heic").write_bytes(Path("a.heic").read_bytes() + content[content.index(b"moov") - 4 :])
    with pytest.raises(MediaError, match=r"^a\.heic: "):
        read_image(Path("a.heic"))


def test_heif_opener_is_pillow_heif():
    pillow_heif.from_pillow(Image.fromarray(UPRIGHT_IMAGE)).save("a.heic")
    program = (
        "import padtf.media.image, PIL.Image; padtf.media.image.read_image('a.heic');"
        "print(PIL.Image.OPEN['HEIF'][0].__module__)"
    )
    assert run_python("-c", program).stdout.startswith("pillow_heif")


def save_two_tracks(name, second_disposition):
    with av.open(name, "w") as container:
        streams = [container.add_stream("mjpeg", rate=10, width=160, height=120, pix_fmt="yuvj420p") for _ in range(2)]
        streams[1].disposition = second_disposition
        for stream, rgb in zip(streams, (UPRIGHT_IMAGE, 255 - UPRIGHT_IMAGE), strict=True):
            container.mux([*stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")), *stream.encode()])
    return Path(name)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_read_frames_rejects_second_video_track(name):
    with pytest.raises(MediaError, match="2 video tracks"):
        list(read_frames(save_two_tracks(name, av.stream.Disposition.default), Sampling()))


def test_read_frames_ignores_cover_art():
    ((_, rgb, _),) = read_frames(save_two_tracks("a.mp4", av.stream.Disposition.attached_pic), Sampling())
    assert compute_mean_error(rgb, UPRIGHT_IMAGE) < 10


@pytest.mark.parametrize("size", [(20_000_000, 1), (1, 60_000_000), (30_001, 8)])
def test_read_image_rejects_thin_strip_from_header(size):
    content = save_image("a.png", UPRIGHT_IMAGE).read_bytes()
    header = b"IHDR" + struct.pack(">II", *size) + content[24:29]
    Path("a.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(MediaError, match="30000 pixels in width or height"):
        read_image(Path("a.png"))


def test_predict_rejects_thin_strip_as_array_and_video():
    with av.open("a.avi", "w") as container:
        stream = container.add_stream("mjpeg", rate=10, width=40_000, height=2, pix_fmt="yuvj420p")
        container.mux([*stream.encode(av.VideoFrame(40_000, 2, "yuvj420p")), *stream.encode()])
    for source in (np.broadcast_to(np.uint8(0), (60_000_000, 1, 3)), "a.avi"):
        with pytest.raises(MediaError, match="30000 pixels in width or height"):
            MarkerModel().predict(source)
