"""Give a row its latency: measured where it really runs, and otherwise predicted."""

from npucore.contracts.artifacts import Latency, LayerTime
from npucore.contracts.bundle import Manifest
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import Recipe
from npucore.contracts.records import updated
from npucore.data.variants import resized
from npucore.domains.dataset import Dataset
from npucore.evaluation.parallel.scheduler import RowSession
from npucore.latency.layers import read_layers
from npucore.latency.planned import as_expected
from npucore.project.project import Project
from npucore.results.comparison import ComparedRow
from npucore.runtime.sessions import Deployment


def with_latency(
    row: ComparedRow,
    project: Project,
    deployment: Deployment,
    session: RowSession | None,
    dataset: Dataset,
) -> ComparedRow:
    """Return the row with the latency of its bundle and of each variant."""

    def latency_of(one: Manifest) -> tuple[Latency | None, tuple[LayerTime, ...], tuple[str, ...]]:
        if session is None or not session.execution.is_real:
            forecaster = project.forecaster(deployment.row)
            latency, remarks = forecaster.latency(one.workload, one.estimate)
            return latency, (), remarks
        with project.progress.step(f"{row.name}: timing"):
            timing = project.config.timing
            sample = resized(
                dataset.preparer.steps.first_inference(next(iter(dataset))), one.inputs
            )
            profile = session.profile(sample, timing.warmup, timing.runs)
        return profile.latency, profile.layers, profile.latency.warnings

    manifest = deployment.bundle.manifest
    latency, layers, remarks = latency_of(manifest)
    variants = {}
    for name, variant in manifest.variants.items():
        is_largest = variant.manifest.inputs == manifest.inputs
        own = latency if is_largest else latency_of(variant.manifest)[0]
        variants[name] = updated(row.variants[name], latency=own)
    speed = project.domain.token_speed({name: one.latency for name, one in variants.items()})
    return updated(
        row,
        latency=latency,
        estimate=None if latency is manifest.estimate else manifest.estimate,
        fp16_speedup=_fp16_speedup(project, deployment, latency),
        token_speed=speed,
        variants=variants,
        layers=layers,
        warnings=(*row.warnings, *remarks),
    )


def _fp16_speedup(
    project: Project, deployment: Deployment, latency: Latency | None
) -> float | None:
    row, manifest = deployment.row, deployment.bundle.manifest
    if latency is None or latency.source != "predicted":
        return None
    is_network_alone = not (manifest.parts or row.fuse)
    if not (
        is_network_alone and row.recipe.has_integers and Precision.FP16 in row.rules.precisions
    ):
        return None
    layers = read_layers(project.model.path)
    in_fp16 = as_expected(layers, Recipe(precision=Precision.FP16), row.rules).workload()
    other, _ = project.forecaster(row).latency(in_fp16, None)
    return other.p50_ms / latency.p50_ms if other else None
