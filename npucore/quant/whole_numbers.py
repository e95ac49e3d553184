"""This module finds the float tensors that hold only whole numbers, which must stay exact."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from npucore.contracts.plan import TensorStatistics
from npucore.graph.editing import constant, is_op
from npucore.quant.operands import data_inputs, float_outputs

ROUNDING = ("Ceil", "Floor", "Round")
# fmt: off
_KEEPS_THEM_WHOLE = (
    "Abs", "Add", "Clip", "Concat", "CumSum", "Max", "Min", "Mod", "Mul", "Neg", "ReduceMax",
    "ReduceMin", "ReduceSum", "Relu", "ScatterElements", "ScatterND", "Sub", "Where",
)
# fmt: on
_BLENDING = ("linear", "cubic")
_MASK = 1e4  # A constant this large only masks, and need not be exact.


def whole_tensors(
    graph: ir.Graph, statistics: Mapping[str, TensorStatistics], movers: Collection[str]
) -> frozenset[str]:
    """Return the tensors that are whole by construction, or are inputs that always were whole."""
    whole = {v for v in graph.inputs if v.name in statistics and statistics[str(v.name)].is_whole}

    def is_whole(value: ir.Value) -> bool:
        content = constant(value)
        if content is None:
            return value in whole
        return np.abs(content).max(initial=0) < _MASK and np.array_equal(content, np.rint(content))

    for node in graph:
        source = node.inputs[0] if is_op(node, "Cast") else None
        is_widened_integer = source and source.dtype and not source.dtype.is_floating_point()
        is_moved = node.op_type in movers and node.attributes.get_string("mode") not in _BLENDING
        keeps = is_moved or is_op(node, *_KEEPS_THEM_WHOLE)
        operands = (
            [v for v in node.inputs if v]
            if is_op(node, "Clip", "Pad")
            else [v for _, v in data_inputs(node)]
        )
        if (
            is_widened_integer
            or is_op(node, *ROUNDING, "Sign")
            or (keeps and all(map(is_whole, operands)))
        ):
            whole.update(float_outputs(node))
    return frozenset(str(value.name) for value in whole)
