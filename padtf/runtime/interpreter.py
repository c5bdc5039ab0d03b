"""Thread-safe inference on a TFLite model with LiteRT."""

from __future__ import annotations

import queue

import numpy as np
from ai_edge_litert.interpreter import Interpreter

# Added to the `rotation` input to skip the network. Exports from 0.4.0 or earlier discard it in `rotation // 90`.
DETECTION_ONLY_FLAG = 1


class InterpreterPool:
    """A thread-safe pool: each call acquires an idle interpreter, or creates one if all are in use."""

    def __init__(self, content: bytes, threads: int = 1) -> None:
        self._content, self._threads = content, threads
        self._idle_sessions: queue.SimpleQueue[_Session] = queue.SimpleQueue()

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Run the default signature on `inputs`, and return its outputs by name."""
        try:
            session = self._idle_sessions.get_nowait()
        except queue.Empty:
            session = _Session(Interpreter(model_content=self._content, num_threads=self._threads))
        outputs = session.run(inputs)
        self._idle_sessions.put(session)
        return outputs


class FrameInterpreter(InterpreterPool):
    """An interpreter pool for a model whose input is a raw frame."""

    def __call__(self, rgb: np.ndarray, rotation: int = 0, left: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Run the model on a uint8 frame of shape [height, width, 3 or 4]. A stereo model also takes `left`."""
        left_inputs = {} if left is None else {"left_pixels": build_frame_inputs(left)["pixels"]}
        return self.run(build_frame_inputs(rgb, rotation) | left_inputs)


def build_frame_inputs(rgb: np.ndarray, rotation: int = 0) -> dict[str, np.ndarray]:
    """Return the input tensors for `rgb`, which `rotation` degrees clockwise make upright."""
    height, width, channels = rgb.shape
    layout = {"width": width, "height": height, "row_stride": width, "rotation": rotation}
    return {"pixels": rgb.reshape(-1, channels)} | {name: np.array(value, np.int32) for name, value in layout.items()}


class _Session:
    """One interpreter, which reallocates its tensors only when the input shapes change."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        signature = interpreter.get_signature_runner()
        input_details = signature.get_input_details()
        self._input_indices = {name: detail["index"] for name, detail in input_details.items()}
        # The input of a static export has exactly four channels.
        self._requires_rgba = "pixels" in input_details and input_details["pixels"]["shape_signature"][1] == 4
        self._output_indices = {name: detail["index"] for name, detail in signature.get_output_details().items()}
        self._allocated_shapes: dict[str, tuple[int, ...]] = {}

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Invoke the interpreter. Entries of `inputs` that the signature lacks are ignored."""
        inputs = {name: value for name, value in inputs.items() if name in self._input_indices}
        if self._requires_rgba:
            inputs |= {name: _pad_to_rgba(value) for name, value in inputs.items() if name.endswith("pixels")}
        shapes = {name: value.shape for name, value in inputs.items() if value.ndim}
        if shapes != self._allocated_shapes:
            for name, shape in shapes.items():
                self._interpreter.resize_tensor_input(self._input_indices[name], shape)
            self._interpreter.allocate_tensors()
            self._allocated_shapes = shapes
        for name, value in inputs.items():
            self._interpreter.set_tensor(self._input_indices[name], value)
        self._interpreter.invoke()
        return {name: self._interpreter.get_tensor(index) for name, index in self._output_indices.items()}


def _pad_to_rgba(pixels: np.ndarray) -> np.ndarray:
    """Add a zero alpha channel to RGB `pixels`. No model reads that channel."""
    return pixels if pixels.shape[1] == 4 else np.pad(pixels, ((0, 0), (0, 1)))
