"""Convert a model for one row: check it, rewrite what is refused, and split it."""

import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from npucore.building.converted import Converted, ModelPart, with_inherited_overrides
from npucore.building.fusion import FusionPlan
from npucore.building.reviewing import Reviewer
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Model, Review, Rewritten, Verdict
from npucore.contracts.errors import BackendError, listed
from npucore.contracts.records import updated
from npucore.domains.vision.pipeline import Pipeline
from npucore.graph import partition
from npucore.graph.files import load_model
from npucore.graph.rewriter import Rewriter
from npucore.graph.state import tie_state
from npucore.graph.storing import store_model
from npucore.runtime.workers.client import RowWorker

_MOST_ROUNDS = 16


def convert(original: Model, row: ResolvedRow, pipeline: Pipeline, worker: RowWorker) -> Converted:
    """Return the model in nodes that the target takes, and split if some are for the CPU."""
    folder = Path(tempfile.mkdtemp(dir=worker.process.folder))
    whole = worker.stages.convert(model=original, folder=folder)
    if (whole.inputs, whole.outputs) != (original.inputs, original.outputs):
        raise BackendError("the converter changed the model's inputs or outputs.")
    graph = load_model(whole)
    tie_state(graph, original.state)  # A converter that makes a new model drops the ties.
    if row.legalise(graph) or whole != original:
        whole = store_model(graph)
    fusable = row.rules.fuses_activation
    for_cpu = partition.behind_cuts(graph.graph, row.cuts, fusable)
    for_cpu |= partition.ahead_of(graph.graph, row.cpu_until, fusable)
    del graph  # The check loads its own copy, and a large model must not be held twice.
    checker = _SupportChecker(row, pipeline, worker, for_cpu)
    converted = checker.check(updated(whole, imported=original.imported))
    if converted.blocking:
        converted = _rewritten(converted, checker)
    if row.allow_cpu_fallback and all(verdict.has_cpu_kernel for verdict in converted.blocking):
        return updated(converted, blocking=())
    if row.allow_cpu_fallback:
        checker = replace(checker, row=with_inherited_overrides(row, converted.expanded))
        split = checker.split(converted.whole, converted.blocking, may_fall_back=True)
        return updated(split, rewrites=converted.rewrites, expanded=converted.expanded)
    return converted


def _rewritten(first: Converted, checker: "_SupportChecker") -> Converted:
    """Rewrite and check again, until nothing is refused or no rewrite is left to try."""
    row, converted = checker.row, first
    rewriter = Rewriter(load_model(first.whole), row.plugins.rewrites(row.for_plugins))
    reasons: dict[str, str] = {}
    for _ in range(_MOST_ROUNDS):
        refused = {verdict.node: verdict.reason for verdict in converted.blocking}
        reasons = refused | reasons
        if not refused or not rewriter.advance(refused):
            break
        graph = rewriter.model
        row.legalise(graph)
        whole = updated(store_model(graph), imported=first.whole.imported)
        converted = replace(checker, row=with_inherited_overrides(row, rewriter.expanded)).check(
            whole
        )
    rewrites = [
        Rewritten(
            node=name,
            op_type=first.whole.nodes[name],
            into=converted.whole.operators_of(nodes),
            reason=reasons[name],
        )
        for name, nodes in rewriter.expanded.items()
    ]
    blocking = [_with_fault(verdict, rewriter.faults) for verdict in converted.blocking]
    verdicts = [_with_fault(verdict, rewriter.faults) for verdict in converted.review.verdicts]
    return updated(
        converted,
        rewrites=rewrites,
        expanded=rewriter.expanded,
        blocking=blocking,
        review=updated(converted.review, verdicts=verdicts),
    )


def _with_fault(verdict: Verdict, faults: Mapping[str, str]) -> Verdict:
    if verdict.node not in faults or verdict.status != "unsupported":
        return verdict
    return updated(verdict, reason=f"{verdict.reason} {faults[verdict.node]}")


@dataclass(frozen=True)
class _SupportChecker:
    """Asks the row's converter about the nodes that the config does not give the CPU."""

    row: ResolvedRow
    pipeline: Pipeline
    worker: RowWorker
    for_cpu: Collection[str]

    def check(self, whole: Model) -> Converted:
        if self.row.is_cut:
            return self.split(whole, (), may_fall_back=False)
        return Converted.unsplit(
            whole, Reviewer(self.row, self.worker, whole.inputs).review(whole, self.pipeline)
        )

    def split(
        self, whole: Model, refused: tuple[Verdict, ...], *, may_fall_back: bool
    ) -> Converted:
        model = load_model(whole)
        # One refusal can hide another, so the parts are checked again until no new node is refused.
        while True:
            for_cpu = {*self.for_cpu, *(verdict.node for verdict in refused)}
            fusable = self.row.rules.fuses_activation
            partitions = partition.split(model.graph, for_cpu, fusable, self.row.boundaries)
            if all(piece.on_cpu for piece in partitions):
                raise BackendError(
                    f"the target takes no node of the model: {listed(sorted(for_cpu))}."
                )
            parts = []
            for piece in partitions:
                extracted = partition.extract(model, piece, partitions)
                part = store_model(extracted)
                if whole.imported:
                    values = [
                        value for node in piece.nodes for value in (*node.inputs, *node.outputs)
                    ]
                    tensors = {str(value.name) for value in values if value is not None}
                    part = updated(part, imported=whole.imported.only(tensors))
                parts.append(ModelPart(model=part, on_cpu=piece.on_cpu))
            plan = FusionPlan(whole, parts, self.pipeline)
            reviews = [
                Reviewer(self.row, self.worker, whole.inputs).review(part.model, plan.of_part(at))
                for at, part in enumerate(parts)
                if not part.on_cpu
            ]
            blocking = tuple(verdict for review in reviews for verdict in review.refused)
            newly_refused = {verdict.node for verdict in blocking} & (whole.nodes.keys() - for_cpu)
            if not (may_fall_back and newly_refused):
                break
            refused += blocking
        cpu_nodes = [node for part in parts if part.on_cpu for node in part.model.nodes]
        warnings = [warning for review in reviews for warning in review.warnings]
        warnings += _split_warnings(cpu_nodes, partition.heavy_cuts(partitions))
        verdicts = [verdict for review in reviews for verdict in review.verdicts]
        return Converted(
            whole=whole,
            parts=tuple(parts) if len(parts) > 1 else (ModelPart(model=whole),),
            review=Review.completing(
                whole,
                [*verdicts, *refused],
                status="unknown",
                source="npucore",
                reason="Runs on the CPU.",
                warnings=warnings,
            ),
            blocking=blocking,
            crossing_bytes=partition.crossing_bytes(partitions),
        )


def _split_warnings(cpu_nodes: list[str], heavy_cuts: list[str]) -> list[str]:
    warnings = [f"Runs in float on the CPU: {listed(cpu_nodes)}."] if cpu_nodes else []
    if heavy_cuts:
        warnings.append(
            f"The model is cut in the middle of heavy layers, at {listed(heavy_cuts)}. "
            "That costs a round trip to the CPU, or leaves real work there: replace the node."
        )
    return warnings
