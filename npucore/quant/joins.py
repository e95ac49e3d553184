"""This module gives 16 bits to a tensor that joins very different ranges, like boxes and scores."""

import numpy as np
import onnx_ir as ir

from npucore.contracts.errors import listed
from npucore.contracts.precision import Precision
from npucore.graph.editing import is_op
from npucore.quant.operands import data_inputs
from npucore.quant.ranges import Ranges
from npucore.quant.state import ModelState

_WIDER = {Precision.W8A8: Precision.W8A16, Precision.W4A8: Precision.W4A16}
# An eighth of an 8-bit range still gives 30 dB. Inside the model, later sums hide more.
_AT_AN_OUTPUT, _INSIDE = 8, 32


def widen_joins(state: ModelState, ranges: Ranges) -> list[str]:
    """Raise the precision of such nodes, unless the recipe names them, and return warnings."""
    if state.rules.integer_layers is not None:
        return []
    widened: list[str] = []
    stuck: list[str] = []
    for node in state.editor.graph:
        name = str(node.name)
        wider = _WIDER.get(state.precisions.get(name, Precision.FP32))
        if wider is None or name in state.recipe.overrides:
            continue
        names = {str(other.name) for other in _nodes_to_widen(state, node, ranges)}
        if names and wider not in state.rules.precisions:
            stuck.append(name)
        elif names:
            widened.append(name)
            for other in names - state.recipe.overrides.keys():
                if state.precisions.get(other) in _WIDER:
                    state.precisions[other] = wider
    remarks = (
        (widened, "so they have 16-bit activations"),
        (stuck, "and 8 bits lose the narrow ones. Export the parts as outputs of their own"),
    )
    return [f"These join very different ranges, {end}: {listed(n)}." for n, end in remarks if n]


def _nodes_to_widen(state: ModelState, node: ir.Node, ranges: Ranges) -> list[ir.Node]:
    """Return the node and those that pass its result on, if a narrow part of it is used alone."""
    ratio = _ratio(state, node, ranges)
    if ratio < _AT_AN_OUTPUT:
        return []
    nodes = [node]
    for carrier in nodes:
        for reader in carrier.successors():
            if reader not in nodes and reader.op_type in {*state.rules.shares_encoding, "Concat"}:
                nodes.append(reader)
    is_output = any(value.is_graph_output() for carrier in nodes for value in carrier.outputs)
    is_taken_apart = any(is_op(carrier, "Gather", "Slice", "Split") for carrier in nodes)
    return nodes if is_output or (is_taken_apart and ratio >= _INSIDE) else []


def _ratio(state: ModelState, node: ir.Node, ranges: Ranges) -> float:
    """Return how many times the widest part of the node's result exceeds its narrow parts."""
    result = node.outputs[0]
    if is_op(node, "Concat"):
        spans = [ranges[str(v.name)] for _, v in data_inputs(node) if v.name in ranges]
        peaks = [max(-low, high) for low, high in spans if low < 0 or high > 0]
        return max(peaks) / min(peaks) if peaks else 1
    seen = state.statistics.get(str(result.name))
    if seen is None or not is_op(node, "Add", "Conv", "Div", "Gemm", "MatMul", "Mul"):
        return 1
    # Channels always differ somewhat, so it takes more, and a quarter of them.
    narrow = float(np.quantile(seen.channel_peaks, 0.25))
    is_only_reshaped = all(is_op(reader, "Reshape", "Transpose") for reader in result.consumers())
    is_last = result.is_graph_output() or is_only_reshaped
    return float(seen.channel_peaks.max()) / narrow / 4 if narrow > 0 and is_last else 1
