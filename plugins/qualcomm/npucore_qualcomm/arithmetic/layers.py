"""Compute convolutions and products with constant weights."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from npucore.sdk import Array, Computed, IntegerTensor, Operation, Tape
from npucore_qualcomm.arithmetic.fixed_point import (
    Operands,
    clipped,
    exponent_of,
    half_up,
    rescaled,
    scale_of,
    shape_of,
    with_mantissa,
    zero_of,
)

_LEAST_VECTOR_MULTIPLIER = 2.0**-16


@dataclass(frozen=True)
class _Layer:
    """A layer's constants, each shaped to broadcast against its result."""

    operation: Operation
    source: IntegerTensor
    weights: IntegerTensor
    result: IntegerTensor
    weight_scales: Array
    bias: Array

    @classmethod
    def of(cls, operation: Operation) -> Self | None:
        source, weights, bias = (*operation.inputs, None)[:3]
        (result,) = operation.outputs
        if not source or not weights or not weights.encoding or weights.content is None:
            return None
        if bias is not None and (bias.dtype != "int32" or bias.content is None):
            return None
        is_plain = all(operation.attributes.get(name, 1) == 1 for name in ("alpha", "beta"))
        if weights.dtype != "int8" or source.dtype != result.dtype or not is_plain:
            return None
        shape = (-1, *[1] * (len(result.shape) - 2)) if "Conv" in operation.op_type else (-1,)
        scales = np.array(weights.encoding.scale, np.float32).reshape(shape)
        biases = np.zeros(1) if bias is None or bias.content is None else bias.content
        return cls(operation, source, weights, result, scales, biases.astype(float).reshape(shape))

    @property
    def multipliers(self) -> Array:
        """Return the output steps that one unit of the sum is worth, in HTP's order of float32."""
        largest = self.weight_scales.max()
        common = scale_of(self.source) * largest / scale_of(self.result)
        return np.asarray(common * (self.weight_scales / largest), float)

    @property
    def stored_bias(self) -> Array:
        """Return the bias after its trip through float32, which leaves it a little off whole."""
        unit = scale_of(self.source) * self.weight_scales.max()
        reals = self.bias.astype(np.float32) * unit
        step = np.abs(reals).max() / np.float32(2**28)
        if step and self.weight_scales.size > 1:
            reals = np.rint(reals * (np.float32(1) / step)) * step
        return np.asarray(reals / unit, float)

    def sums(self, tape: Tape, steps: ir.Value | None, weights: ir.Value | None) -> ir.Value:
        """Return the sums of the products. Float32 holds them exactly, up to 16 million."""
        return tape(self.operation.op_type, steps, weights, **self.operation.attributes)

    @property
    def weight_sums(self) -> Array:
        """Return the sum of each output channel's weights."""
        assert self.weights.content is not None
        weights, operation = self.weights.content, self.operation
        has_outputs_first = operation.op_type == "Conv" or operation.attributes.get("transB")
        rows = weights.reshape(len(weights), -1) if has_outputs_first else weights.T
        return np.asarray(rows.sum(1, dtype=float).reshape(-1, *self.weight_scales.shape[1:]))


def layer(tape: Tape, operation: Operation, operands: Operands) -> Computed | None:
    """Return the result of a Conv, ConvTranspose, Gemm or MatMul by 8-bit weights."""
    found = _Layer.of(operation)
    if found is None or found.source.dtype not in {"uint8", "uint16"}:
        return None
    if _runs_on_vector_unit(found):
        return _on_vector_unit(tape, found, operands)
    if found.source.dtype == "uint16":
        return _wide_on_matrix_unit(tape, found, operands)
    sums = tape("Add", found.sums(tape, *operands[:2]), np.trunc(found.stored_bias))
    return clipped(tape, matrix_rescaled(tape, sums, found.multipliers), found.result)


def matrix_rescaled(tape: Tape, sums: ir.Value, multipliers: Array) -> ir.Value:
    """Return 8-bit steps as the matrix unit makes them: it drops a sum's low bits first.

    What is left has 12 bits, and so has the multiplier. Their product is exact, and never a tie.
    """
    multipliers = with_mantissa(multipliers, 12)
    grain = np.ldexp(1.0, -3 - exponent_of(multipliers))
    coarse = tape("Add", tape("Floor", tape("Mul", sums, 1 / grain)), 0.5)
    return tape("Round", tape("Mul", coarse, grain * multipliers))


def _runs_on_vector_unit(found: _Layer) -> bool:
    attributes, (outputs, inputs, *kernel) = found.operation.attributes, shape_of(found.weights)
    is_depthwise = inputs == 1 and attributes.get("group", 1) == outputs != 1
    is_strided = [*attributes.get("strides", ())] == [2, 2]
    if found.operation.op_type != "Conv" or not is_depthwise:
        return False
    is_wide_gain = max(kernel) == 1 and found.source.dtype == "uint16"
    is_suited = is_wide_gain or (is_strided and max(kernel) > 2)
    return is_suited and found.multipliers.min() >= _LEAST_VECTOR_MULTIPLIER


def _on_vector_unit(tape: Tape, found: _Layer, operands: Operands) -> Computed:
    """The sum is exact, and the zero point joins it ahead of a multiplier of 15 bits."""
    zero, multipliers = zero_of(found.result), with_mantissa(found.multipliers, 15)
    in_sum = np.floor(np.float32(zero) / found.multipliers.astype(np.float32) + np.float32(0.5))
    offset = (np.rint(found.stored_bias) + in_sum) * multipliers - zero
    steps = rescaled(tape, found.sums(tape, *operands[:2]), multipliers, offset)
    return clipped(tape, steps, found.result, is_exact=min(shape_of(found.weights)[2:]) > 2)


def _wide_on_matrix_unit(tape: Tape, found: _Layer, operands: Operands) -> Computed | None:
    """The high and the low bytes are summed apart, and the low sum loses its last 8 bits."""
    if found.operation.op_type == "ConvTranspose":
        return None
    steps, weights = operands[:2]
    high = tape("Floor", tape("Mul", steps, 1 / 256))
    low = tape("Sub", steps, tape("Mul", high, 256.0))
    zero_term = zero_of(found.source) * found.weight_sums
    low_sums = tape("Add", found.sums(tape, low, weights), zero_term % 256)
    constant = zero_term // 256 - half_up(zero_term / 256) + np.trunc(found.stored_bias / 256)
    sums = tape(
        "Add", found.sums(tape, high, weights), tape("Floor", tape("Mul", low_sums, 1 / 256))
    )
    multipliers = 256 * with_mantissa(found.multipliers, 22)
    grain = np.ldexp(1.0, -7 - exponent_of(multipliers))
    coarse = tape("Floor", tape("Mul", tape("Add", sums, constant), 1 / grain))
    worth = grain * multipliers
    return clipped(tape, rescaled(tape, coarse, worth, worth / 2), found.result)
