"""This module rewrites a model for an older opset, which ONNX's own converter mostly cannot."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from npucore.graph.editing import Editor, constant, operand
from npucore.graph.tape import Tape

_INTEGRAL = {ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64}
_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}


def lower_opset(model: ir.Model, opset: int) -> dict[str, str]:
    """Rewrite `model` in place for `opset`, and return a reason for each node that it lacks."""
    current = model.opset_imports[""]
    if current <= opset:
        return {}
    editor = Editor(model)
    reasons = {}
    for node in list(model.graph.all_nodes()):
        if node.domain != "" or not onnx.defs.has(node.op_type):
            continue
        schema = onnx.defs.get_schema(node.op_type, current)
        if schema.since_version <= opset:
            continue
        if onnx.defs.has(node.op_type, opset):
            reasons[str(node.name)] = _adapt(editor, node, schema, opset)
        else:
            reasons[str(node.name)] = _decompose(editor, node, opset)
    model.opset_imports[""] = opset
    return {name: reason for name, reason in reasons.items() if reason}


def _decompose(editor: Editor, node: ir.Node, opset: int) -> str | None:
    """Replace a node by older operators. Return the reason if that cannot be done."""
    if node.op_type not in _DECOMPOSITIONS:
        return f"It does not exist at opset {opset}."
    if any(value.uses() for value in node.outputs[1:]):
        return f"Only its first output has a form at opset {opset}."
    tape, old = Tape(editor, str(node.name)), node.outputs[0]
    result = _DECOMPOSITIONS[node.op_type](tape, node)
    result.type, result.shape, result.name = old.type, old.shape, old.name
    assert node.graph is not None
    node.graph.insert_before(node, tape.nodes)
    old.replace_all_uses_with(result, replace_graph_outputs=True)
    node.graph.remove(node, safe=True)
    return None


def _adapt(editor: Editor, node: ir.Node, schema: onnx.defs.OpSchema, opset: int) -> str | None:
    """Give a node its operator's older form. Return the reason if that cannot be done."""
    old, attributes = onnx.defs.get_schema(node.op_type, opset), node.attributes
    if node.op_type == "GroupNormalization":
        return f"At opset {opset}, its gain is for each group and not for each channel."
    dtype = node.inputs[0].dtype if node.inputs and node.inputs[0] else None
    if dtype in _INTEGRAL and f"tensor({dtype.numpy().name})" not in old.inputs[0].types:
        return f"At opset {opset}, it does not take {dtype.numpy().name}."
    if node.op_type.startswith("Reduce") and "axes" in old.attributes:
        axes = constant(operand(node, 1))
        if axes is not None:
            attributes.add(ir.AttrInt64s("axes", axes.tolist()))
            node.resize_inputs(1)
    if "num_outputs" in attributes and "num_outputs" not in old.attributes:
        del attributes["num_outputs"]
        sizes = [(value.shape or ())[attributes.get_int("axis", 0)] for value in node.outputs]
        editor.set_constant(node, 1, np.array(sizes, np.int64))
    mode = attributes["mode"].value if "mode" in attributes else None
    if node.op_type == "GridSample" and mode in _GRID_MODES:
        attributes.add(ir.AttrString("mode", _GRID_MODES[mode]))
    for name in attributes.keys() - old.attributes.keys():
        if not _is_default(attributes[name], schema):
            return f"Its attribute {name} does not exist at opset {opset}."
        del attributes[name]
    if any(node.inputs[old.max_input :]) or mode == "wrap":
        return f"It uses a feature that opset {opset} lacks."
    node.resize_inputs(min(len(node.inputs), old.max_input))
    return None


def _is_default(attribute: ir.Attr, schema: onnx.defs.OpSchema) -> bool:
    if attribute.name == "dilations":
        return set(attribute.value) == {1}
    default = schema.attributes[attribute.name].default_value
    return bool(default.name) and ir.serde.deserialize_attribute(default).value == attribute.value


def _layer_norm(add: Tape, node: ir.Node) -> ir.Value:
    x, gain, *bias = node.inputs
    axis = node.attributes.get_int("axis", -1)
    axes = list(range(axis, 0 if axis < 0 else len(node.outputs[0].shape or ())))
    centred = add("Sub", x, add("ReduceMean", x, axes=axes))
    variance = add("ReduceMean", add("Pow", centred, 2.0), axes=axes)
    deviation = add("Sqrt", add("Add", variance, node.attributes.get_float("epsilon", 1e-5)))
    result = add("Mul", add("Div", centred, deviation), gain)
    return add("Add", result, bias[0]) if any(bias) else result


def _gelu(add: Tape, node: ir.Node) -> ir.Value:
    x = node.inputs[0]
    if node.attributes.get_string("approximate") == "tanh":
        inner = add("Add", x, add("Mul", add("Pow", x, 3.0), 0.044715))
        gate = add("Tanh", add("Mul", inner, math.sqrt(2 / math.pi)))
    else:
        gate = add("Erf", add("Div", x, math.sqrt(2)))
    return add("Mul", add("Mul", x, add("Add", gate, 1.0)), 0.5)


def _mish(add: Tape, node: ir.Node) -> ir.Value:
    return add("Mul", node.inputs[0], add("Tanh", add("Softplus", node.inputs[0])))


_DECOMPOSITIONS: dict[str, Callable[[Tape, Any], ir.Value]] = {
    "LayerNormalization": _layer_norm,
    "Gelu": _gelu,
    "Mish": _mish,
}
