"""Find the tensors whose channels can be scaled, as the layers around undo it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from npucore.graph.editing import constant, is_op, operand, sole_reader, static_shape
from npucore.quant.algorithms.gates import GatedActivation
from npucore.quant.context import QuantizerContext
from npucore.quant.layers import Layer
from npucore.quant.operands import clipping_bounds, data_inputs

REARRANGES = ("Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_POOLS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")


@dataclass
class ChannelGroup:
    """A set of tensors that must be scaled together, with their nodes."""

    tensors: list[ir.Value] = field(default_factory=list)
    writers: list[ir.Node] = field(default_factory=list)
    """The layers, and the normalisations with a gain, that compute the tensors."""
    readers: list[Layer] = field(default_factory=list)
    clips: list[ir.Node] = field(default_factory=list)
    """The Clip nodes with an upper limit, which would have to differ between channels."""
    gates: list[GatedActivation] = field(default_factory=list)
    """The activations whose gates must go on seeing the unscaled values."""


def channel_groups(context: QuantizerContext) -> Iterator[ChannelGroup]:
    """Yield each group that can be scaled, from the end of the model to its start."""
    visited: set[ir.Value] = set()
    for node in reversed(context.editor.graph):
        start = node.outputs[0]
        if start in visited or not _is_writer(context, node):
            continue
        group, waiting, is_closed = ChannelGroup(), [start], True
        members = {start}
        while waiting:
            group.tensors.append(waiting.pop())
            neighbours = _join(context, group.tensors[-1], group)
            # A tensor that an earlier search reached belongs to a group that was not closed.
            is_closed = is_closed and neighbours is not None and visited.isdisjoint(neighbours)
            for neighbour in neighbours or ():
                if neighbour not in members and neighbour not in visited:
                    waiting.append(neighbour)
                    members.add(neighbour)
        visited |= members
        if is_closed and group.readers:
            yield group


def _join(context: QuantizerContext, value: ir.Value, group: ChannelGroup) -> list[ir.Value] | None:
    """Add the nodes at `value`. Return the tensors tied to it, or None if it cannot be scaled."""
    producer, axis = value.producer(), _axis(context, value)
    if producer is None or axis is None or value.is_graph_output():
        return None
    tied: list[ir.Value] = []
    if _is_writer(context, producer):
        group.writers.append(producer)
    elif _passes(context, producer):
        tied += _carried(producer)
        group.gates += filter(None, [GatedActivation.of(producer)])
        bounds = clipping_bounds(producer)
        if bounds and np.isfinite(bounds[1]):
            group.clips.append(producer)
    else:
        return None
    for node, index in value.uses():
        layer = context.integer_layer(node)
        if layer and index == 0 and axis == _layer_axis(node, value):
            group.readers.append(layer)
        elif _passes(context, node) and value in _carried(node):
            tied.append(node.outputs[0])
        elif not _is_gate_of(context, node, value):
            return None
    return tied


def _carried(node: ir.Node) -> list[ir.Value]:
    """Return the inputs whose scales a node passes on. Of a product, that is one factor."""
    sources = [source for _, source in data_inputs(node) if source.const_value is None]
    if not is_op(node, "Mul"):
        return sources
    if gate := GatedActivation.of(node):
        return [gate.factor]
    return sorted(sources, key=lambda source: -math.prod(static_shape(source) or ()))[:1]


def _is_gate_of(context: QuantizerContext, node: ir.Node, value: ir.Value) -> bool:
    gate = GatedActivation.of(sole_reader(node.outputs[0]))
    return bool(gate and gate.sigmoid is node and _passes(context, gate.node))


def _axis(context: QuantizerContext, value: ir.Value | None) -> int | None:
    """Return the axis along which the tensor's channels were observed, if it may be scaled."""
    seen = context.statistics.get(str(value.name)) if value else None
    is_tame = seen is not None and max(-seen.low, seen.high) < 1e9
    is_whole = value is not None and value.name in context.whole_numbers
    return seen.axis if seen and is_tame and not is_whole else None


def _layer_axis(node: ir.Node, value: ir.Value) -> int:
    is_map = node.op_type.startswith(("Conv", "Instance"))
    return 1 if is_map else len(static_shape(value) or ()) - 1


def has_channels_of(context: QuantizerContext, layer: ir.Node) -> bool:
    """Return True if the layer's result was observed along the axis of its output channels."""
    return _axis(context, layer.outputs[0]) == _layer_axis(layer, layer.outputs[0])


def _is_writer(context: QuantizerContext, node: ir.Node) -> bool:
    result = node.outputs[0]
    if not has_channels_of(context, node):
        return False
    if is_op(node, "LayerNormalization", "InstanceNormalization"):
        gain, channels = constant(node.inputs[1]), (result.shape or ())[_layer_axis(node, result)]
        is_layer = gain is not None and gain.shape == (channels,)
    else:
        is_layer = context.integer_layer(node) is not None
    return is_layer and (operand(node, 2) is None or constant(node.inputs[2]) is not None)


def _passes(context: QuantizerContext, node: ir.Node) -> bool:
    """Return True if scaling a channel of the inputs scales that channel of the output alike."""
    if node.domain != "" or node.graph is not context.editor.graph or not node.inputs:
        return False
    source, result = next(iter(_carried(node)), None), node.outputs[0]
    before, after = _axis(context, source), _axis(context, result)
    first, second = static_shape(source), static_shape(result)
    if before is None or after is None or not first or not second or first[before] != second[after]:
        return False
    if is_op(node, "Transpose"):
        return (node.attributes.get_ints("perm") or range(len(first))[::-1])[after] == before
    if is_op(node, *REARRANGES):
        return bool(np.prod(first[before:]) == np.prod(second[after:]))
    if is_op(node, "Add", "Sub"):
        other = node.inputs[1]
        return before == after == _axis(context, other) and first == second == static_shape(other)
    if GatedActivation.of(node):
        return before == after == 1 and len(first) > 2 and context.convs_are_per_channel
    if is_op(node, "Mul"):
        return before == after and first == second and node.inputs[0] is not node.inputs[1]
    if is_op(node, "ReduceMean"):
        return before == after == 1 and first[0] == second[0] and math.prod(second[2:]) == 1
    bounds = clipping_bounds(node)
    if bounds:
        is_fused = source is not None and sole_reader(source) is not None
        return before == after and bounds[0] == 0 and (is_fused or bounds[1] == np.inf)
    if is_op(node, "PRelu"):
        return before == after and constant(node.inputs[1]) is not None
    keeps_channels = is_op(node, "LeakyRelu") or (is_op(node, *_POOLS, "Resize") and before == 1)
    return before == after and keeps_channels
