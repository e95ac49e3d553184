"""Split a model into partitions, each of which runs on an accelerator or on the CPU."""

import math
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import onnx_ir as ir

from npucore.contracts.errors import InputError, unknown_name
from npucore.graph.cones import reads
from npucore.graph.editing import is_op, sole_reader, static_shape
from npucore.graph.state import state_of, tie_state
from npucore.graph.summary import count_macs

_HEAVY_SHARE = 0.1


@dataclass(frozen=True)
class Partition:
    """A run of nodes that all execute on the accelerator, or all on the CPU."""

    nodes: Sequence[ir.Node]
    on_cpu: bool

    @property
    def inputs(self) -> list[ir.Value]:
        """Return the activations that the partition reads but does not compute."""
        inside = set(self.nodes)
        read = (value for node in self.nodes for value in _activations_read(node))
        return list(dict.fromkeys(value for value in read if value.producer() not in inside))


def behind_cuts(graph: ir.Graph, cuts: Sequence[str], fuses: Collection[str]) -> set[str]:
    """Return the nodes that depend on a cut, which is a tensor or all the outputs of a node."""
    return {str(node.name) for node in _behind(graph, _tensors_at(graph, "cuts", cuts, fuses))}


def _behind(graph: ir.Graph, tensors: set[ir.Value]) -> Iterator[ir.Node]:
    for node in graph:
        if tensors.intersection(_activations_read(node)):
            tensors.update(node.outputs)
            yield node


def ahead_of(graph: ir.Graph, ends: Sequence[str], fuses: Collection[str]) -> set[str]:
    """Return the nodes that these tensors or nodes depend on, and those nodes themselves."""
    early = _tensors_at(graph, "cpu_until", ends, fuses)
    names = set()
    for node in reversed(graph):
        if early.intersection(node.outputs):
            names.add(str(node.name))
            early.update(_activations_read(node))
    return names


def _tensors_at(
    graph: ir.Graph, key: str, names: Sequence[str], fuses: Collection[str]
) -> set[ir.Value]:
    places = {str(value.name): [value] for node in graph for value in node.outputs}
    places |= {str(node.name): list(node.outputs) for node in graph}
    tensors = set()
    for name in names:
        if name not in places:
            raise InputError(f"{key}: {unknown_name('node or tensor', name, places)}")
        for value in places[name]:
            follower = _fused_follower(value.producer(), fuses)
            tensors.add(value if follower is None else follower.outputs[0])
    return tensors


def split(
    graph: ir.Graph,
    for_cpu: Collection[str],
    fuses: Collection[str],
    boundaries: Sequence[str] = (),
) -> list[Partition]:
    """Return as few partitions as the order of nodes allows. `fuses` names fusable layers.

    What depends on one of the `boundaries` is in a later partition than the boundary itself.
    """
    depths = Counter[ir.Node]()
    for name in boundaries:
        depths.update(_behind(graph, _tensors_at(graph, "boundaries", [name], fuses)))
    sections = [
        [node for node in graph if depths[node] == depth] for depth in range(len(boundaries) + 1)
    ]
    on_cpu = {node for node in graph if node.name in for_cpu or not _is_static(node)}
    for node in graph:
        follower = _fused_follower(node, fuses)
        if follower is not None and on_cpu & {node, follower}:
            on_cpu |= {node, follower}
    partitions = [piece for nodes in sections for piece in _schedule(nodes, on_cpu)]
    # An island without a single layer costs more to reach than it saves.
    idle = [p for p in partitions if not p.on_cpu and not any(map(count_macs, p.nodes))]
    if on_cpu and idle and len(idle) < sum(not partition.on_cpu for partition in partitions):
        on_cpu.update(node for partition in idle for node in partition.nodes)
        partitions = [piece for nodes in sections for piece in _schedule(nodes, on_cpu)]
    return partitions


def _schedule(graph: Sequence[ir.Node], on_cpu: set[ir.Node]) -> list[Partition]:
    readers: dict[ir.Node, list[ir.Node]] = {node: [] for node in graph}
    waiting = {}
    for node in graph:
        producers = (value.producer() for value in _activations_read(node))
        sources = dict.fromkeys(one for one in producers if one is not None and one in readers)
        waiting[node] = len(sources)
        for source in sources:
            readers[source].append(node)
    ready = {
        side: deque(n for n in graph if not waiting[n] and (n in on_cpu) == side)
        for side in (False, True)
    }
    partitions, side = [], not ready[False]
    while ready[side]:
        nodes = []
        while ready[side]:
            nodes.append(ready[side].popleft())
            for reader in readers[nodes[-1]]:
                waiting[reader] -= 1
                if not waiting[reader]:
                    ready[reader in on_cpu].append(reader)
        partitions.append(Partition(nodes, side))
        side = not side
    return partitions


def extract(model: ir.Model, partition: Partition, partitions: Sequence[Partition]) -> ir.Model:
    """Return one of the `partitions` of `model` as a model of its own."""
    made = {value for node in partition.nodes for value in node.outputs}
    needed = [*model.graph.outputs, *(value for other in partitions for value in other.inputs)]
    outputs = [value for value in dict.fromkeys(needed) if value in made]
    graph = ir.convenience.extract(model.graph, partition.inputs, outputs)
    part = ir.Model(graph, ir_version=model.ir_version, functions=list(model.functions.values()))
    # A state that no other part touches can stay in this one's integers.
    shared = {
        value.name for other in partitions if other is not partition for value in other.inputs
    }
    tie_state(part, dict(tie for tie in state_of(model).items() if shared.isdisjoint(tie)))
    return part


def crossing_bytes(partitions: Sequence[Partition]) -> int:
    """Return the size of the tensors that enter or leave an accelerator's partition on the way."""
    on_cpu: dict[ir.Node | None, bool] = {node: p.on_cpu for p in partitions for node in p.nodes}
    sizes = {}
    for partition in partitions:
        for value in filter(ir.Value.producer, partition.inputs):
            if value.dtype and not (partition.on_cpu and on_cpu[value.producer()]):
                sizes[value] = math.prod(static_shape(value) or ()) * int(value.dtype.itemsize)
    return sum(sizes.values())


def heavy_cuts(partitions: Sequence[Partition]) -> list[str]:
    """Return the first CPU node at each crossing that has heavy layers on both of its sides."""
    macs = [sum(count_macs(node) or 0 for node in partition.nodes) for partition in partitions]
    names = []
    for position, (before, after) in enumerate(pairwise(partitions), 1):
        is_heavy = min(sum(macs[:position]), sum(macs[position:])) > _HEAVY_SHARE * sum(macs)
        if is_heavy and before.on_cpu != after.on_cpu:
            names.append(str((after if after.on_cpu else before).nodes[0].name))
    return list(dict.fromkeys(names))


def _activations_read(node: ir.Node) -> Iterator[ir.Value]:
    """Yield the activations that a node reads, those in its branches and loops included."""
    return (value for value in reads(node) if value.const_value is None)


def _is_static(node: ir.Node) -> bool:
    return all(
        static_shape(v) is not None for v in (*_activations_read(node), *node.outputs) if v.name
    )


def _fused_follower(node: ir.Node | None, fuses: Collection[str]) -> ir.Node | None:
    if node is None or node.op_type not in fuses:
        return None
    follower = sole_reader(node.outputs[0])
    return follower if is_op(follower, "Relu", "Clip") else None
