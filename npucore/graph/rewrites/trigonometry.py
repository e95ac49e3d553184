"""These rewrites give the trigonometric and hyperbolic functions through Sin, Atan, Exp and Log."""

import math

import onnx_ir as ir

from npucore.graph.rewrites.basics import first
from npucore.graph.tape import Tape


def tan(tape: Tape, node: ir.Node) -> ir.Value:
    """Return sin(x) / cos(x)."""
    return tape("Div", tape("Sin", first(node)), tape("Cos", first(node)))


def asin(tape: Tape, node: ir.Node) -> ir.Value:
    """Return 2 atan(x / (1 + sqrt(1 - x^2))), which stays finite at 1 and -1."""
    x = first(node)
    cosine = tape("Sqrt", tape("Relu", tape("Sub", 1.0, tape("Mul", x, x))))
    return tape("Mul", tape("Atan", tape("Div", x, tape("Add", cosine, 1.0))), 2.0)


def acos(tape: Tape, node: ir.Node) -> ir.Value:
    """Return pi / 2 - asin(x)."""
    return tape("Sub", math.pi / 2, asin(tape, node))


def sinh_or_cosh(tape: Tape, node: ir.Node) -> ir.Value:
    """Return half the difference, or half the sum, of exp(x) and exp(-x)."""
    rising, falling = tape("Exp", first(node)), tape("Exp", tape("Neg", first(node)))
    return tape("Mul", tape("Sub" if node.op_type == "Sinh" else "Add", rising, falling), 0.5)


def asinh(tape: Tape, node: ir.Node) -> ir.Value:
    """Return log(|x| + sqrt(x^2 + 1)) with the sign of x. Without the sign, terms would cancel."""
    x = first(node)
    root = tape("Sqrt", tape("Add", tape("Mul", x, x), 1.0))
    return tape("Mul", tape("Log", tape("Add", tape("Abs", x), root)), tape("Sign", x))


def acosh(tape: Tape, node: ir.Node) -> ir.Value:
    """Return log(x + sqrt(x^2 - 1))."""
    x = first(node)
    root = tape("Sqrt", tape("Relu", tape("Sub", tape("Mul", x, x), 1.0)))
    return tape("Log", tape("Add", x, root))


def atanh(tape: Tape, node: ir.Node) -> ir.Value:
    """Return (log(1 + x) - log(1 - x)) / 2."""
    above, below = (tape("Log", tape(op_type, 1.0, first(node))) for op_type in ("Add", "Sub"))
    return tape("Mul", tape("Sub", above, below), 0.5)
