"""Decide a model's precisions, encodings and rounded weights. This is the quantizer's real work."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from npucore.contracts.artifacts import Model
from npucore.contracts.faults import GraphFacts
from npucore.contracts.plan import LayerMoments, Plan, RangeMethod, TensorStatistics
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import Recipe, TargetRules
from npucore.contracts.stages import Calibration, ProbingCalibration
from npucore.contracts.tensors import Sample
from npucore.graph.editing import Editor
from npucore.graph.files import load_model
from npucore.graph.storing import store_model
from npucore.graph.weights import make_room_for
from npucore.quant.algorithms import NEED_MOMENTS
from npucore.quant.algorithms.equalization import equalize
from npucore.quant.algorithms.mean_matching import float_means, match_means, samples_to_match
from npucore.quant.algorithms.output_fit import needs_sensitivities, with_typical_values
from npucore.quant.blocks.layers import assign_blocks, spare_sensitive_layers, split_gemms
from npucore.quant.blocks.storing import store_blocks
from npucore.quant.context import QuantizerContext
from npucore.quant.decisions import Decisions
from npucore.quant.operands import is_float
from npucore.quant.planning.imported import PlanInputs, apply_imported
from npucore.quant.planning.masks import shrink_masks
from npucore.quant.planning.planner import separate_shared_constants
from npucore.quant.planning.precisions import assign_precisions
from npucore.quant.planning.sharing import SharedDecisions
from npucore.quant.planning.state_ties import level_state_precisions, plan_with_shared_state
from npucore.quant.prepared import Prepared
from npucore.quant.ranges import Ranges, choose_ranges, whole_ranges
from npucore.quant.refinement import add_missing_biases, refine_layers
from npucore.quant.widening.concats import joined_with_indices
from npucore.quant.widening.widen import widen_fragile_nodes


@dataclass(frozen=True)
class Decider:
    """Makes the decisions for one prepared model."""

    prepared: Prepared
    calibration: Calibration | None
    rules: TargetRules
    method: RangeMethod

    @property
    def is_float32(self) -> bool:
        """Return True if nothing will be rounded."""
        asks_for_float32 = self.prepared.recipe.precisions == {Precision.FP32}
        return asks_for_float32 and not self.rules.float32_runs_as_float16

    def decide(
        self, folder: Path, *, unrounded: bool = False, shared: SharedDecisions | None = None
    ) -> Decisions:
        """Return the decisions. The variants of one model all pass the same `shared`."""
        graph = load_model(self.prepared.model)
        context, inputs, warnings = self._assign(graph, *self._observed())
        probing = self.calibration if isinstance(self.calibration, ProbingCalibration) else None
        if probing and context.observed and needs_sensitivities(context):
            context.weigh(self.prepared.sensitivities(probing))
        if self.calibration is not None and not (shared and shared.has_precisions):
            warnings += spare_sensitive_layers(context, self.calibration)
        plan, remarks = self._plan(context, inputs, shared=shared)
        before = store_model(graph) if unrounded else None
        if shared:
            shared.take_rounded_weights(context)
        make_room_for(graph)
        samples = _samples_for_means(context, probing) if probing else []
        means = float_means(context, samples) if samples else {}
        refine_layers(context, plan)
        unmatched = store_model(graph) if means and unrounded else None
        if means:
            match_means(context, plan, samples, means)
        source = store_model(graph)
        plan = store_blocks(graph.graph, plan, self.rules, folder)
        if shared:
            shared.remember(plan, source)
        notes = (*self.prepared.notes, *warnings, *remarks)
        return Decisions(source, plan, notes, before, unmatched)

    def sketch(self, folder: Path) -> Decisions:
        """Return the model's final types with placeholder ranges, which takes no data."""
        model = self.prepared.model
        graph = load_model(model)
        values = (*graph.graph.inputs, *(value for node in graph.graph for value in node.outputs))
        # One range for all, so that what will fuse or share an encoding later does so here.
        names = [] if _is_settled(model) else [str(v.name) for v in filter(is_float, values)]
        placeholders = dict.fromkeys(names, (0.0, 1.0))
        context, inputs, warnings = self._assign(graph, {}, {}, placeholders)
        plan, remarks = self._plan(context, inputs, placeholders)
        plan = store_blocks(graph.graph, plan, self.rules, folder, is_sketch=True)
        return Decisions(store_model(graph), plan, (*warnings, *remarks))

    def facts(self, graph: ir.Model) -> GraphFacts:
        """Return the precisions and ranges that `decide` would start from. That changes `graph`."""
        model, recipe = self.prepared.model, self.prepared.recipe
        if recipe.quantizer == "vendor":
            return GraphFacts(dict.fromkeys(model.nodes, recipe.precision), {})
        statistics, _ = self._observed()
        context, inputs, _ = self._assign(graph, statistics, {})
        level_state_precisions(context)
        extremes = choose_ranges(graph.graph, statistics, RangeMethod(), 16)
        ranges = {**extremes, **inputs.ranges}
        return GraphFacts(context.precisions, ranges, context.whole_numbers, statistics)

    def _observed(self) -> tuple[Mapping[str, TensorStatistics], Mapping[str, LayerMoments]]:
        prepared, calibration = self.prepared, self.calibration
        # A float16 row needs no ranges to be built, but they tell what would overflow.
        if calibration is None or self.is_float32 or _is_settled(prepared.model):
            return {}, {}
        needs_moments = _needs_moments(prepared.model, prepared.recipe)
        moments = prepared.moments(calibration) if needs_moments else {}
        return prepared.statistics(calibration), moments

    def _assign(
        self,
        graph: ir.Model,
        statistics: Mapping[str, TensorStatistics],
        moments: Mapping[str, LayerMoments],
        placeholders: Ranges | None = None,
    ) -> tuple[QuantizerContext, PlanInputs, list[str]]:
        """Give each node its precision. Return the context, the plan's inputs and any warnings.

        The inputs keep only the ranges that no method may change.
        """
        editor, rules = Editor(graph), self.rules
        recipe, imported = self.prepared.recipe, self.prepared.model.imported
        warnings = [] if self.is_float32 else shrink_masks(editor, statistics, recipe, rules)
        extremes = placeholders or choose_ranges(graph.graph, statistics, RangeMethod(), 16)
        inputs = PlanInputs(recipe, extremes)
        if imported is not None and recipe.has_integers:
            inputs = apply_imported(editor, imported, recipe, rules, extremes)
        recipe = inputs.recipe
        precisions, remarks = assign_precisions(graph.graph, recipe, rules, inputs.ranges)
        # Masks hold integers too. Leave them out, since `shrink_masks` changed their range.
        whole = frozenset(
            name
            for name, seen in statistics.items()
            if seen.is_whole and extremes.get(name) == (seen.low, seen.high)
        )
        whole |= joined_with_indices(graph.graph) & extremes.keys()
        context = QuantizerContext(
            editor, recipe, rules, precisions, dict(statistics), moments, whole
        )
        reach = {**extremes, **whole_ranges(graph.graph, whole, extremes)}
        if imported is None:
            warnings += widen_fragile_nodes(context, reach)
        warnings += assign_blocks(context, inputs.block_sizes)
        given = {name: span for name, span in inputs.ranges.items() if span != extremes.get(name)}
        # Clipping would make a whole number another one.
        fixed = {name: reach[name] for name in whole & extremes.keys()} | given
        return context, replace(inputs, ranges=fixed), [*warnings, *inputs.warnings, *remarks]

    def _plan(
        self,
        context: QuantizerContext,
        inputs: PlanInputs,
        placeholders: Ranges | None = None,
        shared: SharedDecisions | None = None,
    ) -> tuple[Plan, list[str]]:
        """Rewrite the graph in float, and return its plan and any warnings."""
        recipe, graph = context.recipe, context.editor.graph
        if shared:
            shared.follow_precisions(context)
        level_state_precisions(context)
        separate_shared_constants(context)
        warnings = equalize(context) if context.observed and "cle" in recipe.algorithms else []
        add_missing_biases(context)
        ranges = {}
        for bits in (8, 16) if recipe.has_integers else ():
            own = placeholders or choose_ranges(graph, context.statistics, self.method, bits)
            ranges[bits] = {**with_typical_values(own, context.sensitivities), **inputs.ranges}
        split_gemms(context, ranges.values())
        settled = {**inputs.given, **shared.encodings(context)} if shared else inputs.given
        return plan_with_shared_state(context, ranges, settled, self.method), warnings


def _samples_for_means(context: QuantizerContext, calibration: ProbingCalibration) -> list[Sample]:
    """Return the samples on which biases are corrected in turn, if they are."""
    is_wanted = context.sensitivities and "bias_correction" in context.recipe.algorithms
    count = samples_to_match(context.editor.graph) if is_wanted else 0
    return calibration.some_samples(count) if count else []


def _needs_moments(model: Model, recipe: Recipe) -> bool:
    has_blocks = recipe.block_size and Precision.W4A16 in recipe.precisions
    is_asked = has_blocks or not NEED_MOMENTS.isdisjoint(recipe.algorithms)
    return bool(is_asked) and recipe.has_integers and model.imported is None


def _is_settled(model: Model) -> bool:
    return model.imported is not None and model.imported.is_complete
