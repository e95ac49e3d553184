"""This pass takes each cast from uint8 to float through int32, for targets that need it."""

import onnx_ir as ir

from npucore.graph.editing import Editor, is_op


def widen_byte_casts(editor: Editor) -> bool:
    """Insert the casts to int32, and return True if there were any to insert."""
    changed = False
    for cast in editor.graph:
        source = cast.inputs[0] if is_op(cast, "Cast") else None
        if source is None or source.dtype != ir.DataType.UINT8:
            continue
        if ir.DataType(cast.attributes["to"].as_int()).is_floating_point():
            widening = editor.make_cast(source, ir.DataType.INT32, f"{cast.name}/widen")
            editor.graph.insert_before(cast, widening)
            cast.replace_input_with(0, widening.outputs[0])
            changed = True
    return changed
