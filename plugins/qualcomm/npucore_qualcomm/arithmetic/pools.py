"""Compute averages."""

import math

import numpy as np

from npucore.sdk import Computed, Operation, Tape
from npucore_qualcomm.arithmetic.fixed_point import (
    Operands,
    clipped,
    exponent_of,
    in_double,
    rescaled,
    scale_of,
    shape_of,
    with_mantissa,
)
from npucore_qualcomm.arithmetic.layers import matrix_rescaled


def global_average(tape: Tape, operation: Operation, operands: Operands) -> Computed | None:
    """Return the mean of each channel of a feature map, from its exact sum."""
    source, (result,) = operation.inputs[0], operation.outputs
    if source is None or operands[0] is None or source.dtype != result.dtype:
        return None
    if len(source.shape) != 4 or result.shape not in {source.shape[:2], (*source.shape[:2], 1, 1)}:
        return None
    sums = tape.reduce("ReduceSum", operands[0], [3])
    sums = tape.reduce("ReduceSum", in_double(tape, sums), [2])
    ratio = float(scale_of(source) / scale_of(result)) / math.prod(shape_of(source)[2:])
    means = rescaled(tape, sums, with_mantissa(ratio, 15))
    return clipped(tape, tape("Reshape", means, list(result.shape)), result)


def window_average(tape: Tape, operation: Operation, operands: Operands) -> Computed | None:
    """Return an 8-bit AveragePool of stride 1, or of 2 by 2. Other ones round in several stages."""
    source, (result,), attributes = operation.inputs[0], operation.outputs, operation.attributes
    if source is None or (source.dtype, result.dtype) != ("uint8", "uint8"):
        return None
    kernel, strides = [*attributes["kernel_shape"]], [*attributes.get("strides", (1, 1))]
    is_padded = any(attributes.get("pads", ())) or attributes.get("ceil_mode")
    if is_padded or (max(strides) > 1 and not kernel == strides == [2, 2]):
        return None
    means = tape("AveragePool", *operands, **attributes)
    sums = tape("Round", tape("Mul", means, float(math.prod(kernel))))
    ratio = float(scale_of(source) / scale_of(result)) / math.prod(kernel)
    if max(strides) == 1:
        return clipped(tape, matrix_rescaled(tape, sums, np.array(ratio)), result)
    first_rounding = 2.0 ** (exponent_of(ratio) - 4)
    return clipped(tape, rescaled(tape, sums, with_mantissa(ratio, 15), first_rounding), result)
