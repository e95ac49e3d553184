"""This module writes small ONNX graphs as expressions, for opset 13 and later."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from npucore.contracts.tensors import TensorSpec
from npucore.graph.editing import Editor


class Tape(ir.tape.Tape):
    """A Tape records new nodes, as in `tape("Mul", x, 0.5)`. The caller then inserts `nodes`.

    Each new name starts with `scope`, so that a message about a node says where it came from.
    """

    def __init__(self, editor: Editor, scope: str) -> None:
        super().__init__()
        self.editor = editor
        self.scope = scope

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
        return self.op_multi_out(op_type, values, attributes, outputs=outputs, name=name)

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
        return self.editor.add_constant(f"{self.scope}/constant", array.astype(dtype))


def value_of(spec: TensorSpec) -> ir.Value:
    """Return a graph value with the spec's name, type and shape."""
    return ir.val(spec.name, ir.DataType.from_numpy(np.dtype(spec.dtype)), spec.shape)
