"""This module adds a row's fused pipeline steps to its quantized model, as float nodes."""

from pathlib import Path
from typing import TYPE_CHECKING

from npucore.contracts.artifacts import Model, Quantized
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import TargetRules
from npucore.contracts.records import updated
from npucore.vision.fusing import fusion_of
from npucore.vision.images import image_shape
from npucore.vision.pipeline import Pipeline

if TYPE_CHECKING:
    import onnx_ir as ir


def fuse_into(
    quantized: Quantized, pipeline: Pipeline, rules: TargetRules, scratch: Path
) -> Quantized:
    """Return the model with the fused steps around it. The network between them keeps its plan."""
    if not pipeline.fused:
        return quantized
    from npucore.graph.editing import Editor
    from npucore.graph.files import save_model
    from npucore.graph.legalise import legalise
    from npucore.quant.aimet_writer import write_encodings
    from npucore.quant.float16 import simulate_float16
    from npucore.quant.operands import computes_on_floats

    is_half = rules.float32_runs_as_float16 or rules.integer_layers is not None
    precision = Precision.FP16 if is_half else Precision.FP32

    def extend(network: Model) -> "ir.Model":
        extended = with_fused_steps(network, pipeline)
        legalise(extended, rules)
        return extended

    def added_precisions(extended: "ir.Model", original: Model) -> dict[str, Precision]:
        added = (node for node in extended.graph if node.name not in original.nodes)
        return {str(node.name): precision for node in added if computes_on_floats(node)}

    folder = scratch / "fused"
    folder.mkdir()
    extended = extend(quantized.source)
    precisions = quantized.plan.precisions | added_precisions(extended, quantized.source)
    plan = updated(quantized.plan, precisions=precisions)
    if quantized.encodings is not None:
        write_encodings(extended.graph, plan, quantized.encodings)
    source = save_model(extended, folder / "float.onnx")
    model = save_model(extend(quantized.model), folder / "model.onnx")
    simulation = None if quantized.simulation is None else model
    if quantized.simulation is not None and rules.float32_runs_as_float16:
        extended = extend(quantized.simulation)
        added = added_precisions(extended, quantized.simulation)
        simulate_float16(Editor(extended), updated(plan, precisions=added))
        simulation = save_model(extended, folder / "simulation.onnx")
    fusion = fusion_of(pipeline, quantized.source.inputs)
    return updated(
        quantized, source=source, model=model, simulation=simulation, fusion=fusion, plan=plan
    )


def with_fused_steps(network: Model, pipeline: Pipeline) -> "ir.Model":
    """Return the network's graph with the pipeline's fused steps ahead of it and behind it."""
    from npucore.graph.files import load_model
    from npucore.vision import onnx_steps

    fusion = fusion_of(pipeline, network.inputs)
    model = load_model(network)
    if fusion.frame is not None:
        preprocess = {step.name: pipeline.preprocess[step.name] for step in fusion.before}
        onnx_steps.prepend(model, preprocess, fusion.frame, fusion.network_input)
    postprocess = {step.name: pipeline.postprocess[step.name] for step in fusion.after}
    size = image_shape(fusion.network_input)[:2] if "decode_boxes" in postprocess else (1, 1)
    return onnx_steps.append(model, postprocess, size)
