"""Add a row's fused pipeline steps to its quantized model, as float nodes."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from npucore.building.converted import ModelPart
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Model, Quantized
from npucore.contracts.precision import Precision
from npucore.contracts.records import updated
from npucore.contracts.tensors import TensorSpec
from npucore.data.sequences import StepLayout
from npucore.domains.vision.fusing import fusion_of
from npucore.domains.vision.images import image_shape
from npucore.domains.vision.pipeline import Pipeline

if TYPE_CHECKING:
    import onnx_ir as ir


class FusionPlan:
    """Gives the fused steps to a variant's first and last part.

    If that part is the CPU's, or has only some of the model's inputs or outputs, they become a
    part of their own for the CPU.
    """

    def __init__(self, whole: Model, parts: Sequence[ModelPart], pipeline: Pipeline) -> None:
        self._whole = whole
        self._layout = StepLayout(whole.inputs, whole.state)
        self._pipeline = pipeline
        self.ahead = {n: step for n, step in pipeline.preprocess.items() if n in pipeline.fused}
        self.behind = {n: step for n, step in pipeline.postprocess.items() if n in pipeline.fused}
        self.frame = fusion_of(pipeline, whole.inputs).frame
        self.inputs = (self.frame or whole.inputs[0], *whole.inputs[1:])
        """The model's inputs, of which the first is a frame if steps are fused ahead of it."""
        first, last = parts[0], parts[-1]
        readers = [part for part in parts if whole.inputs[0] in part.model.inputs]
        self._entry = 0 if readers == [first] and not first.on_cpu else None
        # Only a whole model knows which of its outputs are state.
        gives_all = last.model.outputs == whole.outputs and last.model.state == whole.state
        self._exit = len(parts) - 1 if gives_all and not last.on_cpu else None

    def of_part(self, position: int) -> Pipeline:
        """Return the pipeline with only those steps fused that this part takes."""
        ahead = [*self.ahead] if position == self._entry else []
        return self._pipeline.fusing([*ahead, *(self.behind if position == self._exit else ())])

    def ahead_on_cpu(self) -> list[Model]:
        """Return the preprocess steps as a part for the CPU, unless the first part takes them."""
        if self.frame is None or self._entry is not None:
            return []
        from npucore.domains.vision.onnx_steps import preprocess_model
        from npucore.graph.storing import store_model

        steps = preprocess_model(self.ahead, self.frame, self._whole.inputs[0])
        return [store_model(steps)]

    def behind_on_cpu(self) -> list[Model]:
        """Return the same for the postprocess steps."""
        if not self.behind or self._exit is not None:
            return []
        from npucore.domains.vision.onnx_steps import postprocess_model
        from npucore.graph.storing import store_model

        size = _box_space(self._pipeline, self._whole.inputs[0])
        steps = postprocess_model(self.behind, self._layout.shown_specs(self._whole.outputs), size)
        return [store_model(steps)]


def fuse_into(
    quantized: Quantized,
    pipeline: Pipeline,
    network_inputs: Sequence[TensorSpec],
    row: ResolvedRow,
    scratch: Path,
) -> Quantized:
    """Return a part with its fused steps around it. The graph between them keeps its plan."""
    if not pipeline.fused:
        return quantized
    from npucore.graph.editing import Editor
    from npucore.graph.storing import store_model
    from npucore.quant.operands import computes_on_floats
    from npucore.quant.writers.aimet import write_encodings
    from npucore.quant.writers.float16 import simulate_float16

    rules = row.rules
    precision = rules.other_nodes if rules.integer_layers else Precision.FP32
    precision = Precision.FP16 if rules.float32_runs_as_float16 else precision

    def extend(network: Model) -> "ir.Model":
        extended = with_fused_steps(network, pipeline, network_inputs)
        row.legalise(extended)
        return extended

    def added_precisions(extended: "ir.Model", original: Model) -> dict[str, Precision]:
        added = (node for node in extended.graph if node.name not in original.nodes)
        return {str(node.name): precision for node in added if computes_on_floats(node)}

    extended = extend(quantized.source)
    precisions = quantized.plan.precisions | added_precisions(extended, quantized.source)
    plan = updated(quantized.plan, precisions=precisions)
    encodings = quantized.encodings and Path(tempfile.mkdtemp(dir=scratch), "encodings.json")
    if encodings is not None:
        write_encodings(extended.graph, plan, encodings)
    source = store_model(extended)
    model = store_model(extend(quantized.model))
    simulation = None if quantized.simulation is None else model
    if quantized.simulation is not None and rules.float32_runs_as_float16:
        extended = extend(quantized.simulation)
        added = added_precisions(extended, quantized.simulation)
        simulate_float16(Editor(extended), updated(plan, precisions=added))
        simulation = store_model(extended)
    fusion = fusion_of(pipeline, network_inputs)
    models = {"source": source, "model": model, "simulation": simulation}
    return updated(quantized, **models, fusion=fusion, plan=plan, encodings=encodings)


def with_fused_steps(
    network: Model, pipeline: Pipeline, network_inputs: Sequence[TensorSpec]
) -> "ir.Model":
    """Return the network's graph with the pipeline's fused steps ahead of it and behind it."""
    from npucore.domains.vision import onnx_steps
    from npucore.graph.files import load_model

    fusion = fusion_of(pipeline, network_inputs)
    model = load_model(network)
    if fusion.frame is not None:
        preprocess = {step.name: pipeline.preprocess[step.name] for step in fusion.before}
        onnx_steps.prepend(model, preprocess, fusion.frame, fusion.network_input)
    postprocess = {step.name: pipeline.postprocess[step.name] for step in fusion.after}
    return onnx_steps.append(model, postprocess, _box_space(pipeline, fusion.network_input))


def _box_space(pipeline: Pipeline, network_input: TensorSpec) -> tuple[int, int]:
    """Return the height and the width in which a fused step decodes boxes."""
    return image_shape(network_input)[:2] if {"decode_boxes", "yolo"} & pipeline.fused else (1, 1)
