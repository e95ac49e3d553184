"""Write small ONNX graphs as expressions, for opset 13 and later."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from npucore.contracts.tensors import Array, TensorSpec
from npucore.graph.editing import Editor, static_shape
from npucore.graph.single_nodes import infer_outputs


class Tape(ir.tape.Tape):
    """Records new nodes, as in `tape("Mul", x, 0.5)`. The caller then inserts `nodes`.

    Each new name starts with `scope`, so that a message about a node says where it came from.
    """

    def __init__(self, editor: Editor, scope: str, *, infers_shapes: bool = True) -> None:
        super().__init__()
        self._infers_shapes = infers_shapes
        self.editor = editor
        self.scope = scope
        self._constants: list[ir.Value] = []

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Return a new node's output. Plain numbers become float32 or int64 constants."""
        return self.multiple(1, op_type, *inputs, **attributes)[0]

    def multiple(
        self, count: int, op_type: str, *inputs: Any, **attributes: Any
    ) -> Sequence[ir.Value]:
        """Return the `count` outputs of a new node."""
        name = self.editor.fresh(f"{self.scope}/{op_type}")
        outputs = [ir.val(self.editor.fresh(f"{name}_output")) for _ in range(count)]
        values = [self._value(given) for given in inputs]
        self.op_multi_out(op_type, values, attributes, outputs=outputs, name=name)
        if self._infers_shapes:
            infer_outputs(self.editor.model, self.nodes[-1])
        return outputs

    def constant(self, content: Array | np.generic) -> ir.Value:
        """Return a constant that keeps the type of `content`."""
        name = f"{self.scope}/constant"
        self._constants.append(self.editor.add_constant(name, np.asarray(content, order="C")))
        return self._constants[-1]

    def discard(self) -> None:
        """Leave the graph as it was before the recording, whose nodes were never inserted."""
        for node in self.nodes:
            node.resize_inputs(0)
        self.editor.drop_unread(self._constants)

    def like(self, value: ir.Value, content: Any) -> ir.Value:
        """Return a constant that has the type of `value`."""
        return self.constant(np.asarray(content, (value.dtype or ir.DataType.FLOAT).numpy()))

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        """Return `value` in this shape, without a new node if it has it already."""
        if static_shape(value) == tuple(shape):
            return value
        return self("Reshape", value, self.constant(np.array(shape, np.int64)))

    def transpose(self, value: ir.Value, order: Sequence[int]) -> ir.Value:
        """Return `value` with its axes in this order, without a new node if they are already."""
        axes = [int(axis) for axis in order]
        return value if axes == sorted(axes) else self("Transpose", value, perm=axes)

    def reduce(self, op_type: str, value: ir.Value, axes: Sequence[int]) -> ir.Value:
        """Return a reduction that keeps its axes, in the form that the model's opset has."""
        if not axes:
            return value
        if op_type == "ReduceSum" or self.editor.model.opset_imports[""] >= 18:
            return self(op_type, value, list(axes))
        return self(op_type, value, axes=list(axes))

    def slice(self, value: ir.Value, axis: int, start: int, end: int = 2**31 - 1) -> ir.Value:
        """Return `value[start:end]` along one axis."""
        return self("Slice", value, [start], [end], [axis])

    def to_float(self, value: ir.Value) -> ir.Value:
        """Return `value` as float32."""
        float32 = ir.DataType.FLOAT
        return value if value.dtype == float32 else self("Cast", value, to=float32)

    def _value(self, given: Any) -> ir.Value | None:
        if given is None or isinstance(given, ir.Value):
            return given
        array = np.asarray(given)
        dtype = np.float32 if array.dtype.kind == "f" else np.int64
        return self.constant(array.astype(dtype))


def value_of(spec: TensorSpec) -> ir.Value:
    """Return a graph value with the spec's name, type and shape."""
    return ir.val(spec.name, ir.DataType.from_numpy(np.dtype(spec.dtype)), spec.shape)
