"""This pass computes constant nodes, inlines decided branches, and infers shapes.

Each fold can reveal a shape that allows the next, so one sweep does both, node by node.
"""

import math

import numpy as np
import onnx
import onnx_ir as ir
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError
from onnx_ir.passes.common import LiftConstantsToInitializersPass, ShapeInferencePass

from npucore.contracts.tensors import Array
from npucore.graph.editing import Editor, constant, is_op, static_shape, subgraphs
from npucore.graph.sessions import cpu_session

# fmt: off
_NEVER_FOLDED = frozenset({
    "Bernoulli", "DequantizeLinear", "Dropout", "Multinomial", "QuantizeLinear", "RandomNormal",
    "RandomNormalLike", "RandomUniform", "RandomUniformLike",
})
# fmt: on
_SHAPE_OPERAND_BYTES = 1024


def fold_constants(editor: Editor) -> None:
    """Replace each node that does not depend on the model's inputs by its result."""
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(editor.model)
    _sweep(editor)
    # Whole-graph inference sees into loops, which node-by-node inference cannot.
    while _has_unknown_shapes(editor.graph):
        ShapeInferencePass(check_type=False, strict_mode=False)(editor.model)
        if not _sweep(editor):
            break
    editor.drop_unused_constants()


def _has_unknown_shapes(graph: ir.Graph) -> bool:
    return any(static_shape(v) is None for node in graph for v in node.outputs if v.name)


def _sweep(editor: Editor) -> bool:
    changed = False
    for node in editor.graph:  # Also visits the nodes that are inserted after the current one.
        condition = constant(node.inputs[0]) if is_op(node, "If") else None
        if condition is not None:
            _inline(editor, node, "then_branch" if condition.item() else "else_branch")
            changed = True
            continue
        _infer_outputs(editor.model, node)
        results = _evaluate(editor.model, node)
        if results is not None:
            _replace_by_constants(editor, node, results)
            changed = True
    return changed


def _inline(editor: Editor, node: ir.Node, branch_name: str) -> None:
    branch = node.attributes[branch_name].as_graph()
    inner, results = list(branch), list(branch.outputs)
    branch.outputs.clear()
    branch.remove(inner)
    for name in list(branch.initializers):
        value = branch.initializers.pop(name)
        if name in editor.graph.initializers:
            value.name = editor.fresh(name)
        editor.graph.register_initializer(value)
    for result, output in zip(results, node.outputs, strict=True):
        inner.append(editor.make_node("Identity", [result], f"{node.name}/result", None, None))
        inner[-1].outputs[0].type = output.type
        editor.hand_over(output, inner[-1].outputs[0])
    editor.graph.insert_after(node, inner)
    for unused in (stale for graph in subgraphs(node) for stale in graph.all_nodes()):
        unused.resize_inputs(0)  # Or the dead branch would still count as a reader.
    editor.graph.remove(node, safe=True)


def _infer_outputs(model: ir.Model, node: ir.Node) -> None:
    inputs = {str(value.name): value for value in node.inputs if value is not None}
    if node.domain != "" or subgraphs(node) or any(v.type is None for v in inputs.values()):
        return
    small_constants = {
        name: ir.serde.serialize_tensor(ir.tensor(value.const_value.numpy()))
        for name, value in inputs.items()
        if value.const_value is not None and value.const_value.nbytes <= _SHAPE_OPERAND_BYTES
    }
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, model.opset_imports[""]),
            ir.serde.serialize_node(node),
            {name: ir.serde.serialize_value(value).type for name, value in inputs.items()},
            small_constants,
        )
    except (onnx.defs.SchemaError, ValidationError, InferenceError):
        return  # This is either ONNX's own gap, or a fault that the runtime reports more clearly.
    for value in node.outputs:
        if value.name in inferred and static_shape(value) is None:
            found = inferred[value.name]
            value.type = ir.serde.deserialize_type_proto_for_type(found) or value.type
            value.shape = ir.serde.deserialize_type_proto_for_shape(found)


def _evaluate(model: ir.Model, node: ir.Node) -> list[Array] | None:
    if node.domain != "" or node.op_type in _NEVER_FOLDED or subgraphs(node):
        return None
    if any(value.is_graph_output() or not value.name for value in node.outputs):
        return None
    shape = static_shape(node.inputs[0]) if is_op(node, "Shape", "Size") else None
    if shape is not None:
        kept = shape[node.attributes.get_int("start") : node.attributes.get_int("end")]
        return [np.array(kept if node.op_type == "Shape" else math.prod(shape), np.int64)]
    inputs = {str(value.name): value for value in node.inputs if value is not None}
    if any(value.const_value is None for value in inputs.values()):
        return None
    graph = onnx.helper.make_graph(
        [ir.serde.serialize_node(node)],
        "fold",
        [ir.serde.serialize_value(value) for value in inputs.values()],
        [onnx.ValueInfoProto(name=value.name) for value in node.outputs],
    )
    opsets = [onnx.helper.make_opsetid("", model.opset_imports[""])]
    single = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)
    try:
        session = cpu_session(single.SerializeToString(), optimise=False, threads=1)
        results = session.run(None, {name: constant(value) for name, value in inputs.items()})
    except Exception:
        return None  # A node that cannot run alone stays, and is judged with the whole model.
    return results if all(isinstance(result, np.ndarray) for result in results) else None


def _replace_by_constants(editor: Editor, node: ir.Node, results: list[Array]) -> None:
    inputs = [value for value in node.inputs if value is not None]
    for output, result in zip(node.outputs, results, strict=True):
        editor.hand_over(output, editor.add_constant(f"{output.name}/folded", result))
    editor.graph.remove(node, safe=True)
    # They are freed now, so that a chain of folds holds one copy of a large weight.
    editor.drop_unread(value for value in inputs if value.is_initializer())
