"""Decides which steps a row's model does itself, and adds them to it."""

from collections.abc import Sequence
from pathlib import Path

from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import Model, Quantized
from npucore.contracts.errors import InputError, unknown_name
from npucore.contracts.plan import Plan
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import TargetRules
from npucore.contracts.tensors import TensorSpec
from npucore.vision.fusing import fusion_of, obstacle
from npucore.vision.images import image_shape
from npucore.vision.pipeline import Pipeline, kind_of


def resolve_fuse(
    job: ResolvedRow, pipeline: Pipeline, inputs: Sequence[TensorSpec]
) -> tuple[str, ...]:
    """The labels of the steps to fuse. One that was asked for and cannot be is an error."""

    def refusal(labels: Sequence[str]) -> str | None:
        if not labels:
            return None
        if job.precompiled or job.cuts or job.allow_cpu_fallback:
            return f"{labels[0]} cannot be fused into a precompiled or split model."
        fused = pipeline.fusing(labels)
        return obstacle(fused, inputs) or job.plugins.backend.cannot_fuse(
            job.row, fusion_of(fused, inputs)
        )

    before, after = list(pipeline.preprocess), list(pipeline.postprocess)
    groups = {"preprocess": before, "postprocess": after}
    groups |= {
        kind_of(step): [s for s in before + after if kind_of(s) == kind_of(step)]
        for step in before + after
    }
    chosen: list[str] = []
    for name in map(str.lower, job.fuse):
        if name == "auto":
            for spans in (
                [before[at:] for at in range(len(before))],
                [after[:at] for at in range(len(after), 0, -1)],
            ):
                chosen += next((labels for labels in spans if not refusal(labels)), [])
        elif name in groups:
            chosen += groups[name]
        else:
            raise InputError(f"fuse: {unknown_name('step', name, ['auto', *groups])}")
    labels = tuple(label for label in before + after if label in chosen)
    if problem := refusal(labels):
        raise InputError(f'row "{job.name}": fuse: {problem}')
    return labels


def fuse_into(
    quantized: Quantized, pipeline: Pipeline, rules: TargetRules, folder: Path
) -> Quantized:
    """Add the fused steps as float nodes. The network between them keeps its plan."""
    if not pipeline.fused:
        return quantized
    from npucore.graph.editing import Editor
    from npucore.graph.files import load_model, save_model
    from npucore.quant.encodings import write_encodings
    from npucore.quant.float16 import simulate_float16
    from npucore.quant.operands import computes_on_floats
    from npucore.vision import onnx_steps

    fusion = fusion_of(pipeline, quantized.source.inputs)
    ahead = {step.name: pipeline.preprocess[step.name] for step in fusion.before}
    behind = {step.name: pipeline.postprocess[step.name] for step in fusion.after}
    is_half = rules.float32_runs_as_float16 or rules.integer_layers is not None
    precision: Precision = Precision.FP16 if is_half else Precision.FP32
    (folder := folder / "fused").mkdir()
    added: dict[str, Precision] = {}

    def extended(model: Model, name: str) -> Model:
        graph = load_model(model)
        if fusion.frame is not None:
            onnx_steps.prepend(graph, ahead, fusion.frame, fusion.network_input)
        size = image_shape(fusion.network_input)[:2] if "decode_boxes" in behind else (1, 1)
        graph = onnx_steps.append(graph, behind, size)
        new = {
            str(n.name): precision
            for n in graph.graph
            if n.name not in model.nodes and computes_on_floats(n)
        }
        if name == "float.onnx":
            added.update(new)
            if quantized.encodings is not None:
                write_encodings(graph.graph, plan_with(added), quantized.encodings)
        if name == "simulation.onnx":
            simulate_float16(Editor(graph), quantized.plan.model_copy(update={"precisions": new}))
        return save_model(graph, folder / name)

    def plan_with(more: dict[str, Precision]) -> Plan:
        return quantized.plan.model_copy(update={"precisions": quantized.plan.precisions | more})

    source, model = (
        extended(quantized.source, "float.onnx"),
        extended(quantized.model, "model.onnx"),
    )
    simulation = quantized.simulation and model
    if quantized.simulation is not None and rules.float32_runs_as_float16:
        simulation = extended(quantized.simulation, "simulation.onnx")
    changes = {"source": source, "model": model, "simulation": simulation, "fusion": fusion}
    return quantized.model_copy(update=changes | {"plan": plan_with(added)})
