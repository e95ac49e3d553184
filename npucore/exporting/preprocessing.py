"""Decide which preprocess steps go along to an application, and write their graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import onnx_ir as ir

from npucore.contracts.errors import InputError, NpucoreError
from npucore.contracts.operators import Geometry, Preprocess, Size
from npucore.contracts.records import updated
from npucore.contracts.shipping import ShippedTensor
from npucore.contracts.tensors import Array, is_channels_last
from npucore.data.inputs import PreparedInput
from npucore.data.source import Media
from npucore.domains.preparer import InputPreparer
from npucore.domains.vision.fusing import has_onnx_form
from npucore.domains.vision.images import image_shape
from npucore.domains.vision.onnx_steps import preprocess_model
from npucore.domains.vision.pipeline import Pipeline
from npucore.domains.vision.preprocess import FrameSize, Normalize, Nv12
from npucore.exporting.description import Scaling
from npucore.exporting.scaling import MOST_FRAME_SIDE, scaling_of
from npucore.graph.sessions import cpu_session, infer
from npucore.host.stopwatch import Stopwatch

NO_ONNX_FORM = "It has no form in ONNX."
_AHEAD_OF_A_VARIANT = "The prepared image picks the variant, and is then padded with zeros."
_TOLERANCE = 2e-3  # Of the largest value. That is float16's rounding, and half a pixel level.

Layout = Literal["nchw", "nhwc", "nv12", "nv21"]


@dataclass(frozen=True)
class Preprocessing:
    """Preprocessing describes the way from what an application passes to the bundle's input."""

    frame_size: Size = (1, 1)
    geometry: Geometry = Geometry((1, 1))  # noqa: RUF009
    """The mapping to the network's input: from the scaling's image, or else from the frame."""
    scaling: Scaling | None = None
    frame: ShippedTensor | None = None
    model: ir.Model | None = None
    """The graph from the scaling's image or `frame` to the bundle's input, if one is needed."""
    bundle_layout: Layout | None = None
    """The layout of the bundle's input, if it is known to be an image."""
    left: Mapping[str, str] = field(default_factory=dict)


def plan_preprocessing(
    preparer: InputPreparer, frame_size: Size | None, *, is_variant: bool
) -> Preprocessing:
    """Return the longest run of steps that ends at the network, and can do without the host."""
    pipeline, data = preparer.pipeline, preparer.steps.data_inputs
    # A step's graph takes one frame, whatever state the network has.
    preparer = InputPreparer(data, [*map(preparer.network_input, data)], pipeline=pipeline)
    try:
        network_size = image_shape(preparer.network_inputs[0])[:2]
        is_image = len(preparer.inputs) == 1 and bool(pipeline.preprocess)
    except (ValueError, IndexError):
        network_size, is_image = (1, 1), False
    if frame_size is not None and is_variant:
        raise InputError("--frame-size needs a model without variants. Leave it out.")
    if frame_size is not None:
        _require_usable(frame_size, pipeline, is_image)
    plan = Preprocessing(network_size, Geometry(network_size))
    if not is_image:
        reason = "The model does not take one image and nothing else."
        return replace(plan, left=dict.fromkeys(pipeline.preprocess, reason))
    plan = replace(plan, bundle_layout=_layout_of_bundle(preparer))
    if is_variant:
        return replace(plan, left=dict.fromkeys(pipeline.preprocess, _AHEAD_OF_A_VARIANT))
    if scaled := _with_scaling(plan, preparer, frame_size):
        return scaled
    left = _steps_left(pipeline, frame_size)
    chain = {label: step for label, step in pipeline.preprocess.items() if label not in left}
    if not chain:
        return replace(plan, left=left)
    sizes = pipeline.sizes(frame_size)
    size = sizes[len(left)] or sizes[len(left) + 1]
    assert size is not None
    reference = replace(preparer, pipeline=Pipeline(chain, fused=pipeline.fused))
    frame = _frame(reference, size)
    plan = replace(
        plan, left=left, frame_size=size, geometry=_prepared(reference, frame).scene.geometry
    )
    if chain.keys() <= pipeline.fused:
        return plan
    return replace(plan, frame=frame, model=_checked_graph(reference, frame))


def _with_scaling(
    plan: Preprocessing, preparer: InputPreparer, frame_size: Size | None
) -> Preprocessing | None:
    """Return the plan in which the runtime does the first steps, if it can."""
    pipeline, (spec,) = preparer.pipeline, preparer.inputs
    channels = image_shape(preparer.network_inputs[0])[2]
    found = scaling_of(pipeline, channels, frame_size, f"{spec.name} scaled")
    if found is None or not all(has_onnx_form(*pair) for pair in pipeline.preprocess.items()):
        return None
    scaling, labels = found
    later = {label: step for label, step in pipeline.preprocess.items() if label not in labels}
    rest = replace(preparer, pipeline=Pipeline(later, fused=pipeline.fused))
    image = scaling.output
    plan = replace(plan, geometry=_prepared(rest, image).scene.geometry)
    if scaling.frame_size is not None:
        frame = _frame(preparer, scaling.frame_size)
        _prepared(preparer, frame)  # It refuses a size that does not suit the network.
    elif later.keys() - pipeline.fused:
        image = frame = _frame(rest, image_shape(image)[:2])
    elif (spec.dtype, spec.shape) == (image.dtype, image.shape):
        return replace(plan, scaling=updated(scaling, output=updated(image, name=spec.name)))
    else:  # A stage that only converts the type would change what an application binds.
        return None
    scaling = updated(scaling, output=image)
    return replace(plan, scaling=scaling, frame=frame, model=_checked_graph(rest, image))


def _noise(frame: ShippedTensor) -> Array:
    return np.random.default_rng(0).integers(0, 256, frame.static_shape, np.uint8)


def _prepared(preparer: InputPreparer, frame: ShippedTensor) -> PreparedInput:
    """Return what the host's steps make of a frame of noise. Raise InputError if it misfits."""
    pixels, raw = _noise(frame), preparer.pipeline.raw_frames
    height, width = raw.size if raw else frame.static_shape[1:3]
    sample = {preparer.inputs[0].name: Media(pixels.ravel() if raw else pixels[0])}
    where = f"a frame of {height} x {width}"
    (prepared,) = preparer.prepare(sample, where, "", "model", Stopwatch())
    return prepared


def _checked_graph(preparer: InputPreparer, frame: ShippedTensor) -> ir.Model:
    """Return the graph of the steps that are not fused, once it has given the host's result."""
    pipeline, (spec,) = preparer.pipeline, preparer.inputs
    on_cpu = {
        name: step for name, step in pipeline.preprocess.items() if name not in pipeline.fused
    }
    model = preprocess_model(on_cpu, frame, spec)
    session = cpu_session(ir.to_proto(model).SerializeToString())
    expected = _prepared(preparer, frame).inputs[spec.name].astype(np.float32)
    error = np.abs(infer(session, {frame.name: _noise(frame)})[spec.name] - expected).max()
    if not error <= _TOLERANCE * np.abs(expected).max():
        raise NpucoreError(
            f"for {frame}, the graph of preprocess differs from the steps. Report it."
        )
    return model


def _require_usable(frame_size: Size, pipeline: Pipeline, is_image: bool) -> None:
    if not is_image or pipeline.tiling:
        raise InputError(
            "--frame-size needs a model of one image, with preprocess steps and no tiling. "
            "Leave it out."
        )
    if min(frame_size) < 1 or max(frame_size) > MOST_FRAME_SIDE:
        raise InputError(f"--frame-size: each side must be from 1 to {MOST_FRAME_SIDE} pixels.")
    raw = pipeline.raw_frames
    if raw is not None and raw.size != frame_size:
        raise InputError(f"--frame-size: the raw frames are {list(raw.size)}. Leave it out.")


def _steps_left(pipeline: Pipeline, frame_size: Size | None) -> dict[str, str]:
    """Return the reason for each of the first steps, up to the one at which a graph can start."""
    on_host = {label: s for label, s in pipeline.preprocess.items() if label not in pipeline.fused}
    foreign = [label for label, step in on_host.items() if not has_onnx_form(label, step)]
    if foreign:  # Nothing says what type of pixels it gives, so no later step can go either.
        return {
            label: NO_ONNX_FORM if label in foreign else f"It stays together with {foreign[0]}."
            for label in on_host
        }
    left: dict[str, str] = {}
    for (label, step), size in zip(on_host.items(), pipeline.sizes(frame_size), strict=False):
        takes_floats = any(isinstance(on_host[earlier], Normalize) for earlier in left)
        if isinstance(step, Nv12) and pipeline.tiling:
            left[label] = "Tiles are cut from the converted frame."
        elif takes_floats or not (size or _states_size(step)):
            left[label] = "It needs the size of the frames. Give that with --frame-size."
        else:
            break
    return left


def _states_size(step: Preprocess) -> bool:
    return isinstance(step, Nv12 | FrameSize)


def _frame(preparer: InputPreparer, size: Size) -> ShippedTensor:
    name = "frame" if preparer.inputs[0].name == "pixels" else "pixels"
    raw = preparer.pipeline.raw_frames
    if raw is not None:
        shape = (1, size[0] * 3 // 2, size[1], 1)
        return ShippedTensor(name=name, dtype="uint8", shape=shape, layout=raw.layout)
    shape = (1, *size, image_shape(preparer.network_inputs[0])[2])
    return ShippedTensor(name=name, dtype="uint8", shape=shape, layout="nhwc")


def _layout_of_bundle(preparer: InputPreparer) -> Layout:
    pipeline = preparer.pipeline
    if pipeline.raw_frames is not None and next(iter(pipeline.preprocess)) in pipeline.fused:
        return pipeline.raw_frames.layout
    takes_frames = bool(pipeline.fused & pipeline.preprocess.keys())
    return "nhwc" if takes_frames or is_channels_last(preparer.inputs[0]) else "nchw"
