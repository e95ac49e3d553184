"""Decide which pipeline steps can become part of a model, whatever its target."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from npucore.contracts.errors import InputError
from npucore.contracts.operators import Fusion, Operator, Preprocess, Step
from npucore.contracts.tensors import Sample, TensorSpec
from npucore.domains.vision import preprocess
from npucore.domains.vision.boxes import DETECTION_NAMES
from npucore.domains.vision.images import image_shape
from npucore.domains.vision.pipeline import Pipeline, is_built_in, kind_of
from npucore.domains.vision.yolo import Yolo

_RESULTS = {
    "softmax": ("probabilities",),
    "top_k": ("scores", "classes"),
    "decode_boxes": ("boxes", "scores"),
    "nms": DETECTION_NAMES,
}


def has_onnx_form(label: str, step: Operator) -> bool:
    """Return True if the step can be written as ONNX nodes."""
    return is_built_in(label, step) and (
        isinstance(step, Preprocess | Yolo) or kind_of(label) in _RESULTS
    )


def obstacle(pipeline: Pipeline, inputs: Sequence[TensorSpec]) -> str | None:
    """Return the reason why the steps in `pipeline.fused` cannot be fused, or None."""
    fused = pipeline.fused
    for chain in (list(reversed(list(pipeline.preprocess))), list(pipeline.postprocess)):
        for nearer, further in pairwise(chain):
            if further in fused and nearer not in fused:
                return f"{further} cannot be fused while {nearer} runs on the host. Fuse both."
    steps: dict[str, Operator] = {**pipeline.preprocess, **pipeline.postprocess}
    for label in filter(fused.__contains__, steps):
        step = steps[label]
        if not has_onnx_form(label, step):
            return f"{label} runs only on the host."
        if isinstance(step, preprocess.Resampling) and step.matches == "pillow":
            return f"{label} cannot be fused while it matches Pillow. Set its matches: opencv."
        if isinstance(step, preprocess.CenterCrop) and step.rounding != "down":
            return f"{label} cannot be fused while it rounds to even. Use crop, with top and left."
    return _entry_obstacle(pipeline, inputs) if fused & pipeline.preprocess.keys() else None


def _entry_obstacle(pipeline: Pipeline, inputs: Sequence[TensorSpec]) -> str | None:
    first = len(pipeline.preprocess) - len(pipeline.fused & pipeline.preprocess.keys())
    label, step = list(pipeline.preprocess.items())[first]
    if len(inputs) != 1:
        return (
            f"{label} cannot be fused into a model with several inputs, unless the image is first "
            "and the rest are state."
        )
    on_host = list(pipeline.preprocess.values())[:first]
    if any(isinstance(earlier, preprocess.Normalize) for earlier in on_host):
        return f"{label} cannot be fused behind normalize on the host, as the input is uint8."
    if isinstance(step, preprocess.Nv12) and pipeline.tiling:
        return f"{label} cannot be fused, because tiles are cut from the converted frame."
    states_size = isinstance(step, preprocess.Nv12 | preprocess.FrameSize)
    if not states_size and pipeline.sizes()[first] is None:
        return f"{label} cannot be fused, as images differ in size there. Put frame_size first."
    return None


def fusion_of(pipeline: Pipeline, inputs: Sequence[TensorSpec]) -> Fusion:
    """Return the record of the fused steps, with the uint8 input that they give the model."""

    def fused_steps(chain: Mapping[str, Operator]) -> tuple[Step, ...]:
        labels = [label for label in chain if label in pipeline.fused]
        return tuple(Step(name=label, settings=chain[label].model_dump()) for label in labels)

    ahead, behind = fused_steps(pipeline.preprocess), fused_steps(pipeline.postprocess)
    frame = None
    if ahead:
        first = len(pipeline.preprocess) - len(ahead)
        height, width = pipeline.sizes()[first] or pipeline.sizes()[first + 1] or (0, 0)
        try:
            shape = (1, height, width, image_shape(inputs[0])[2])
        except ValueError as error:
            raise InputError(f"fuse: {error}") from None
        if pipeline.raw_frames and first == 0:
            shape = (1, height * 3 // 2, width, 1)
        name = "frame" if inputs[0].name == "pixels" else "pixels"
        frame = TensorSpec(name=name, dtype="uint8", shape=shape)
    return Fusion(before=ahead, after=behind, frame=frame, network_input=inputs[0])


def names_of_results(label: str, step: Operator) -> tuple[str, ...]:
    """Return the output names of a postprocess step that has a form in ONNX."""
    return step.result_names if isinstance(step, Yolo) else _RESULTS[kind_of(label)]


def result_names(pipeline: Pipeline) -> tuple[str, ...]:
    """Return the output names of the last fused postprocess step, if there is one."""
    fused = [label for label in pipeline.postprocess if label in pipeline.fused]
    return names_of_results(fused[-1], pipeline.postprocess[fused[-1]]) if fused else ()


def with_result_names(outputs: Sample, pipeline: Pipeline) -> Sample:
    """Return a model's outputs under a fused step's names, which a clash may have changed."""
    names = result_names(pipeline)
    return dict(zip(names, outputs.values(), strict=True)) if names else outputs
