"""This module converts a model for one row, asks what the target refuses, and splits the model."""

import tempfile
from pathlib import Path
from typing import Self

from npucore.building.fusion import fuse_into
from npucore.config.rows.failures import RowError
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.artifacts import Model, Review, Verdict
from npucore.contracts.errors import BackendError, counted, listed
from npucore.contracts.records import Record, updated
from npucore.contracts.stages import Sketcher
from npucore.runtime.workers.client import RowWorker
from npucore.vision.pipeline import Pipeline

_MOST_REFUSALS_SHOWN = 10


class ModelPart(Record):
    """A model part is a float model that runs either on the target or on the CPU."""

    model: Model
    on_cpu: bool = False


class Converted(Record):
    """This record holds a row's float model as the target needs it, and the verdicts on it."""

    whole: Model
    parts: tuple[ModelPart, ...]
    """The parts in the order in which they run. An unsplit model has one, which is `whole`."""
    review: Review
    blocking: tuple[Verdict, ...]
    """The refusals that no split has dealt with."""
    crossing_bytes: int = 0

    @classmethod
    def unsplit(cls, model: Model, review: Review) -> Self:
        """Return `model` as one part, which every refusal in `review` blocks."""
        parts = (ModelPart(model=model),)
        return cls(whole=model, parts=parts, review=review, blocking=review.refused)

    @property
    def is_split(self) -> bool:
        """Return True if the CPU runs some of the nodes."""
        return len(self.parts) > 1

    @property
    def cpu_nodes(self) -> tuple[str, ...]:
        """Return the names of the nodes that the split leaves to the CPU."""
        return tuple(node for part in self.parts if part.on_cpu for node in part.model.nodes)

    def with_paths(self, folder: Path, original: Model) -> Self:
        """Return a copy that points at the files again, after their folder has moved."""

        def relocated(model: Model) -> Model:
            path = original.path if model.digest == original.digest else folder / model.path.name
            return updated(model, path=path)

        parts = [updated(part, model=relocated(part.model)) for part in self.parts]
        return updated(self, whole=relocated(self.whole), parts=parts)

    def require_accepted(self) -> None:
        """Raise RowError that lists the refused nodes, if there are any."""
        if not self.blocking:
            return
        lines = [f"{counted(len(self.blocking), 'node')} cannot run on this target:"]
        lines += [
            f'  "{verdict.node}" ({verdict.op_type}): {verdict.reason} {verdict.remedy}'.rstrip()
            for verdict in self.blocking[:_MOST_REFUSALS_SHOWN]
        ]
        if len(self.blocking) > _MOST_REFUSALS_SHOWN:
            lines.append("  `npucore check --json` lists them all.")
        lines.append("To run some nodes on the CPU, set the row's allow_cpu_fallback or cuts.")
        raise RowError("convert", BackendError("\n".join(lines)))


def convert(
    original: Model, row: ResolvedRow, pipeline: Pipeline, worker: RowWorker, folder: Path
) -> Converted:
    """Return the model converted and checked, and split if the row has cuts or needs the CPU."""
    from npucore.graph.files import load_model, save_model
    from npucore.graph.legalise import legalise

    whole = worker.stages.convert(model=original, folder=folder)
    if (whole.inputs, whole.outputs) != (original.inputs, original.outputs):
        raise BackendError("the converter changed the model's inputs or outputs.")
    graph = load_model(whole)
    if legalise(graph, row.rules):
        whole = save_model(graph, folder / "legalised.onnx")
    del graph  # The check loads its own copy, and a large model must not be held twice.
    whole = updated(whole, imported=original.imported)
    if row.cuts:
        return _split(whole, (), row, worker, folder)
    review = _check(whole, row, worker, pipeline)
    if review.refused and row.allow_cpu_fallback:
        return _split(whole, review.refused, row, worker, folder)
    return Converted.unsplit(whole, review)


def _check(model: Model, row: ResolvedRow, worker: RowWorker, pipeline: Pipeline) -> Review:
    from npucore.quant.engine import Engine

    quantizer = row.quantizer()
    sketcher = quantizer if isinstance(quantizer, Sketcher) else Engine(row.recipe, row.rules)
    with tempfile.TemporaryDirectory(dir=worker.process.folder) as scratch:
        sketch = sketcher.sketch(model, Path(scratch))
        return worker.stages.check(quantized=fuse_into(sketch, pipeline, row.rules, Path(scratch)))


def _split(
    whole: Model, refused: tuple[Verdict, ...], row: ResolvedRow, worker: RowWorker, folder: Path
) -> Converted:
    from npucore.graph import partition
    from npucore.graph.files import load_model, save_model

    model = load_model(whole)
    fusable_layers = row.rules.fuses_activation
    behind_cuts = partition.behind_cuts(model.graph, row.cuts, fusable_layers)
    # One refusal can hide another, so the parts are checked again until no new node is refused.
    while True:
        for stale in folder.glob("part-*"):
            stale.unlink()
        for_cpu = behind_cuts | {verdict.node for verdict in refused}
        partitions = partition.split(model.graph, for_cpu, fusable_layers)
        if all(piece.on_cpu for piece in partitions):
            raise BackendError(f"the target takes no node of the model: {listed(sorted(for_cpu))}.")
        parts = []
        for index, piece in enumerate(partitions):
            extracted = partition.extract(model, piece, partitions)
            part = save_model(extracted, folder / f"part-{index}.onnx")
            if whole.imported:
                values = [value for node in piece.nodes for value in (*node.inputs, *node.outputs)]
                tensors = {str(value.name) for value in values if value is not None}
                part = updated(part, imported=whole.imported.only(tensors))
            parts.append(ModelPart(model=part, on_cpu=piece.on_cpu))
        reviews = [_check(part.model, row, worker, Pipeline()) for part in parts if not part.on_cpu]
        blocking = tuple(verdict for review in reviews for verdict in review.refused)
        newly_refused = {verdict.node for verdict in blocking} & (whole.nodes.keys() - for_cpu)
        if not (row.allow_cpu_fallback and newly_refused):
            break
        refused += blocking

    warnings = [warning for review in reviews for warning in review.warnings]
    cpu_nodes = [node for part in parts if part.on_cpu for node in part.model.nodes]
    if cpu_nodes:
        warnings.append(f"Runs in float on the CPU: {listed(cpu_nodes)}.")
    heavy_cuts = partition.heavy_cuts(partitions)
    if heavy_cuts:
        warnings.append(
            f"The model is cut in the middle of heavy layers, at {listed(heavy_cuts)}. "
            "That costs a round trip to the CPU, or leaves real work there: replace the node."
        )
    verdicts = [verdict for review in reviews for verdict in review.verdicts]
    return Converted(
        whole=whole,
        parts=tuple(parts) if cpu_nodes else (ModelPart(model=whole),),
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
