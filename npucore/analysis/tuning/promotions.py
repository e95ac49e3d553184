"""Which nodes to give more bits first, and our own measure of what bits cost."""

import math
from collections.abc import Collection, Sequence

import onnx_ir as ir

from npucore.analysis.diagnosis.attribution import NoiseContribution
from npucore.analysis.diagnosis.culprits import user_node
from npucore.contracts.plan import Plan
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import INTEGER_BITS
from npucore.graph.editing import static_shape
from npucore.graph.summary import count_macs

# Moving a value costs about as much as this many multiplications by a weight.
_MACS_PER_VALUE = 16


def _bits(precision: Precision) -> tuple[int, int]:
    return INTEGER_BITS.get(precision) or (int(precision[2:]),) * 2


def _values(node: ir.Node) -> int:
    return sum(math.prod(static_shape(value) or ()) for value in node.outputs)


def _cost(node: ir.Node, precision: Precision) -> float:
    weight, activation = _bits(precision)
    return activation * (weight * (count_macs(node) or 0) + 8 * _MACS_PER_VALUE * _values(node))


def bit_operations(graph: ir.Graph, plan: Plan) -> float:
    """Multiplications times the bits of both factors, plus the tensors written and converted."""
    total = 0.0
    for node in graph:
        if (own := plan.precisions.get(str(node.name))) is None:
            continue
        total += 0 if node.name in plan.fused else _cost(node, own)
        others = {plan.precisions.get(str(reader.name), own) for reader in node.successors()}
        if any(_bits(other)[1] != _bits(own)[1] for other in others):
            total += 16 * 8 * _MACS_PER_VALUE * _values(node)
    return total


def promotion_order(
    blames: Sequence[NoiseContribution], base: Precision, finer: Precision, known: Collection[str]
) -> list[list[str]]:
    """Steps of nodes to raise from `base` to `finer`, by the noise removed for the cost added."""
    is_float = finer not in INTEGER_BITS
    helps = {
        "weight": _bits(finer)[0] > _bits(base)[0],
        "activation": is_float or _bits(finer)[1] > _bits(base)[1],
    }
    waiting = [blame for blame in blames if blame.noise > 0 and helps[blame.suspect.kind]]
    extra = {
        node: _cost(node, finer) - _cost(node, base) + 1
        for blame in waiting
        for node in blame.suspect.deciders
    }
    steps = []
    while waiting:  # A node that is raised already is free for its neighbours.
        best = max(waiting, key=lambda b: b.noise / (sum(extra[n] for n in b.suspect.deciders) + 1))
        waiting.remove(best)
        if new := [node for node in best.suspect.deciders if extra[node]]:
            steps.append([name for n in new if (name := user_node(n.name, known)) in known])
            extra |= dict.fromkeys(new, 0)
    return steps
