"""Lower products of matrices, and give layers their weights and biases as LiteRT has them."""

import math
from collections.abc import Sequence

import numpy as np

from npucore import sdk
from npucore_litert.writer.emitter import Emitter, operands, optional, require, rescaled, sizes
from npucore_litert.writer.subgraph import Tensor


def gemm(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return a dense layer."""
    (data, weights, *_), (result,) = operands(operation), operation.outputs
    given, bias = operation.attributes, optional(operation, 2)
    is_plain = (given.get("alpha", 1), given.get("beta", 1), given.get("transA", 0)) == (1, 1, 0)
    has_vector = bias is None or (bias.content is not None and bias.shape == result.shape[1:])
    require(is_plain and has_vector and weights.content is not None, "such Gemm")
    rows = weights if given.get("transB") else weights_in_order(emit, weights, (1, 0))
    return _fully_connected(emit, data, rows, bias, result)


def matmul(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return a dense layer, or a batch of products."""
    (left, right), (result,) = operands(operation), operation.outputs
    if right.content is not None and len(right.shape) == 2:
        return _fully_connected(emit, left, weights_in_order(emit, right, (1, 0)), None, result)
    if right.dtype != left.dtype and right.encoding is not None:
        right = emit.convert(right, rescaled(left, right.encoding.scale[0] / 256, 0))
    left = emit.reshape(left, left.shape if len(left.shape) > 1 else (1, *left.shape))
    right = emit.reshape(right, right.shape if len(right.shape) > 1 else (*right.shape, 1))
    batch = np.broadcast_shapes(sizes(left.shape[:-2]), sizes(right.shape[:-2]))
    shape = (*batch, left.shape[-2], right.shape[-1])
    return emit("BATCH_MATMUL", left, right, like=result, shape=shape)


def weights_in_order(emit: Emitter, weights: Tensor, order: Sequence[int]) -> Tensor:
    """Return constant weights with their axes in another order."""
    assert weights.content is not None
    encoding = weights.encoding
    if encoding is not None and encoding.axis is not None:
        encoding = encoding.model_copy(update={"axis": order.index(encoding.axis)})
    return emit.constant(weights.content.transpose(order), encoding)


def bias_for(
    emit: Emitter, bias: Tensor | None, data: Tensor, weights: Tensor, count: int
) -> Tensor:
    """Return a layer's bias, or zeros in the accumulator's type, as some kernels need one."""
    if bias is not None:
        require(bias.content is not None or data.encoding is None, "computed bias in integers")
        return bias
    if data.encoding is None or weights.encoding is None:
        return emit.constant(np.zeros(count, data.dtype))
    scales = np.float32(data.encoding.scale[0]) * np.array(weights.encoding.scale, np.float32)
    encoding = sdk.Encoding(
        bits=4 * data.encoding.bits,
        signed=True,
        scale=tuple(scales.tolist()),
        zero_point=(0,) * len(scales),
        axis=None if weights.encoding.axis is None else 0,
    )
    return emit.constant(np.zeros(count, encoding.dtype), encoding)


def _fully_connected(
    emit: Emitter, data: Tensor, rows: Tensor, bias: Tensor | None, result: Tensor
) -> Tensor:
    count, width = sizes(rows.shape)
    require(data.encoding or data.dtype == "float32", f"dense layer for {data.dtype}")
    flat = emit.reshape(data, (math.prod(sizes(data.shape)) // width, width))
    bias = bias_for(emit, bias, data, rows, count)
    return emit("FULLY_CONNECTED", flat, rows, bias, like=result, shape=(flat.shape[0], count))
