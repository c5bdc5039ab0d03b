"""The export template format, on a synthetic model file."""

from pathlib import Path

import numpy as np
import pytest

from padtf.errors import ArtifactError
from padtf.export.template import create_template, fill_template, read_template
from padtf.runtime.checksum import build_checksum_trailer

RNG = np.random.default_rng(0)
TENSORS = {"kernel": RNG.integers(-127, 128, (200, 300), np.int8).T, "bias": RNG.random(300, np.float32)}
TENSORS["bias_slice"] = TENSORS["bias"][100:200]  # Its slot overlaps that of `bias`.
TEMPLATE_PATH = Path("template.zip")


@pytest.fixture
def model_content():
    content = b"graph".join([b"", *(TENSORS[name].tobytes() for name in ("kernel", "bias", "kernel")), b""])
    content += build_checksum_trailer(content)
    Path("export").mkdir()
    Path("export/model.tflite").write_bytes(content)
    Path("export/model.json").write_text("{}")
    create_template(Path("export"), [*TENSORS.items(), ("unused", RNG.random(9))], TEMPLATE_PATH)
    return content


def test_template_omits_tensors_and_fill_restores_them(model_content):
    assert read_template(TEMPLATE_PATH)["model.tflite"] == b"graph" * 4
    fill_template(TEMPLATE_PATH, TENSORS.items(), Path("filled"))
    files = {path.name: path.read_bytes() for path in Path("filled").iterdir()}
    assert files == {"model.tflite": model_content, "model.json": b"{}"}


@pytest.mark.usefixtures("model_content")
def test_fill_rejects_missing_tensors_wrong_sizes_and_corrupt_templates():
    with pytest.raises(ArtifactError, match="'bias' is missing"):
        fill_template(TEMPLATE_PATH, [("kernel", TENSORS["kernel"])], Path("filled"))
    with pytest.raises(ArtifactError, match="'bias' has 8 bytes, expected 1200"):
        fill_template(TEMPLATE_PATH, [("bias", np.ones(1))], Path("filled"))
    TEMPLATE_PATH.write_bytes(TEMPLATE_PATH.read_bytes().replace(b"graph", b"GRAPH", 1))
    with pytest.raises(ArtifactError, match="is corrupt"):
        fill_template(TEMPLATE_PATH, TENSORS.items(), Path("filled"))
    assert not Path("filled").exists()
