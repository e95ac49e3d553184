"""Compute the functions of one 8-bit tensor, for which HTP has correctly rounded tables."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from npucore.sdk import Array, Computed, IntegerTensor, Operation, Tape
from npucore_qualcomm.arithmetic.fixed_point import (
    Operands,
    every_step,
    half_up,
    limits_of,
    looked_up,
    scale_of,
    zero_of,
)

FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Elu": lambda x, alpha=1.0: np.where(x > 0, x, alpha * np.expm1(x)),
    "Exp": np.exp,
    "Gelu": lambda x, approximate="none": x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clip(0, 1),
    "HardSwish": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "Log": lambda x: np.log(x.clip(1e-38)),
    "Relu": lambda x: x.clip(0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sin": np.sin,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Sqrt": lambda x: np.sqrt(x.clip(0)),
    "Swish": lambda x, alpha=1.0: x / (1 + np.exp(-alpha * x)),
    "Tanh": np.tanh,
}
_BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


def from_table(tape: Tape, operation: Operation, operands: Operands) -> Computed | None:
    """Return one of the `FUNCTIONS` of an 8-bit tensor."""
    (source,), (result,) = operation.inputs, operation.outputs
    if source is None or (source.dtype, result.dtype) != ("uint8", "uint8"):
        return None
    function = partial(FUNCTIONS[operation.op_type], **operation.attributes)
    return _tabulated(tape, function, operands[0], source, result)


def with_number(tape: Tape, operation: Operation, operands: Operands) -> Computed | None:
    """Return an Add, Sub, Mul or Div of an 8-bit tensor and one number, or None for any other."""
    (result,) = operation.outputs
    for at, (number, source) in enumerate([operation.inputs, operation.inputs[::-1]]):
        if number and source and number.content is not None and number.content.size == 1:
            if {number.dtype, source.dtype, result.dtype} != {"uint8"}:
                return None
            real = (number.content.item() - zero_of(number)) * np.float64(scale_of(number))
            function = partial(_with_number, _BINARY[operation.op_type], real, at == 0)
            return _tabulated(tape, function, operands[1 - at], source, result)
    return None


def _with_number(combine: np.ufunc, number: float, is_first: bool, reals: Array) -> Array:
    return np.asarray(combine(number, reals) if is_first else combine(reals, number))


def _tabulated(
    tape: Tape,
    function: Callable[[Array], Array],
    steps: ir.Value | None,
    source: IntegerTensor,
    result: IntegerTensor,
) -> Computed:
    with np.errstate(all="ignore"):
        exact = function(every_step(source) * np.float64(scale_of(source))) / scale_of(result)
    table = half_up(np.nan_to_num(exact).clip(*limits_of(result)))
    return Computed([looked_up(tape, steps, replace(source, shape=result.shape), table)])
