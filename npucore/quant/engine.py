"""The core's Quantizer: one engine for every backend, which is what makes rows comparable."""

from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir

from npucore.contracts.artifacts import Model, Quantized
from npucore.contracts.errors import counted
from npucore.contracts.plan import Imported, LayerMoments, Plan, RangeMethod, TensorStatistics
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import INTEGER_BITS, Recipe, TargetRules
from npucore.contracts.stages import Calibration
from npucore.graph.editing import Editor
from npucore.graph.files import load_model, save_model
from npucore.graph.opsets import at_opset
from npucore.quant.adoption import Adoption, adopt_encodings
from npucore.quant.algorithms import NEEDS
from npucore.quant.algorithms.equalization import equalize
from npucore.quant.algorithms.rotation import rotate_outliers
from npucore.quant.encodings import write_encodings
from npucore.quant.float16 import simulate_float16, write_float16
from npucore.quant.joins import widen_joins
from npucore.quant.masks import shrink_masks
from npucore.quant.methods import METHODS
from npucore.quant.operands import is_float
from npucore.quant.planner import make_plan, separate_shared_constants
from npucore.quant.precisions import assign_precisions
from npucore.quant.qdq import required_opset, write_qdq
from npucore.quant.ranges import Ranges, choose_ranges
from npucore.quant.refinement import add_missing_biases, refine_layers
from npucore.quant.subject import Subject


class Engine:
    def __init__(
        self, recipe: Recipe, rules: TargetRules, method: RangeMethod | None = None
    ) -> None:
        self._method = method or METHODS.get(recipe.method, RangeMethod())
        self._recipe = recipe
        self._rules = rules

    def quantize(
        self,
        model: Model,
        calibration: Calibration | None,
        folder: Path,
        *,
        keep_unrounded: bool = False,
    ) -> Quantized:
        recipe = self._recipe
        if recipe.quantizer == "vendor":
            plan = Plan(precisions=dict.fromkeys(model.nodes, recipe.precision))
            return Quantized(source=model, model=model, simulation=None, plan=plan)
        statistics: Mapping[str, TensorStatistics] = {}
        moments: Mapping[str, LayerMoments] = {}
        notes: list[str] = []
        # A float16 row needs no ranges to be built, but they tell what would overflow.
        is_float32 = (
            recipe.precisions == {Precision.FP32} and not self._rules.float32_runs_as_float16
        )
        if calibration is not None and not is_float32 and not _is_settled(model):
            # Imported encodings were made for the weights as they are.
            if recipe.has_integers and recipe.algorithms and model.imported is None:
                model, recipe, notes = self._rotated(model, calibration, folder)
                if any("moments" in NEEDS[name] for name in recipe.algorithms):
                    moments = calibration.moments(model)
            statistics = calibration.statistics(model)
        graph = load_model(model)
        subject, plan, warnings = self._plan(graph, recipe, model.imported, statistics, moments)
        unrounded = save_model(graph, folder / "unrounded.onnx") if keep_unrounded else None
        refine_layers(subject, plan)
        encodings = folder / "encodings.json" if plan.activations else None
        if encodings:
            write_encodings(graph.graph, plan, encodings)
        quantized = self._write(graph, plan, [*notes, *warnings], folder)
        return quantized.model_copy(update={"encodings": encodings, "unrounded": unrounded})

    def _rotated(
        self, model: Model, calibration: Calibration, folder: Path
    ) -> tuple[Model, Recipe, list[str]]:
        """No statistics survive a rotation, so its result is a model with passes of its own."""
        recipe, statistics = self._recipe, calibration.statistics(model)
        is_narrow = (
            INTEGER_BITS.get(recipe.precision, (0, 0))[1] == 8 and not self._rules.integer_layers
        )
        is_wanted = "rotation" in recipe.algorithms and "LayerNormalization" in model.nodes.values()
        if not (is_narrow and is_wanted):
            return model, recipe, []
        added = rotate_outliers(editor := Editor(load_model(model)), statistics)
        if added is None:
            return model, recipe, []
        inherited = {
            new: recipe.overrides[old] for new, old in added.items() if old in recipe.overrides
        }
        rotated = save_model(editor.model, folder / "rotated.onnx")
        layers = sum(rotated.nodes[name] == "Gemm" for name in added)
        note = f"Outliers were rotated into the weights, which added {counted(layers, 'layer')}."
        return (
            rotated,
            recipe.model_copy(update={"overrides": recipe.overrides | inherited}),
            [note],
        )

    def sketch(self, model: Model, folder: Path) -> Quantized:
        """The model in its final types but with placeholder ranges, to ask a target about."""
        graph = load_model(model)
        values = (*graph.graph.inputs, *(value for node in graph.graph for value in node.outputs))
        # One range for all, so that what will fuse or share an encoding later does so here.
        names = [] if _is_settled(model) else [str(v.name) for v in filter(is_float, values)]
        _, plan, warnings = self._plan(
            graph, self._recipe, model.imported, {}, {}, dict.fromkeys(names, (0.0, 1.0))
        )
        return self._write(graph, plan, warnings, folder)

    def _plan(
        self,
        graph: ir.Model,
        recipe: Recipe,
        imported: Imported | None,
        statistics: Mapping[str, TensorStatistics],
        moments: Mapping[str, LayerMoments],
        placeholders: Ranges | None = None,
    ) -> tuple[Subject, Plan, list[str]]:
        """Rewrites `graph`, in float, into the model that the plan speaks of."""
        editor, rules = Editor(graph), self._rules
        warnings = shrink_masks(editor, statistics, recipe, rules)
        extremes = placeholders or choose_ranges(graph.graph, statistics, RangeMethod(), 16)
        adoption = Adoption(recipe, extremes)
        if imported is not None and recipe.has_integers:
            adoption = adopt_encodings(editor, imported, recipe, rules, extremes)
        recipe = adoption.recipe
        precisions, remarks = assign_precisions(graph.graph, recipe, rules, adoption.ranges)
        subject = Subject(editor, recipe, rules, precisions, dict(statistics), moments)
        warnings += widen_joins(subject, extremes) if imported is None else []
        separate_shared_constants(editor, precisions)
        if moments and "cle" in recipe.algorithms:
            warnings += equalize(subject)
        add_missing_biases(subject)
        adopted = {n: span for n, span in adoption.ranges.items() if span != extremes.get(n)}
        ranges = {
            bits: placeholders or choose_ranges(graph.graph, subject.statistics, self._method, bits)
            for bits in ((8, 16) if recipe.has_integers else ())
        }
        ranges = {bits: {**own, **adopted} for bits, own in ranges.items()}
        plan = make_plan(
            graph.graph, precisions, ranges, recipe, rules, adoption.given, self._method
        )
        return subject, plan, [*warnings, *adoption.warnings, *remarks]

    def _write(self, graph: ir.Model, plan: Plan, warnings: list[str], folder: Path) -> Quantized:
        source = save_model(graph, folder / "float.onnx")

        editor = at_opset(graph, required_opset(plan))
        write_qdq(editor, plan)
        has_float16 = Precision.FP16 in plan.precisions.values()
        if has_float16 and not self._rules.float32_runs_as_float16:
            write_float16(editor, plan)
        deployed = simulation = save_model(editor.model, folder / "model.onnx")
        origins = _origins(editor.graph, plan)
        if has_float16 and self._rules.float32_runs_as_float16:
            simulate_float16(editor, plan)
            simulation = save_model(editor.model, folder / "simulation.onnx")
        return Quantized(
            source=source,
            model=deployed,
            simulation=simulation,
            plan=plan,
            origins={name: origin for name, origin in origins.items() if name not in source.nodes},
            warnings=tuple(warnings),
        )


def _is_settled(model: Model) -> bool:
    return model.imported is not None and model.imported.is_complete


def _origins(graph: ir.Graph, plan: Plan) -> dict[str, str]:
    """For each node, the planned node whose result it carries, or else the one that reads it."""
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
