"""Compute the sum, the difference and the product of two tensors."""

from dataclasses import replace

import numpy as np

from npucore.sdk import Array, Computed, Operation, Tape
from npucore_qualcomm.arithmetic.fixed_point import (
    Operands,
    clipped,
    every_step,
    exponent_of,
    half_away,
    half_up,
    in_double,
    origin_of,
    rescaled,
    scale_of,
    zero_of,
)
from npucore_qualcomm.arithmetic.tables import from_table

_MOST_IN_16_BITS = 32767


def _types(operation: Operation) -> set[str]:
    return {tensor.dtype for tensor in (*operation.inputs, *operation.outputs) if tensor}


def sum_of_two(tape: Tape, operation: Operation, operands: Operands) -> Computed | None:
    """Return the result of an Add or a Sub. Its two multipliers share an exponent."""
    if _types(operation) not in ({"uint8"}, {"uint16"}):
        return None
    (result,), is_sum = operation.outputs, operation.op_type == "Add"
    ratios = np.array([scale_of(tensor) / scale_of(result) for tensor in operation.inputs], float)
    exponent = int(exponent_of(ratios.sum() if is_sum else ratios.max()))
    is_wide = result.dtype == "uint16"
    multipliers = half_up(ratios, (16 if is_wide else 14) - exponent) * [1, 1 if is_sum else -1]
    at_zero = multipliers @ list(map(zero_of, operation.inputs)) - zero_of(result)
    if is_wide:
        offset = at_zero + half_up(-at_zero, 15 - exponent)
        pairs = zip(operands, map(tape.constant, multipliers), strict=True)
        terms = [tape("Mul", in_double(tape, steps), factor) for steps, factor in pairs]
        return clipped(tape, rescaled(tape, tape("Add", *terms), 1, offset), result)
    offset = at_zero - half_away(at_zero, 6 - exponent)
    terms = [tape("Mul", *pair) for pair in zip(operands, multipliers, strict=True)]
    return clipped(tape, tape("Floor", tape("Add", tape("Add", *terms), offset + 0.5)), result)


def product(tape: Tape, operation: Operation, operands: Operands) -> Computed | None:
    """Return the result of a Mul. The product is centred to fit 16 bits, which rounds an offset."""
    if _types(operation) != {"uint8"}:
        return None
    (first, second), (result,) = operation.inputs, operation.outputs
    for source, factor, gate in zip(operation.inputs, operands, operands[::-1], strict=True):
        made, reads = origin_of(gate) or (operation, ())
        if made.op_type == "Sigmoid" and reads[0] is factor:  # The two become one table.
            return from_table(tape, replace(operation, op_type="Swish", inputs=(source,)), [factor])
    ratio = float(scale_of(first) * scale_of(second) / scale_of(result))
    centre = 256 * half_up((255 - 2 * zero_of(first)) * (255 - 2 * zero_of(second)) / 512)
    places = min(-int(exponent_of(ratio)), 7)
    while abs(centre * ratio + zero_of(result)) * 2.0**places > _MOST_IN_16_BITS:
        places -= 1
    multiplier = half_up(ratio, 15 + places)
    offset = half_away(centre * multiplier, places) - centre * multiplier
    products = tape("Mul", *operands)
    near = _offset_for_float32(float(multiplier), float(offset), every_step(result))
    if near is None:
        return clipped(tape, rescaled(tape, products, multiplier, offset), result)
    scaled = tape("Mul", products, multiplier)
    return clipped(tape, tape("Round", tape("Add", scaled, near)), result)


def _offset_for_float32(multiplier: float, offset: float, steps: Array) -> np.float32 | None:
    """Return an offset with which float32, at half the cost, still rounds every product rightly."""
    firsts = np.ceil((steps - 0.5 - offset) / multiplier)
    edges = np.r_[firsts - 1, firsts]
    wanted = half_up(edges * multiplier + offset)
    scaled = edges.astype(np.float32) * np.float32(multiplier)
    nearby = (np.float32(offset + nudge * 2.0**-19) for nudge in sorted(range(-8, 9), key=abs))
    return next((near for near in nearby if np.array_equal(np.rint(scaled + near), wanted)), None)
