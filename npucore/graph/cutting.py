"""Cut a graph into runs of nodes that each fit a budget, at the places where least crosses."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise

import numpy as np
import onnx_ir as ir

from npucore.contracts.tensors import Array
from npucore.graph.cones import reads
from npucore.graph.editing import static_shape

# The price of a cut that must not be made, unless the budget leaves no other.
_FORBIDDEN = 1e13
_PRICE_OF_ANY_CUT = 1024


def cut_where_least_crosses(
    graph: ir.Graph,
    cost_of: Callable[[ir.Node], float],
    budget: float,
    inseparable: Collection[ir.Value] = (),
) -> list[list[ir.Node]]:
    """Return the nodes in runs whose costs stay within `budget`, but for a node that is above it.

    Nodes that only compute constants are in no run. No tensor in `inseparable` crosses.
    """
    constants = _constant_nodes(graph)
    nodes = [node for node in graph if node not in constants]
    totals = np.cumsum([0, *map(cost_of, nodes)])
    if totals[-1] <= budget:
        return [nodes]
    prices = _crossing_bytes(nodes, inseparable) + _PRICE_OF_ANY_CUT
    # The cheapest way to cut the first n nodes ends with a run that starts at starts[n].
    cheapest, starts = np.zeros(len(totals)), [0] * len(totals)
    for end in range(1, len(totals)):
        earliest = min(int(np.searchsorted(totals, totals[end] - budget)), end - 1)
        starts[end] = earliest + int(cheapest[earliest:end].argmin())
        cheapest[end] = cheapest[starts[end]] + prices[end]
    ends = [len(nodes)]
    while ends[-1]:
        ends.append(starts[ends[-1]])
    return [nodes[start:end] for start, end in pairwise(reversed(ends))]


def bytes_of(value: ir.Value) -> int:
    """Return the size of a tensor, or 4 if its shape is not known."""
    itemsize = value.dtype.itemsize if isinstance(value.type, ir.TensorType) and value.dtype else 4
    return int(math.prod(static_shape(value) or ()) * itemsize)


def weight_count(node: ir.Node) -> int:
    """Return the size of the constants that a node reads, as such or through a conversion."""
    return sum(_weight_count(value) for value in reads(node))


def _weight_count(value: ir.Value | None) -> int:
    node = value.producer() if value else None
    if node is not None and node.op_type in {"Cast", "DequantizeLinear", "Transpose"}:
        return _weight_count(node.inputs[0])
    return value.const_value.size if value and value.const_value is not None else 0


def _constant_nodes(graph: ir.Graph) -> set[ir.Node]:
    found: set[ir.Node] = set()
    for node in graph:
        is_fixed = all(v.const_value is not None or v.producer() in found for v in reads(node))
        if is_fixed and not node.op_type.startswith("Random"):
            found.add(node)
    return found


def _crossing_bytes(nodes: Sequence[ir.Node], inseparable: Collection[ir.Value]) -> Array:
    """Return what a cut ahead of each node, and one behind the last, would have to hand on."""
    changes = np.zeros(len(nodes) + 2)
    for value, first, last in _lifetimes(nodes):
        maker = value.producer()
        is_list = maker is not None and "Sequence" in maker.op_type
        size = _FORBIDDEN if is_list or value in inseparable else bytes_of(value)
        changes[first + 1] += size
        changes[last + 1] -= size
    return np.cumsum(changes)


def _lifetimes(nodes: Sequence[ir.Node]) -> Iterator[tuple[ir.Value, int, int]]:
    """Yield where each result is made and last read. A shared weight spans its readers."""
    first: dict[ir.Value, int] = {}
    last: dict[ir.Value, int] = {}
    for position, node in enumerate(nodes):
        for value in reads(node):
            last[value] = position
            if value.const_value is not None:
                first.setdefault(value, position)
        first |= dict.fromkeys(node.outputs, position)
    return ((value, first[value], last[value]) for value in first if value in last)
