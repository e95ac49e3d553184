"""Serialise subgraphs in LiteRT's schema. They share every constant that is equal."""

import hashlib
from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npucore import sdk
from npucore_litert.writer.subgraph import Operator, Subgraph, Tensor

SIGNATURE = "serving_default"
"""The name under which LiteRT's tools expect a model's only graph."""

_ALIGNMENT = 16  # Kernels load weights in place, with vector instructions.
_MOST_BYTES = 2_000_000_000
# The table of options for each operator, where its name does not follow from the operator's.
# fmt: off
_TABLES = {
    "AVERAGE_POOL_2D": "Pool2D", "BATCH_MATMUL": "BatchMatMul", "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D", "MAX_POOL_2D": "Pool2D", "MEAN": "Reducer",
    "PADV2": "PadV2", "REDUCE_MAX": "Reducer", "REDUCE_MIN": "Reducer", "REDUCE_PROD": "Reducer",
    "RESHAPE": "", "SUM": "Reducer", "TOPK_V2": "TopKV2",
}
# fmt: on
_ENUMS = {
    "fusedActivationFunction": schema.ActivationFunctionType,
    "outputType": schema.TensorType,
    "padding": schema.Padding,
}


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    def Pack(self, builder: Any) -> Any:  # noqa: N802
        builder.Prep(_ALIGNMENT, len(self.data))
        return super().Pack(builder)


def serialised(subgraphs: Mapping[str, Subgraph]) -> bytes:
    """Return a file that has each subgraph as a signature of that name."""
    file = _File()
    for signature, subgraph in subgraphs.items():
        file.add(signature, subgraph)
    size = sum(len(buffer.data) for buffer in file.model.buffers[1:])
    if size > _MOST_BYTES:
        raise sdk.BackendError(
            f"its weights take {size / 1e9:.1f} GB, and a .tflite file holds 2. "
            "Use fewer bits, or cut the model with the row's boundaries."
        )
    builder = flatbuffers.Builder(size + (1 << 20))
    builder.Finish(file.model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class _File:
    def __init__(self) -> None:
        lists: dict[str, Any] = {"operatorCodes": [], "subgraphs": [], "signatureDefs": []}
        self.model = schema.ModelT(3, description="npucore", buffers=[schema.BufferT()], **lists)
        self._codes: dict[str, int] = {}
        self._buffers: dict[bytes, int] = {}

    def add(self, signature: str, subgraph: Subgraph) -> None:
        used = (t for one in subgraph.operators for t in (*one.inputs, *one.outputs))
        tensors = dict.fromkeys([*subgraph.inputs.values(), *used, *subgraph.outputs.values()])
        numbers, names = {tensor: at for at, tensor in enumerate(tensors)}, subgraph.names
        inputs, outputs = (
            [schema.TensorMapT(name, numbers[tensor]) for name, tensor in side.items()]
            for side in (subgraph.inputs, subgraph.outputs)
        )
        position = len(self.model.subgraphs)
        self.model.signatureDefs.append(schema.SignatureDefT(inputs, outputs, signature, position))
        table = schema.SubGraphT(
            tensors=[self._tensor(tensor, names.get(tensor, tensor.name)) for tensor in tensors],
            inputs=[port.tensorIndex for port in inputs],
            outputs=[port.tensorIndex for port in outputs],
            operators=[self._operator(operator, numbers) for operator in subgraph.operators],
            name=signature,
        )
        self.model.subgraphs.append(table)

    def _tensor(self, tensor: Tensor, name: str) -> Any:
        dtype = getattr(schema.TensorType, tensor.dtype.upper())
        table = schema.TensorT(list(tensor.shape), dtype, name=name, hasRank=True)
        if tensor.content is not None:
            table.buffer = self._buffer(np.ascontiguousarray(tensor.content).ravel().view(np.uint8))
        if (encoding := tensor.encoding) is not None:
            table.quantization = schema.QuantizationParametersT(
                scale=np.array(encoding.scale, np.float32),
                zeroPoint=np.array(encoding.zero_point, np.int64),
                quantizedDimension=encoding.axis or 0,
            )
        return table

    def _buffer(self, content: sdk.Array) -> int:
        digest = hashlib.sha256(content.data).digest()
        if digest not in self._buffers:
            self._buffers[digest] = len(self.model.buffers)
            self.model.buffers.append(_AlignedBuffer(content))
        return self._buffers[digest]

    def _operator(self, operator: Operator, numbers: Mapping[Tensor, int]) -> Any:
        code = operator.code
        if code not in self._codes:
            self._codes[code] = len(self._codes)
            number = getattr(schema.BuiltinOperator, code)
            self.model.operatorCodes.append(
                schema.OperatorCodeT(min(number, 127), builtinCode=number)
            )
        inputs, outputs = (
            [numbers[t] for t in side] for side in (operator.inputs, operator.outputs)
        )
        table = schema.OperatorT(self._codes[code], inputs, outputs)
        name = f"{_TABLES.get(code, code.title().replace('_', ''))}Options"
        if hasattr(schema.BuiltinOptions, name):
            options = {
                key: getattr(_ENUMS[key], str(value)) if key in _ENUMS else value
                for key, value in operator.options.items()
            }
            if code in {"ADD", "SUB"}:  # By default, 16 bits need scales that are powers of two.
                options["potScaleInt16"] = False
            table.builtinOptionsType = getattr(schema.BuiltinOptions, name)
            table.builtinOptions = getattr(schema, f"{name}T")(**options)
        return table
