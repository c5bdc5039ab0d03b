"""Converts a trained model to the TFLite files and the SavedModel of an export."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import tensorflow as tf

from padtf.export.signatures import TENSOR_ORDER, FrameToVerdictModule, NetworkModule
from padtf.geometry import Geometry
from padtf.recipes.base import Shipping, TrainedModel
from padtf.runtime.checksum import build_checksum_trailer
from padtf.runtime.metadata import Metadata
from padtf.runtime.model import MODEL_FILE
from padtf.tflite.convert import convert_to_tflite
from padtf.tflite.op_rewrites import rewrite_pixel_reads
from padtf.tflite.quantization import quantize_model


@dataclass(frozen=True)
class ExportWriter:
    """Writes the graphs of `model` to `directory`."""

    model: TrainedModel
    export_config: Shipping
    directory: Path

    def write_model(self, metadata: Metadata, *, saved_model: bool) -> None:
        """Write model.tflite with its checksum, and also the SavedModel if `saved_model` is true."""
        content = self._convert_module(
            lambda: FrameToVerdictModule(self.model, metadata),
            metadata["precision"],
            pack_kernels=self.export_config.rounded,
            saved_model_directory=self.directory / "saved_model" if saved_model else None,
            tensor_order=TENSOR_ORDER if "frame" in metadata else (),
        )
        content = rewrite_pixel_reads(content)
        with (self.directory / MODEL_FILE).open("wb") as file:
            file.writelines([content, build_checksum_trailer(content)])

    def write_network(self, metadata: Metadata) -> None:
        """Write network.tflite. A stereo model has none: stereo matching reads raw frames of dynamic shape."""
        geometry = msgspec.convert(metadata["geometry"], Geometry)
        if geometry.rig is None:
            precision = metadata["precision"]
            content = self._convert_module(lambda: NetworkModule(self.model, geometry), precision, pack_kernels=False)
            (self.directory / "network.tflite").write_bytes(content)

    def _convert_module(
        self,
        build_module: Callable[[], tf.Module],
        precision: str,
        *,
        pack_kernels: bool,
        saved_model_directory: Path | None = None,
        tensor_order: Sequence[str] = (),
    ) -> bytes:
        """Convert `build_module()` to a TFLite flatbuffer, and quantize it to `precision`."""
        content = convert_to_tflite(
            build_module, int8=precision == "int8", saved_model=saved_model_directory, tensor_order=tensor_order
        )
        if precision == self.export_config.precisions[0] and not pack_kernels:  # the precision of the run's scores
            return content
        return quantize_model(content, precision, pack_kernels=pack_kernels)
