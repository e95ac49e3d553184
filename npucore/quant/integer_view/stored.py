"""Keep track of the order in which each tensor is stored, and transpose it where one must."""

from dataclasses import replace

import numpy as np

from npucore.quant.integer_view.graph import IntegerTensor, Operation
from npucore.quant.integer_view.orders import Order, are_alike, plain


class StoredTensors:
    """Holds the operations so far, and every form in which they store the model's tensors."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self._forms: dict[IntegerTensor, dict[Order, IntegerTensor]] = {}
        self._before_reshaping: dict[IntegerTensor, IntegerTensor] = {}

    def order_of(self, tensor: IntegerTensor) -> Order:
        """Return the order in which a tensor was written."""
        return next(iter(self._forms.get(tensor, [plain(len(tensor.shape))])))

    def read(self, tensor: IntegerTensor, order: Order | None = None) -> IntegerTensor:
        """Return a tensor in an order, by default the model's. A longer order adds leading axes."""
        order = plain(len(tensor.shape)) if order is None else order
        forms = self._forms.setdefault(tensor, {plain(len(tensor.shape)): tensor})
        if order not in forms:
            result = permuted(tensor, order)
            if tensor.content is None:
                self._move(tensor, order, result)
            forms[order] = result
        return forms[order]

    def write(
        self, tensor: IntegerTensor, order: Order, stored: IntegerTensor | None = None
    ) -> IntegerTensor:
        """Note that a tensor is stored in an order, perhaps as another, and return that form."""
        self._forms[tensor] = {order: stored or permuted(tensor, order)}
        return self._forms[tensor][order]

    def reshape(self, name: str, source: IntegerTensor, result: IntegerTensor) -> None:
        """Add a Reshape, which skips any that stand right ahead of it."""
        source = self._before_reshaping[result] = self._before_reshaping.get(source, source)
        shape = whole_numbers(f"{result.name}/shape", result.shape)
        self.operations.append(Operation(name, "Reshape", (source, shape), (result,)))

    def _move(self, tensor: IntegerTensor, order: Order, result: IntegerTensor) -> None:
        (own, source), *_ = self._forms[tensor].items()
        added, name = len(order) - len(own), f"{result.name}/move"
        shape = (1,) * added + tensor.shape
        own = (*range(added), *(axis + added for axis in own))
        if are_alike(shape, own, order):
            self.reshape(name, source, result)
            return
        if added:
            narrow, source = source, permuted(tensor, own)
            self.reshape(f"{name}/rank", narrow, source)
        perm = tuple(map(own.index, order))
        self.operations.append(Operation(name, "Transpose", (source,), (result,), {"perm": perm}))


def permuted(tensor: IntegerTensor, order: Order) -> IntegerTensor:
    """Return a tensor with its axes in an order. A longer order adds leading axes."""
    added = len(order) - len(tensor.shape)
    if not added and order == plain(len(order)):
        return tensor
    shape, content, encoding = (1,) * added + tensor.shape, tensor.content, tensor.encoding
    if content is not None:
        content = np.ascontiguousarray(content[(None,) * added].transpose(order))
    if encoding is not None and encoding.axis is not None:
        encoding = encoding.model_copy(update={"axis": order.index(encoding.axis + added)})
    name, shape = f"{tensor.name}/{''.join(map(str, order))}", tuple(shape[a] for a in order)
    return replace(tensor, name=name, shape=shape, encoding=encoding, content=content)


def whole_numbers(name: str, values: object) -> IntegerTensor:
    """Return a constant such as a shape or a list of axes."""
    content = np.array(values, np.int64)
    return IntegerTensor(name, content.shape, "int64", content=content)
