"""Stretch the gates of squeeze-and-excite blocks, many of which never open by a tenth.

A HardSigmoid is a Clip of a ramp. The layer ahead of it can compute that ramp, times a factor for
each channel that the layers behind the product take out. That also saves a node and a rounding.
The Clip then limits a gate, as its encoding would have: at the end of the channel's own range.
"""

import numpy as np
import onnx_ir as ir

from npucore.graph.editing import constant, is_op, operand, sole_reader, static_shape
from npucore.quant.algorithms.gates import note_clipped_ramp
from npucore.quant.context import QuantizerContext
from npucore.quant.layers import Layer

_ROOM = 1.5
_LEAST_REACH = 1 / 32


def stretch_excitations(context: QuantizerContext) -> None:
    """Let each gate's range end a little beyond what calibration saw of it."""
    for node in [node for node in context.editor.graph if is_op(node, "HardSigmoid")]:
        source, gate = node.inputs[0], node.outputs[0]
        producer, product = source.producer() if source else None, sole_reader(gate)
        writer = context.integer_layer(producer) if producer else None
        if not (source and writer and product and is_op(product, "Mul") and sole_reader(source)):
            continue
        readers = [context.integer_layer(reader) for reader in product.outputs[0].consumers()]
        layers = [reader for reader in readers if reader and reader.is_convolution]
        if len(layers) == len(readers) and _is_plain(context, writer, node, product):
            _stretch(context, writer, node, product.outputs[0], layers)


def _is_plain(context: QuantizerContext, writer: Layer, node: ir.Node, product: ir.Node) -> bool:
    result = product.outputs[0]
    seen = [context.statistics.get(str(v.name)) for v in (*node.outputs, result)]
    has_channels = all(one is not None and one.axis == 1 for one in seen)
    shapes = [static_shape(value) or () for value in (*node.outputs, result)]
    return (
        has_channels
        and context.whole_numbers.isdisjoint(str(v.name) for v in (*node.outputs, result))
        and writer.is_convolution
        and shapes[0][:2] == shapes[1][:2]
        and len(shapes[0]) == len(shapes[1])
        and product.inputs[0] is not product.inputs[1]
        and not result.is_graph_output()
        and context.is_per_channel(writer.node)
        and context.integer_precision(node) is not None
        and (operand(writer.node, 2) is None or constant(writer.node.inputs[2]) is not None)
    )


def _stretch(
    context: QuantizerContext, writer: Layer, node: ir.Node, product: ir.Value, readers: list[Layer]
) -> None:
    editor, ramp, gate = context.editor, writer.node.outputs[0], node.outputs[0]
    seen = context.statistics[str(gate.name)]
    reach = (_ROOM * seen.channel_high + _LEAST_REACH).clip(max=1)
    scales = (1 / reach).astype(np.float32)
    slope, offset = node.attributes.get_float("alpha", 0.2), node.attributes.get_float("beta", 0.5)
    weights = writer.matrices * (slope * scales).reshape(writer.groups, -1, 1)
    bias = constant(operand(writer.node, 2))
    editor.set_constant(writer.node, 1, writer.as_weight(weights))
    editor.set_constant(writer.node, 2, (slope * (0 if bias is None else bias) + offset) * scales)
    node.op_type = "Clip"
    node.attributes.clear()
    for index, end in ((1, 0), (2, 1)):
        editor.set_constant(node, index, np.array(end, np.float32))
    for layer in readers:
        context.divide_inputs(layer, scales)
    context.note_scaled(product, scales)
    note_clipped_ramp(context, ramp, gate)
    if known := context.sensitivities.get(str(ramp.name)):
        context.sensitivities[str(ramp.name)] = known.scaled(slope * scales)
