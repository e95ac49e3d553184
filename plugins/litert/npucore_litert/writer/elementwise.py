"""Lower the operators that work on single values."""

import math
from dataclasses import replace

from npucore import sdk
from npucore_litert.writer.emitter import (
    Emitter,
    operands,
    optional,
    require,
    rescaled,
    values_of,
)
from npucore_litert.writer.subgraph import Tensor

# fmt: off
PLAIN = {
    "Abs": "ABS", "Add": "ADD", "And": "LOGICAL_AND", "Cast": "CAST", "Ceil": "CEIL", "Cos": "COS",
    "Equal": "EQUAL", "Exp": "EXP", "Floor": "FLOOR", "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL", "Less": "LESS", "LessOrEqual": "LESS_EQUAL", "Log": "LOG",
    "Mul": "MUL", "Not": "LOGICAL_NOT", "Or": "LOGICAL_OR", "PRelu": "PRELU", "Round": "ROUND",
    "Sigmoid": "LOGISTIC", "Sign": "SIGN", "Sin": "SIN", "Sqrt": "SQRT", "Sub": "SUB",
    "Tanh": "TANH", "Div": "DIV",
}
# fmt: on


def plain(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return the builtin operator that means the same."""
    return emit(PLAIN[operation.op_type], *operands(operation), like=operation.outputs[0])


def same_values(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return the input, which the caller gives the result's shape and encoding."""
    return operands(operation)[0]


def extreme(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return Max or Min. Saturating the inputs first changes no result."""
    (result,), code = operation.outputs, f"{operation.op_type}imum".upper()
    require(len(operation.inputs) == 2, f"{operation.op_type} of more than two tensors")
    return emit(
        code, *(emit.convert(tensor, result) for tensor in operands(operation)), like=result
    )


def where(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return a choice between two tensors of the result's encoding."""
    (condition, *choices), (result,) = operands(operation), operation.outputs
    return emit("SELECT_V2", condition, *(emit.convert(t, result) for t in choices), like=result)


def clip(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return a Relu or a Clip, as part of the layer ahead of it where that can be."""
    low, high = (
        default if (limit := optional(operation, index)) is None else values_of(limit).item()
        for index, default in ((1, 0 if operation.op_type == "Relu" else -math.inf), (2, math.inf))
    )
    return emit.clip(operands(operation)[0], low, high, operation.outputs[0])


def hard_sigmoid(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return alpha * x + beta, clipped to [0, 1]."""
    alpha, beta = operation.attributes.get("alpha", 0.2), operation.attributes.get("beta", 0.5)
    return _gate(emit, operands(operation)[0], alpha, beta, operation.outputs[0])


def hard_swish(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return HardSwish, which has no kernel in 16 bits."""
    (data,), (result,) = operands(operation), operation.outputs
    if data.dtype != "int16":
        return emit("HARD_SWISH", data, like=result)
    return emit(
        "MUL", data, _gate(emit, data, 1 / 6, 0.5, rescaled(data, 1 / 32767, 0)), like=result
    )


def leaky_relu(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return LeakyRelu."""
    alpha = operation.attributes.get("alpha", 0.01)
    return emit("LEAKY_RELU", *operands(operation), like=operation.outputs[0], alpha=alpha)


def elu(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return Elu."""
    require(operation.attributes.get("alpha", 1) == 1, "Elu with an alpha")
    return emit("ELU", *operands(operation), like=operation.outputs[0])


def gelu(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return Gelu."""
    by_tanh = operation.attributes.get("approximate") == "tanh"
    return emit("GELU", *operands(operation), like=operation.outputs[0], approximate=by_tanh)


def negation(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return Neg, whose kernel ignores encodings."""
    (data,), (result,) = operands(operation), operation.outputs
    if data.encoding is None:
        return emit("NEG", data, like=result)
    return emit("MUL", data, emit.scalar(-1, data), like=result)


def reciprocal(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return 1 / x."""
    (data,) = operands(operation)
    return emit("DIV", emit.scalar(1, data), data, like=operation.outputs[0])


def power(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return Pow. Integers have only the square, and the reciprocal of the root."""
    (base, exponent), (result,) = operands(operation), operation.outputs
    is_fixed = exponent.content is not None and exponent.content.size == 1
    value = round(values_of(exponent).item(), 4) if is_fixed else None
    if value == 2:
        return emit("MUL", base, base, like=result)
    if value == -0.5:
        return emit("RSQRT", base, like=result)
    require(base.encoding is None, "such Pow in integers")
    return emit("POW", base, emit.convert(exponent, base), like=result)


def _gate(emit: Emitter, data: Tensor, alpha: float, beta: float, like: Tensor) -> Tensor:
    scaled = data
    if (encoding := data.encoding) is not None:  # The product then keeps the very integers.
        require(alpha > 0, "HardSigmoid that falls, in integers")
        scaled = rescaled(data, alpha * encoding.scale[0], encoding.zero_point[0])
    like = replace(like, shape=data.shape)
    product = emit("MUL", data, emit.scalar(alpha, data), like=scaled)
    return emit.clip(emit("ADD", product, emit.scalar(beta, data), like=like), 0, 1, like)
