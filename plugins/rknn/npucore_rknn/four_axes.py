"""Give tensors of three axes a height of 1, as the toolkit would under names of its own.

Only a tensor that keeps its name can be placed on the NPU by it.
"""

import numpy as np
import onnx_ir as ir

from npucore import sdk

_ELEMENTWISE = {"Add", "DequantizeLinear", "Div", "Mul", "QuantizeLinear", "Sigmoid", "Sub"}
_ALONG_AN_AXIS = {"Concat", "Split"}


def add_heights(editor: sdk.Editor) -> None:
    """Turn [N, C, W] into [N, C, 1, W], from each Reshape that makes one for as far as it goes."""
    tall: dict[ir.Value | None, list[int]] = {}
    for node in list(editor.graph):
        shapes = [_shape(value) for value in node.outputs]
        is_flat = all(len(shape) == 3 for shape in shapes)
        if node.op_type == "Reshape" and shapes[0]:
            editor.set_constant(
                node, 1, np.array(_with_height(shapes[0]) if is_flat else shapes[0])
            )
        elif not (is_flat and any(v in tall for v in node.inputs) and _follow(editor, node, tall)):
            for index, value in enumerate(node.inputs):
                if value is not None and value in tall:
                    node.replace_input_with(index, _reshaped(editor, value, tall[value]))
            continue
        for value, shape in zip(node.outputs, shapes, strict=True) if is_flat else ():
            tall[value], value.shape = shape, ir.Shape(_with_height(shape))
    for index, value in enumerate(editor.graph.outputs):
        if value in tall:
            editor.graph.outputs[index] = flat = _reshaped(editor, value, tall[value])
            flat.name, value.name = value.name, flat.name


def _follow(editor: sdk.Editor, node: ir.Node, tall: dict[ir.Value | None, list[int]]) -> bool:
    """Let a node work on four axes, and return False if it cannot."""
    data = node.inputs if node.op_type in {*_ELEMENTWISE, "Concat"} else node.inputs[:1]
    others = [value for value in data if value and value not in tall and len(_shape(value)) > 1]
    constants = [_constant_behind(value) for value in others]
    if None in constants:
        return False
    if node.op_type in _ALONG_AN_AXIS:
        node.attributes.add(ir.AttrInt64("axis", _moved(node.attributes.get_int("axis", 0))))
    elif node.op_type == "Slice" and (axes := [*node.inputs, None][3]) and axes.const_value:
        editor.set_constant(node, 3, np.array([*map(_moved, axes.const_value.numpy().tolist())]))
    elif node.op_type not in _ELEMENTWISE:
        return False
    for value in others:
        holder, shape = value.producer(), _with_height(_shape(value))
        reader, index = (holder, 0) if holder else (node, node.inputs.index(value))
        stored = reader.inputs[index]
        assert stored is not None and stored.const_value is not None  # noqa: PT018
        editor.set_constant(reader, index, stored.const_value.numpy().reshape(shape))
        value.shape = ir.Shape(shape) if holder else value.shape
    return True


def _constant_behind(value: ir.Value) -> ir.Value | None:
    holder = value.producer()
    is_own = holder and holder.op_type == "DequantizeLinear" and len(value.uses()) == 1
    stored = holder.inputs[0] if holder and is_own else value
    return stored if stored is not None and stored.const_value is not None else None


def _reshaped(editor: sdk.Editor, value: ir.Value, shape: list[int]) -> ir.Value:
    size = editor.add_constant(f"{value.name}/shape", np.array(shape))
    dtype = value.dtype or ir.DataType.FLOAT
    node = editor.make_node("Reshape", [value, size], f"{value.name}/flat", dtype, ir.Shape(shape))
    editor.place_after(value, [node])
    return node.outputs[0]


def _shape(value: ir.Value) -> list[int]:
    shape = value.shape
    return [int(str(size)) for size in shape] if shape is not None and shape.is_static() else []


def _with_height(shape: list[int]) -> list[int]:
    return [*shape[:-1], 1, shape[-1]]


def _moved(axis: int) -> int:
    return (0, 1, 3)[axis]
