"""Carry a gradient from a graph's outputs back to each tensor.

It is exact for the operators of transformers and of convolutional networks.
Any other is taken to pass relative noise on.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from npucore.contracts.tensors import Array, Sample
from npucore.graph.editing import constant, is_op, static_shape
from npucore.quant.layers import Layer
from npucore.quant.operands import ROW_NORMS, clipping_bounds, data_inputs

_RESAMPLERS = ("AveragePool", "MaxPool", "Pad", "Resize")
_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def gradients(
    nodes: Sequence[ir.Node],
    tensors: Sample,
    waiting: dict[ir.Value, Array],
    random: np.random.Generator,
) -> Iterator[tuple[ir.Value, Array]]:
    """Yield the gradient of each float result, the last first. `tensors` has all their contents.

    `waiting` has the gradients that reach the nodes, and is left with those of their inputs.
    """
    for node in reversed(nodes):
        for result in filter(waiting.__contains__, node.outputs):
            gradient = waiting.pop(result)
            yield result, gradient
            inputs = [_content(value, tensors) for value in node.inputs]
            output = tensors[str(result.name)]
            for index, value in data_inputs(node):
                if value.const_value is not None or not inputs[index].size:
                    continue
                found = _moved(node, index, inputs, gradient)
                if found is None and index == 0:
                    found = _of_feature_map(node, result, inputs[0], output, gradient)
                if found is None:
                    found = _computed(node, index, inputs, output, gradient)
                if found is None:
                    found = noise_like(inputs[index], gradient, random)
                    found *= _size_of(output) / _size_of(inputs[index])
                waiting[value] = waiting[value] + found if value in waiting else found


def noise_like(tensor: Array, gradient: Array, random: np.random.Generator) -> Array:
    """Return a random gradient for `tensor` that has the energy of `gradient`."""
    spread = float(np.linalg.norm(gradient)) / max(tensor.size, 1) ** 0.5
    return np.asarray(random.standard_normal(tensor.shape, np.float32) * spread)


def _size_of(tensor: Array) -> float:
    return float(np.linalg.norm(tensor.clip(-1e9, 1e9)) / max(tensor.size, 1) ** 0.5) + 1e-12


def _content(value: ir.Value | None, tensors: Sample) -> Array:
    """Return the value's content, or an empty array if that is not known."""
    content = tensors[str(value.name)] if value and value.name in tensors else constant(value)
    return np.zeros(0) if content is None else content


def _moved(node: ir.Node, index: int, inputs: Sequence[Array], gradient: Array) -> Array | None:
    """Return the gradient of one input of a node that moves data, or None for any other node."""
    own = inputs[index]
    if is_op(node, *_RESHAPES):
        return gradient.reshape(own.shape)
    if is_op(node, "Transpose"):
        order = node.attributes.get_ints("perm") or range(own.ndim)[::-1]
        return gradient.transpose(np.argsort(order))
    if is_op(node, "Concat") and all(part.ndim == own.ndim for part in inputs):
        axis = node.attributes.get_int("axis", 0)
        return np.split(gradient, np.cumsum([part.shape[axis] for part in inputs]), axis)[index]
    if is_op(node, "Slice") and all(v is None or v.is_initializer() for v in node.inputs[1:]):
        found = np.zeros_like(own)
        found[_window(own.ndim, inputs[1:])] = gradient
        return found
    return None


def _computed(
    node: ir.Node, index: int, inputs: Sequence[Array], output: Array, gradient: Array
) -> Array | None:
    """Return the gradient of one input, or None if there is no rule for the node."""
    own, axis = inputs[index], node.attributes.get_int("axis", -1)
    found = None
    if is_op(node, "Add", "Expand", "Sub"):
        found = -gradient if node.op_type == "Sub" and index else gradient
    elif is_op(node, "Mul"):
        found = gradient * inputs[1 - index]
    elif is_op(node, "Div") and index == 0:
        found = gradient / inputs[1]
    elif is_op(node, "MatMul") and min(inputs[0].ndim, inputs[1].ndim) > 1:
        other = inputs[1 - index].swapaxes(-1, -2)
        found = other @ gradient if index else gradient @ other
    elif is_op(node, "Gemm") and index == 0 and not node.attributes.get_int("transA"):
        found = gradient @ (inputs[1] if node.attributes.get_int("transB") else inputs[1].T)
    elif index == 0 and (slope := _slope(node, inputs, output)) is not None:
        found = gradient * slope
    elif is_op(node, "Softmax"):
        found = output * (gradient - (gradient * output).sum(axis, keepdims=True))
    elif is_op(node, *ROW_NORMS) and index == 0 and axis in {-1, own.ndim - 1}:
        found = _through_norm(node, own, gradient * inputs[1])
    return None if found is None else _summed_to(own.shape, found)


def _slope(node: ir.Node, inputs: Sequence[Array], output: Array) -> Array | None:
    """Return the derivative of an activation function, or None for any other node."""
    x = inputs[0]
    if bounds := clipping_bounds(node):
        return np.asarray((output > bounds[0]) & (output < bounds[1]))
    slopes: dict[str, Callable[[], Array]] = {
        "Gelu": lambda: np.where(x != 0, output / x, 0.5) + x * np.exp(-x * x / 2) * 0.3989,
        "HardSigmoid": lambda: ((output > 0) & (output < 1)) * np.float32(alpha(0.2)),
        "HardSwish": lambda: np.where(x > 3, 1, (x > -3) * (x / 3 + 0.5)),
        "LeakyRelu": lambda: np.where(x > 0, np.float32(1), np.float32(alpha(0.01))),
        "PRelu": lambda: np.where(x > 0, 1, inputs[1]),
        "Sigmoid": lambda: output * (1 - output),
        "Tanh": lambda: 1 - output**2,
    }
    alpha = partial(node.attributes.get_float, "alpha")
    return slopes[node.op_type]() if is_op(node, *slopes) else None


def _of_feature_map(
    node: ir.Node, result: ir.Value, own: Array, output: Array, gradient: Array
) -> Array | None:
    """Return the gradient of the input of a convolution, a pool or the like."""
    if is_op(node, "Conv", "ConvTranspose") and (layer := Layer.of(node)):
        return layer.spread_back(gradient)
    shapes = [static_shape(value) or () for value in node.outputs]
    if is_op(node, "Split") and all(shapes):
        parts = [np.zeros(shape, np.float32) for shape in shapes]
        parts[node.outputs.index(result)] = gradient
        return np.concatenate(parts, node.attributes.get_int("axis", 0))
    is_global = output.shape[:2] == own.shape[:2] and output.size == math.prod(own.shape[:2])
    if is_op(node, "GlobalAveragePool", "ReduceMean") and is_global:
        each = gradient.reshape(*own.shape[:2], *[1] * (own.ndim - 2)) * (output.size / own.size)
        return np.broadcast_to(each, own.shape)
    if is_op(node, *_RESAMPLERS) and own.ndim == output.ndim and output.size:
        # Each value takes the nearest gradient, which is enough to tell the channels apart.
        nearest = (np.arange(n) * m // n for n, m in zip(own.shape, output.shape, strict=True))
        return np.asarray(gradient[np.ix_(*nearest)] * (output.size / own.size))
    return None


def _window(rank: int, operands: Sequence[Array]) -> tuple[slice, ...]:
    starts, ends, axes, strides = [*map(list, operands), [], []][:4]
    window = [slice(None)] * rank
    for at, (start, end) in enumerate(zip(starts, ends, strict=True)):
        window[axes[at] if axes else at] = slice(start, end, strides[at] if strides else 1)
    return tuple(window)


def _through_norm(node: ir.Node, rows: Array, gradient: Array) -> Array:
    if node.op_type == "LayerNormalization":
        rows, gradient = (x - x.mean(-1, keepdims=True) for x in (rows, gradient))
    power = np.square(rows).mean(-1, keepdims=True) + node.attributes.get_float("epsilon", 1e-5)
    along = (gradient * rows).mean(-1, keepdims=True) / power
    return np.asarray((gradient - along * rows) / np.sqrt(power))


def _summed_to(shape: tuple[int, ...], gradient: Array) -> Array:
    """Undo broadcasting."""
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return np.reshape(gradient.sum(axes), shape)
