"""This module says which nodes to give more bits first, and has our own measure of their cost."""

import math
from collections.abc import Collection, Sequence

import onnx_ir as ir

from npucore.analysis.diagnosis.attribution import NoiseContribution
from npucore.analysis.diagnosis.culprits import user_node
from npucore.contracts.plan import Plan
from npucore.contracts.precision import Precision
from npucore.graph.editing import static_shape
from npucore.graph.summary import count_macs

# Moving a value costs about as much as 16 multiplications by an 8-bit weight.
_WEIGHT_BITS_PER_MOVE = 16 * 8
_BITS_OF_A_CONVERSION = 16


def bit_operations(graph: ir.Graph, plan: Plan) -> float:
    """Return the multiplications times both factors' bits, plus the cost of moving tensors."""
    precisions = {node: Precision(name) for node, name in plan.precisions.items()}
    total = 0.0
    for node in graph:
        precision = precisions.get(str(node.name))
        if precision is None:
            continue
        if node.name not in plan.fused:
            total += _cost(node, precision)
        readers = [precisions.get(str(reader.name), precision) for reader in node.successors()]
        if any(reader.activation_bits != precision.activation_bits for reader in readers):
            total += _BITS_OF_A_CONVERSION * _WEIGHT_BITS_PER_MOVE * _output_size(node)
    return total


def promotion_order(
    contributions: Sequence[NoiseContribution],
    base: Precision,
    finer: Precision,
    user_nodes: Collection[str],
) -> list[list[str]]:
    """Return groups of nodes to raise to `finer`, ordered by noise removed per cost added."""
    waiting = [c for c in contributions if c.noise > 0 and finer.is_finer_for(c.tensor.kind, base)]
    added_cost = {
        node: _cost(node, finer) - _cost(node, base) + 1
        for contribution in waiting
        for node in contribution.tensor.nodes_to_raise
    }

    def gain(contribution: NoiseContribution) -> float:
        cost = sum(added_cost[node] for node in contribution.tensor.nodes_to_raise)
        return contribution.noise / (cost + 1)

    groups = []
    while waiting:
        best = max(waiting, key=gain)
        waiting.remove(best)
        new_nodes = [node for node in best.tensor.nodes_to_raise if added_cost[node]]
        if new_nodes:
            names = [user_node(node.name, user_nodes) for node in new_nodes]
            groups.append([name for name in names if name in user_nodes])
            # A node that has been raised is free for the other tensors that it touches.
            added_cost |= dict.fromkeys(new_nodes, 0)
    return groups


def _output_size(node: ir.Node) -> int:
    return sum(math.prod(static_shape(value) or ()) for value in node.outputs)


def _cost(node: ir.Node, precision: Precision) -> float:
    multiplying = precision.weight_bits * (count_macs(node) or 0)
    return precision.activation_bits * (multiplying + _WEIGHT_BITS_PER_MOVE * _output_size(node))
