"""Replaces the pixel-processing ops of a TFLite flatbuffer with faster ones, which the converter cannot emit."""

from __future__ import annotations

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

_RGB_CHANNEL_COUNT = 3
_PIXELS_PER_ROW = 64


def rewrite_pixel_reads(content: bytes) -> bytes:
    """Replace each GATHER of pixels with EMBEDDING_LOOKUP, and its CAST with DEQUANTIZE. Outputs are bit-identical.

    EMBEDDING_LOOKUP has a tighter loop, and XNNPACK runs DEQUANTIZE, whose scale is 1. It also applies
    `_widen_rgb_broadcast`. Call this after `quantize_model`, which would treat the result as already quantized.
    """
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    lookup_opcode = _add_operator_code(model, schema.BuiltinOperator.EMBEDDING_LOOKUP)
    dequantize_opcode = _add_operator_code(model, schema.BuiltinOperator.DEQUANTIZE)
    for graph in model.subgraphs:
        tensors, pixel_tensor_indices = graph.tensors, set()
        for op in graph.operators:
            op_name = flatbuffer_utils.opcode_to_name(model, op.opcodeIndex)
            if op_name == "GATHER" and _is_pixel_gather(op, *(tensors[index] for index in op.inputs)):
                op.opcodeIndex, op.inputs = lookup_opcode, list(op.inputs[::-1])
                pixel_tensor_indices.add(op.outputs[0])
            elif (
                op_name == "CAST"
                and op.inputs[0] in pixel_tensor_indices
                and tensors[op.outputs[0]].type == schema.TensorType.FLOAT32
            ):
                op.opcodeIndex = dequantize_opcode
                tensors[op.inputs[0]].quantization = quantization = schema.QuantizationParametersT()
                quantization.scale, quantization.zeroPoint = np.ones(1, np.float32), np.zeros(1, np.int64)
            else:
                continue
            op.builtinOptions, op.builtinOptionsType = None, schema.BuiltinOptions.NONE
        graph.operators = [new_op for op in graph.operators for new_op in _widen_rgb_broadcast(model, graph, op)]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _widen_rgb_broadcast(model: schema.ModelT, graph: schema.SubGraphT, op: schema.OperatorT) -> list[schema.OperatorT]:
    """Return the ops that replace `op`. A MUL or an ADD of an RGB constant then runs on rows of _PIXELS_PER_ROW.

    XNNPACK calls its kernel once for each row, which would be one pixel. The converter would undo these reshapes.
    """
    if flatbuffer_utils.opcode_to_name(model, op.opcodeIndex) not in ("MUL", "ADD"):
        return [op]
    image, constant = (graph.tensors[index] for index in op.inputs)
    values, row_length = model.buffers[constant.buffer].data, _RGB_CHANNEL_COUNT * _PIXELS_PER_ROW
    if values is None or constant.type != schema.TensorType.FLOAT32 or list(constant.shape) != [_RGB_CHANNEL_COUNT]:
        return [op]
    shape = [int(size) for size in (image.shape if image.shapeSignature is None else image.shapeSignature)]
    if min(shape, default=0) < 1 or shape[-1] != _RGB_CHANNEL_COUNT or math.prod(shape) % row_length:
        return [op]

    def add_tensor(tensor_shape: list[int], content: bytes = b"", tensor_type: int = schema.TensorType.FLOAT32) -> int:
        model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8) if content else None))
        graph.tensors.append(schema.TensorT(shape=tensor_shape, type=tensor_type, buffer=len(model.buffers) - 1))
        return len(graph.tensors) - 1

    def build_reshape(input_index: int, output_index: int, output_shape: list[int]) -> schema.OperatorT:
        shape_index = add_tensor([len(output_shape)], np.array(output_shape, "<i4").tobytes(), schema.TensorType.INT32)
        opcode = _add_operator_code(model, schema.BuiltinOperator.RESHAPE)
        return schema.OperatorT(opcodeIndex=opcode, inputs=[input_index, shape_index], outputs=[output_index])

    wide_shape = [math.prod(shape) // row_length, row_length]
    wide_input, wide_output = add_tensor(wide_shape), add_tensor(wide_shape)
    ops = [build_reshape(op.inputs[0], wide_input, wide_shape), op, build_reshape(wide_output, op.outputs[0], shape)]
    op.inputs, op.outputs = [wide_input, add_tensor([row_length], bytes(values) * _PIXELS_PER_ROW)], [wide_output]
    return ops


def _is_pixel_gather(gather: schema.OperatorT, table: schema.TensorT, indices: schema.TensorT) -> bool:
    """Return whether `gather` selects rows of a uint8 matrix with an int32 vector."""
    selects_rows = not gather.builtinOptions.axis and not gather.builtinOptions.batchDims
    is_uint8_matrix = table.type == schema.TensorType.UINT8 and len(table.shape) == 2
    is_int32_vector = indices.type == schema.TensorType.INT32 and len(indices.shape) == 1
    return selects_rows and is_uint8_matrix and is_int32_vector


def _add_operator_code(model: schema.ModelT, builtin_code: int) -> int:
    """Append `builtin_code` to the operator table of `model`, and return its index."""
    operator_code = schema.OperatorCodeT()
    operator_code.builtinCode = operator_code.deprecatedBuiltinCode = builtin_code
    model.operatorCodes.append(operator_code)
    return len(model.operatorCodes) - 1
