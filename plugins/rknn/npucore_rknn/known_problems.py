"""List the nodes on which the toolkit crashes or hangs, so that it is never asked about them."""

import onnx_ir as ir

_CRASHES = "The toolkit crashes on it."
_WHOLE_NUMBERS = {ir.DataType.INT32, ir.DataType.INT64}


def objection_to(node: ir.Node) -> str | None:
    """Return why the toolkit must not see a node, if it must not."""
    tensors = [value for value in (*node.inputs, *node.outputs) if value is not None]
    if any(v.const_value is None and v.shape is not None and 0 in v.shape for v in tensors):
        return "The toolkit takes no tensor without elements."
    if node.op_type in {"If", "Loop", "Scan"}:
        return "The toolkit takes no control flow."
    if node.op_type in {"Max", "Min", "Mul", "Neg"} and node.outputs[0].dtype in _WHOLE_NUMBERS:
        return "The toolkit has it only for real numbers."
    is_cubic = node.op_type == "Resize" and node.attributes.get_string("mode") == "cubic"
    return _CRASHES if is_cubic or node.op_type == "RNN" else None
