"""Measure a row's quantization noise for each tensor, and along the graph."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from npucore.analysis.diagnosis.attribution import NoiseContribution, attribute
from npucore.analysis.diagnosis.culprits import name_culprits, user_node
from npucore.analysis.diagnosis.replay import Replay
from npucore.analysis.diagnosis.rounded_tensors import rounded_tensors
from npucore.building.converted import Conversion, Converted
from npucore.building.parts import FloatPart
from npucore.building.quantize import quantize_alike
from npucore.building.verifying.divergence import add_taps, tap_names
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Quantized
from npucore.contracts.precision import Precision
from npucore.contracts.tensors import Sample
from npucore.graph.files import load_model
from npucore.graph.sessions import cpu_session, infer
from npucore.graph.storing import store_onnx
from npucore.metrics.fidelity import sqnr_db, squared_error
from npucore.project.project import Project
from npucore.results.diagnosis import Culprit, DepthPoint


def quantize_for_analysis(
    project: Project, row: ResolvedRow, conversion: Conversion, folder: Path
) -> dict[str, Quantized]:
    """Return each variant as one quantized graph, through which noise can be followed.

    The nodes that a split leaves to the CPU stay in float32, and fused steps are left out.
    """
    row, every = conversion.inheriting_overrides(row), conversion.variants.values()
    recipe, rules = row.recipe, row.rules
    on_cpu = {node: Precision.FP32 for converted in every for node in converted.cpu_nodes}
    if on_cpu and recipe.quantizer == "npucore":
        overrides = recipe.overrides
        if rules.float32_runs_as_float16:
            # The graph must tell the CPU's float32 from the target's, which is really float16.
            rules = replace(rules, float32_runs_as_float16=False)
            nodes = [node for converted in every for node in converted.whole.nodes]
            asked = {node: overrides.get(node, recipe.precision) for node in nodes}
            overrides = overrides | {n: Precision.FP16 for n in asked if asked[n] == Precision.FP32}
        row = replace(row, recipe=recipe.model_copy(update={"overrides": overrides | on_cpu}))
    calibration = project.calibration()
    wholes = {
        name: FloatPart(converted.whole, calibration and calibration.for_variant(name))
        for name, converted in conversion.variants.items()
    }
    quantizer = row.plugins.quantizer(row.for_plugins, rules)
    return quantize_alike(project, row, quantizer, wholes, folder, unrounded=True)


class NoiseAnalysis:
    """Rounds one tensor at a time, and follows the change to the outputs."""

    def __init__(self, row: ResolvedRow, converted: Converted, quantized: Quantized) -> None:
        self.quantized = quantized
        self.user_nodes = {*converted.whole.nodes, *converted.expanded} - converted.added_nodes
        self.float_model = load_model(quantized.unrounded or quantized.source)
        self._row = row
        deployed = load_model(quantized.unmatched or quantized.source).graph
        self._tensors = list(
            rounded_tensors(self.float_model.graph, deployed, quantized.plan, row.rules)
        )

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self.float_model, self._tensors, self.quantized.plan)

    def with_rounded_weights(self, sample: Sample) -> Sample:
        """Return the tensors that the model computes if only its weights are rounded."""
        return self._replay.run(sample, [one for one in self._tensors if one.kind == "weight"])

    def contributions(self, samples: Sequence[Sample]) -> list[NoiseContribution]:
        """Return the output noise that each rounded tensor causes, the largest first."""
        return attribute(self._replay, self._tensors, samples)

    def culprits(self, samples: Sequence[Sample], worst_sample: Sample) -> tuple[Culprit, ...]:
        """Return the noisiest tensors with their remedies, and histograms on `worst_sample`."""
        contributions = self.contributions(samples)
        values = self._replay.run(worst_sample)
        plan = self.quantized.plan
        return tuple(name_culprits(contributions, values, plan, self._row, self.user_nodes))

    def depth(self, samples: Sequence[Sample]) -> tuple[DepthPoint, ...]:
        """Return the SQNR of each quantized activation, in the order of the graph."""
        assert self.quantized.simulation is not None
        producers = {t.name: t.node for t in self._tensors if t.kind == "activation"}
        tapped_names = tap_names(self.float_model.graph, self.quantized.plan)
        names = [name for name in tapped_names if name in producers]
        tapped = add_taps(load_model(self.quantized.simulation), names)
        session = cpu_session(store_onnx(tapped), optimise=False)
        signal = dict.fromkeys(names, 0.0)
        noise = dict.fromkeys(names, 0.0)
        for sample in samples:
            exact, simulated = self._replay.run(sample), infer(session, sample)
            for name in names:
                signal[name] += squared_error(exact[name])
                noise[name] += squared_error(exact[name], simulated[name])
        return tuple(
            DepthPoint(
                node=user_node(producers[name].name, self.user_nodes),
                sqnr_db=sqnr_db(signal[name], noise[name]),
            )
            for name in names
        )
