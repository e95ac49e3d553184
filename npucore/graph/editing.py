"""Make small, safe edits to a graph, and answer questions about its values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from npucore.contracts.tensors import Array
from npucore.graph.stored_tensors import LARGE_TENSOR_BYTES, is_large, packed_in_store
from npucore.host.store import open_store


def constant(value: ir.Value | None) -> Array | None:
    """Return the content of a constant value, or None."""
    return None if value is None or value.const_value is None else value.const_value.numpy()


def operand(node: ir.Node, index: int) -> ir.Value | None:
    """Return one of the node's inputs, or None if it was left out."""
    return node.inputs[index] if index < len(node.inputs) else None


def static_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    """Return the value's shape, or None unless every size is known."""
    if value is None or value.shape is None or not value.shape.is_static():
        return None
    return value.shape.numpy()


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    """Return True if `node` is one of these standard operators."""
    return node is not None and node.domain == "" and node.op_type in op_types


def sole_reader(value: ir.Value) -> ir.Node | None:
    """Return the one node that reads `value`, if nothing else can see it."""
    uses = value.uses()
    if len(uses) != 1 or value.is_graph_output():
        return None
    node = next(iter(uses)).node
    return node if node.graph is value.graph else None


def is_unread(value: ir.Value) -> bool:
    """Return True if no node reads `value`, and it is not an output of the graph."""
    return not value.uses() and not value.is_graph_output()


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    """Return the node's branches and loop bodies."""
    return [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


class Editor:
    """Adds nodes and constants to a model's main graph, under unique names."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.graph = model.graph
        self.absorbed: dict[str, str] = {}
        """The node that now does the work of each node that was merged away."""
        self._store = open_store() if is_large(model.graph) else None
        self._next_suffix: dict[str, int] = {}
        self._taken: set[str | None] = set()
        for graph in model.graphs():
            self._taken.update(graph.initializers, (value.name for value in graph.inputs))
            for node in graph:
                self._taken.update([node.name], (value.name for value in node.outputs))

    def fresh(self, wanted: str) -> str:
        """Return `wanted`, with a number added if the name is taken, and reserve it."""
        name = wanted
        while name in self._taken:
            self._next_suffix[wanted] = self._next_suffix.get(wanted, 0) + 1
            name = f"{wanted}_{self._next_suffix[wanted]}"
        self._taken.add(name)
        return name

    def tensor_of(self, content: Array, name: str | None) -> ir.TensorProtocol:
        """Return a constant's content as a tensor. A large model's goes to disk at once."""
        tensor = ir.Tensor(np.asarray(content), name=name)
        if self._store is None or tensor.nbytes < LARGE_TENSOR_BYTES:
            return tensor
        return packed_in_store(tensor, self._store, name)

    def add_constant(self, name: str, content: Array) -> ir.Value:
        """Return a new initializer that holds `content`."""
        tensor = self.tensor_of(content, self.fresh(name))
        value = ir.val(tensor.name, tensor.dtype, content.shape, const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def set_constant(self, node: ir.Node, index: int, content: Array) -> None:
        """Give `node` a constant input that no other node shares."""
        old = operand(node, index)
        if old is not None and old.is_initializer() and sole_reader(old) is node:
            old.const_value = self.tensor_of(content, old.name)
            old.shape, old.dtype = ir.Shape(content.shape), old.const_value.dtype
            return
        node.resize_inputs(max(len(node.inputs), index + 1))
        name = f"{node.name}/input_{index}" if old is None else str(old.name)
        node.replace_input_with(index, self.add_constant(name, content))

    def make_node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        name: str,
        dtype: ir.DataType | None,
        shape: ir.Shape | None,
        **attributes: Any,
    ) -> ir.Node:
        """Return a node with one output of this type and shape, for the caller to insert."""
        name = self.fresh(name)
        output = ir.val(self.fresh(f"{name}_output"), dtype, shape)
        return ir.node(op_type, inputs, attributes, outputs=[output], name=name)

    def make_cast(self, value: ir.Value, to: ir.DataType, name: str) -> ir.Node:
        """Return a Cast of `value`, for the caller to insert."""
        return self.make_node("Cast", [value], name, to, value.shape, to=to)

    def append(self, node: ir.Node, op_type: str, other: ir.Value | None, name: str) -> ir.Node:
        """Insert and return a binary operator that takes over the output of `node`."""
        result = node.outputs[0]
        follower = self.make_node(op_type, [result, other], name, result.dtype, result.shape)
        self.graph.insert_after(node, follower)
        self.hand_over(result, follower.outputs[0], sparing=follower)
        return follower

    def place_after(self, value: ir.Value, nodes: Sequence[ir.Node]) -> None:
        """Insert `nodes` as soon as `value` exists."""
        producer = value.producer()
        if producer is not None:
            self.graph.insert_after(producer, nodes)
        else:
            self.graph.insert_before(self.graph[0], nodes)

    def hand_over(self, old: ir.Value, new: ir.Value, *, sparing: ir.Node | None = None) -> None:
        """Give `new` the name and the readers of `old`, all but `sparing`."""
        for node, index in list(old.uses()):
            if node is not sparing:
                node.replace_input_with(index, new)
        if old.is_graph_output():
            for position, output in enumerate(self.graph.outputs):
                if output is old:
                    self.graph.outputs[position] = new
        old.name, new.name = new.name, old.name

    def absorb(self, follower: ir.Node, into: ir.Node) -> None:
        """Remove the sole reader of a node's output, whose work that node has taken on."""
        self.hand_over(follower.outputs[0], into.outputs[0])
        self.graph.remove(follower, safe=True)
        self.absorbed[str(follower.name)] = str(into.name)

    def bypass(self, node: ir.Node, value: ir.Value) -> bool:
        """Remove `node`, and give its readers `value`. Return False if it has to stay.

        It stays if its output and `value` are both in the graph's interface, which needs two names.
        """
        result = node.outputs[0]
        if not result.is_graph_output():
            result.replace_all_uses_with(value)
        elif value.producer() is not None and not value.is_graph_output():
            self.hand_over(result, value)
        else:
            return False
        self.graph.remove(node, safe=True)
        return True

    def replace(
        self, last: ir.Node, op_type: str, inputs: Sequence[ir.Value], **attributes: Any
    ) -> None:
        """Put one node under the name of `last`, in place of it and of all that only it needed."""
        old = last.outputs[0]
        node = self.make_node(op_type, inputs, str(last.name), old.dtype, old.shape, **attributes)
        self.replace_by_nodes(last, [node], node)

    def replace_by_nodes(self, last: ir.Node, nodes: Sequence[ir.Node], main: ir.Node) -> None:
        """Do as `replace` does with several nodes, of which `main` gets the name of `last`."""
        name = str(last.name)
        self.graph.insert_before(last, nodes)
        self.hand_over(last.outputs[0], nodes[-1].outputs[0])
        self.remove_unread_behind(last.outputs[0], name)
        main.name = name
        del self.absorbed[name]

    def remove_unread_behind(self, value: ir.Value, heir: str) -> None:
        """Remove the nodes that only `value` needed, if it is unread. `heir` has their work."""
        waiting = [value.producer()]
        while waiting:
            unused = waiting.pop()
            if unused and unused.graph is self.graph and all(map(is_unread, unused.outputs)):
                waiting += unused.predecessors()
                self.graph.remove(unused, safe=True)
                self.absorbed[str(unused.name)] = heir

    def remove(self, node: ir.Node) -> None:
        """Remove a node whose outputs nothing reads, so that its bodies count as no reader."""
        for inner in (inner for graph in subgraphs(node) for inner in graph.all_nodes()):
            inner.resize_inputs(0)
        self.graph.remove(node, safe=True)

    def drop_unread(self, values: Iterable[ir.Value]) -> None:
        """Remove the constant or the node behind each of `values` that nothing reads."""
        for value in filter(is_unread, list(values)):
            producer = value.producer()
            if value.is_initializer():
                del self.graph.initializers[str(value.name)]
            elif producer is not None:
                self.graph.remove(producer, safe=True)

    def drop_unused_constants(self) -> None:
        """Remove the initializers that nothing reads."""
        self.drop_unread(self.graph.initializers.values())
