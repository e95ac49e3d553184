"""Replace a layer's weights without holding them, and give memory back."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from npucore.contracts.tensors import Array
from npucore.graph.editing import Editor, operand, sole_reader
from npucore.host.memory import make_room


def make_room_for(model: ir.Model) -> None:
    """If the model is large, give back to the system what earlier steps have left behind."""
    tensors = (value.const_value for value in model.graph.initializers.values())
    make_room(sum(tensor.nbytes for tensor in tensors if tensor is not None))


def set_lazy_weights(
    editor: Editor, layer: ir.Node, shape: Sequence[int], compute: Callable[[], Array]
) -> None:
    """Give a layer float32 weights of its own, which `compute` makes each time they are read."""

    def read() -> ir.Tensor[Any]:
        return ir.Tensor(compute())

    set_weights(editor, layer, ir.LazyTensor(read, ir.DataType.FLOAT, ir.Shape(shape)))


def set_weights(editor: Editor, layer: ir.Node, weights: ir.TensorProtocol) -> None:
    """Give a layer float32 weights of its own, without reading them."""
    value = operand(layer, 1)
    assert value is not None
    if sole_reader(value) is not layer:
        value = ir.val(editor.fresh(str(value.name)), ir.DataType.FLOAT)
    weights.name = value.name
    value.shape, value.const_value = ir.Shape(weights.shape.numpy()), weights
    if not value.is_initializer():
        editor.graph.register_initializer(value)
        layer.replace_input_with(1, value)
