"""Round as HTP's kernels do, in NumPy for constants and in ONNX for tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from npucore.sdk import Array, Computed, IntegerTensor, Operation, Tape

Operands = Sequence[ir.Value | None]

_ORIGIN = "htp_origin"


def note_origin(result: ir.Value, operation: Operation, operands: Operands) -> None:
    """Keep with a result what made it, since HTP merges some operations with their neighbours."""
    result.meta[_ORIGIN] = operation, operands


def origin_of(value: ir.Value | None) -> tuple[Operation, Operands] | None:
    """Return the operation that made a value, with its operands, if a rule here computed it."""
    return value.meta.get(_ORIGIN) if value else None


def half_up(values: Any, places: Any = 0) -> Array:
    """Round to this many binary places, with ties going up."""
    return np.asarray(np.floor(np.ldexp(np.float64(values), places) + 0.5) / np.ldexp(1.0, places))


def half_away(values: Any, places: Any = 0) -> Array:
    """Round to this many binary places, with ties going away from zero."""
    return np.asarray(np.sign(values) * half_up(np.abs(values), places))


def exponent_of(values: Any) -> Array:
    """Return the e for which each value is from half of 2^e up to 2^e."""
    return np.asarray(np.frexp(values)[1])


def with_mantissa(values: Any, bits: int) -> Array:
    """Round to a mantissa of this many bits."""
    return half_up(values, bits - exponent_of(values))


def scale_of(tensor: IntegerTensor | None) -> np.float32:
    """Return the step of a tensor that has one encoding."""
    assert tensor is not None
    assert tensor.encoding is not None
    return np.float32(tensor.encoding.scale[0])


def zero_of(tensor: IntegerTensor | None) -> int:
    """Return the zero point of a tensor that has one encoding."""
    assert tensor is not None
    assert tensor.encoding is not None
    return tensor.encoding.zero_point[0]


def shape_of(tensor: IntegerTensor) -> list[int]:
    """Return a tensor's sizes. The emulator asks about none that is open."""
    return [size or 0 for size in tensor.shape]


def limits_of(tensor: IntegerTensor) -> tuple[float, float]:
    """Return the least and the most steps from its zero point that a tensor can hold."""
    assert tensor.encoding is not None
    low, high = tensor.encoding.limits
    return float(low - zero_of(tensor)), float(high - zero_of(tensor))


def every_step(tensor: IntegerTensor) -> Array:
    """Return all the values that a tensor can hold, in steps from its zero point."""
    low, high = limits_of(tensor)
    return np.arange(low, high + 1)


def clipped(tape: Tape, steps: ir.Value, result: IntegerTensor, is_exact: bool = True) -> Computed:
    """Return whole steps as the result, within the limits of its type."""
    return Computed([tape("Clip", steps, *limits_of(result))], is_exact)


def in_double(tape: Tape, value: ir.Value | None) -> ir.Value:
    """Return `value` in float64, which holds the product of two of HTP's integers."""
    return tape("Cast", value, to=ir.DataType.DOUBLE)


def rescaled(tape: Tape, whole: ir.Value | None, multiplier: Any, offset: Any = 0) -> ir.Value:
    """Return whole x multiplier + offset, rounded half up with no error before that."""
    product = tape("Mul", in_double(tape, whole), tape.constant(np.float64(multiplier)))
    total = tape("Add", product, tape.constant(np.float64(offset) + 0.5))
    return tape("Cast", tape("Floor", total), to=ir.DataType.FLOAT)


def looked_up(tape: Tape, steps: ir.Value | None, source: IntegerTensor, table: Array) -> ir.Value:
    """Return for each value the table's entry, of which `every_step` gives the order."""
    assert steps is not None
    # A negative index counts from the end. Gather would take 17 times as long.
    turned = np.roll(table.astype(np.float32), int(limits_of(source)[0]))
    indices = tape("Cast", tape("Reshape", steps, [-1]), to=ir.DataType.INT32)
    found = tape("GatherElements", turned, indices)
    return tape("Reshape", found, tape.constant(np.array(source.shape, np.int64)))
