"""This pass removes nodes that pass their input on, as each would cost a rounding."""

import onnx_ir as ir

from npucore.graph.editing import Editor, constant, is_op, is_unread, operand


def remove_no_ops(editor: Editor) -> None:
    """Remove each Identity, each Cast to the same type, and each Dropout that is switched off."""
    for node in editor.graph:
        source = operand(node, 0)
        if source is not None and _passes_through(node, source):
            editor.bypass(node, source)


def _passes_through(node: ir.Node, source: ir.Value) -> bool:
    if is_op(node, "Cast"):
        return node.attributes.get_int("to") == source.dtype
    if is_op(node, "Dropout"):
        training = constant(operand(node, 2))
        is_off = operand(node, 2) is None or (training is not None and not training.any())
        return is_off and all(map(is_unread, node.outputs[1:]))
    return is_op(node, "Identity")
