"""Runs one bundle on the evaluation set, scores it, and times it where timing means something."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import LayerTime
from npucore.contracts.bundle import Bundle, Manifest
from npucore.contracts.extension import SampleResult
from npucore.contracts.tensors import Sample, TensorSpec
from npucore.data.dataset import Dataset, spread
from npucore.data.feed import PreparedInput
from npucore.evaluation.parallel.scheduler import ShardedSession, Shards
from npucore.evaluation.reference import ReferenceData
from npucore.evaluation.scoring import score
from npucore.project.project import Project
from npucore.runtime.step_times import step_reports
from npucore.runtime.streaming import with_result_names
from npucore.runtime.workers.client import remote_session


def inputs_of(project: Project, job: ResolvedRow, bundle: Bundle, truth: ReferenceData) -> Dataset:
    """What `evaluate` feeds the bundle by default."""
    count = len(truth.dataset)
    picked = truth.dataset.pick(spread(count, job.samples or count))
    return picked.feeding(project.pipeline.fusing(job.fuse), bundle.manifest.inputs)


def evaluate(
    project: Project,
    job: ResolvedRow,
    bundle: Bundle,
    truth: ReferenceData,
    among: Sequence[int] | None = None,
    on_simulator: int | None = None,
    shards: Shards | None = None,
) -> dict[str, Any]:
    """The fields of a `ComparedRow` that come from running it on positions `among` the data.

    `on_simulator` is how many samples a vendor's simulator gets, if the row does not say.
    """
    manifest, pipeline = bundle.manifest, project.pipeline.fusing(job.fuse)
    among = range(len(truth.dataset)) if among is None else among
    opened = shards.session(job, bundle) if shards else remote_session(job, bundle, project.workers)
    with opened as session:
        execution = session.execution
        wanted = job.samples or (execution.executed_on == "vendor_simulator" and on_simulator)
        positions = [among[at] for at in spread(len(among), wanted or len(among))]
        title = f"{job.name}: running on {execution.executed_on.replace('_', ' ')}"
        title = f"{job.name}: scoring" if isinstance(session, ShardedSession) else title
        remarks: list[str] = []

        def tell(piece: PreparedInput, results: Sample) -> None:
            facts = {"row": job.name, "backend": job.row.backend, "target": job.row.target}
            about: dict[str, Any] = facts | {"sample": piece.where, "pixels": piece.scene.pixels}
            told = SampleResult(**about, execution=execution, results=results)
            remarks.extend(project.extensions.tell(told))

        scores = score(
            with_result_names(session.stream, manifest.result_names),
            truth,
            positions,
            pipeline,
            (manifest.inputs, _comparable(manifest)),
            partial(project.progress.track, title),
            tell,
        )
        dataset = truth.dataset.pick(positions).feeding(pipeline, manifest.inputs)
        latency = manifest.estimate
        layers: tuple[LayerTime, ...] = ()
        if execution.is_real:
            with project.progress.step(f"{job.name}: timing"):
                timing = project.config.timing
                profile = session.profile(next(iter(dataset)), timing.warmup, timing.runs)
                latency, layers = profile.latency, profile.layers
    steps = step_reports(
        pipeline, scores.watch, manifest, execution.processor, len(dataset), scores.inferences
    )
    return scores.fields | {
        "executed_on": execution.executed_on,
        "processor": execution.processor,
        "executor": execution.description,
        "latency": latency,
        "layers": layers,
        "pipeline": steps,
        "warnings": (
            *manifest.warnings,
            *execution.warnings,
            *(latency.warnings if latency else ()),
            *scores.fields["warnings"],
            *dict.fromkeys(remarks),
        ),
    }


def _comparable(manifest: Manifest) -> Sequence[TensorSpec]:
    """A fused ranking or NMS reorders its outputs, so they cannot be compared value by value."""
    if not (names := manifest.result_names):
        return manifest.outputs
    specs = zip(names, manifest.outputs, strict=True)
    return [] if "classes" in names else [s.model_copy(update={"name": name}) for name, s in specs]
