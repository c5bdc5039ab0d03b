"""`Geometry.min_decoded_size`: a large JPEG is decoded at a smaller scale, and results keep full-scale coordinates."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import padtf
from padtf.media.image import read_image, read_reduced_image
from padtf.simulate.frames import simulate_frame


@pytest.mark.parametrize(
    ("name", "min_size", "expected_shape"),
    [("a.jpg", 100, (76, 101)), ("a.jpg", 101, (151, 201)), ("a.jpg", 300, (301, 401)), ("a.png", 100, (301, 401))],
)
def test_only_jpeg_is_reduced_and_never_below_min_size(name, min_size, expected_shape):
    Image.new("RGB", (401, 301)).save(name)
    rgb, size = read_reduced_image(Path(name), min_size)
    assert (rgb.shape[:2], size) == (expected_shape, (401, 301))


@pytest.mark.parametrize(("orientation", "rotation"), [(1, 0), (6, 0), (1, 90)])
def test_reduced_jpeg_gives_full_scale_coordinates(orientation, rotation):
    image, exif = Image.fromarray(simulate_frame("live", 0)).resize((2001, 1501)), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.rotate(90 if orientation == 6 else rotation, expand=True).save("a.jpg", quality=95, exif=exif)
    model = padtf.load("ready-small")
    model.geometry = replace(model.geometry, min_decoded_size=500)
    actual, expected = (model.predict(source, rotation=rotation) for source in ("a.jpg", read_image(Path("a.jpg"))))
    assert actual.box != expected.box  # The array is not reduced.
    assert actual.score == pytest.approx(expected.score, abs=0.1)
    np.testing.assert_allclose(actual.map_box, (0, 0, 2001, 1501), atol=1e-3)
    np.testing.assert_allclose(actual.box, expected.box, atol=30)
    np.testing.assert_allclose(actual.landmarks, expected.landmarks, atol=20)
