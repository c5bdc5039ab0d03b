"""An image decodes to the same sRGB values in every encoding. The encoded values are computed from the standards."""

import io
import struct
import tempfile
import zlib
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from padtf.errors import MediaError
from padtf.media import color, read_frames
from padtf.media.color import _get_cached_reformatter
from padtf.media.discovery import has_media_suffix, is_video, walk_files
from padtf.media.image import convert_image_to_array, read_image
from padtf.media.sampling import Sampling
from padtf.media.sources import Upload
from tests.helpers import run_python, save_image, save_video
from tests.media.test_media import STORED_IMAGES, UPRIGHT_IMAGE, compute_mean_error

GRAY = UPRIGHT_IMAGE[..., 1]
LUMA = {1: (0.2126, 0.7152, 0.0722), 6: (0.299, 0.587, 0.114), 9: (0.2627, 0.678, 0.0593)}  # by H.273 code point
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])  # BT.2087
TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
PQ, HLG = 16, 18
COLOR_BLOCKS = np.kron(np.random.default_rng(0).integers(50, 230, (6, 8, 3)), np.ones((20, 20, 1))).astype(np.uint8)


def read_first_frame(source):
    return next(read_frames(source, Sampling()))[1]


def encode_hdr_signal(rgb, transfer):
    """Encode `rgb` as HDR. BT.2408 puts reference white at 203 cd/m², and BT.2100 gives the curves."""
    linear_rgb = 203 * (rgb / 255) ** 2.4 @ TO_BT2020.T
    if transfer == PQ:
        power = (linear_rgb / 10_000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    scene = linear_rgb / 1000 * (linear_rgb / 1000 @ LUMA[9] + 1e-12)[..., None] ** (-0.2 / 1.2)
    log_segment = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), log_segment)


def save_signal(name, signal, *, matrix, transfer=1, primaries=1, full_range=False, is_rotated=False):
    """Encode `signal` as a lossless 10-bit video."""
    signal = np.rot90(signal, -1) if is_rotated else signal
    y = signal @ LUMA[matrix]
    u, v = ((signal[..., c] - y) / (2 - 2 * LUMA[matrix][c]) for c in (2, 0))
    levels = (1023 * y, 512 + 1023 * u, 512 + 1023 * v) if full_range else (64 + 876 * y, 512 + 896 * u, 512 + 896 * v)
    frame = av.VideoFrame(*y.shape[::-1], "yuv444p10le")
    for plane, values in zip(frame.planes, levels, strict=True):
        np.frombuffer(plane, np.uint16).reshape(len(y), -1)[:, : y.shape[1]] = values.round()
    with av.open(name, "w") as container:
        stream = container.add_stream("libx264", rate=10, options={"qp": "0"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, frame.format.name
        for tags in (frame, codec):
            tags.colorspace, tags.color_trc, tags.color_primaries, tags.color_range = (
                matrix,
                transfer,
                primaries,
                1 + full_range,
            )
        if is_rotated:
            stream.set_display_rotation(90)
        container.mux([*stream.encode(frame), *stream.encode()])
    return Path(name)


@pytest.mark.parametrize("transfer", [HLG, PQ])
@pytest.mark.slow
def test_read_frames_converts_hdr_video_to_srgb(transfer):
    for rgb in (UPRIGHT_IMAGE, COLOR_BLOCKS):
        file = save_signal(
            "a.mov", encode_hdr_signal(rgb, transfer), matrix=9, transfer=transfer, primaries=9, is_rotated=True
        )
        assert compute_mean_error(read_first_frame(file), rgb) < 1


@pytest.mark.slow
def test_convert_frame_to_srgb_reuses_reformatter_across_sizes(monkeypatch):
    """FFmpeg takes seconds to rebuild its lookup table whenever a reformatter's frame size changes."""
    configurations = set()

    def get_spy_reformatter(*color_space):
        reformatter, lock = _get_cached_reformatter(*color_space)

        def reformat(frame, **options):
            configurations.add((reformatter, frame.width, frame.height))
            return reformatter.reformat(frame, **options)

        return SimpleNamespace(reformat=reformat), lock

    monkeypatch.setattr(color, "_get_cached_reformatter", get_spy_reformatter)
    for rgb in (COLOR_BLOCKS[:50, :70], np.tile(COLOR_BLOCKS, (3, 3, 1))[:, 2:]):
        file = save_signal("a.mov", encode_hdr_signal(rgb, HLG), matrix=9, transfer=HLG, primaries=9)
        assert compute_mean_error(read_first_frame(file), rgb) < 1
    assert len(configurations) == 1


@pytest.mark.slow
def test_read_frames_converts_wide_gamut_video():
    signal = ((COLOR_BLOCKS / 255) ** 2.4 @ TO_P3.T) ** (1 / 2.4)
    assert (
        compute_mean_error(read_first_frame(save_signal("a.mov", signal, matrix=1, primaries=12)), COLOR_BLOCKS) < 1.5
    )


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", LUMA)
def test_read_frames_applies_color_matrix_and_range(matrix, full_range):
    assert (
        compute_mean_error(
            read_first_frame(save_signal("a.mp4", COLOR_BLOCKS / 255, matrix=matrix, full_range=full_range)),
            COLOR_BLOCKS,
        )
        < 1
    )


def test_read_frames_accepts_non_utf8_title():
    with av.open("a.avi", "w") as container:
        container.metadata["title"] = "cafe au lait"
        stream = container.add_stream("mpeg4", rate=10, width=160, height=120)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(UPRIGHT_IMAGE)), *stream.encode()])
    content = Path("a.avi").read_bytes()
    assert b"cafe au" in content
    Path("a.avi").write_bytes(content.replace(b"cafe au", b"caf\xe9 au"))
    assert compute_mean_error(read_first_frame(Path("a.avi")), UPRIGHT_IMAGE) < 8


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mts"])
@pytest.mark.parametrize(("size", "aspect"), [((120, 120), Fraction(4, 3)), ((160, 90), Fraction(3, 4))])
def test_read_frames_applies_sample_aspect_ratio(name, size, aspect):
    encoded, turns = cv2.resize(UPRIGHT_IMAGE, size, interpolation=cv2.INTER_AREA), int(name == "a.mp4")
    file = save_video(name, [encoded] * 2, turns=turns, aspect=1 / aspect if turns else aspect)
    assert compute_mean_error(read_first_frame(file), UPRIGHT_IMAGE) < 7


def test_pixel_limit_applies_after_aspect_ratio_scaling():
    with pytest.raises(MediaError, match="limit of 70 megapixels"):
        read_first_frame(save_video("a.mp4", [np.zeros((720, 1280, 3), np.uint8)], aspect=Fraction(100)))


def build_display_p3_profile():
    """Return LittleCMS's sRGB profile, which has Display P3's transfer function, with Display P3's primaries."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {b"r": (0.5151, 0.2412, -0.0011), b"g": (0.2920, 0.6922, 0.0419), b"b": (0.1571, 0.0666, 0.7841)}
    for name, xyz in primaries.items():
        (start,) = struct.unpack_from(">I", profile, profile.index(name + b"XYZ") + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(65536 * value) for value in xyz))
    return bytes(profile)


def convert_to_p3(rgb):
    linear_rgb = ((rgb / 255 + 0.055) / 1.055) ** 2.4 @ TO_P3.T
    return (255 * (1.055 * linear_rgb ** (1 / 2.4) - 0.055)).round().astype(np.uint8)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "a.tif", "a.avif", "a.heic"])
def test_read_image_applies_icc_profile(name):
    encoded = convert_to_p3(COLOR_BLOCKS)
    assert compute_mean_error(encoded, COLOR_BLOCKS) > 5
    if name == "a.heic":
        pillow_heif.from_pillow(Image.fromarray(encoded)).save(
            name, icc_profile=build_display_p3_profile(), quality=-1, chroma=444
        )
    else:
        options = {} if name == "a.tif" else {"quality": 100, "lossless": True, "subsampling": "4:4:4"}
        save_image(name, encoded, icc_profile=build_display_p3_profile(), **options)
    assert compute_mean_error(read_image(Path(name)), COLOR_BLOCKS) < 1.5


@pytest.mark.slow
def test_read_image_applies_heic_nclx_tags():
    tags = {"color_primaries": 12, "transfer_characteristics": 13, "matrix_coefficients": 6, "full_range_flag": 1}
    pillow_heif.from_pillow(Image.fromarray(convert_to_p3(COLOR_BLOCKS))).save("a.heic", quality=-1, chroma=444, **tags)
    assert compute_mean_error(read_image(Path("a.heic")), COLOR_BLOCKS) < 2


def test_read_image_ignores_srgb_and_invalid_profiles():
    for profile in (
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        build_display_p3_profile()[:200],
    ):
        assert compute_mean_error(read_image(save_image("a.png", COLOR_BLOCKS, icc_profile=profile)), COLOR_BLOCKS) == 0
    assert (
        compute_mean_error(read_image(save_image("a.png", GRAY, icc_profile=build_display_p3_profile()))[..., 0], GRAY)
        == 0
    )


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_read_image_infers_bit_depth_of_16_bit_file(name, bits, channels):
    rgb = np.dstack([GRAY] * 3) if channels == 1 else UPRIGHT_IMAGE
    encoded = np.dstack([(rgb[..., ::-1] / 255 * (2**bits - 1)).round(), np.full(GRAY.shape, 65535)])
    cv2.imwrite(name, encoded[..., :channels].astype(np.uint16))
    assert compute_mean_error(read_image(Path(name)), rgb) == 0


def test_read_image_rotates_16_bit_image_once():
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("a.png", "a.tif"):
        assert (
            compute_mean_error(
                read_image(save_image(name, STORED_IMAGES[6](GRAY).astype(np.uint16) * 4, exif=exif))[..., 0], GRAY
            )
            == 0
        )
    content = cv2.imencode(".png", STORED_IMAGES[6](UPRIGHT_IMAGE)[..., ::-1].astype(np.uint16) * 4)[1].tobytes()
    chunk = b"eXIf" + exif.tobytes()[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    Path("a.png").write_bytes(content[:33] + chunk + content[33:])
    assert compute_mean_error(read_image(Path("a.png")), UPRIGHT_IMAGE) == 0


@pytest.mark.parametrize("factor", [256, 257])
def test_read_image_does_not_brighten_dark_16_bit_image(factor):
    assert (
        compute_mean_error(read_image(save_image("a.png", (GRAY // 20).astype(np.uint16) * factor))[..., 0], GRAY // 20)
        == 0
    )


@pytest.mark.parametrize(
    ("dtype", "white_level"),
    [(np.int32, 255), (np.int32, 4095), (np.int32, 65535), (np.float32, 1), (np.float32, 255), (np.float32, 65535)],
)
def test_read_image_scales_int32_and_float_tiff(dtype, white_level):
    values = GRAY / 255 * white_level
    file = save_image("a.tif", (values.round() if dtype is np.int32 else values).astype(dtype))
    assert compute_mean_error(read_image(file), np.dstack([GRAY] * 3)) == 0


@pytest.mark.parametrize(
    "values", [np.int32([-500, 900]), np.int32([0, 2**20]), np.float32([-1, 1]), np.float32([0, np.nan])]
)
def test_read_image_rejects_nonstandard_value_range(values):
    with pytest.raises(MediaError, match="fit no standard range"):
        read_image(save_image("a.tif", values[None]))


@pytest.mark.slow
def test_read_image_accepts_64_megapixel_photo():
    Image.new("L", (9248, 6936), 90).save("a.jpg")
    assert read_image(Path("a.jpg")).shape == (6936, 9248, 3)


def test_mts_and_mpo_files_are_discovered_and_decoded():
    save_video("in/00001.MTS", [UPRIGHT_IMAGE] * 3)
    save_video("in/00002.m2ts", [UPRIGHT_IMAGE] * 3, coding={"flags": "+ildct+ilme"})
    save_image("in/a.mpo", UPRIGHT_IMAGE, save_all=True, append_images=[Image.fromarray(COLOR_BLOCKS)], quality=95)
    decoded = [
        list(read_frames(Path("in", name), Sampling())) for name in walk_files(Path("in")) if has_media_suffix(name)
    ]
    assert [len(frames) for frames in decoded] == [3, 3, 1]
    assert max(compute_mean_error(frame, UPRIGHT_IMAGE) for frames in decoded for _, frame, _ in frames) < 6


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.m2ts", "a.jpg", "a.png", "a.avif", "a.tif"])
def test_format_detection_uses_content_for_paths_and_uploads(name):
    expected_is_video = name[2:] in ("mp4", "mkv", "avi", "ts", "m2ts")
    file = (
        save_video(name, [UPRIGHT_IMAGE] * 3, turns=int(name == "a.mp4"))
        if expected_is_video
        else save_image(name, UPRIGHT_IMAGE)
    )
    expected, copy_paths = (
        [rgb for _, rgb, _ in read_frames(file, Sampling())],
        [Path(n) for n in ("b", "b.jpg", "b.mov")],
    )
    assert len(expected) == (3 if expected_is_video else 1)
    for copy_path in copy_paths:
        copy_path.write_bytes(file.read_bytes())
    with tempfile.SpooledTemporaryFile() as spooled, file.open("rb") as disk_file:
        spooled.write(file.read_bytes())
        for source in (*copy_paths, Upload(spooled), Upload(disk_file), Upload(io.BytesIO(file.read_bytes()), "b.jpg")):
            assert is_video(source) == expected_is_video
            np.testing.assert_array_equal([rgb for _, rgb, _ in read_frames(source, Sampling())], expected)
        assert not spooled.closed


@pytest.mark.parametrize("fraction", [0, 0.02, 0.6])
def test_truncated_upload_error_starts_with_upload_name(fraction):
    for file in (
        save_image("a.png", UPRIGHT_IMAGE),
        save_video("a.mp4", [UPRIGHT_IMAGE, COLOR_BLOCKS] * 3, movflags="faststart"),
    ):
        content = file.read_bytes()
        with pytest.raises(MediaError, match=r"^selfie: [^\n]+$"):
            read_first_frame(Upload(io.BytesIO(content[: int(fraction * len(content))]), "selfie"))


def test_convert_image_to_array_rotates_without_modifying_input():
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(save_image("a.png", STORED_IMAGES[6](UPRIGHT_IMAGE), exif=exif)) as image:
        assert compute_mean_error(convert_image_to_array(image, "image"), UPRIGHT_IMAGE) == 0
        assert (image.size, image.getexif()[0x0112]) == ((120, 160), 6)


def test_decoding_and_drawing_do_not_import_opencv():
    save_image("a.png", UPRIGHT_IMAGE)
    save_video("a.mov", [UPRIGHT_IMAGE], turns=1)
    program = """
import sys
from pathlib import Path
from types import SimpleNamespace
sys.modules["cv2"] = None
from padtf.geometry import Geometry
from padtf.media.stereo_pairs import read_stereo_frames
from padtf.media.sampling import Sampling
from padtf.runtime.overlay import draw_result
from padtf.runtime.results import Result
for name in ("a.png", "a.mov"):
    rgb = next(read_stereo_frames(Path(name), None, Sampling(), None))[1]
    print(draw_result(rgb, Result("no_face", None, 0.5), Geometry().face).shape)
"""
    assert run_python("-c", program).stdout == "(120, 160, 3)\n" * 2
