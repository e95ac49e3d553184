"""Write the `yolo` step as ONNX nodes. Each result is padded with zeros to `max_boxes`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from npucore.contracts.operators import Size
from npucore.domains.vision.decoders import corners
from npucore.domains.vision.postprocess import YoloFormat
from npucore.graph.editing import static_shape
from npucore.graph.tape import Tape

_MOST_CANDIDATES = 1000
_TINY = 1e-7


class _Candidates(NamedTuple):
    """Each has a row for each box, the best first."""

    boxes: ir.Value
    scores: ir.Value
    classes: ir.Value
    extras: ir.Value
    length: int


def add_yolo(
    tape: Tape, step: YoloFormat, outputs: Sequence[ir.Value], size: Size
) -> dict[str, ir.Value]:
    """Return the results by name. Raise ValueError if the outputs do not fit the task."""
    by_rank = {len(static_shape(value) or ()): tape.to_float(value) for value in outputs}
    ranks = {3, 4} if step.task == "segment" else {3}
    shapes = {rank: static_shape(value) or () for rank, value in by_rank.items()}
    if by_rank.keys() != ranks or len(outputs) != len(ranks) or shapes[3][0] != 1:
        wanted = "[1, values, boxes]" + " and prototypes [1, masks, height, width]" * (4 in ranks)
        given = [list(static_shape(value) or ()) for value in outputs]
        raise ValueError(f"{step.task} takes {wanted}, but the model gives {given}.")
    points, width = step.keypoints
    extra = {"detect": 0, "obb": 1, "pose": points * width}.get(step.task)
    found = _candidates(tape, step, by_rank[3], shapes[4][1] if extra is None else extra)
    kept = tape.slice(_kept(tape, step, found), 0, 0, step.max_boxes)

    def column(values: ir.Value, *shape: int) -> ir.Value:
        zeros = np.zeros((step.max_boxes, int(np.prod(shape))))
        rows = tape("Concat", tape("Gather", values, kept), zeros, axis=0)
        return tape("Reshape", tape.slice(rows, 0, 0, step.max_boxes), [1, step.max_boxes, *shape])

    results = {
        "boxes": column(found.boxes, 4),
        "scores": column(found.scores),
        "classes": column(found.classes),
        "count": tape("Cast", tape("Shape", kept), to=ir.DataType.INT32),
    }
    if step.task == "pose":
        results["keypoints"] = column(found.extras, points, width)
    elif step.task == "obb":
        results["angles"] = column(found.extras)
    elif step.task == "segment":
        weights = column(found.extras, shapes[4][1])
        results["masks"] = _masks(tape, weights, by_rank[4], results["boxes"], size)
    return results


def _candidates(tape: Tape, step: YoloFormat, head: ir.Value, extra: int) -> _Candidates:
    shape = static_shape(head) or ()
    count, width = shape[1:] if step.end_to_end else shape[:0:-1]
    is_sound = width == 6 + extra if step.end_to_end else 4 + extra < width
    if not is_sound:
        wanted = f"{6 + extra} values" if step.end_to_end else f"over {4 + extra} values"
        raise ValueError(
            f"{step.task} needs {wanted} for each box, but {list(shape)} has {width}. "
            "Check task, keypoints and end_to_end."
        )
    rows = head if step.end_to_end else tape.transpose(head, [0, 2, 1])
    boxes = tape.slice(rows, 2, 0, 4)
    if step.task == "obb" or not step.end_to_end:
        boxes = corners(tape, tape.slice(rows, 2, 0, 2), tape.slice(rows, 2, 2, 4))
    if step.end_to_end:
        scores, classes = tape.slice(rows, 2, 4, 5), tape("Round", tape.slice(rows, 2, 5, 6))
    else:
        scores, best = tape.multiple(2, "TopK", tape.slice(rows, 2, 4, width - extra), [1])
        classes = tape.to_float(best)
    most = min(count, max(_MOST_CANDIDATES, step.max_boxes))
    order = tape.multiple(2, "TopK", tape("Reshape", scores, [count]), [most])[1]
    extras = tape.slice(rows, 2, width - max(extra, 1))
    parts = (tape("Flatten", part, axis=2) for part in (boxes, scores, classes, extras))
    boxes, scores, classes, extras = (tape("Gather", part, order) for part in parts)
    return _Candidates(boxes, scores, classes, extras, most)


def _kept(tape: Tape, step: YoloFormat, found: _Candidates) -> ir.Value:
    """Return the indices of the boxes that stay, the best first."""
    if step.task != "obb" and not step.end_to_end:
        # Each class is moved clear of the others, so that one suppression serves all.
        span = tape("Mul", tape.reduce("ReduceMax", tape("Abs", found.boxes), [0, 1]), 2.5)
        apart = tape("Add", found.boxes, tape("Mul", found.classes, span))
        inputs = tape("Reshape", apart, [1, -1, 4]), tape("Reshape", found.scores, [1, 1, -1])
        limits = [step.max_boxes], [float(step.iou)], [float(step.min_score)]
        return tape("Gather", tape("NonMaxSuppression", *inputs, *limits), 2, axis=1)
    stays = tape("Greater", found.scores, float(step.min_score))
    if not step.end_to_end:
        places = tape.constant(np.arange(found.length)[:, None])
        is_better = tape("Greater", places, tape.transpose(places, [1, 0]))
        is_rival = tape("Equal", found.classes, tape.transpose(found.classes, [1, 0]))
        overlaps = tape("Where", tape("And", is_better, is_rival), _likeness(tape, found), 0.0)
        most = tape.reduce("ReduceMax", overlaps, [1])
        stays = tape("And", stays, tape("Less", most, float(step.iou)))
    return tape("Gather", tape("NonZero", stays), 0)


def _likeness(tape: Tape, found: _Candidates) -> ir.Value:
    """Return the ProbIoU of each pair: 1 less the Hellinger distance of the boxes as Gaussians."""

    def product(*factors: ir.Value | float) -> ir.Value:
        first, *others = factors
        return tape("Mul", first, product(*others) if len(others) > 1 else others[0])

    def paired(op_type: str, value: ir.Value) -> ir.Value:
        return tape(op_type, value, tape.transpose(value, [1, 0]))

    left, top, right, bottom = (tape.slice(found.boxes, 1, at, at + 1) for at in range(4))
    width, height = tape("Sub", right, left), tape("Sub", bottom, top)
    along, across = product(width, width, 1 / 12), product(height, height, 1 / 12)
    cos, sin = tape("Cos", found.extras), tape("Sin", found.extras)
    xx = paired("Add", tape("Add", product(along, cos, cos), product(across, sin, sin)))
    yy = paired("Add", tape("Add", product(along, sin, sin), product(across, cos, cos)))
    xy = paired("Add", product(tape("Sub", along, across), cos, sin))
    dx = paired("Sub", product(tape("Add", left, right), 0.5))
    dy = paired("Sub", product(tape("Add", top, bottom), 0.5))
    determinant = tape("Max", tape("Sub", product(xx, yy), product(xy, xy)), _TINY)
    apart = tape("Sum", product(yy, dx, dx), product(xx, dy, dy), product(xy, dx, dy, -2.0))
    areas = tape("Max", paired("Mul", product(width, height, 1 / 6)), _TINY)
    distance = tape(
        "Add",
        product(tape("Div", apart, determinant), 0.25),
        product(tape("Log", tape("Div", determinant, areas)), 0.5),
    )
    hellinger = tape("Sub", 1.0, tape("Exp", tape("Neg", tape("Relu", distance))))
    return tape("Sub", 1.0, tape("Sqrt", hellinger))


def _masks(
    tape: Tape, weights: ir.Value, prototypes: ir.Value, boxes: ir.Value, size: Size
) -> ir.Value:
    """Return each box's mask as uint8, on the prototypes' grid over the network's input."""
    _, count, height, width = static_shape(prototypes) or ()
    logits = tape("MatMul", weights, tape("Reshape", prototypes, [count, -1]))
    is_set = tape("Greater", tape("Reshape", logits, [1, -1, height, width]), 0.0)
    edges = [tape("Reshape", tape.slice(boxes, 2, at, at + 1), [1, -1, 1, 1]) for at in range(4)]
    columns = np.arange(width) * size[1] / width
    rows = np.arange(height)[:, None] * size[0] / height
    for places, start, end in ((columns, *edges[::2]), (rows, *edges[1::2])):
        is_inside = tape("And", tape("LessOrEqual", start, places), tape("Greater", end, places))
        is_set = tape("And", is_set, is_inside)
    return tape("Cast", is_set, to=ir.DataType.UINT8)
