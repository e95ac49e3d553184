"""Each tensor that a plan rounds, and the nodes whose precision decides that."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import onnx_ir as ir

from npucore.contracts.plan import Encoding, Plan
from npucore.contracts.recipe import TargetRules
from npucore.contracts.tensors import Array
from npucore.graph.editing import constant, is_op, sole_reader
from npucore.quant.float16 import to_half
from npucore.quant.operands import clipping_bounds, data_inputs, float_outputs, is_float


@dataclass(frozen=True, eq=False)
class RoundedTensor:
    kind: Literal["weight", "activation"]
    node: ir.Node
    tensor: ir.Value
    encoding: Encoding | None
    """None for float16."""
    deciders: tuple[ir.Node, ...]
    constants: Mapping[str, Array] = field(default_factory=dict)
    """For a weight: all the node's constants as they are deployed, before rounding."""


def rounded(content: Array, encoding: Encoding | None) -> Array:
    if encoding is None:
        return to_half(content).astype(np.float32)
    shape = [-1 if axis == encoding.axis else 1 for axis in range(content.ndim)]
    zero_point, scale = (
        np.array(p, np.float32).reshape(shape) for p in (encoding.zero_point, encoding.scale)
    )
    with np.errstate(over="ignore"):  # A mask overflows, and then saturates as it should.
        return np.asarray((encoding.quantize(content) - zero_point) * scale, np.float32)


def find_suspects(
    graph: ir.Graph, deployed: ir.Graph, plan: Plan, rules: TargetRules
) -> Iterator[RoundedTensor]:
    """`graph` is the exact float model. `deployed` is the same, with its weights adjusted."""
    for value in filter(is_float, graph.inputs):
        if readers := value.consumers():
            yield from _activation(value, readers[0], plan, rules)
    for node in graph:
        is_half = plan.precisions.get(str(node.name)) == "fp16"
        stored = [
            value
            for _, value in data_inputs(node)
            if value.const_value is not None and (is_half or value.name in plan.constants)
        ]
        if stored:
            contents = {
                str(v.name): content
                for v in stored
                if (content := constant(deployed.initializers[str(v.name)])) is not None
            }
            encoding = plan.constants.get(str(stored[0].name))
            yield RoundedTensor("weight", node, stored[0], encoding, (node,), contents)
        for value in float_outputs(node):
            yield from _activation(value, node, plan, rules)


def _activation(
    value: ir.Value, node: ir.Node, plan: Plan, rules: TargetRules
) -> Iterator[RoundedTensor]:
    encoding = _coarsest(value, plan)
    is_half = plan.precisions.get(str(node.name)) == "fp16"
    if encoding is None and (not is_half or _is_clipped_at_once(value)):
        return
    source = node.inputs[0]
    is_moved = value.producer() and node.op_type in rules.shares_encoding - {"Resize"}
    if is_moved and source is not None and encoding == _coarsest(source, plan):
        return  # It is on its grid already.
    # More bits in a tensor help only if all that reads it keeps them.
    deciders = list(dict.fromkeys([node, *value.consumers()]))
    for reader in deciders:
        if reader is not node and reader.op_type in rules.shares_encoding:
            deciders += [later for later in reader.successors() if later not in deciders]
    layer = source.producer() if source and _is_clipped_at_once(source) else None
    if layer is not None and value.producer() and layer.op_type in rules.fuses_activation:
        node = deciders[0] = layer
    yield RoundedTensor("activation", node, value, encoding, tuple(deciders))


def _coarsest(value: ir.Value, plan: Plan) -> Encoding | None:
    name = str(value.name)
    known = [
        own[name] for own in (plan.activations, plan.conversions, plan.constants) if name in own
    ]
    return min(known, key=lambda encoding: encoding.bits, default=None)


def _is_clipped_at_once(value: ir.Value) -> bool:
    reader = sole_reader(value)
    return is_op(reader, "Relu", "Clip") and reader is not None and bool(clipping_bounds(reader))
