"""Write box decoders as ONNX nodes.

Each decoder gives corners [1, N, 4] in the network's pixels, and scores [1, N, classes].
"""

import base64
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from npucore.contracts.operators import Size
from npucore.domains.vision.postprocess import BoxFormat
from npucore.graph.editing import static_shape
from npucore.graph.opsets import at_opset
from npucore.graph.tape import Tape

_Decoded = tuple[ir.Value, ir.Value]


def decode(tape: Tape, step: BoxFormat, outputs: Sequence[ir.Value], size: Size) -> _Decoded:
    """Return the boxes and scores. Raise ValueError if the outputs do not fit the format."""
    shapes = [static_shape(value) or () for value in outputs]
    values = [tape.to_float(value) for value in outputs]
    ranks = {len(shape) for shape in shapes}
    count = len(step.anchors)
    if step.format == "custom":
        return _custom(tape, step, values, shapes)
    if step.format == "yolov8" and ranks == {3} and len(shapes) == 1 and shapes[0][1] > 4:
        rows = tape("Transpose", values[0], perm=[0, 2, 1])
        return _yolo_boxes(tape, rows), tape.slice(rows, 2, 4)
    if step.format == "yolov5" and not count and len(shapes[0]) == 3 and shapes[0][2] > 5:
        return _yolo_boxes(tape, values[0]), _yolov5_scores(tape, values[0])
    if step.format == "yolov5" and ranks <= {4, 5} and len(shapes) == count:
        heads = zip(values, shapes, step.anchors, strict=True)
        boxes, scores = zip(*(_yolov5_head(tape, *head, size) for head in heads), strict=True)
        return tape("Concat", *boxes, axis=1), tape("Concat", *scores, axis=1)
    if step.format == "anchor_deltas" and ranks == {3} and [s[1] for s in shapes] == [count] * 2:
        deltas, logits = values if shapes[0][2] == 4 else values[::-1]
        return _anchor_deltas(tape, step, deltas, logits)
    wanted = {
        "yolov8": "one output [1, 4 + classes, N]",
        "yolov5": "[1, N, 5 + classes], or raw heads with a list of anchors for each",
        "anchor_deltas": f"[1, {count}, 4] and [1, {count}, classes]",
    }[step.format]
    given = [list(shape) for shape in shapes]
    raise ValueError(f"{step.format} takes {wanted}, but the model gives {given}.")


def _yolo_boxes(tape: Tape, rows: ir.Value) -> ir.Value:
    return corners(tape, tape.slice(rows, 2, 0, 2), tape.slice(rows, 2, 2, 4))


def corners(tape: Tape, centres: ir.Value, sizes: ir.Value) -> ir.Value:
    """Return boxes as left, top, right and bottom."""
    half = tape("Mul", sizes, 0.5)
    return tape("Concat", tape("Sub", centres, half), tape("Add", centres, half), axis=2)


def _yolov5_scores(tape: Tape, rows: ir.Value) -> ir.Value:
    return tape("Mul", tape.slice(rows, 2, 5), tape.slice(rows, 2, 4, 5))


def _yolov5_head(
    tape: Tape, head: ir.Value, shape: tuple[int, ...], anchors: Sequence[float], size: Size
) -> _Decoded:
    """Decode a head of [1, anchors * (5 + classes), H, W] or [1, anchors, H, W, 5 + classes]."""
    count = len(anchors) // 2
    height, width = shape[2:4]
    if len(anchors) % 2 or not count or shape[1] % count:
        raise ValueError(f"anchors {list(anchors)} are not width, height pairs for {list(shape)}.")
    if len(shape) == 4:
        head = tape("Reshape", head, [1, count, -1, height * width])
        head = tape("Transpose", head, perm=[0, 1, 3, 2])
    rows = tape("Sigmoid", tape("Reshape", head, [1, count * height * width, -1]))
    stride = np.array([size[1] / width, size[0] / height])
    cells = np.stack(np.meshgrid(range(width), range(height)), -1).reshape(-1, 2)
    origins = (np.tile(cells, (count, 1)) - 0.5) * stride
    centres = tape("Add", tape("Mul", tape.slice(rows, 2, 0, 2), 2 * stride), origins)
    scale = tape.slice(rows, 2, 2, 4)
    priors = np.reshape(anchors, (count, 2)).repeat(height * width, 0)
    sizes = tape("Mul", tape("Mul", scale, scale), 4.0 * priors)
    return corners(tape, centres, sizes), _yolov5_scores(tape, rows)


def _anchor_deltas(tape: Tape, step: BoxFormat, deltas: ir.Value, scores: ir.Value) -> _Decoded:
    starts, ends = np.split(np.array(step.anchors, float), 2, axis=1)
    centres, sizes = (starts + ends) / 2, ends - starts
    variances = np.array(step.variances, float)
    moved = tape("Add", tape("Mul", tape.slice(deltas, 2, 0, 2), sizes * variances[:2]), centres)
    grown = tape("Mul", tape("Exp", tape("Mul", tape.slice(deltas, 2, 2, 4), variances[2:])), sizes)
    if step.activation != "none":
        scores = tape(step.activation.capitalize(), scores)
    return corners(tape, moved, grown), tape.slice(scores, 2, 1) if step.background else scores


def _custom(
    tape: Tape, step: BoxFormat, values: Sequence[ir.Value], shapes: Sequence[tuple[int, ...]]
) -> _Decoded:
    decoder = read_decoder(step)
    graph = at_opset(decoder, tape.editor.model.opset_imports[""]).graph
    expected = [static_shape(value) for value in graph.inputs]
    if expected != list(shapes) or len(graph.outputs) != 2:
        raise ValueError(
            f"the decoder must take {[list(shape) for shape in shapes]}, and give boxes and "
            f"scores. It takes {[list(shape or ()) for shape in expected]}."
        )
    known = dict(zip(graph.inputs, values, strict=True))
    for value in graph.initializers.values():
        assert value.const_value is not None
        name = f"{tape.scope}/{value.name}"
        known[value] = tape.editor.add_constant(name, value.const_value.numpy())
    for node in graph:
        inputs = [None if value is None else known[value] for value in node.inputs]
        made = tape.multiple(len(node.outputs), node.op_type, *inputs, **node.attributes)
        known |= dict(zip(node.outputs, made, strict=True))
    return tape("Identity", known[graph.outputs[0]]), tape("Identity", known[graph.outputs[1]])


def read_decoder(step: BoxFormat) -> ir.Model:
    """Return the user's own decoder, which is in ONNX's binary form or its text syntax."""
    content = base64.b64decode(step.model)
    try:
        if content.startswith(b"\x08"):
            return ir.from_proto(onnx.load_from_string(content))
        return ir.from_onnx_text("\n".join(content.decode("utf-8-sig").splitlines()))
    except Exception as error:
        raise ValueError(f"the decoder is not an ONNX model: {error}") from error
