"""Say which nodes to give more bits first, and measure what they cost."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import onnx_ir as ir

from npucore.analysis.diagnosis.attribution import NoiseContribution
from npucore.analysis.diagnosis.culprits import user_node
from npucore.analysis.tuning.subsets import best_subsets
from npucore.contracts.latency import Predictor
from npucore.contracts.plan import Plan
from npucore.contracts.precision import Precision
from npucore.contracts.records import Record
from npucore.graph.editing import static_shape
from npucore.graph.summary import count_macs
from npucore.latency.layers import Layer, layers_of
from npucore.latency.predict import UnpredictableError, costs_at
from npucore.latency.work import Network, conversion_work
from npucore.metrics.fidelity import sqnr_db
from npucore.quant.operands import table_size

# Moving a value costs about as much as 16 multiplications by an 8-bit weight.
_WEIGHT_BITS_PER_MOVE = 16 * 8
_BITS_OF_A_CONVERSION = 16


class Promotion(Record):
    """A group of nodes that get more bits together."""

    nodes: list[str]
    sqnr_db: float
    """The SQNR that the noise which is left predicts, after this and all earlier promotions."""


def bit_operations(graph: ir.Graph, plan: Plan) -> float:
    """Return the multiplications times both factors' bits, plus the cost of moving tensors."""
    precisions = plan.precisions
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


@dataclass(frozen=True)
class Prices:
    """What it costs to raise each node, and to convert between two that differ."""

    nodes: Mapping[str, float]
    conversions: Mapping[tuple[str, str], float]


def prices_of(
    graph: ir.Graph, base: Precision, finer: Precision, predictor: Predictor | None
) -> Prices:
    """Return prices in the target's predicted time, or else in bit operations."""
    layers = layers_of(graph)
    reads = [
        (source, layer.name, shape)
        for layer in layers
        for shape, source in zip(layer.inputs, layer.sources, strict=True)
        if source is not None
    ]
    with suppress(UnpredictableError):
        if predictor is not None:
            times = {p: _node_times(layers, p, predictor) for p in (base, finer)}
            rates = costs_at(predictor, finer).ms_per_unit
            return Prices(
                {name: max(time - times[base][name], 0) for name, time in times[finer].items()},
                {(a, b): _time(conversion_work(shape), rates) for a, b, shape in reads},
            )
    move = _BITS_OF_A_CONVERSION * _WEIGHT_BITS_PER_MOVE
    return Prices(
        {str(node.name): max(_cost(node, finer) - _cost(node, base), 0) for node in graph},
        {(a, b): move * math.prod(shape) for a, b, shape in reads},
    )


def promotion_order(
    contributions: Sequence[NoiseContribution],
    prices: Prices,
    base: Precision,
    finer: Precision,
    user_nodes: Collection[str],
) -> list[Promotion]:
    """Return what to raise to `finer`, so that each start of the list buys most for its price.

    The first promotion has no nodes, so that it stands for the recipe as it is.
    """
    useful = [c for c in contributions if c.noise > 0 and finer.is_finer_for(c.tensor.kind, base)]
    rewards = [({str(node.name) for node in c.tensor.nodes_to_raise}, c.noise) for c in useful]
    total = sum(contribution.noise for contribution in contributions)
    promotions, known = [Promotion(nodes=[], sqnr_db=sqnr_db(1, total))], set[str]()
    for raised in best_subsets(prices.nodes, prices.conversions, rewards):
        left = total - sum(noise for nodes, noise in rewards if nodes <= raised)
        names = (user_node(name, user_nodes) for name in prices.nodes if name in raised)
        new = [name for name in dict.fromkeys(names) if name in user_nodes and name not in known]
        if new:
            promotions.append(Promotion(nodes=new, sqnr_db=sqnr_db(1, max(left, 0))))
            known.update(new)
    return promotions


def _node_times(
    layers: Sequence[Layer], precision: Precision, predictor: Predictor
) -> dict[str, float]:
    rates = costs_at(predictor, precision).ms_per_unit
    each = Network(layers, {}, precision).work_by_layer()
    return {layer.name: _time(work, rates) for layer, _, work in each}


def _time(work: Mapping[str, int], rates: Mapping[str, float]) -> float:
    return sum(rates.get(kind, 0) * amount for kind, amount in work.items())


def _output_size(node: ir.Node) -> int:
    return sum(math.prod(static_shape(value) or ()) for value in node.outputs)


def _cost(node: ir.Node, precision: Precision) -> float:
    multiplying = precision.weight_bits * (count_macs(node) or 0)
    moved = _output_size(node) + table_size(node)
    return precision.activation_bits * (multiplying + _WEIGHT_BITS_PER_MOVE * moved)
