"""Lower the operators that work along an axis: reductions, Softmax and the norms."""

from dataclasses import replace
from typing import Any

from npucore import sdk
from npucore_litert.writer.emitter import Emitter, operands, optional, require, values_of
from npucore_litert.writer.subgraph import Tensor

# fmt: off
REDUCERS = {
    "GlobalAveragePool": "MEAN", "GlobalMaxPool": "REDUCE_MAX", "ReduceMax": "REDUCE_MAX",
    "ReduceMean": "MEAN", "ReduceMin": "REDUCE_MIN", "ReduceProd": "REDUCE_PROD",
    "ReduceSum": "SUM",
}
# fmt: on


def reduction(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return a reduction or a global pool."""
    require(len(operands(operation)) == 1, "reduction over computed axes")
    (data,), code = operands(operation), REDUCERS[operation.op_type]
    axes = list(operation.attributes.get("axes", range(1, len(data.shape) - 1)))
    selects = code in {"REDUCE_MAX", "REDUCE_MIN"}
    return _reduced(emit, code, data, axes, data if selects else operation.outputs[0])


def arg_extreme(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return ArgMax or ArgMin."""
    (data,), (result,), given = operands(operation), operation.outputs, operation.attributes
    require(not given.get("select_last_index"), "choice of the last among equals")
    axis = given.get("axis", 0) % len(data.shape)
    code, shape = f"ARG_{operation.op_type[3:].upper()}", data.shape[:axis] + data.shape[axis + 1 :]
    return emit(code, data, emit.indices(axis), like=result, shape=shape, outputType="INT64")


def top_k(emit: Emitter, operation: sdk.Operation) -> list[Tensor]:
    """Return the largest values along the last axis, and their places."""
    (data, count), given, shape = (
        operands(operation),
        operation.attributes,
        operation.outputs[0].shape,
    )
    require(given.get("largest", 1) and _is_last(operation), "such TopK")
    results = [emit.new(data, shape), emit.new(emit.indices(0), shape)]
    emit.add("TOPK_V2", [data, emit.indices(values_of(count).item())], results, {})
    return results


def running_sum(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return CumSum."""
    (data, axis), given = operands(operation), operation.attributes
    options: dict[str, Any] = {key: bool(given.get(key)) for key in ("exclusive", "reverse")}
    return emit("CUMSUM", data, emit.indices(values_of(axis).item()), like=data, **options)


def softmax(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return Softmax or LogSoftmax."""
    (data,), (result,) = operands(operation), operation.outputs
    if operation.op_type == "LogSoftmax":
        return emit("LOG_SOFTMAX", data, like=result)
    return emit("SOFTMAX", data, like=result, beta=1.0)


def norm(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return LayerNormalization or RMSNormalization, spelled out in float."""
    require(len(operation.outputs) == 1, "norm that gives its statistics")
    data, gain, *_ = operands(operation)
    rank, given = len(data.shape), operation.attributes
    axes = list(range(given.get("axis", -1) % rank, rank))
    if operation.op_type == "LayerNormalization":
        data = emit("SUB", data, _reduced(emit, "MEAN", data, axes, data), like=data)
    power = _reduced(emit, "MEAN", emit("MUL", data, data, like=data), axes, data)
    guarded = emit("ADD", power, emit.scalar(given.get("epsilon", 1e-5), data), like=power)
    standard = emit("MUL", data, emit("RSQRT", guarded, like=power), like=data)
    scaled, bias = emit("MUL", standard, gain, like=data), optional(operation, 2)
    return emit("ADD", scaled, bias, like=data) if bias else scaled


def _reduced(emit: Emitter, code: str, data: Tensor, axes: list[int], like: Tensor) -> Tensor:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(data.shape))
    if shape == data.shape:
        return data
    return emit(code, data, emit.indices(axes), like=replace(like, shape=shape), keepDims=True)


def _is_last(operation: sdk.Operation) -> bool:
    rank = len(operands(operation)[0].shape)
    return bool(operation.attributes.get("axis", -1) % rank == rank - 1)
