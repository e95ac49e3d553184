"""Reduce a graph to the facts about each node that decide its time."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from npucore.contracts.records import Record

if TYPE_CHECKING:
    import onnx_ir as ir

Shape: TypeAlias = tuple[int, ...]


class Layer(Record):
    """One node, without its weights' values."""

    name: str
    op_type: str
    inputs: tuple[Shape, ...]
    """The shapes of the operands that are not constant."""
    outputs: tuple[Shape, ...]
    weights: Shape = ()
    """The shape of the largest constant operand."""
    repeats_weights: bool = False
    """True if an earlier node has the same weights, as in a loop that was unrolled."""
    sources: tuple[str | None, ...] = ()
    """The node that computes each of `inputs`, or None for an input of the model."""
    is_output: bool = False
    is_fused: bool = False
    """True for a Relu or a Clip that the node ahead of it can do on the way."""
    is_sized: bool = True
    """False if a shape depends on the data, or the node holds a graph of its own."""
    macs: int = 0
    groups: int = 1
    kernel: Shape = ()
    steps: int = 0
    """The steps of a recurrent layer, in all its directions."""


def read_layers(path: Path) -> list[Layer]:
    """Return the layers of a normalised model, in the order in which they run."""
    from npucore.graph.files import read_onnx  # ONNX is slow to import.

    return layers_of(read_onnx(path).graph)


def layers_of(graph: "ir.Graph") -> list[Layer]:
    """Return the layers of a graph whose shapes have been inferred."""
    first_readers: dict[ir.Value, ir.Node] = {}
    for node in graph:
        for value in filter(None, node.inputs):
            first_readers.setdefault(value, node)
    return [_layer_of(node, first_readers) for node in graph]


def _layer_of(node: "ir.Node", first_readers: Mapping["ir.Value", "ir.Node"]) -> Layer:
    from npucore.graph.editing import is_op, is_unread, sole_reader, static_shape, subgraphs
    from npucore.graph.summary import count_macs

    operands = [value for value in node.inputs if value is not None]
    varying = [value for value in operands if value.const_value is None]
    constants = {v: v.const_value.shape.numpy() for v in operands if v.const_value is not None}
    results = [node.outputs[0], *(value for value in node.outputs[1:] if not is_unread(value))]
    inputs, outputs = ([static_shape(v) for v in side] for side in (varying, results))
    producers = [value.producer() for value in varying]
    largest = max(constants, key=lambda value: math.prod(constants[value]), default=None)
    weights = () if largest is None else constants[largest]
    follows_layer = bool(producers) and is_op(producers[0], "Conv", "ConvTranspose", "Gemm", "Add")
    is_convolution = is_op(node, "Conv", "ConvTranspose")
    is_recurrent = is_op(node, "GRU", "LSTM", "RNN") and None not in inputs
    steps, macs = _recurrence(node) if is_recurrent else (0, count_macs(node) or 0)
    return Layer(
        name=str(node.name),
        op_type=node.op_type,
        inputs=tuple(shape or () for shape in inputs),
        outputs=tuple(shape or () for shape in outputs),
        weights=weights,
        repeats_weights=largest is not None and first_readers[largest] is not node,
        sources=tuple(producer and producer.name for producer in producers),
        is_output=any(value.is_graph_output() for value in node.outputs),
        is_fused=is_op(node, "Relu", "Clip") and follows_layer and sole_reader(varying[0]) is node,
        is_sized=None not in (*inputs, *outputs) and not subgraphs(node),
        macs=macs,
        steps=steps,
        groups=node.attributes.get_int("group", 1) if is_convolution else 1,
        kernel=weights[2:] if is_convolution else (),
    )


def _recurrence(node: "ir.Node") -> tuple[int, int]:
    """Return the steps and the multiply-accumulates of a recurrent layer."""
    from npucore.graph.editing import static_shape

    data, weights, recurrent = (static_shape(value) or (0,) for value in node.inputs[:3])
    steps = data[node.attributes.get_int("layout", 0)] * weights[0]
    return steps, math.prod(data[:2]) * (math.prod(weights) + math.prod(recurrent))
