"""Write `PackedWeights` into a file as the nodes that widen them, and read them back.

The file is then plain ONNX, and no pass ever sees those nodes.
"""

import onnx_ir as ir

from npucore.graph.editing import Editor, constant
from npucore.graph.stored_tensors import PackedWeights

_MARK = "npucore.unpacks"


def with_unpacking_nodes(model: ir.Model) -> ir.Model:
    """Return `model`, or a copy in which nodes compute each of its packed weights."""
    if not any(isinstance(v.const_value, PackedWeights) for v in model.graph.initializers.values()):
        return model
    editor = Editor(model.clone())
    graph, real = editor.graph, ir.DataType.FLOAT
    for name, value in list(graph.initializers.items()):
        weights = value.const_value
        if not isinstance(weights, PackedWeights):
            continue
        packed = ir.val(editor.fresh(f"{name}/packed"), const_value=weights.packed)
        graph.register_initializer(packed)
        nodes = [editor.make_node("Cast", [packed], f"{name}/widen", real, weights.shape, to=real)]
        if weights.scales is not None:
            factors = [*nodes[0].outputs, editor.add_constant(f"{name}/scales", weights.scales)]
            nodes.append(editor.make_node("Mul", factors, f"{name}/scale", real, weights.shape))
        nodes[-1].metadata_props[_MARK] = name
        graph.insert_before(graph[0], nodes)
        del graph.initializers[name]
        editor.hand_over(value, nodes[-1].outputs[0])
    return editor.model


def remove_unpacking_nodes(model: ir.Model) -> None:
    """Undo `with_unpacking_nodes`."""
    marked = [node for node in model.graph if _MARK in node.metadata_props]
    editor = Editor(model) if marked else None
    for last in marked:
        assert editor is not None
        is_scaled, result = last.op_type == "Mul", last.outputs[0]
        cast = last.predecessors()[0] if is_scaled else last
        packed = cast.inputs[0]
        assert packed is not None
        assert packed.const_value is not None
        weights = PackedWeights(packed.const_value, constant(last.inputs[1]) if is_scaled else None)
        value = ir.val(None, weights.dtype, weights.shape, const_value=weights)
        editor.hand_over(result, value)
        editor.graph.register_initializer(value)
        read = [v for node in {last, cast} for v in node.inputs if v and v.is_initializer()]
        editor.graph.remove({last, cast}, safe=True)
        editor.drop_unread(read)
