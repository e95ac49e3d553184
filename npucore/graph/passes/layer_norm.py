"""This pass joins a decomposed LayerNormalization, whose squares would not survive rounding."""

import numpy as np
import onnx_ir as ir

from npucore.graph.editing import Editor, constant, is_op, operand, sole_reader, static_shape
from npucore.graph.patterns import made_by, scalar, with_constant

OPSET = 17


def has_layer_norms(graph: ir.Graph) -> bool:
    """Return True if the graph has a decomposed LayerNormalization."""
    return any(map(_match, graph))


def fuse_layer_norms(editor: Editor) -> None:
    """Replace each decomposed LayerNormalization. The model must be at `OPSET` or later."""
    for last in editor.graph:
        found = _match(last)
        if found is None:
            continue
        x, axis, epsilon = found
        shape = (static_shape(x) or ())[axis:]
        name, inputs = last.name, [x]
        for op_type, role, neutral in (("Mul", "gain", 1), ("Add", "bias", 0)):
            content = np.full(shape, neutral)
            follower = sole_reader(last.outputs[0])
            parts = with_constant(follower, op_type)
            keeps_shape = follower is not None and follower.outputs[0].shape == x.shape
            if follower and parts and keeps_shape and _spans(parts[1].shape, shape):
                last, content = follower, parts[1].reshape(shape)
            inputs.append(editor.add_constant(f"{name}/{role}", content.astype(np.float32)))
        editor.replace(last, "LayerNormalization", inputs, axis=axis, epsilon=epsilon)


def _spans(own: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return own == (1,) * (len(own) - len(shape)) + shape


def _match(node: ir.Node) -> tuple[ir.Value, int, float] | None:
    """Match (x - mean) / sqrt(variance + epsilon). Return x, the first axis and epsilon."""
    root = made_by(node.inputs[1], "Sqrt") if is_op(node, "Div") else None
    shifted = with_constant(made_by(root.inputs[0], "Add"), "Add") if root else None
    if shifted is None or shifted[1].size != 1:
        return None
    variance = made_by(shifted[0], "ReduceMean")
    square = made_by(variance.inputs[0], "Pow", "Mul") if variance else None
    if variance is None or square is None:
        return None
    base, other = square.inputs
    is_square = scalar(other) == 2 if square.op_type == "Pow" else base is other
    centred = _centred(node.inputs[0])
    if not is_square or centred is None or centred != _centred(base):
        return None
    return (*centred, shifted[1].item()) if _first_axis(variance) == centred[1] else None


def _centred(value: ir.Value | None) -> tuple[ir.Value, int] | None:
    difference = made_by(value, "Sub")
    mean = made_by(difference.inputs[1], "ReduceMean") if difference else None
    if difference is None or mean is None or difference.inputs[0] is not mean.inputs[0]:
        return None
    x, axis = mean.inputs[0], _first_axis(mean)
    return (x, axis) if x is not None and axis and x.dtype == ir.DataType.FLOAT else None


def _first_axis(mean: ir.Node) -> int | None:
    """Return the first axis, counted from the end, if the mean is over all the last axes."""
    rank, given = len(static_shape(mean.inputs[0]) or ()), constant(operand(mean, 1))
    axes = mean.attributes.get_ints("axes", ()) if given is None else given.tolist()
    if not rank or not mean.attributes.get_int("keepdims", 1):
        return None
    ordered = sorted(axis % rank - rank for axis in axes)
    return ordered[0] if ordered and ordered == list(range(ordered[0], 0)) else None
