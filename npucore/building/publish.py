"""One row's bundle in the output folder, and how it ended."""

from typing import Any

from npucore.building.builder import Builder
from npucore.building.output_folder import OutputFolder, keep_log
from npucore.config.rows.failures import RowError
from npucore.config.rows.resolve import InvalidRow, ResolvedRow
from npucore.contracts.bundle import Bundle, Manifest
from npucore.contracts.results import BuiltRow
from npucore.host.bundles import place_bundle
from npucore.project.calibration import CachedCalibration
from npucore.project.project import Project


def build_row(
    project: Project,
    job: ResolvedRow | InvalidRow,
    calibration: CachedCalibration | None,
    out: OutputFolder,
) -> tuple[BuiltRow, Bundle | None]:
    out.forget(job.name)
    try:
        if isinstance(job, InvalidRow):
            raise job.error
        built = Builder(project, job).build(calibration)
    except RowError as error:
        stale = f"{out.path / job.name} is from an earlier run, and was left as it was."
        warnings = (stale,) if (out.path / job.name).exists() else ()
        outcome = failed_outcome(project, job.name, error, out)
        return BuiltRow(**job.identity, **outcome, warnings=warnings), None
    place_bundle(built.bundle.path, out.path / job.name)
    manifest = built.bundle.manifest
    row = built_row(job.identity | {"bundle": job.name, "cached": built.was_cached}, manifest)
    return row, Bundle((out.path / job.name).absolute(), manifest)


def built_row(identity: dict[str, Any], manifest: Manifest) -> BuiltRow:
    return BuiltRow(
        **identity,
        warnings=manifest.warnings,
        precision=next(iter(manifest.precisions), None),
        precisions=manifest.precisions,
        quantizer=manifest.quantizer,
        artifact_bytes=manifest.artifact_bytes or None,
        placement=manifest.compiled.placement,
        costs=manifest.compiled.costs,
        versions=manifest.versions,
    )


def failed_outcome(
    project: Project, name: str, error: RowError, out: OutputFolder
) -> dict[str, Any]:
    return error.outcome | {
        "log": keep_log(project.workers.log_of(name), error.trace, out.log_of(name))
    }
