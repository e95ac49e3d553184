"""This module tells from the last nodes what an output holds, and so which figures suit it."""

import onnx_ir as ir

from npucore.contracts.artifacts import OutputKind
from npucore.graph.editing import constant, is_op

# fmt: off
_KEEPS_KIND = (
    "Cast", "Flatten", "Gather", "Identity", "ReduceMax", "ReduceMean", "ReduceSum", "Reshape",
    "Slice", "Squeeze", "Transpose", "Unsqueeze",
)
# fmt: on
_EMBEDDERS = ("LayerNormalization", "LpNormalization", "RMSNormalization", "Tanh")
_KINDS: dict[str, OutputKind] = {
    "Softmax": "distribution",
    "Sigmoid": "decision",
    **dict.fromkeys(_EMBEDDERS, "embedding"),
}


def output_kinds(graph: ir.Graph) -> dict[str, OutputKind]:
    """Return the kind of each output that has a known one."""
    kinds = {str(output.name): _kind_of(output) for output in graph.outputs}
    return {name: kind for name, kind in kinds.items() if kind}


def _kind_of(value: ir.Value | None) -> OutputKind | None:
    node = value.producer() if value else None
    while node is not None and is_op(node, *_KEEPS_KIND):
        node = node.inputs[0].producer() if node.inputs[0] else None
    if node is None:
        return None
    if is_op(node, "Div") and constant(node.inputs[1]) is None:
        # It divides by a length or by a count of tokens, unless it spells out a Softmax.
        dividend = node.inputs[0].producer() if node.inputs[0] else None
        return "distribution" if dividend and is_op(dividend, "Exp") else "embedding"
    return _KINDS.get(node.op_type)
