"""Trace a wrong result or a crash of one compiled part to a node."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx_ir as ir

from npucore.building.binaries import parts_of
from npucore.building.parts import QuantizedPart
from npucore.building.verifying.blocks import blocks_of
from npucore.building.verifying.deviation import Deviation, Run, find_deviation
from npucore.building.verifying.divergence import mismatches, node_behind, tap_names
from npucore.building.verifying.faults import NodeFaultError
from npucore.building.verifying.prefixes import cut_at, first_faulty_node
from npucore.building.verifying.samples import neighbours
from npucore.building.verifying.taps import compile_and_run, edited, tap_backend
from npucore.config.rows.failures import RowError
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import ExecutedOn, Quantized
from npucore.contracts.errors import BackendError
from npucore.contracts.program import SOLE
from npucore.contracts.tensors import Sample
from npucore.graph.files import load_model
from npucore.graph.output_kinds import output_kinds
from npucore.graph.segments import SegmentedSession, session_for
from npucore.graph.sessions import infer
from npucore.metrics.fidelity import squared_error
from npucore.project.project import Project
from npucore.quant.emulation.emulator import Emulation, emulate

_FEW_ULPS = 1e-6  # A step of 16 bits is 15 times as much.


@dataclass(frozen=True)
class FaultLocator:
    """Looks for the faulty node of one part, on the machine that the row names."""

    project: Project
    row: ResolvedRow
    part: QuantizedPart
    variant: str = SOLE

    def require_agreement(
        self,
        emulation: Emulation,
        samples: Sequence[Sample],
        outputs: Sequence[Sample],
        executed_on: ExecutedOn,
    ) -> bool:
        """Return True if an exact emulation has the bits of the backend's `outputs`.

        Raise RowError if those are wrong, with the node if one is at fault.
        """
        simulated = _results(emulation.session, samples)
        unequal = _first_unequal(simulated, outputs)
        if unequal is None:
            return emulation.is_exact
        deviation = _deviation(self.part.quantized, emulation, samples, simulated, outputs)
        if deviation is None and emulation.is_exact:
            # Only the layers tell another kernel's rounding from a fault that the noise hides.
            at, name = unequal
            run = Run(samples[at], simulated[at], simulated[at], outputs[at])
            deviation = Deviation(name, run, "lacks the emulator's exact bits", is_far=False)
        if deviation is None:
            return False
        where = executed_on.replace("_", " ")
        where += self.variant and f', in variant "{self.variant}"'
        finding = f'On the {where}, output "{deviation.tensor}" {deviation.how}.'
        culprit = self._wrong_alone(deviation) or (deviation.is_far and self._by_halving(deviation))
        if culprit:
            nodes, how = culprit
            raise NodeFaultError("verify", nodes, f"{finding} {self._named(nodes[0])} {how}")
        if deviation.is_far:
            raise BackendError(
                f"{finding} Neither its layers nor its halves show which node is at fault. "
                "`npucore diagnose` has the figures to send to the vendor."
            )
        return False

    def crash(self, error: RowError, samples: Sequence[Sample] = ()) -> NodeFaultError | None:
        """Return the node on which the backend crashes, in compiling or on the `samples`."""

        def crashes(tensors: Sequence[str]) -> bool:
            start = edited(self.part, lambda model: cut_at(model, tensors))
            try:
                compile_and_run(self.project, self.row, start, samples)
            except RowError as failure:
                return failure.is_crash
            return False

        with self.project.progress.step(f"{self.row.name}: finding what crashes"):
            node = first_faulty_node(self._graph, self.part.quantized.plan.fused, crashes)
        if node is None:
            return None
        node = self.part.quantized.plan.fused.get(node, node)
        return NodeFaultError(error.stage, [node], f"{error} It does so on {self._named(node)}.")

    @cached_property
    def _graph(self) -> ir.Graph:
        return load_model(self.part.quantized.source).graph

    def _named(self, node: str) -> str:
        return f'"{node}" ({self.part.quantized.source.nodes[node]})'

    def _wrong_alone(self, deviation: Deviation) -> tuple[list[str], str] | None:
        """Return the layers of one operator that are wrong on the backend's own inputs.

        Taps take memory, so a large part goes block by block. A slight deviation is looked for
        only in the first block of each form.
        """
        sample, (model, runs, firsts) = deviation.run.sample, blocks_of(self.part)
        if len(runs) == 1 or self.part.fused_steps or not self.row.can_cut_binaries:
            return self._tapped(sample)
        wanted = range(len(runs)) if deviation.is_far else sorted(set(firsts))
        tensors = {value.name: value for node in model.graph for value in node.outputs}
        with tempfile.TemporaryDirectory(dir=self.project.scratch) as scratch:
            for block in parts_of(self.part, model, runs, wanted, self.row.rules, Path(scratch)):
                names = [spec.name for spec in block.float_model.inputs]
                inner = [tensors[name] for name in names if name in tensors]
                known = {**sample, **infer(SegmentedSession(model, inner), sample)}
                if found := replace(self, part=block)._tapped(
                    {name: known[name] for name in names}
                ):
                    return found
        return None

    def _tapped(self, sample: Sample) -> tuple[list[str], str] | None:
        quantized = self.part.quantized
        assert quantized.simulation is not None
        names = tap_names(self._graph, quantized.plan)
        with suppress(RowError):  # Not every tensor can be an output on every target.
            tensors = tap_backend(self.project, self.row, self.part, names, sample)
            found = list(mismatches(load_model(quantized.simulation), quantized.plan, tensors))
            nodes = [node_behind(one.tensor, self._graph, quantized.plan) for one in found]
            if found:
                op_types = quantized.source.nodes
                alike = [node for node in nodes if op_types[node] == op_types[nodes[0]]]
                return alike, f"is computed wrongly: alone it {found[0].how}."
        return None

    def _by_halving(self, deviation: Deviation) -> tuple[list[str], str] | None:
        """Return the node with which the model first goes wrong. A tap would undo a fusion."""
        samples, plan = [deviation.run.sample], self.part.quantized.plan

        def is_wrong(tensors: Sequence[str]) -> bool:
            with suppress(RowError):
                start = edited(self.part, lambda model: cut_at(model, tensors))
                outputs = compile_and_run(self.project, self.row, start, samples)
                assert start.quantized.simulation is not None
                emulation = emulate(start.quantized.simulation.path, self.row.arithmetic)
                simulated = _results(emulation.session, samples)
                found = _deviation(start.quantized, emulation, samples, simulated, outputs)
                return found is not None and found.is_far
            return False

        with self.project.progress.step(f"{self.row.name}: halving the model"):
            node = first_faulty_node(self._graph, plan.fused, is_wrong)
        if node is None:
            return None
        run, name = deviation.run, deviation.tensor
        how = "goes wrong together with the nodes ahead of it."
        if not np.isfinite(run.simulated[name][np.isfinite(run.exact[name])]).all():
            how = "leaves the range of its precision."
        return [plan.fused.get(node, node)], how


def _first_unequal(
    simulated: Sequence[Sample], outputs: Sequence[Sample]
) -> tuple[int, str] | None:
    """Return a sample and an output that differ. Reals may, in the last bits of their product."""
    for at, (ours, theirs) in enumerate(zip(simulated, outputs, strict=True)):
        for name, array in ours.items():
            is_alike = array.shape == theirs[name].shape and np.isfinite(array).all()
            slack = _FEW_ULPS if array.dtype.kind == "f" else 0
            if not (is_alike and np.allclose(array, theirs[name], rtol=slack, atol=0)):
                return at, name
    return None


def _deviation(
    quantized: Quantized,
    emulation: Emulation,
    samples: Sequence[Sample],
    simulated: Sequence[Sample],
    outputs: Sequence[Sample],
) -> Deviation | None:
    reference = session_for(quantized.source.path)
    kinds = output_kinds(load_model(quantized.source).graph)
    counted = [name for name in kinds if kinds[name].content in {"indices", "mask"}]
    whole = [name for name in kinds if kinds[name].content == "whole_numbers"]
    runs = list(map(Run, samples, _results(reference, samples), simulated, outputs))
    deviation = find_deviation(runs, counted, whole)
    if deviation is None or not deviation.is_far:
        return deviation
    nearby = (_nearby_noise(reference, emulation.session, run.sample) for run in runs)
    runs = [replace(run, nearby_noise=noise) for run, noise in zip(runs, nearby, strict=True)]
    return find_deviation(runs, counted, whole)


def _nearby_noise(reference: object, simulation: object, sample: Sample) -> dict[str, float]:
    largest: dict[str, float] = {}
    for neighbour in neighbours(sample):
        exact, simulated = infer(reference, neighbour), infer(simulation, neighbour)
        for name in (name for name in exact if exact[name].shape == simulated[name].shape):
            error = squared_error(exact[name], simulated[name])
            largest[name] = max(largest.get(name, 0.0), error if np.isfinite(error) else 0.0)
    return largest


def _results(session: object, samples: Sequence[Sample]) -> list[Sample]:
    return [infer(session, sample) for sample in samples]
