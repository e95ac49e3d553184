"""Write npucore's QDQ model in the form in which the toolkit keeps its very integers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from npucore import sdk
from npucore_rknn.four_axes import add_heights
from npucore_rknn.known_problems import objection_to

_NEWEST_OPSET, _NEWEST_IR_VERSION = 19, 9
# The toolkit does not know the defaults of this operator.
_LAYER_NORM = {"axis": ir.AttrInt64("axis", -1), "epsilon": ir.AttrFloat32("epsilon", 1e-5)}


@dataclass(frozen=True)
class Source:
    """An ONNX file for the toolkit."""

    path: Path
    nodes: dict[str, str]
    """Each node's name, by the alias that it has there. The toolkit cuts and decorates names."""
    refused: dict[str, str]
    """A reason for each node that the toolkit cannot be asked about."""


def write_source(model: Path, folder: Path) -> Source:
    """Write the model into `folder`."""
    graph = ir.load(model)
    refused = sdk.lower_opset(graph, _NEWEST_OPSET)
    graph.ir_version = min(graph.ir_version, _NEWEST_IR_VERSION)
    editor, nodes = sdk.Editor(graph), {}
    _move_zero_points(editor)
    _set_outputs_apart(editor)
    add_heights(editor)
    for number, node in enumerate(graph.graph):
        if objection := objection_to(node):
            refused[str(node.name)] = objection
        for key, default in _LAYER_NORM.items() if node.op_type == "LayerNormalization" else ():
            node.attributes.setdefault(key, default)
        nodes[f"node{number}"], node.name = str(node.name), f"node{number}"
        for index, value in enumerate(node.outputs):
            if value.name and not value.is_graph_output():
                value.name = f"{node.name}_result{index}"
    return Source(sdk.save_model(graph, folder / "source.onnx").path, nodes, refused)


def _move_zero_points(editor: sdk.Editor) -> None:
    """Move each 8-bit zero point of 0 by one, with the integers, so that the values stay.

    The toolkit takes a tensor whose zero points are all 0 for symmetric, stretches its scale by
    128/127, and rounds it a second time. That costs a network's weights about 4 dB.
    """
    for node in editor.graph:
        if node.op_type not in {"QuantizeLinear", "DequantizeLinear"}:
            continue
        integers, _, zero_point = map(_content, node.inputs)
        if zero_point is None or zero_point.dtype != np.int8 or zero_point.any():
            continue
        shifts = np.full_like(zero_point, -1)
        if integers is not None:
            axis = node.attributes.get_int("axis", 1) if zero_point.ndim else None
            others = tuple(other for other in range(integers.ndim) if other != axis)
            is_full = np.asarray(integers.min(others, keepdims=True) == -128)
            # A channel that uses the lowest integer stays as it is, unless all of them do.
            moves = np.where(is_full & ~is_full.all(), 0, -1)
            editor.set_constant(node, 0, np.asarray(np.maximum(integers + moves, -128), np.int8))
            shifts = moves.reshape(zero_point.shape).astype(np.int8)
        editor.set_constant(node, 2, shifts)
    editor.drop_unused_constants()


def _set_outputs_apart(editor: sdk.Editor) -> None:
    """Give each output a DequantizeLinear that nothing else reads, or the toolkit loses it."""
    for output in editor.graph.outputs:
        writer = output.producer()
        if writer is not None and writer.op_type == "DequantizeLinear" and output.uses():
            name, real = f"{writer.name}/inner", ir.DataType.FLOAT
            copy = editor.make_node(writer.op_type, writer.inputs, name, real, output.shape)
            editor.graph.insert_after(writer, copy)
            for reader, index in list(output.uses()):
                reader.replace_input_with(index, copy.outputs[0])


def _content(value: ir.Value | None) -> sdk.Array | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()
