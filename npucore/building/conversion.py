"""Converts a model for one row, asks what the target refuses, and splits it if the row says so."""

import tempfile
from pathlib import Path

from npucore.building.fusion import fuse_into
from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import Model, Review, Verdict
from npucore.contracts.errors import BackendError, counted, listed
from npucore.contracts.recipe import TargetRules
from npucore.contracts.records import Record
from npucore.host.worker import Worker
from npucore.vision.pipeline import Pipeline

_MOST_REFUSALS_SHOWN = 10


class ModelPart(Record):
    model: Model
    on_cpu: bool = False


class Converted(Record):
    whole: Model
    parts: tuple[ModelPart, ...]
    """Only `whole`, unless it is split."""
    review: Review
    blocking: tuple[Verdict, ...]
    """The refusals that no split has dealt with."""
    crossing_bytes: int = 0

    @classmethod
    def as_it_is(cls, model: Model) -> "Converted":
        return cls(
            whole=model, parts=(ModelPart(model=model),), review=Review(verdicts=()), blocking=()
        )

    def with_paths(self, folder: Path, original: Model) -> "Converted":
        """Point at the files again, after the folder that they were written in has moved."""

        def found(model: Model) -> Model:
            path = original.path if model.digest == original.digest else folder / model.path.name
            return model.model_copy(update={"path": path})

        parts = tuple(part.model_copy(update={"model": found(part.model)}) for part in self.parts)
        return self.model_copy(update={"whole": found(self.whole), "parts": parts})

    def require_accepted(self) -> None:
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
        raise BackendError("\n".join(lines))


def convert(
    original: Model,
    job: ResolvedRow,
    rules: TargetRules,
    pipeline: Pipeline,
    worker: Worker,
    folder: Path,
) -> Converted:
    whole = Model.model_validate(worker.call("convert", model=original, folder=folder))
    if (whole.inputs, whole.outputs) != (original.inputs, original.outputs):
        raise BackendError("the converter changed the model's inputs or outputs.")
    whole = whole.model_copy(update={"imported": original.imported})
    refused: tuple[Verdict, ...] = ()
    if not job.cuts:
        review = _check(whole, job, rules, worker, pipeline)
        if not (refused := review.refused) or not job.allow_cpu_fallback:
            parts = (ModelPart(model=whole),)
            return Converted(whole=whole, parts=parts, review=review, blocking=refused)
    return _split(whole, refused, job, rules, worker, folder)


def _check(
    model: Model,
    job: ResolvedRow,
    rules: TargetRules,
    worker: Worker,
    pipeline: Pipeline | None = None,
) -> Review:
    from npucore.quant.engine import Engine

    with tempfile.TemporaryDirectory(dir=worker.folder) as scratch:
        sketch = Engine(job.row.recipe, rules).sketch(model, Path(scratch))
        if pipeline is not None:
            sketch = fuse_into(sketch, pipeline, rules, Path(scratch))
        return Review.model_validate(worker.call("check", quantized=sketch))


def _split(
    whole: Model,
    refused: tuple[Verdict, ...],
    job: ResolvedRow,
    rules: TargetRules,
    worker: Worker,
    folder: Path,
) -> Converted:
    from npucore.graph import partition
    from npucore.graph.files import load_model, save_model

    graph = load_model(whole)
    cut_off = partition.behind_cuts(graph.graph, job.cuts, rules.fuses_activation)
    # One refusal can hide another, so the pieces are asked about until all are accepted.
    while True:
        for stale in folder.glob("part-*"):
            stale.unlink()
        for_cpu = cut_off | {verdict.node for verdict in refused}
        pieces = partition.split(graph.graph, for_cpu, rules.fuses_activation)
        if all(piece.on_cpu for piece in pieces):
            raise BackendError(f"the target takes no node of the model: {listed(sorted(for_cpu))}.")
        parts = []
        for index, piece in enumerate(pieces):
            extracted = partition.extract(graph, piece, pieces)
            model = save_model(extracted, folder / f"part-{index}.onnx")
            names = {v.name for node in piece.nodes for v in (*node.inputs, *node.outputs) if v}
            imported = whole.imported and whole.imported.only(names)
            parts.append(
                ModelPart(
                    model=model.model_copy(update={"imported": imported}), on_cpu=piece.on_cpu
                )
            )
        reviews = [_check(part.model, job, rules, worker) for part in parts if not part.on_cpu]
        blocking = tuple(verdict for review in reviews for verdict in review.refused)
        if (
            not job.allow_cpu_fallback
            or not {v.node for v in blocking} & whole.nodes.keys() - for_cpu
        ):
            break
        refused += blocking

    known = {v.node: v for v in (*(v for review in reviews for v in review.verdicts), *refused)}
    verdicts = tuple(
        known.get(node)
        or Verdict(
            node=node,
            op_type=op_type,
            status="unknown",
            source="npucore",
            reason="Runs on the CPU.",
        )
        for node, op_type in whole.nodes.items()
    )
    warnings = [warning for review in reviews for warning in review.warnings]
    if on_cpu := [node for part in parts if part.on_cpu for node in part.model.nodes]:
        warnings.append(f"Runs in float on the CPU: {listed(on_cpu)}.")
    if heavy := partition.heavy_cuts(pieces):
        warnings.append(
            f"The model is cut in the middle of heavy layers, at {listed(heavy)}. "
            "That costs a round trip to the CPU, or leaves real work there: replace the node."
        )
    return Converted(
        whole=whole,
        parts=tuple(parts) if on_cpu else (ModelPart(model=whole),),
        review=Review(verdicts=verdicts, warnings=tuple(warnings)),
        blocking=blocking,
        crossing_bytes=partition.crossing_bytes(pieces),
    )
