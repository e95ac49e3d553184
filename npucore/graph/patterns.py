"""This module helps to match a run of nodes, backwards from its result."""

import math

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


def is_near(number: float | None, wanted: float) -> bool:
    """Return True if `number` is `wanted`, allowing for exporters that round it to float16."""
    return number is not None and math.isclose(number, wanted, rel_tol=1e-3)


def with_constant(node: ir.Node | None, op_type: str) -> tuple[ir.Value, Array] | None:
    """Return the variable and the constant operand of a binary operator. Add and Mul commute."""
    if node is None or not is_op(node, op_type):
        return None
    orders = [(0, 1), (1, 0)] if op_type in {"Add", "Mul"} else [(0, 1)]
    for variable, fixed in ((node.inputs[a], constant(node.inputs[b])) for a, b in orders):
        if variable is not None and variable.const_value is None and fixed is not None:
            return variable, fixed
    return None


def factors(value: ir.Value) -> tuple[float, list[ir.Value]]:
    """Return a product's constant and other factors, however its Mul and Div nodes are nested."""
    number = scalar(value)
    if number is not None:
        return number, []
    node = made_by(value, "Mul", "Div", "Pow")
    if node is None:
        return 1.0, [value]
    left, right = node.inputs
    assert left is not None
    assert right is not None
    if node.op_type == "Mul":
        (first, some), (second, more) = _inner_factors(left), _inner_factors(right)
        return first * second, some + more
    second_operand = scalar(right) or 0
    if node.op_type == "Div" and second_operand:
        number, rest = _inner_factors(left)
        return number / second_operand, rest
    is_power = node.op_type == "Pow" and second_operand in {2, 3}
    return 1.0, [left] * int(second_operand) if is_power else [value]


def _inner_factors(value: ir.Value) -> tuple[float, list[ir.Value]]:
    """Return the factors of `value`, or `value` itself if other nodes read it too."""
    is_shared = value.const_value is None and (len(value.uses()) > 1 or value.is_graph_output())
    return (1.0, [value]) if is_shared else factors(value)
