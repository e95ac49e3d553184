"""This module helps to match a run of nodes, backwards from its result."""

import onnx_ir as ir

from npucore.contracts.tensors import Array
from npucore.graph.editing import constant, is_op


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """Return the node that computes `value`, if it is one of these operators."""
    node = None if value is None else value.producer()
    return node if is_op(node, *op_types) else None


def scalar(value: ir.Value | None) -> float | None:
    """Return the number in a constant with one element, or None."""
    content = constant(value)
    return None if content is None or content.size != 1 else float(content.item())


def with_constant(node: ir.Node | None, op_type: str) -> tuple[ir.Value, Array] | None:
    """Return the variable and the constant operand of a binary operator. Add and Mul commute."""
    if node is None or not is_op(node, op_type):
        return None
    orders = [(0, 1), (1, 0)] if op_type in {"Add", "Mul"} else [(0, 1)]
    for variable, fixed in ((node.inputs[a], constant(node.inputs[b])) for a, b in orders):
        if variable is not None and variable.const_value is None and fixed is not None:
            return variable, fixed
    return None
