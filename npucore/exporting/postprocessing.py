"""Decide which postprocess steps go along to an app, and write their graphs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from npucore.contracts.errors import InputError
from npucore.contracts.operators import Geometry, Postprocess
from npucore.contracts.tensors import TensorSpec
from npucore.domains.vision.fusing import has_onnx_form, names_of_results
from npucore.domains.vision.onnx_steps import boxes_to_image_model, postprocess_model
from npucore.domains.vision.pipeline import Pipeline
from npucore.domains.vision.postprocess import Nms
from npucore.exporting.preprocessing import NO_ONNX_FORM, Preprocessing
from npucore.graph.files import describe


@dataclass(frozen=True)
class StepGraph:
    """A model for the CPU, with the names of the results that it computes."""

    stem: str
    model: ir.Model
    results: Sequence[str]


@dataclass(frozen=True)
class Postprocessing:
    """Postprocessing describes the way from the bundle's outputs to an application's results."""

    graphs: Sequence[StepGraph]
    results: Sequence[TensorSpec]
    left: Mapping[str, str]


def plan_postprocessing(
    pipeline: Pipeline, outputs: Sequence[TensorSpec], ahead: Preprocessing
) -> Postprocessing:
    """Return the longest run of steps behind the network that can do without the host."""
    on_host = {name: s for name, s in pipeline.postprocess.items() if name not in pipeline.fused}
    going: dict[str, Postprocess] = {}
    left: dict[str, str] = {}
    model = None
    for label, step in on_host.items():
        if left:
            left[label] = f"It follows {next(iter(left))}."
        elif not has_onnx_form(label, step):
            left[label] = NO_ONNX_FORM
        else:
            try:
                model = postprocess_model(going | {label: step}, outputs, ahead.geometry.size)
                going[label] = step
            except InputError as error:
                left[label] = f"Its graph cannot be written: {error.__cause__ or error}"
    graphs, results = [], list(outputs)
    if model is not None:
        names = names_of_results(*list(going.items())[-1])
        graphs.append(StepGraph("postprocess", model, names))
        results = [
            describe(value).model_copy(update={"name": name})
            for value, name in zip(model.graph.outputs, names, strict=True)
        ]
    done = [step for label, step in pipeline.postprocess.items() if label not in left]
    if done and isinstance(done[-1], Nms):
        graphs += _boxes_to_frame(results, done[-1], ahead, is_tile=bool(pipeline.tiling))
    return Postprocessing(graphs, results, left)


def _boxes_to_frame(
    results: Sequence[TensorSpec], nms: Nms, ahead: Preprocessing, *, is_tile: bool
) -> list[StepGraph]:
    """Return the graphs that map boxes and keypoints to the application's frame, if need be."""
    clips = {"boxes": nms.clips and not is_tile, "keypoints": False}
    is_moved = ahead.scaling is not None or ahead.geometry != Geometry(ahead.geometry.size)
    if not (is_moved or clips["boxes"]):
        return []
    frame = ahead.scaling.placement if ahead.scaling else ahead.frame_size
    placed = (spec for spec in results if spec.name in clips)
    models = {s.name: boxes_to_image_model(s, ahead.geometry, frame, clips[s.name]) for s in placed}
    return [StepGraph(f"{name}-to-frame", model, [name]) for name, model in models.items()]
