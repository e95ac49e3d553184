"""Move an integer graph's images to channels last, with as few transposes as the graph allows."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from npucore.contracts.tensors import Array
from npucore.quant.integer_view import orders
from npucore.quant.integer_view.graph import CONVERT, IntegerGraph, IntegerTensor, Operation
from npucore.quant.integer_view.orders import Order
from npucore.quant.integer_view.stored import StoredTensors, whole_numbers

_WINDOWS = """
    AveragePool Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalMaxPool MaxPool SpaceToDepth
"""
_ELEMENTWISE = f"""
    {CONVERT} Abs Add And Cast Ceil Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual
    HardSigmoid HardSwish Identity LeakyRelu Less LessOrEqual Log Max Min Mul Neg Not Or Pow PRelu
    Reciprocal Relu Round Sigmoid Sign Sin Softplus Sqrt Sub Tanh Where
"""
_KEEP_THE_AXES = {*_ELEMENTWISE.split(), "Concat", "Pad", "Slice", "Split"}


def channels_last(graph: IntegerGraph, *, ports_too: bool = False) -> IntegerGraph:
    """Return the graph with the channels last in each convolution and pool, and in their kernels.

    Other operators follow the order that reaches them, with their axes renumbered, so the model's
    own Transposes mostly vanish. Whatever only changes a shape is a "Reshape", a reduction has its
    `axes` as an attribute, and a Softmax works on the last axis. The inputs and outputs keep their
    layouts. With `ports_too` they may have axis 1 at the end, and say so in `is_transposed`.
    """
    mover = _Mover(graph)
    inputs = tuple(mover.enter(tensor) if ports_too else tensor for tensor in graph.inputs)
    for operation in graph.operations:
        mover.add(operation)
    outputs = tuple(mover.leave(tensor, may_transpose=ports_too) for tensor in graph.outputs)
    return IntegerGraph(inputs, outputs, _needed(mover.stored.operations, outputs))


class _Mover:
    def __init__(self, graph: IntegerGraph) -> None:
        self.stored = StoredTensors()
        self._outputs = set(graph.outputs)
        self._readers: dict[IntegerTensor | None, list[Operation]] = defaultdict(list)
        for operation in graph.operations:
            for tensor in operation.inputs:
                self._readers[tensor].append(operation)
        self._shuffled: dict[IntegerTensor, Array] = {}
        """The model's column behind each stored one, for an image that was flattened as it lay."""
        rules: list[tuple[str, Callable[[Operation], bool]]] = [
            (_WINDOWS, self._window),
            (_ELEMENTWISE, self._elementwise),
            ("Flatten Reshape Squeeze Unsqueeze", self._reshape),
            ("Transpose", self._transpose),
            ("Concat Split", self._along_an_axis),
            ("LayerNormalization LogSoftmax RMSNormalization Softmax", self._along_rows),
            ("Gemm MatMul", self._dense),
            ("ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum", self._reduction),
            ("Pad Resize Tile", self._with_values_by_axis),
            ("Slice", self._slice),
            ("ArgMax ArgMin Gather", self._selection),
        ]
        self._rules = {op_type: rule for names, rule in rules for op_type in names.split()}

    def enter(self, tensor: IntegerTensor) -> IntegerTensor:
        order = orders.image_order(len(tensor.shape))
        if len(tensor.shape) < 3 or None in tensor.shape or not self._reaches_a_window(tensor):
            return tensor
        moved = replace(tensor, shape=tuple(tensor.shape[a] for a in order), is_transposed=True)
        return self.stored.write(tensor, order, moved)

    def leave(self, tensor: IntegerTensor, *, may_transpose: bool) -> IntegerTensor:
        rank, own = len(tensor.shape), self.stored.order_of(tensor)
        last = orders.image_order(rank)
        is_last = rank > 2 and orders.are_alike(tensor.shape, own, last)
        if (
            may_transpose
            and is_last
            and not orders.are_alike(tensor.shape, own, orders.plain(rank))
        ):
            source = self.stored.read(tensor, last)
            tensor = replace(tensor, shape=source.shape, is_transposed=True)
        else:
            source = self.stored.read(tensor)
        if source is tensor:
            return tensor
        port = replace(tensor)
        self.stored.reshape(f"{port.name}/port", source, port)
        return port

    def add(self, operation: Operation) -> None:
        tensors = filter(None, (*operation.inputs, *operation.outputs))
        is_sized = all(all(tensor.shape) or tensor.content is not None for tensor in tensors)
        rule = self._rules.get(operation.op_type)
        if not (rule and is_sized and rule(operation)):
            inputs = tuple(tensor and self.stored.read(tensor) for tensor in operation.inputs)
            self.stored.operations.append(replace(operation, inputs=inputs))

    def _emit(
        self,
        operation: Operation,
        inputs: Sequence[IntegerTensor | None],
        order: Order,
        **attributes: object,
    ) -> bool:
        outputs = tuple(self.stored.write(tensor, order) for tensor in operation.outputs)
        changed = {**operation.attributes, **attributes}
        moved = replace(operation, inputs=tuple(inputs), outputs=outputs, attributes=changed)
        self.stored.operations.append(moved)
        return True

    def _on_first(self, operation: Operation, order: Order) -> list[IntegerTensor | None]:
        """Return the inputs with the first in `order`, and the others as the model has them."""
        others = (tensor and self.stored.read(tensor) for tensor in operation.inputs[1:])
        return [self.stored.read(_data(operation), order), *others]

    def _window(self, operation: Operation) -> bool:
        if len(operation.outputs) > 1:
            return False
        data, op_type = _data(operation), operation.op_type
        order, own = orders.image_order(len(data.shape)), self.stored.order_of(data)
        inputs = list(operation.inputs)
        if op_type == "Conv" and _is_pointwise(operation) and own[-1] == 1 and own[0] == 0:
            order = own
        inputs[0] = self.stored.read(data, order)
        if op_type.startswith("Conv") and (kernel := inputs[1]):
            rank = len(kernel.shape)
            last = orders.with_last(orders.plain(rank), int(op_type == "Conv"))
            inputs[1] = self.stored.read(kernel, last)
        return self._emit(operation, inputs, order)

    def _leading_order(self, tensors: Sequence[IntegerTensor | None], rank: int) -> Order:
        """Return the order of the largest tensor, and among equals one that has been moved."""
        given = [t for t in tensors if t and t.content is None and len(t.shape) == rank]
        ranked = [(_size(t), self.stored.order_of(t)) for t in given]
        return max(ranked, default=(0, orders.plain(rank)))[1]

    def _elementwise(self, operation: Operation) -> bool:
        order = self._leading_order(operation.inputs, len(operation.outputs[0].shape))
        is_plain = order == orders.plain(len(order))
        inputs = [
            tensor and self.stored.read(tensor, None if is_plain or not tensor.shape else order)
            for tensor in operation.inputs
        ]
        return self._emit(operation, inputs, order)

    def _reshape(self, operation: Operation) -> bool:
        data, (result,) = _data(operation), operation.outputs
        if data.encoding != result.encoding:
            return False
        own = self.stored.order_of(data)
        if own[:1] == (0,) and self._only_feeds_dense_layers(data, result):
            wanted, order = own, orders.plain(2)
            columns = np.arange(_sizes(result)[1]).reshape(1, *_sizes(data)[1:])
            self._shuffled[result] = columns.transpose(own).ravel()
        else:
            wanted, order = orders.through_reshape(_sizes(data), own, _sizes(result))
        source = self.stored.read(data, wanted)
        self.stored.reshape(operation.name, source, self.stored.write(result, order))
        return True

    def _transpose(self, operation: Operation) -> bool:
        data, (result,) = _data(operation), operation.outputs
        if data.encoding != result.encoding or data.content is not None:
            return False
        own = self.stored.order_of(data)
        perm = tuple(operation.attributes.get("perm") or reversed(range(len(own))))
        self.stored.write(result, tuple(map(perm.index, own)), self.stored.read(data, own))
        return True

    def _along_an_axis(self, operation: Operation) -> bool:
        order = self._leading_order(operation.inputs, len(operation.outputs[0].shape))
        inputs = self._on_first(operation, order) if operation.op_type == "Split" else None
        inputs = inputs or [
            tensor and self.stored.read(tensor, order) for tensor in operation.inputs
        ]
        return self._emit(operation, inputs, order, axis=order.index(_axis(operation, 0)))

    def _along_rows(self, operation: Operation) -> bool:
        own, axis = self.stored.order_of(_data(operation)), _axis(operation, -1)
        has_rows = axis == len(own) - 1 or operation.op_type.endswith("Softmax")
        has_vectors = all(len(tensor.shape) < 2 for tensor in operation.inputs[1:] if tensor)
        if not (has_rows and has_vectors) or len(operation.outputs) > 1:
            return False
        order = orders.with_last(own, axis)
        return self._emit(operation, self._on_first(operation, order), order, axis=-1)

    def _dense(self, operation: Operation) -> bool:
        data, weight = _data(operation), operation.inputs[1]
        if not _is_dense(operation) or weight is None or weight.content is None:
            return False
        rank = len(data.shape)
        order = orders.with_last(self.stored.order_of(data), rank - 1)
        inputs = self._on_first(operation, order)
        if data in self._shuffled:
            axis = operation.attributes.get("transB", 0)
            inputs[1] = replace(weight, content=weight.content.take(self._shuffled[data], axis))
        return self._emit(operation, inputs, order)

    def _reduction(self, operation: Operation) -> bool:
        data, given = _data(operation), [*operation.inputs, None][1]
        if given is not None and given.content is None:
            return False
        own, attributes = self.stored.order_of(data), operation.attributes
        listed = attributes.get("axes", ()) if given is None else _values(given)
        everything = () if attributes.get("noop_with_empty_axes") else own
        axes = [axis % len(own) for axis in listed or everything]
        order = own if attributes.get("keepdims", 1) else orders.without(own, axes)
        inputs = [self.stored.read(data, own)]
        return self._emit(operation, inputs, order, axes=sorted(map(own.index, axes)))

    def _with_values_by_axis(self, operation: Operation) -> bool:
        data, others = _data(operation), operation.inputs[1:]
        is_resize, order = operation.op_type == "Resize", self.stored.order_of(data)
        has_axes = "axes" in operation.attributes or (not is_resize and any(others[2:]))
        if has_axes or any(tensor.content is None for tensor in others if tensor):
            return False
        if is_resize and len(order) > 2 and data.shape[1] == operation.outputs[0].shape[1]:
            order = orders.image_order(len(order))
        lists = [_reordered(t, order) if t and (is_resize or t is others[0]) else t for t in others]
        return self._emit(operation, [self.stored.read(data, order), *lists], order)

    def _slice(self, operation: Operation) -> bool:
        data, starts, ends, axes, steps = [*operation.inputs, None, None][:5]
        if not (data and starts) or any(t and t.content is None for t in operation.inputs[1:]):
            return False
        order = self.stored.order_of(data)
        listed = _values(axes) if axes else range(_size(starts))
        axes = whole_numbers(
            f"{operation.name}/axes", [order.index(a % len(order)) for a in listed]
        )
        return self._emit(
            operation, [self.stored.read(data, order), starts, ends, axes, steps], order
        )

    def _selection(self, operation: Operation) -> bool:
        own, axis = self.stored.order_of(_data(operation)), _axis(operation, 0)
        lost = len(own) - len(operation.outputs[0].shape)
        if lost < 0:
            return False
        order = orders.without(own, [axis] * lost)
        return self._emit(operation, self._on_first(operation, own), order, axis=own.index(axis))

    def _reaches_a_window(self, tensor: IntegerTensor) -> bool:
        reached = [tensor]
        for carrier in reached:
            for reader in self._readers[carrier]:
                if reader.op_type in {*_WINDOWS.split(), "Resize"} and _data(reader) is carrier:
                    return True
                if reader.op_type in _KEEP_THE_AXES:
                    alike = (t for t in reader.outputs if len(t.shape) == len(tensor.shape))
                    reached += [result for result in alike if result not in reached]
        return False

    def _only_feeds_dense_layers(self, image: IntegerTensor, flat: IntegerTensor) -> bool:
        """Return True if the layers' weights can be reordered in place of the values."""
        is_flattened = len(flat.shape) == 2 and flat.shape[0] == image.shape[0]
        readers = self._readers[flat]
        is_dense = all(_is_dense(one) and one.inputs.count(flat) == 1 for one in readers)
        is_data = all(_data(reader) is flat for reader in readers)
        return is_flattened and is_dense and is_data and flat not in self._outputs


def _needed(
    operations: Sequence[Operation], outputs: Sequence[IntegerTensor]
) -> tuple[Operation, ...]:
    wanted: set[IntegerTensor | None] = set(outputs)
    kept = []
    for operation in reversed(operations):
        if not wanted.isdisjoint(operation.outputs):
            wanted.update(operation.inputs)
            kept.append(operation)
    return tuple(reversed(kept))


def _is_pointwise(conv: Operation) -> bool:
    kernel = conv.inputs[1]
    keeps_sides = _data(conv).shape[2:] == conv.outputs[0].shape[2:]
    is_unpadded = not any(conv.attributes.get("pads", ()))
    return kernel is not None and set(kernel.shape[2:]) == {1} and keeps_sides and is_unpadded


def _is_dense(operation: Operation) -> bool:
    if operation.op_type not in {"Gemm", "MatMul"} or operation.attributes.get("transA"):
        return False
    weight = operation.inputs[1]
    is_matrix = weight is not None and weight.content is not None and len(weight.shape) == 2
    return is_matrix and weight is not None and weight.block_scales is None


def _data(operation: Operation) -> IntegerTensor:
    data = operation.inputs[0]
    assert data is not None
    return data


def _axis(operation: Operation, default: int) -> int:
    return int(operation.attributes.get("axis", default)) % len(_data(operation).shape)


def _sizes(tensor: IntegerTensor) -> list[int]:
    return [size or 0 for size in tensor.shape]


def _size(tensor: IntegerTensor) -> int:
    return math.prod(_sizes(tensor))


def _values(tensor: IntegerTensor) -> list[int]:
    assert tensor.content is not None
    return [int(value) for value in tensor.content.ravel()]


def _reordered(tensor: IntegerTensor, order: Order) -> IntegerTensor:
    """Return a list with a value, or a start and an end, for each axis, in the axes' new order."""
    assert tensor.content is not None
    content = tensor.content.reshape(-1, len(order))[:, order].ravel()
    return replace(tensor, name=f"{tensor.name}/moved", content=content)
