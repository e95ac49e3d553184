"""Treat Conv, ConvTranspose, Gemm and MatMul alike, as a matrix times a patch."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import onnx_ir as ir

from npucore.contracts.tensors import Array
from npucore.graph.editing import constant, is_op, operand, static_shape
from npucore.quant.operands import LAYERS, is_float, weight_of


@dataclass(frozen=True)
class Layer:
    """Multiplies patches of its input by a constant matrix for each group."""

    node: ir.Node
    source: ir.Value
    weight_shape: tuple[int, ...]

    @classmethod
    def of(cls, node: ir.Node) -> Self | None:
        """Return the node as a layer, or None unless it multiplies a static shape by a constant."""
        weight = weight_of(node) if is_op(node, *LAYERS) else None
        source, shape = node.inputs[0] if weight else None, static_shape(weight)
        if source is None or not shape or source.const_value is not None or not is_float(source):
            return None
        sizes = [static_shape(value) for value in (source, node.outputs[0], weight)]
        is_sound = all(size and 0 not in size for size in sizes)
        is_matrix = node.op_type.startswith("Conv") or len(shape) == 2
        return cls(node, source, shape) if is_sound and is_matrix else None

    @property
    def name(self) -> str:
        """Return the node's name."""
        return str(self.node.name)

    @property
    def is_convolution(self) -> bool:
        """Return True for Conv and ConvTranspose."""
        return self.node.op_type.startswith("Conv")

    @property
    def groups(self) -> int:
        """Return the number of groups, which is 1 for all but a grouped convolution."""
        return self.node.attributes.get_int("group", 1)

    @property
    def taps(self) -> int:
        """Return the number of positions in the kernel."""
        return math.prod(self.weight_shape[2:])

    @property
    def weight(self) -> Array:
        """Return the weights as the node stores them."""
        content = constant(self.node.inputs[1])
        assert content is not None
        return content

    @property
    def stored_weight(self) -> ir.TensorProtocol:
        """Return the weights without reading them."""
        weight = weight_of(self.node)
        assert weight is not None
        assert weight.const_value is not None
        return weight.const_value

    @property
    def matrices(self) -> Array:
        """Return the weights as [groups, outputs of a group, patch]."""
        return self.as_matrices(self.weight)

    @property
    def matrix_shape(self) -> tuple[int, ...]:
        """Return the shape of `matrices`, without reading them."""
        return self.as_matrices(np.broadcast_to(False, self.weight_shape)).shape

    def as_matrices(self, weight: Array) -> Array:
        """Return an array of the weights' shape as [groups, outputs of a group, patch]."""
        if self.node.op_type == "ConvTranspose":
            grouped = weight.reshape(self.groups, -1, weight.shape[1], self.taps).swapaxes(1, 2)
            return grouped.reshape(self.groups, weight.shape[1], -1)
        rows = weight if self._has_outputs_first else weight.T
        return rows.reshape(self.groups, len(rows) // self.groups, -1)

    def as_weight(self, matrices: Array) -> Array:
        """Return `matrices` in the shape in which the node stores its weights."""
        if self.node.op_type == "ConvTranspose":
            matrices = matrices.reshape(*matrices.shape[:2], -1, self.taps).swapaxes(1, 2)
        elif not self._has_outputs_first:
            matrices = matrices[0].T
        return np.ascontiguousarray(matrices, np.float32).reshape(self.weight_shape)

    @property
    def positions(self) -> int:
        """Return the number of patches in one inference."""
        shape = static_shape(self.node.outputs[0]) or ()
        return math.prod(shape) // shape[1 if self.is_convolution else -1]

    def patches(self, tensor: Array, chosen: Array) -> Array:
        """Return the patches at the `chosen` positions, as [groups, patch, chosen].

        They hold zeros where the kernel hangs over the edge.
        """
        if not self.is_convolution:
            return tensor.reshape(-1, tensor.shape[-1])[chosen].T[None]
        items, *places = np.unravel_index(chosen, (len(tensor), *self._output_size))
        flat, is_inside = np.zeros((1, len(chosen)), int), np.ones((1, len(chosen)), bool)
        for table, place, size in zip(self._sources, places, tensor.shape[2:], strict=True):
            flat = (flat[:, None] * size + table[:, place].clip(0)).reshape(-1, len(chosen))
            is_inside = (is_inside[:, None] & (table[:, place] >= 0)).reshape(flat.shape)
        planes = tensor.swapaxes(0, 1).reshape(tensor.shape[1], -1)
        values: Array = planes.take(items * math.prod(tensor.shape[2:]) + flat, axis=1)
        values *= is_inside
        return values.reshape(self.groups, -1, len(chosen))

    def spread_back(self, gradient: Array) -> Array:
        """Return the gradient of a convolution's input, given that of its output."""
        batch, (groups, outputs, _) = len(gradient), self.matrix_shape
        weights = self.matrices.reshape(groups, outputs, -1, self.taps).swapaxes(1, 2)
        result = np.zeros(static_shape(self.source) or (), np.float32)
        for tap, rows in enumerate(itertools.product(*self._sources)):
            reached = [np.flatnonzero(row >= 0) for row in rows]
            if not all(places.size for places in reached):
                continue
            window = gradient[:, :, *map(_as_slice, reached)]
            flat, own = window.reshape(batch, groups, outputs, -1), weights[..., tap]
            spread = own * flat if outputs == 1 else np.ascontiguousarray(own) @ flat
            sources = (_as_slice(row[at]) for row, at in zip(rows, reached, strict=True))
            result[:, :, *sources] += spread.reshape(batch, -1, *window.shape[2:])
        return result

    @property
    def _has_outputs_first(self) -> bool:
        return self.node.op_type == "Conv" or bool(self.node.attributes.get_int("transB", 0))

    @cached_property
    def _output_size(self) -> tuple[int, ...]:
        return (static_shape(self.node.outputs[0]) or ())[2:]

    @cached_property
    def _sources(self) -> list[Array]:
        """Return per spatial axis the input index of [kernel position, output index], or -1."""
        attributes, tables = self.node.attributes, []
        for axis, length in enumerate((static_shape(self.source) or ())[2:]):
            stride, dilation, pad = (
                (attributes.get_ints(name) or [default] * (axis + 1))[axis]
                for name, default in (("strides", 1), ("dilations", 1), ("pads", 0))
            )
            reach = np.arange(self.weight_shape[2 + axis])[:, None] * dilation
            outputs, is_forward = np.arange(self._output_size[axis]), self.node.op_type == "Conv"
            mode = attributes.get_string("auto_pad", "")
            if mode.startswith("SAME"):
                few, many = (len(outputs), length) if is_forward else (length, len(outputs))
                total = max((few - 1) * stride + int(reach[-1, 0]) + 1 - many, 0)
                pad = total // 2 if mode == "SAME_UPPER" else total - total // 2
            if is_forward:
                index = outputs * stride - pad + reach
            else:
                index, rest = np.divmod(outputs + pad - reach, stride)
                index[rest != 0] = -1
            tables.append(np.where((index >= 0) & (index < length), index, -1))
        return tables


def _as_slice(evenly_spaced: Array) -> slice:
    first, last = evenly_spaced[0], evenly_spaced[-1]
    return slice(first, last + 1, evenly_spaced[1] - first if last > first else 1)


def dense_layer(node: ir.Node) -> Layer | None:
    """Return the node as a layer if it is a MatMul, or a Gemm with no bias but a constant one."""
    has_plain_bias = operand(node, 2) is None or constant(node.inputs[2]) is not None
    return Layer.of(node) if is_op(node, "Gemm", "MatMul") and has_plain_bias else None
