"""Writes the float16 nodes of a plan: in real float16, or as float32 that rounds like it."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from npucore.contracts.plan import Plan
from npucore.contracts.precision import Precision
from npucore.contracts.tensors import Array
from npucore.graph.editing import Editor, constant, subgraphs
from npucore.quant.operands import data_inputs, float_outputs, is_float

_HALF, _SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT


def write_float16(editor: Editor, plan: Plan) -> None:
    """Retype the nodes, with a Cast wherever float16 meets float32."""
    halves: dict[ir.Value, ir.Value] = {}
    for node in _float16_nodes(editor, plan):
        for index in _retypable_inputs(editor.model, node):
            value = node.inputs[index]
            assert value is not None
            if (content := constant(value)) is not None:
                editor.set_constant(node, index, to_half(content))
                continue
            if value not in halves:
                editor.graph.insert_before(node, cast := _cast(editor, value, _HALF))
                halves[value] = cast.outputs[0]
            node.replace_input_with(index, halves[value])
        if any(value is not None and value.dtype == _HALF for value in node.inputs):
            for value in float_outputs(node):
                value.dtype = _HALF
                editor.graph.insert_after(node, cast := _cast(editor, value, _SINGLE))
                editor.hand_over(value, cast.outputs[0], sparing=cast)
                halves[cast.outputs[0]] = value
    for single in halves:  # Between two float16 nodes, nothing reads the cast back.
        if (source := single.producer()) and not single.uses() and not single.is_graph_output():
            editor.graph.remove(source, safe=True)
    editor.drop_unused_constants()


def simulate_float16(editor: Editor, plan: Plan) -> None:
    """Round what the nodes read and write. Sums stay float32, as in the hardware's accumulators."""
    rounded: dict[ir.Value, ir.Value] = {}
    for node in _float16_nodes(editor, plan):
        for index, value in list(data_inputs(node)):
            if (content := constant(value)) is not None:
                editor.set_constant(node, index, to_half(content).astype(np.float32))
                continue
            if value not in rounded:
                editor.graph.insert_before(node, pair := _round_trip(editor, value))
                rounded[value] = pair[1].outputs[0]
            node.replace_input_with(index, rounded[value])
        for value in float_outputs(node):
            editor.graph.insert_after(node, pair := _round_trip(editor, value))
            editor.hand_over(value, pair[1].outputs[0], sparing=pair[0])
            rounded[pair[1].outputs[0]] = pair[1].outputs[0]
    editor.drop_unused_constants()


def _float16_nodes(editor: Editor, plan: Plan) -> list[ir.Node]:
    return [node for node in editor.graph if plan.precisions.get(str(node.name)) == Precision.FP16]


def _retypable_inputs(model: ir.Model, node: ir.Node) -> list[int]:
    """The inputs that share the type of the first float input, if ONNX lets that be float16."""
    if node.domain != "" or subgraphs(node):
        return []
    schema = onnx.defs.get_schema(node.op_type, model.opset_imports[""])

    inputs = _float_types(node.inputs, schema.inputs)
    outputs = _float_types(node.outputs, schema.outputs)
    main = next(iter(inputs.values()), None)
    allowed = {
        c.type_param_str
        for c in schema.type_constraints
        if "tensor(float16)" in c.allowed_type_strs
    }
    if main not in allowed or any(kind != main for kind in outputs.values()):
        return []
    return [index for index, kind in inputs.items() if kind == main]


def _float_types(
    values: Sequence[ir.Value | None], formals: Sequence[onnx.defs.OpSchema.FormalParameter]
) -> dict[int, str]:
    """The schema's type variable for each float value. The last parameter may be variadic."""
    last = len(formals) - 1
    return {i: formals[min(i, last)].type_str for i, value in enumerate(values) if is_float(value)}


def to_half(content: Array) -> Array:
    """Saturate, so that a finite mask does not become an infinity, and then a NaN."""
    limit = np.finfo(np.float16).max
    return np.where(np.isinf(content), content, np.clip(content, -limit, limit)).astype(np.float16)


def _cast(editor: Editor, value: ir.Value, to: ir.DataType) -> ir.Node:
    name = f"{value.name}/to_{to.short_name()}"
    return editor.make_node("Cast", [value], {"to": to}, name=name, dtype=to, shape=value.shape)


def _round_trip(editor: Editor, value: ir.Value) -> list[ir.Node]:
    down = _cast(editor, value, _HALF)
    return [down, _cast(editor, down.outputs[0], _SINGLE)]
