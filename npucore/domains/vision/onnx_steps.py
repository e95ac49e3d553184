"""Add pipeline steps to an ONNX model, ahead of its input or behind its outputs."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from npucore.contracts.errors import InputError
from npucore.contracts.operators import Geometry, Postprocess, Preprocess, Size
from npucore.contracts.tensors import TensorSpec, is_channels_last
from npucore.domains.vision import postprocess, preprocess
from npucore.domains.vision.boxes import DETECTION_NAMES, along_coordinates
from npucore.domains.vision.decoders import decode, read_decoder
from npucore.domains.vision.onnx_preprocess import add_step, with_crops_in_resizes
from npucore.domains.vision.onnx_resize import resize_as_host, resize_by_operator
from npucore.domains.vision.onnx_yolo import add_yolo
from npucore.graph.editing import Editor, static_shape
from npucore.graph.folding import fold_constants
from npucore.graph.opsets import at_opset
from npucore.graph.state import state_of
from npucore.graph.tape import Tape, value_of

_LEAST_OPSET = 13


def prepend(
    model: ir.Model,
    steps: Mapping[str, Preprocess],
    frame: TensorSpec,
    network: TensorSpec,
    *,
    for_cpu: bool = False,
) -> None:
    """Make the model take `frame`. Its old input keeps its name, as an inner tensor.

    An accelerator gets floats and the Resize operator. A CPU gets the host's very pixels.
    """
    editor = Editor(model)
    tape = Tape(editor, "preprocess")
    pixels = value_of(frame)
    x = tape("Transpose", pixels if for_cpu else tape.to_float(pixels), perm=[0, 3, 1, 2])
    resize = resize_as_host if for_cpu else resize_by_operator
    size = (frame.static_shape[1], frame.static_shape[2])
    is_uint8 = True
    for label, step in steps.items():
        tape.scope = f"preprocess/{label}"
        x = add_step(tape, step, x, size, resize, is_uint8=is_uint8)
        size = step.place(size).size
        is_uint8 = is_uint8 and not isinstance(step, preprocess.Normalize)
    tape.scope = "preprocess"
    if is_channels_last(network):
        x = tape("Transpose", x, perm=[0, 2, 3, 1])
    if len(network.shape) != 4:
        x = tape("Reshape", x, network.static_shape)
    at = [value.name for value in editor.graph.inputs].index(network.name)
    old = editor.graph.inputs[at]
    if old.dtype != x.dtype:
        x = tape("Cast", x, to=old.dtype)
    editor.graph.insert_before(editor.graph[0], tape.nodes)
    editor.hand_over(old, x)
    editor.graph.inputs[at] = pixels
    fold_constants(editor)


def append(
    model: ir.Model, steps: Mapping[str, Postprocess], size: Size, *, for_cpu: bool = False
) -> ir.Model:
    """Return the model with the steps' results and its state as outputs. This uses up `model`."""
    label, state = "", state_of(model).values()
    try:
        for label, step in steps.items():
            editor = at_opset(model, _least_opset(step))
            model = editor.model
            tape = Tape(editor, f"postprocess/{label}")
            kept = [value for value in editor.graph.outputs if value.name in state]
            values = [value for value in editor.graph.outputs if value not in kept] or kept
            results = _add_postprocess(tape, step, values, size, for_cpu)
            editor.graph.extend(tape.nodes)
            editor.graph.outputs[:] = [*results.values(), *kept]
            fold_constants(editor)
    except ValueError as error:
        raise InputError(f"postprocess: {label}: {error}") from error
    if steps:
        for name, value in results.items():
            value.name = editor.fresh(name)
    return model


def _least_opset(step: Postprocess) -> int:
    if isinstance(step, postprocess.BoxFormat) and step.model:
        return max(_LEAST_OPSET, read_decoder(step).opset_imports[""])
    return _LEAST_OPSET


def _empty_model(specs: Sequence[TensorSpec], opset: int = _LEAST_OPSET) -> ir.Model:
    """Return a model without nodes, whose outputs are its inputs."""
    values = [value_of(spec) for spec in specs]
    graph = ir.Graph(values, values, nodes=[], opset_imports={"": opset}, name="steps")
    return ir.Model(graph, ir_version=10)


def preprocess_model(
    steps: Mapping[str, Preprocess], frame: TensorSpec, network: TensorSpec
) -> ir.Model:
    """Return a model for the CPU that holds only the steps, from `frame` to `network`."""
    model = _empty_model([network])
    tape = Tape(Editor(model), "preprocess")
    (old,) = model.graph.inputs
    model.graph.outputs[0] = result = tape("Identity", old)
    old.name, result.name = result.name, old.name
    model.graph.extend(tape.nodes)
    inner = network.model_copy(update={"name": old.name})
    prepend(model, with_crops_in_resizes(steps), frame, inner, for_cpu=True)
    return model


def postprocess_model(
    steps: Mapping[str, Postprocess], specs: Sequence[TensorSpec], size: Size
) -> ir.Model:
    """Return a model for the CPU that holds only the steps."""
    model = _empty_model(specs, max(map(_least_opset, steps.values())))
    return append(model, steps, size, for_cpu=True)


def boxes_to_image_model(
    boxes: TensorSpec, geometry: Geometry, frame: Size | TensorSpec, clips: bool
) -> ir.Model:
    """Return a model that does what `Detections.in_image` does, to `boxes` and their `count`.

    It takes keypoints in their place too. `frame` is the size of the image at which `geometry`
    starts, or else an input that says how a frame became that image, as `Scaling.placement` does.
    """
    count_spec = TensorSpec(name="count", dtype="int32", shape=(1,))
    model = _empty_model([boxes, count_spec, *([] if isinstance(frame, tuple) else [frame])])
    tape = Tape(Editor(model), "boxes to image")
    padded, count, *given = model.graph.inputs

    def corners(pair: tuple[float, float], neutral: float = 0) -> ir.Value:
        return tape.constant(along_coordinates(pair, boxes.static_shape, neutral))

    offset, scale = corners(geometry.offset), corners(geometry.scale, 1)
    if isinstance(frame, tuple):
        size = corners(frame)
    else:
        columns = along_coordinates((1, 0), boxes.static_shape, 2).astype(np.int64)
        placement = tape("Gather", given[0], columns, axis=1)
        first_offset, first_scale, size = (tape("Gather", placement, row) for row in range(3))
        offset = tape("Add", tape("Mul", first_offset, scale), offset)
        scale = tape("Mul", first_scale, scale)
    x = tape("Div", tape("Sub", tape("Cast", padded, to=ir.DataType.DOUBLE), offset), scale)
    if clips:
        x = tape("Min", tape("Max", x, corners((0, 0))), size)
    rows = -1, *[1] * (len(boxes.shape) - 2)
    positions = tape.constant(np.arange(boxes.static_shape[1], dtype=np.int32).reshape(rows))
    result = tape("Where", tape("Less", positions, count), tape.to_float(x), 0.0)
    result.name = f"{boxes.name} in image"
    model.graph.outputs[:] = [result]
    model.graph.extend(tape.nodes)
    tape.editor.drop_unused_constants()
    return model


def _add_postprocess(
    tape: Tape, step: Postprocess, values: list[ir.Value], size: Size, for_cpu: bool
) -> dict[str, ir.Value]:
    match step:
        case postprocess.Softmax():
            return {"probabilities": tape("Softmax", tape.to_float(values[0]), axis=step.axis)}
        case postprocess.TopK():
            scores, classes = tape.multiple(2, "TopK", tape.to_float(values[0]), [step.k])
            return {"scores": scores, "classes": classes}
        case postprocess.BoxFormat():
            boxes, scores = decode(tape, step, values, size)
            return {"boxes": boxes, "scores": scores}
        case postprocess.YoloFormat():
            return add_yolo(tape, step, values, size)
    assert isinstance(step, postprocess.Nms)
    boxes, scores = sorted(values, key=lambda value: value.name != "boxes")
    return _nms(tape, step, boxes, scores, for_cpu)


def _nms(
    tape: Tape, step: postprocess.Nms, boxes: ir.Value, scores: ir.Value, for_cpu: bool
) -> dict[str, ir.Value]:
    """Return the detections that non-maximum suppression keeps, padded as on the host."""
    most = step.max_boxes
    scores_shape = static_shape(scores) or ()
    if len(static_shape(boxes) or ()) != 3 or len(scores_shape) != 3:
        raise ValueError("as ONNX nodes, it needs boxes [1, N, 4] and scores [1, N, classes].")
    by_class = tape("Transpose", scores, perm=[0, 2, 1])
    limits = ([most], [float(step.iou)], [float(step.min_score)])
    kept = tape("NonMaxSuppression", boxes, by_class, *limits)  # Rows of (batch, class, box).
    found = tape.slice(tape("Shape", kept), 0, 0, 1)
    if for_cpu:  # Quantized scores often tie, and the host then goes by box and by class.
        places = tape("ReduceSum", tape("Mul", kept, [0, 1, scores_shape[2]]), [1], keepdims=0)
        _, order = tape.multiple(2, "TopK", places, found, largest=0)
        kept = tape("Gather", kept, order)
    count = tape("Min", found, [most])
    best, order = tape.multiple(2, "TopK", tape("GatherND", by_class, kept), count)
    kept = tape("Gather", kept, order)
    columns = [
        tape("GatherND", boxes, tape("Gather", kept, [0, 2], axis=1)),
        best,
        tape("Cast", tape("Gather", kept, 1, axis=1), to=ir.DataType.FLOAT),
    ]
    results = []
    for column, shape in zip(columns, [(most, 4), (most,), (most,)], strict=True):
        padded = tape.slice(tape("Concat", column, np.zeros(shape), axis=0), 0, 0, most)
        results.append(tape("Reshape", padded, (1, *shape)))
    results.append(tape("Cast", count, to=ir.DataType.INT32))
    return dict(zip(DETECTION_NAMES, results, strict=True))
