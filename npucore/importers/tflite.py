"""Convert TFLite with tf2onnx, after putting standard operators in the place of MediaPipe's."""

import struct
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np

from npucore.contracts.errors import BackendError, listed
from npucore.contracts.tensors import Array, Sample
from npucore.importers.extras import require
from npucore.importers.tensorflow import OPSET

_DECONVOLUTION = b"Convolution2DTransposeBias"
_BY_TF2ONNX = (b"TFLite_Detection_PostProcess",)
_SAME = 1  # As the custom operator numbers its paddings.


class TfLite:
    """Reads a TensorFlow Lite model."""

    def takes(self, path: Path) -> bool:
        """Return whether `path` is a .tflite file."""
        return path.suffix.lower() == ".tflite"

    def convert(
        self, path: Path, shapes: Mapping[str, Sequence[int]], onnx: Path
    ) -> Callable[[Sample], Sequence[Array]]:
        """Write `onnx`, and return a function that runs the user's own file in LiteRT."""
        modules = "tf2onnx", "ai_edge_litert.interpreter", "ai_edge_litert.schema_py_generated"
        tf2onnx, litert, schema = require("tensorflow", *modules)
        interpreter = litert.Interpreter(model_path=str(path))
        standard = onnx.with_suffix(".tflite")
        standard.write_bytes(_Standardiser(path.read_bytes(), schema, litert).rewritten())
        proto, _ = tf2onnx.convert.from_tflite(str(standard), opset=OPSET, output_path=str(onnx))
        standard.unlink()
        inputs = {detail["name"]: detail["index"] for detail in interpreter.get_input_details()}
        outputs = {detail["name"]: detail["index"] for detail in interpreter.get_output_details()}

        def run(sample: Sample) -> Sequence[Array]:
            for name, array in sample.items():
                interpreter.resize_tensor_input(inputs[name], array.shape)
            interpreter.allocate_tensors()
            for name, array in sample.items():
                interpreter.set_tensor(inputs[name], array)
            interpreter.invoke()
            return [np.array(interpreter.get_tensor(outputs[o.name])) for o in proto.graph.output]

        return run


class _Standardiser:
    def __init__(self, content: bytes, schema: Any, litert: Any) -> None:
        self._content, self._schema, self._litert = content, schema, litert
        self._model = schema.ModelT.InitFromPackedBuf(content, 0)
        self._graph = self._model.subgraphs[0]

    def rewritten(self) -> bytes:
        """Return the file without custom operators and sparse weights."""
        codes, kinds = self._model.operatorCodes, self._schema.BuiltinOperator
        named = (code.customCode for code in codes if code.customCode)
        custom = {name for name in named if not name.startswith(b"Flex")}  # TensorFlow's own.
        if unknown := sorted(name.decode() for name in custom - {_DECONVOLUTION, *_BY_TF2ONNX}):
            raise BackendError(
                f"it has the custom operators {listed(unknown)}, which ONNX has no form for. "
                "Take a variant of the model that lacks them."
            )
        is_sparse = [kinds.DENSIFY in (one.builtinCode, one.deprecatedBuiltinCode) for one in codes]
        if _DECONVOLUTION not in custom and not any(is_sparse):
            return self._content
        operators = self._graph.operators
        self._densify([one for one in operators if is_sparse[one.opcodeIndex]])
        self._graph.operators = [one for one in operators if not is_sparse[one.opcodeIndex]]
        for operator in self._graph.operators:
            if codes[operator.opcodeIndex].customCode == _DECONVOLUTION:
                self._as_transpose_conv(operator)
        builder = flatbuffers.Builder(len(self._content))
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _densify(self, operators: Sequence[Any]) -> None:
        """Make each operator's result a constant, as LiteRT's own kernels compute it."""
        if not operators:
            return
        interpreter = self._litert.Interpreter(
            model_content=self._content,
            experimental_preserve_all_tensors=True,
            experimental_op_resolver_type=self._litert.OpResolverType.BUILTIN_REF,
        )
        interpreter.allocate_tensors()
        interpreter.invoke()
        for operator in operators:
            (source,), (result,) = operator.inputs, operator.outputs
            sparse, dense = self._graph.tensors[source], self._graph.tensors[result]
            dense.buffer = sparse.buffer = self._new_buffer(interpreter.get_tensor(result))
            sparse.sparsity = None

    def _as_transpose_conv(self, operator: Any) -> None:
        schema, (data, weights, bias) = self._schema, operator.inputs
        shape = schema.TensorT()
        shape.name, shape.shape = f"shape_{operator.outputs[0]}", [4]
        shape.type = schema.TensorType.INT32
        shape.buffer = self._new_buffer(np.int32(self._graph.tensors[operator.outputs[0]].shape))
        self._graph.tensors.append(shape)
        code, options = schema.OperatorCodeT(), schema.TransposeConvOptionsT()
        code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.TRANSPOSE_CONV
        code.version = 3
        self._model.operatorCodes.append(code)
        settings = struct.unpack_from("<3i", operator.customOptions)
        padding, options.strideW, options.strideH = settings
        options.padding = schema.Padding.SAME if padding == _SAME else schema.Padding.VALID
        operator.opcodeIndex, operator.customOptions = len(self._model.operatorCodes) - 1, None
        operator.inputs = [len(self._graph.tensors) - 1, weights, data, bias]
        operator.builtinOptionsType = schema.BuiltinOptions.TransposeConvOptions
        operator.builtinOptions = options

    def _new_buffer(self, content: Any) -> int:
        buffer = self._schema.BufferT()
        buffer.data = np.frombuffer(np.asarray(content).tobytes(), np.uint8)
        self._model.buffers.append(buffer)
        return len(self._model.buffers) - 1
