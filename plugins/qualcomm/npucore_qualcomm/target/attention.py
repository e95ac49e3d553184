"""Split attention into pieces whose scores fit the chip's fast memory."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from npucore import sdk

# The compiler tiles a smaller attention well by itself.
_LEAST_VTCMS_OF_SCORES = 8
_BYTES_OF_A_SCORE = 2
_ROWS_OF_A_TILE = 32
_HEADS, _QUERIES = 1, 2
_ELEMENTWISE = {"Add", "Div", "Mul", "Sub", "Where"}


def split_attention(model: ir.Model, vtcm_bytes: int) -> bool:
    """Compute each large attention by head, and by runs of queries where one head is too large."""
    chains = list(filter(None, (_chain_around(node) for node in model.graph)))
    large = [c for c in chains if _score_bytes(c) > _LEAST_VTCMS_OF_SCORES * vtcm_bytes]
    editor = sdk.Editor(model)
    for chain in large:
        _Splitter(editor, chain).split(vtcm_bytes)
    return bool(large)


def _chain_around(softmax: ir.Node) -> list[ir.Node] | None:
    """Return the nodes from the product of queries and keys to that with the values."""
    shape = _shape(softmax.outputs[0])
    if softmax.op_type != "Softmax" or len(shape) != 4:
        return None
    chain = [softmax, *softmax.outputs[0].consumers()]
    if softmax.attributes.get_int("axis", -1) % 4 != 3 or len(chain) != 2:
        return None
    while chain[0] is softmax or chain[0].op_type in _ELEMENTWISE:
        makers = [v.producer() for v in chain[0].inputs if v and _shape(v) == shape]
        if len(makers) != 1 or makers[0] is None:
            return None
        chain.insert(0, makers[0])
    inner = [node.outputs[0] for node in chain[:-1]]
    is_private = all(len(value.uses()) == 1 and not value.is_graph_output() for value in inner)
    products = chain[0], chain[-1]
    is_attention = all(node.op_type == "MatMul" for node in products)
    is_static = all(len(_shape(value)) == 4 for node in products for value in node.inputs)
    return (
        chain
        if is_private and is_attention and is_static and chain[-1].inputs[0] is inner[-1]
        else None
    )


def _shape(value: ir.Value | None) -> tuple[int, ...]:
    is_known = value is not None and value.shape is not None and value.shape.is_static()
    return tuple(value.shape.numpy()) if is_known and value and value.shape else ()


def _score_bytes(chain: Sequence[ir.Node]) -> int:
    return _BYTES_OF_A_SCORE * math.prod(_shape(chain[0].outputs[0]))


class _Splitter:
    """Replaces one chain. The last piece of each node keeps that node's name."""

    def __init__(self, editor: sdk.Editor, chain: Sequence[ir.Node]) -> None:
        self._editor = editor
        self._chain = chain
        self._nodes: list[ir.Node] = []
        self._slices: dict[tuple[ir.Value, int, range], ir.Value] = {}

    def split(self, vtcm_bytes: int) -> None:
        chain, graph = self._chain, self._editor.graph
        batch, heads, queries, keys = _shape(chain[0].outputs[0])
        rows = max(vtcm_bytes // (_BYTES_OF_A_SCORE * batch * keys), 1)
        by_head = []
        for group in _runs(heads, max(rows // queries, 1), 1):
            pieces = [self._piece(group, run) for run in _runs(queries, rows, _ROWS_OF_A_TILE)]
            by_head.append(self._joined([piece[-1].outputs[0] for piece in pieces], _QUERIES))
        result = self._joined(by_head, _HEADS)
        graph.insert_before(chain[-1], self._nodes)
        self._editor.hand_over(chain[-1].outputs[0], result)
        graph.remove(chain, safe=True)
        for original, copy in zip(chain, pieces[-1], strict=True):
            copy.name = original.name

    def _piece(self, heads: range, queries: range) -> list[ir.Node]:
        first, last = self._chain[0], self._chain[-1]
        copies: dict[ir.Node | None, ir.Node] = {}
        for node in self._chain:
            inputs = []
            for index, value in enumerate(node.inputs):
                assert value is not None
                if value.producer() in copies:
                    inputs.append(copies[value.producer()].outputs[0])
                    continue
                own = self._sliced(value, _HEADS, heads)
                is_keys_or_values = node in {first, last} and index == 1
                inputs.append(own if is_keys_or_values else self._sliced(own, _QUERIES, queries))
            batch, _, _, width = _shape(node.outputs[0])
            shape = batch, len(heads), len(queries), width
            copies[node] = self._add(node.op_type, inputs, f"{node.name}/piece", shape)
            copies[node].attributes.update(node.attributes)
        return list(copies.values())

    def _sliced(self, value: ir.Value, axis: int, run: range) -> ir.Value:
        """Return a run of one of the scores' axes, unless `value` is broadcast along that."""
        shape = list(_shape(value))
        own_axis = axis - 4 + len(shape)
        if own_axis < 0 or shape[own_axis] in {1, len(run)}:
            return value
        if (value, axis, run) not in self._slices:
            shape[own_axis], name = len(run), f"{self._chain[0].name}/slice"
            if value.const_value is not None:
                part = self._editor.add_constant(
                    name, value.const_value.numpy().take(run, own_axis)
                )
            else:
                numbers = [run.start], [run.stop], [own_axis]
                bounds = [self._editor.add_constant(name, np.array(n, np.int64)) for n in numbers]
                part = self._add("Slice", [value, *bounds], name, shape).outputs[0]
                part.dtype = value.dtype or ir.DataType.FLOAT
            self._slices[value, axis, run] = part
        return self._slices[value, axis, run]

    def _joined(self, values: Sequence[ir.Value], axis: int) -> ir.Value:
        if len(values) == 1:
            return values[0]
        shape = list(_shape(values[0]))
        shape[axis] = sum(_shape(value)[axis] for value in values)
        name = f"{self._chain[-1].name}/joined"
        return self._add("Concat", values, name, shape, axis=axis).outputs[0]

    def _add(
        self,
        op_type: str,
        inputs: Sequence[ir.Value],
        name: str,
        shape: Sequence[int],
        **attributes: int,
    ) -> ir.Node:
        real = ir.DataType.FLOAT
        node = self._editor.make_node(op_type, inputs, name, real, ir.Shape(shape), **attributes)
        self._nodes.append(node)
        return node


def _runs(count: int, most: int, multiple: int) -> Iterator[range]:
    """Yield the fewest runs of about equal length that have no more than about `most` each."""
    length = math.ceil(count / math.ceil(count / most) / multiple) * multiple
    return (range(start, min(start + length, count)) for start in range(0, count, length))
