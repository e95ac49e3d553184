"""Box decoders as ONNX nodes. Each gives corners [1, N, 4] in pixels and scores [1, N, classes]."""

import base64
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from npucore.contracts.operators import Size
from npucore.graph.editing import static_shape
from npucore.graph.opsets import at_opset
from npucore.graph.tape import Tape
from npucore.vision.postprocess import DecodeBoxes

_Decoded = tuple[ir.Value, ir.Value]


def decode(tape: Tape, step: DecodeBoxes, outputs: Sequence[ir.Value], size: Size) -> _Decoded:
    """Raises ValueError if the outputs are not what the format has."""
    shapes = [static_shape(value) or () for value in outputs]
    values = [tape.to_float(value) for value in outputs]
    ranks = {len(shape) for shape in shapes}
    if step.format == "custom":
        return _custom(tape, step, values, shapes)
    if step.format == "yolov8" and ranks == {3} and len(shapes) == 1 and shapes[0][1] > 4:
        rows = tape("Transpose", values[0], perm=[0, 2, 1])
        return _corners(tape, tape.slice(rows, 2, 0, 2), tape.slice(rows, 2, 2, 4)), tape.slice(
            rows, 2, 4
        )
    if step.format == "yolov5" and not step.anchors and len(shapes[0]) == 3 and shapes[0][2] > 5:
        rows = values[0]
        return _corners(tape, tape.slice(rows, 2, 0, 2), tape.slice(rows, 2, 2, 4)), _yolov5_scores(
            tape, rows
        )
    if step.format == "yolov5" and ranks <= {4, 5} and len(shapes) == len(step.anchors):
        heads = [
            _yolov5_head(tape, *head, size)
            for head in zip(values, shapes, step.anchors, strict=True)
        ]
        boxes, scores = zip(*heads, strict=True)
        return tape("Concat", *boxes, axis=1), tape("Concat", *scores, axis=1)
    if (
        step.format == "anchor_deltas"
        and ranks == {3}
        and [s[1] for s in shapes] == [len(step.anchors)] * 2
    ):
        deltas, scores_value = values if shapes[0][2] == 4 else values[::-1]
        return _anchor_deltas(tape, step, deltas, scores_value)
    wanted = {
        "yolov8": "one output [1, 4 + classes, N]",
        "yolov5": "[1, N, 5 + classes], or raw heads with a list of anchors for each",
        "anchor_deltas": f"[1, {len(step.anchors)}, 4] and [1, {len(step.anchors)}, classes]",
    }[step.format]
    raise ValueError(
        f"{step.format} takes {wanted}, but the model gives {[list(s) for s in shapes]}."
    )


def _corners(tape: Tape, centres: ir.Value, sizes: ir.Value) -> ir.Value:
    half = tape("Mul", sizes, 0.5)
    return tape("Concat", tape("Sub", centres, half), tape("Add", centres, half), axis=2)


def _yolov5_scores(tape: Tape, rows: ir.Value) -> ir.Value:
    return tape("Mul", tape.slice(rows, 2, 5), tape.slice(rows, 2, 4, 5))


def _yolov5_head(
    tape: Tape, head: ir.Value, shape: tuple[int, ...], anchors: Sequence[float], size: Size
) -> _Decoded:
    """[1, anchors * (5 + classes), H, W], or [1, anchors, H, W, 5 + classes]."""
    count, (height, width) = len(anchors) // 2, shape[2:4]
    if len(anchors) % 2 or not count or shape[1] % count:
        raise ValueError(
            f"anchors {list(anchors)} are not width and height pairs for {list(shape)}."
        )
    if len(shape) == 4:
        head = tape(
            "Transpose", tape("Reshape", head, [1, count, -1, height * width]), perm=[0, 1, 3, 2]
        )
    rows = tape("Sigmoid", tape("Reshape", head, [1, count * height * width, -1]))
    stride = np.array([size[1] / width, size[0] / height])
    cells = np.tile(
        np.stack(np.meshgrid(range(width), range(height)), -1).reshape(-1, 2), (count, 1)
    )
    centres = tape(
        "Add", tape("Mul", tape.slice(rows, 2, 0, 2), 2 * stride), (cells - 0.5) * stride
    )
    scale = tape.slice(rows, 2, 2, 4)
    priors = np.reshape(anchors, (count, 2)).repeat(height * width, 0)
    return _corners(
        tape, centres, tape("Mul", tape("Mul", scale, scale), 4.0 * priors)
    ), _yolov5_scores(tape, rows)


def _anchor_deltas(tape: Tape, step: DecodeBoxes, deltas: ir.Value, scores: ir.Value) -> _Decoded:
    anchors, variances = np.array(step.anchors, float), np.array(step.variances, float)
    centres, sizes = (anchors[:, :2] + anchors[:, 2:]) / 2, anchors[:, 2:] - anchors[:, :2]
    moved = tape("Add", tape("Mul", tape.slice(deltas, 2, 0, 2), sizes * variances[:2]), centres)
    grown = tape("Mul", tape("Exp", tape("Mul", tape.slice(deltas, 2, 2, 4), variances[2:])), sizes)
    if step.activation != "none":
        scores = tape(step.activation.capitalize(), scores)
    return _corners(tape, moved, grown), tape.slice(scores, 2, 1) if step.background else scores


def _custom(
    tape: Tape, step: DecodeBoxes, values: Sequence[ir.Value], shapes: Sequence[tuple[int, ...]]
) -> _Decoded:
    decoder = read_decoder(step)
    graph = at_opset(decoder, tape.editor.model.opset_imports[""]).graph
    expected = [static_shape(value) for value in graph.inputs]
    if expected != list(shapes) or len(graph.outputs) != 2:
        raise ValueError(
            f"the decoder must take {[list(shape) for shape in shapes]}, and give boxes and "
            f"scores. It takes {[list(shape or ()) for shape in expected]}."
        )
    known: dict[ir.Value | None, ir.Value | None] = {
        None: None,
        **dict(zip(graph.inputs, values, strict=True)),
    }
    for value in graph.initializers.values():
        assert value.const_value is not None
        known[value] = tape.editor.add_constant(
            f"{tape.scope}/{value.name}", value.const_value.numpy()
        )
    for node in graph:
        made = tape.multiple(
            len(node.outputs), node.op_type, *(known[v] for v in node.inputs), **node.attributes
        )
        known |= dict(zip(node.outputs, made, strict=True))
    return tape("Identity", known[graph.outputs[0]]), tape("Identity", known[graph.outputs[1]])


def read_decoder(step: DecodeBoxes) -> ir.Model:
    """The user's own, in ONNX's binary form or in its text syntax."""
    content = base64.b64decode(step.model)
    try:
        if content.startswith(b"\x08"):
            return ir.from_proto(onnx.load_from_string(content))
        return ir.from_onnx_text("\n".join(content.decode("utf-8-sig").splitlines()))
    except Exception as error:
        raise ValueError(f"the decoder is not an ONNX model: {error}") from error
