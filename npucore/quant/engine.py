"""This module is npucore's quantizer. Every backend shares it, which makes rows comparable."""

from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir

from npucore.contracts.artifacts import Model, Quantized
from npucore.contracts.errors import counted
from npucore.contracts.plan import Imported, LayerMoments, Plan, RangeMethod, TensorStatistics
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import Recipe, TargetRules
from npucore.contracts.stages import Calibration
from npucore.graph.editing import Editor
from npucore.graph.files import load_model, save_model
from npucore.graph.opsets import at_opset
from npucore.quant.aimet_writer import write_encodings
from npucore.quant.algorithms import NEED_MOMENTS
from npucore.quant.algorithms.equalization import equalize
from npucore.quant.algorithms.rotation import rotate_outliers
from npucore.quant.float16 import simulate_float16, write_float16
from npucore.quant.imported import PlanInputs, apply_imported
from npucore.quant.masks import shrink_masks
from npucore.quant.methods import METHODS
from npucore.quant.operands import is_float
from npucore.quant.planner import make_plan, separate_shared_constants
from npucore.quant.precisions import assign_precisions
from npucore.quant.qdq import required_opset, write_qdq
from npucore.quant.ranges import Ranges, choose_ranges
from npucore.quant.refinement import add_missing_biases, refine_layers
from npucore.quant.state import ModelState
from npucore.quant.widening.widen import widen_fragile_nodes


class Engine:
    """The engine quantizes a model by a recipe, within a target's rules."""

    def __init__(
        self, recipe: Recipe, rules: TargetRules, method: RangeMethod | None = None
    ) -> None:
        self._method = method or METHODS.get(recipe.method, RangeMethod())
        self._recipe = recipe
        self._rules = rules
        asks_for_float32 = recipe.precisions == {Precision.FP32}
        self._is_float32 = asks_for_float32 and not rules.float32_runs_as_float16

    def quantize(
        self, model: Model, calibration: Calibration | None, folder: Path, unrounded: bool = False
    ) -> Quantized:
        """Return the quantized model. With `unrounded`, also keep the weights before rounding."""
        recipe = self._recipe
        if recipe.quantizer == "vendor":
            plan = Plan(precisions=dict.fromkeys(model.nodes, recipe.precision))
            return Quantized(source=model, model=model, simulation=None, plan=plan)
        statistics: Mapping[str, TensorStatistics] = {}
        moments: Mapping[str, LayerMoments] = {}
        notes: list[str] = []
        # A float16 row needs no ranges to be built, but they tell what would overflow.
        if calibration is not None and not self._is_float32 and not _is_settled(model):
            # Imported encodings were made for the weights as they are.
            if recipe.has_integers and recipe.algorithms and model.imported is None:
                model, recipe, notes = self._rotated(model, calibration, folder)
                if NEED_MOMENTS.intersection(recipe.algorithms):
                    moments = calibration.moments(model)
            statistics = calibration.statistics(model)
        graph = load_model(model)
        state, plan, warnings = self._plan(graph, recipe, model.imported, statistics, moments)
        before = save_model(graph, folder / "unrounded.onnx") if unrounded else None
        refine_layers(state, plan)
        encodings = folder / "encodings.json" if plan.activations else None
        if encodings:
            write_encodings(graph.graph, plan, encodings)
        quantized = self._write(graph, plan, [*notes, *warnings], folder)
        return quantized.model_copy(update={"encodings": encodings, "unrounded": before})

    def _rotated(
        self, model: Model, calibration: Calibration, folder: Path
    ) -> tuple[Model, Recipe, list[str]]:
        """Apply outlier rotation, which changes tensors and so must come before the statistics."""
        recipe = self._recipe
        is_narrow = recipe.precision.activation_bits == 8 and not self._rules.integer_layers
        is_wanted = "rotation" in recipe.algorithms and "LayerNormalization" in model.nodes.values()
        if not (is_narrow and is_wanted):
            return model, recipe, []
        editor = Editor(load_model(model))
        added = rotate_outliers(editor, calibration.samples(), folder)
        if added is None:
            return model, recipe, []
        given = recipe.overrides
        inherited = {new: given[old] for new, old in added.items() if old in given}
        rotated = save_model(editor.model, folder / "rotated.onnx")
        layers = sum(rotated.nodes[name] == "Gemm" for name in added)
        note = f"Outliers were rotated into the weights, which added {counted(layers, 'layer')}."
        return rotated, recipe.model_copy(update={"overrides": given | inherited}), [note]

    def sketch(self, model: Model, folder: Path) -> Quantized:
        """Return the model in its final types, with placeholder ranges, to ask a target about."""
        graph = load_model(model)
        values = (*graph.graph.inputs, *(value for node in graph.graph for value in node.outputs))
        # One range for all, so that what will fuse or share an encoding later does so here.
        names = [] if _is_settled(model) else [str(v.name) for v in filter(is_float, values)]
        placeholders = dict.fromkeys(names, (0.0, 1.0))
        _, plan, warnings = self._plan(graph, self._recipe, model.imported, {}, {}, placeholders)
        return self._write(graph, plan, warnings, folder)

    def _plan(
        self,
        graph: ir.Model,
        recipe: Recipe,
        imported: Imported | None,
        statistics: Mapping[str, TensorStatistics],
        moments: Mapping[str, LayerMoments],
        placeholders: Ranges | None = None,
    ) -> tuple[ModelState, Plan, list[str]]:
        """Rewrite `graph` in float, and return its state, its plan and any warnings."""
        editor, rules = Editor(graph), self._rules
        warnings = [] if self._is_float32 else shrink_masks(editor, statistics, recipe, rules)
        extremes = placeholders or choose_ranges(graph.graph, statistics, RangeMethod(), 16)
        inputs = PlanInputs(recipe, extremes)
        if imported is not None and recipe.has_integers:
            inputs = apply_imported(editor, imported, recipe, rules, extremes)
        recipe = inputs.recipe
        precisions, remarks = assign_precisions(graph.graph, recipe, rules, inputs.ranges)
        # A mask is whole too, but its range has been cut to the part that matters.
        whole = frozenset(
            name
            for name, seen in statistics.items()
            if seen.is_whole and extremes.get(name) == (seen.low, seen.high)
        )
        state = ModelState(editor, recipe, rules, precisions, dict(statistics), moments, whole)
        if imported is None:
            warnings += widen_fragile_nodes(state, extremes)
        separate_shared_constants(state)
        if moments and "cle" in recipe.algorithms:
            warnings += equalize(state)
        add_missing_biases(state)
        given = {name: span for name, span in inputs.ranges.items() if span != extremes.get(name)}
        ranges = {}
        for bits in (8, 16) if recipe.has_integers else ():
            own = placeholders or choose_ranges(graph.graph, state.statistics, self._method, bits)
            # Clipping would make a whole number another one.
            ranges[bits] = {
                **own,
                **{name: extremes[name] for name in whole & extremes.keys()},
                **given,
            }
        plan = make_plan(state, ranges, inputs.given, self._method)
        return state, plan, [*warnings, *inputs.warnings, *remarks]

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
