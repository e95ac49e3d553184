"""Write the models that a plan describes."""

from pathlib import Path

import onnx_ir as ir

from npucore.contracts.artifacts import Quantized
from npucore.contracts.plan import Plan
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import TargetRules
from npucore.graph.files import load_model
from npucore.graph.opsets import at_opset
from npucore.graph.storing import store_model
from npucore.quant.decisions import Decisions
from npucore.quant.writers.aimet import write_encodings
from npucore.quant.writers.float16 import simulate_float16, write_float16
from npucore.quant.writers.qdq import required_opset, write_qdq


def apply_decisions(decisions: Decisions, rules: TargetRules, folder: Path | None) -> Quantized:
    """Return the quantized model and its simulation. Given a folder, write the encodings too."""
    source, plan = decisions.source, decisions.plan
    graph = load_model(source)
    encodings = folder / "encodings.json" if folder and plan.activations else None
    if encodings:
        write_encodings(graph.graph, plan, encodings)
    editor = at_opset(graph, required_opset(plan))
    write_qdq(editor, plan)
    has_float16 = Precision.FP16 in plan.precisions.values()
    if has_float16 and not rules.float32_runs_as_float16:
        write_float16(editor, plan)
    deployed = simulation = store_model(editor.model)
    origins = _origins(editor.graph, plan)
    if has_float16 and rules.float32_runs_as_float16:
        simulate_float16(editor, plan)
        simulation = store_model(editor.model)
    return Quantized(
        source=source,
        model=deployed,
        simulation=simulation,
        plan=plan,
        origins={name: origin for name, origin in origins.items() if name not in source.nodes},
        warnings=decisions.warnings,
        unrounded=decisions.unrounded,
        unmatched=decisions.unmatched,
        encodings=encodings,
    )


def _origins(graph: ir.Graph, plan: Plan) -> dict[str, str]:
    """Return for each node the planned node whose result it carries, or else one that reads it."""
    origins = {name: name for name in plan.precisions}
    for node in graph:
        source = node.inputs[0].producer() if node.inputs and node.inputs[0] else None
        if source is not None and source.name in origins:
            origins.setdefault(str(node.name), origins[source.name])
    for node in reversed(graph):
        for reader in node.successors():
            if reader.name in origins:
                origins.setdefault(str(node.name), origins[reader.name])
    return origins
