"""Convert between real numbers and integers, and from one encoding to another."""

import numpy as np
import onnx_ir as ir

from npucore.sdk import Array, Computed, IntegerTensor, Operation, Tape
from npucore_qualcomm.arithmetic.fixed_point import (
    Operands,
    clipped,
    every_step,
    exponent_of,
    half_up,
    in_double,
    limits_of,
    looked_up,
    origin_of,
    rescaled,
    scale_of,
    with_mantissa,
    zero_of,
)

_SPLIT_AT_FLOAT16 = 2.0**42 + 1  # Veltkamp's factor, which leaves 11 of a double's 53 bits.
_A_HAIR_MORE = 1 + 2.0**-50  # It breaks ties, and moves no other product of two float32.


def convert(tape: Tape, operation: Operation, operands: Operands) -> Computed | None:
    """Return a tensor in the type and the encoding of the operation's output."""
    (source,), (result,), (value,) = operation.inputs, operation.outputs, operands
    assert source is not None
    if source.encoding is None:
        return _quantized(tape, value, result)
    if result.encoding is None:
        return _dequantized(tape, value, source)
    steps = requantized(tape, value, source, result)
    return None if steps is None else Computed([steps])


def requantized(
    tape: Tape, steps: ir.Value | None, source: IntegerTensor, result: IntegerTensor
) -> ir.Value | None:
    """Return the steps in the encoding of `result`, or None for types that have no rule."""
    if source.encoding == result.encoding:
        return steps
    rule = _REQUANTIZERS.get((source.dtype, result.dtype))
    made, _ = origin_of(steps) or (None, ())
    if rule is _narrow_to_narrow and len(source.shape) == 4 and made and made.op_type != "Gather":
        rule = _between_feature_maps
    if rule is None:
        return None
    ratio = float(scale_of(source) / scale_of(result))
    table = rule(every_step(source), ratio, zero_of(source), zero_of(result))
    return looked_up(tape, steps, source, table.clip(*limits_of(result)))


def _narrow_to_narrow(steps: Array, ratio: float, zero: int, new_zero: int) -> Array:
    return half_up(half_up(steps * with_mantissa(ratio, 15), min(6, 7 - exponent_of(ratio))))


def _between_feature_maps(steps: Array, ratio: float, zero: int, new_zero: int) -> Array:
    product = steps * with_mantissa(ratio, 15)
    return half_up(half_up(product, 6 - exponent_of(ratio)) if ratio < 0.5 else product)


def _narrow_to_wide(steps: Array, ratio: float, zero: int, new_zero: int) -> Array:
    return half_up(steps * with_mantissa(ratio, 16))


def _wide_to_narrow(steps: Array, ratio: float, zero: int, new_zero: int) -> Array:
    places = min(-1 - int(exponent_of(ratio)), 7)
    multiplier = half_up(ratio, places + 15)
    offset = half_up(new_zero - (zero + 1) * multiplier, places)
    return half_up(half_up((steps + zero + 1) * multiplier, places) + offset) - new_zero


def _wide_to_wide(steps: Array, ratio: float, zero: int, new_zero: int) -> Array:
    multiplier = half_up(ratio, 18)
    return half_up(half_up((steps + zero) * multiplier, 3) + half_up(-zero * multiplier, 3))


_REQUANTIZERS = {
    ("uint8", "uint8"): _narrow_to_narrow,
    ("uint8", "uint16"): _narrow_to_wide,
    ("uint16", "uint8"): _wide_to_narrow,
    ("uint16", "uint16"): _wide_to_wide,
}


def _quantized(tape: Tape, reals: ir.Value | None, result: IntegerTensor) -> Computed | None:
    """Ties go away from zero. On its way to 8 bits, the quotient passes through float16."""
    inverse = np.float64(np.float32(1) / scale_of(result)) * _A_HAIR_MORE
    if result.dtype == "uint16":
        return clipped(tape, rescaled(tape, reals, inverse), result)
    if result.dtype != "uint8":
        return None
    bounded = tape("Clip", reals, *(float(end * scale_of(result)) for end in (-512, 512)))
    exact = tape("Mul", in_double(tape, bounded), tape.constant(inverse))
    large = tape("Mul", exact, tape.constant(np.float64(_SPLIT_AT_FLOAT16)))
    half = tape("Cast", tape("Sub", large, tape("Sub", large, exact)), to=ir.DataType.FLOAT)
    return clipped(tape, tape("Round", tape("Mul", half, 1 + 2.0**-13)), result)


def _dequantized(tape: Tape, steps: ir.Value | None, source: IntegerTensor) -> Computed | None:
    """The product is rounded to float32, and ties go away from zero."""
    if source.dtype not in {"uint8", "uint16"}:
        return None
    table = every_step(source) * np.float64(scale_of(source)) * _A_HAIR_MORE
    return Computed([looked_up(tape, steps, source, table)])
