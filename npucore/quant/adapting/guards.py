"""Keep a guard against zero alive where it is smaller than the node's precision can hold.

Models add 1e-12 or so ahead of a division or a logarithm. Rounded to zero, it guards nothing.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from npucore.contracts.faults import Fault, GraphFacts
from npucore.contracts.plan import TensorStatistics
from npucore.contracts.precision import Precision
from npucore.graph.bounds import bounds_of
from npucore.graph.editing import is_op, operand
from npucore.graph.patterns import SELECTIONS, made_by, scalar, source_of
from npucore.graph.rewrites.basics import first
from npucore.graph.tape import Tape
from npucore.quant.operands import LAYERS, ROW_NORMS
from npucore.quant.ranges import MOST_HEADROOM
from npucore.quant.widening.needs import zero_bins

_LEAST_HALF_DIVISOR = 2.0**-15  # Its reciprocal still fits.
_LEAST_HALF_WITH_DIGITS = 2.0**-21
_SHARE_OF_A_TINY_PEAK = 2.0**-10
_NOISE_FLOOR = 1 / 64
_LEAST_SHARE_OF_ZEROS = 1e-3
_LOST = "A guard against zero is too small for this precision."
_HUGE = "The reciprocal of a guard against zero would set the range of all others."


def lost_guard(node: ir.Node, facts: GraphFacts) -> Fault | None:
    """Return the fault of a division or a logarithm whose guarded operand may round to zero."""
    precision = _guarding_precision(node, facts)
    if precision is None or precision == Precision.FP32:
        return None
    if is_op(node, "Mul") and precision.is_integer:
        inverses = [at for at, v in enumerate(node.inputs) if v and _is_huge_inverse(v, facts)]
        return (
            Fault(_HUGE, partial(_as_quotient, inverses[0]), is_exact=False) if inverses else None
        )
    if is_op(node, *ROW_NORMS) and precision.is_integer:
        return _lost_epsilon(node, facts)
    index = _guarded_input(node)
    value = None if index is None else node.inputs[index]
    guard = None if value is None else _guard(value, facts)
    if index is None or guard is None or _is_huge_inverse(node.outputs[0], facts):
        return None
    least = _least_divisor(precision, facts.peak_of(value))
    if is_op(node, "Log"):
        is_lost = guard < (least / 2 if precision.is_integer else _LEAST_HALF_WITH_DIGITS)
        return Fault(_LOST, partial(_floored_log, guard), is_exact=False) if is_lost else None
    if precision.is_integer:
        least = max(least, _above_noise(facts.statistics.get(str(value and value.name))))
    return Fault(_LOST, partial(_raised, index, least), is_exact=False) if guard < least else None


def _guarding_precision(node: ir.Node, facts: GraphFacts) -> Precision | None:
    """Return the node's precision, or that of an integer guard ahead of a float node."""
    own, index = facts.precision_of(node), _guarded_input(node)
    value = None if index is None else node.inputs[index]
    while own and not own.is_integer and value is not None:
        writer = source_of(value, SELECTIONS).producer()
        earlier = facts.precision_of(writer)
        if earlier and earlier.is_integer:
            return earlier
        value = writer.inputs[0] if writer and is_op(writer, "Pow", "Sqrt") else None
    return own


def _above_noise(seen: TensorStatistics | None) -> float:
    """Return a guard between a divisor's zeros and its real values, or 0 if it had no zeros.

    An integer layer turns zeros into a step or two, which a guard of one step would magnify.
    """
    if seen is None or not zero_bins(seen).any():
        return 0
    faintest = np.abs(seen.histogram[0][~zero_bins(seen)]).min(initial=seen.high)
    return float(min(faintest / 8, seen.high * _NOISE_FLOOR))


def _lost_epsilon(norm: ir.Node, facts: GraphFacts) -> Fault | None:
    """Return the fault of a norm that would magnify what a layer makes of a row of zeros."""
    source = source_of(first(norm), SELECTIONS)
    seen = facts.statistics.get(str(first(norm).name))
    if not made_by(source, *LAYERS) or seen is None or not seen.row_variance:
        return None
    counts, least = seen.histogram[1], seen.row_variance * _NOISE_FLOOR**2
    has_zero_rows = counts[zero_bins(seen)].sum() > counts.sum() * _LEAST_SHARE_OF_ZEROS
    if not has_zero_rows or norm.attributes.get_float("epsilon", 1e-5) >= least:
        return None
    return Fault(_LOST, partial(_with_epsilon, least), is_exact=False)


def _with_epsilon(epsilon: float, tape: Tape, node: ir.Node) -> Sequence[ir.Value]:
    attributes = {**node.attributes, "epsilon": epsilon}
    return tape.multiple(len(node.outputs), node.op_type, *node.inputs, **attributes)


def _is_huge_inverse(value: ir.Value, facts: GraphFacts) -> bool:
    """Return True for a factor 1 / x in integers, whose range a guarded x has set."""
    node = made_by(value, "Div", "Pow", "Reciprocal")
    precision = facts.precision_of(node)
    if node is None or precision is None or not precision.is_integer or value.is_graph_output():
        return False
    is_inverse = {"Div": scalar(node.inputs[0]) == 1, "Pow": scalar(node.inputs[-1]) in {-1, -0.5}}
    readers = [(reader.op_type, facts.precision_of(reader)) for reader in value.consumers()]
    only_scales = all(op_type == "Mul" and own and own.is_integer for op_type, own in readers)
    divisor, (low, high) = node.inputs[is_op(node, "Div")], facts.range_of(value)
    is_guarded = divisor is not None and _guard(divisor, facts) is not None
    return is_inverse.get(node.op_type, True) and only_scales and is_guarded and high > 255 * low


def _guarded_input(node: ir.Node) -> int | None:
    is_inverse_power = is_op(node, "Pow") and (scalar(node.inputs[1]) or 0) < 0
    if is_inverse_power or is_op(node, "Log", "Reciprocal"):
        return 0
    return 1 if is_op(node, "Div") else None


def _guard(value: ir.Value, facts: GraphFacts) -> float | None:
    """Return the positive constant below which the model keeps `value` from falling, if any."""
    value = source_of(value, SELECTIONS)
    node = made_by(value, "Add", "Clip", "Max", "Pow", "Sqrt")
    if node is None or node.inputs[0] is None:
        return None
    if is_op(node, "Pow", "Sqrt"):
        is_root = is_op(node, "Sqrt") or scalar(node.inputs[1]) == 0.5
        inner = _guard(node.inputs[0], facts) if is_root else None
        # What is lost ahead of the root is still zero behind it.
        return inner and (inner if inner < _LEAST_HALF_WITH_DIGITS else math.sqrt(inner))
    limit = scalar(operand(node, 1)) or (None if is_op(node, "Clip") else scalar(node.inputs[0]))
    is_unsigned = max(bounds_of(value).low, facts.range_of(value)[0]) > 0
    return limit if limit and limit > 0 and is_unsigned else None


def _least_divisor(precision: Precision, peak: float) -> float:
    """Return the least value that does not round to zero, in a tensor that reaches `peak`."""
    if not precision.is_integer:
        return min(_LEAST_HALF_DIVISOR, peak * _SHARE_OF_A_TINY_PEAK)
    headroom = MOST_HEADROOM if precision.activation_bits > 8 else 1
    return float(peak * headroom / (2**precision.activation_bits - 1))


def _raised(index: int, least: float, tape: Tape, node: ir.Node) -> ir.Value:
    inputs = list(node.inputs)
    inputs[index] = tape("Max", inputs[index], least)
    return tape(node.op_type, *inputs)


def _floored_log(guard: float, tape: Tape, node: ir.Node) -> ir.Value:
    """Return the guard's own logarithm wherever the operand has become zero."""
    x = node.inputs[0]
    return tape("Where", tape("Greater", x, 0.0), tape("Log", x), [math.log(guard)])


def _as_quotient(index: int, tape: Tape, node: ir.Node) -> ir.Value:
    inverse = made_by(node.inputs[index], "Div", "Pow", "Reciprocal")
    assert inverse is not None
    divisor = inverse.inputs[is_op(inverse, "Div")]
    is_root = is_op(inverse, "Pow") and scalar(inverse.inputs[1]) == -0.5
    return tape("Div", node.inputs[1 - index], tape("Sqrt", divisor) if is_root else divisor)
