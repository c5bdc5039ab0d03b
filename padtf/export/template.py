"""Export templates: exports without the tensors that are available elsewhere. This module needs no TensorFlow.

A template is a ZIP archive of an export's files. The omitted tensors are removed from its model.tflite, and
template.json lists their byte offsets. Tensors are located by value, so no operator or output is assumed. The archive
is not compressed, so that git stores a regenerated template as a small delta.
"""

from __future__ import annotations

import hashlib
import json
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypedDict

import numpy as np

from padtf.errors import ArtifactError
from padtf.files.atomic import atomic_file
from padtf.files.versioned_json import VersionedFormat, convert_json
from padtf.runtime.checksum import build_checksum_trailer
from padtf.runtime.model import MODEL_FILE

MANIFEST_FORMAT = VersionedFormat("padtf-template", 1)
MANIFEST_FILE = "template.json"
MIN_CONSTANT_BYTES = 1024  # A manifest entry for a smaller constant saves little.

type NamedTensors = Iterable[tuple[str, np.ndarray]]


class TensorSlot(TypedDict):
    size: int  # bytes
    offsets: list[int]


class Manifest(TypedDict):
    model_size: int  # bytes, without the checksum trailer
    model_sha256: str  # It makes the template, and so its cache key, change whenever an omitted tensor does.
    slots: dict[str, TensorSlot]


def create_template(export_directory: Path, tensors: NamedTensors, template_path: Path) -> None:
    """Archive the top-level files of `export_directory`, omitting each of `tensors` that its model.tflite contains."""
    files = {path.name: path.read_bytes() for path in sorted(export_directory.iterdir()) if path.is_file()}
    model = files[MODEL_FILE][: -len(build_checksum_trailer(b""))]
    manifest: Manifest = {"model_size": len(model), "model_sha256": hashlib.sha256(model).hexdigest(), "slots": {}}
    for name, tensor in tensors:
        if tensor.any() and (offsets := list(_find_offsets(model, tensor.tobytes()))):
            manifest["slots"][name] = {"size": tensor.nbytes, "offsets": offsets}
    files[MODEL_FILE] = np.frombuffer(model, np.uint8)[_build_stored_mask(manifest)].tobytes()
    files[MANIFEST_FILE] = json.dumps(MANIFEST_FORMAT.add_header(manifest)).encode()
    with atomic_file(template_path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # ZipInfo has a constant timestamp.


def read_template(template_path: Path) -> dict[str, bytes]:
    """Return the content of each file in the template, by name."""
    try:
        with zipfile.ZipFile(template_path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except zipfile.BadZipFile as error:
        raise ArtifactError(f"{template_path} is corrupt ({error}): reinstall padtf") from None


def fill_template(template_path: Path, tensors: NamedTensors, output_directory: Path) -> None:
    """Write the export to `output_directory`. `tensors` is consumed lazily, and those without a slot are skipped."""
    files = read_template(template_path)
    manifest = convert_json(MANIFEST_FORMAT.parse(files.pop(MANIFEST_FILE), template_path), Manifest, template_path)
    model, empty_slots = np.zeros(manifest["model_size"], np.uint8), dict(manifest["slots"])
    model[_build_stored_mask(manifest)] = np.frombuffer(files.pop(MODEL_FILE), np.uint8)
    for name, tensor in tensors:
        if (slot := empty_slots.pop(name, None)) is None:
            continue
        if tensor.nbytes != slot["size"]:
            raise ArtifactError(f"{template_path}: tensor {name!r} has {tensor.nbytes} bytes, expected {slot['size']}")
        for offset in slot["offsets"]:
            model[offset : offset + tensor.nbytes] = np.frombuffer(tensor.tobytes(), np.uint8)
    if empty_slots:
        raise ArtifactError(f"{template_path}: tensor {next(iter(empty_slots))!r} is missing from the weights")
    output_directory.mkdir(exist_ok=True)
    for name, content in files.items():
        (output_directory / name).write_bytes(content)
    with (output_directory / MODEL_FILE).open("wb") as file:
        # The checksum is recomputed: folded biases are BLAS sums, whose last bit depends on the processor.
        file.writelines([model.data, build_checksum_trailer(model.data)])


def iter_model_constants(model_path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a TFLite file's large constants and quantization scales, as the tensors for a variant of the same model.

    They are named by index, so the variant's template must be regenerated whenever `model_path` is.
    """
    from ai_edge_litert import schema_py_generated as schema

    model = schema.Model.GetRootAs(model_path.read_bytes())
    for index in range(model.BuffersLength()):
        if model.Buffers(index).DataLength() >= MIN_CONSTANT_BYTES:
            yield f"buffer/{index}", model.Buffers(index).DataAsNumpy()
    for subgraph_index in range(model.SubgraphsLength()):
        subgraph = model.Subgraphs(subgraph_index)
        for index in range(subgraph.TensorsLength()):
            quantization = subgraph.Tensors(index).Quantization()
            if quantization and quantization.ScaleLength() * np.float32().itemsize >= MIN_CONSTANT_BYTES:
                yield f"scales/{subgraph_index}/{index}", quantization.ScaleAsNumpy()


def _build_stored_mask(manifest: Manifest) -> np.ndarray:
    """Return, for each byte of the model, whether the template stores it. Slots may overlap."""
    mask = np.ones(manifest["model_size"], bool)
    for slot in manifest["slots"].values():
        for offset in slot["offsets"]:
            mask[offset : offset + slot["size"]] = False
    return mask


def _find_offsets(content: bytes, pattern: bytes) -> Iterator[int]:
    offset = content.find(pattern)
    while offset >= 0:
        yield offset
        offset = content.find(pattern, offset + len(pattern))
