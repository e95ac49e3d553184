"""This module builds every row of a project, and puts the bundles in the output folder."""

from dataclasses import dataclass

from npucore.building.builder import Builder
from npucore.building.outcomes import for_each_row
from npucore.building.output_folder import OutputFolder
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.bundle import Bundle
from npucore.contracts.records import updated
from npucore.contracts.results import BuiltRow
from npucore.host.bundles import place_bundle
from npucore.project.project import Project
from npucore.runtime.sessions import Deployment


@dataclass(frozen=True)
class Published:
    """This record has the result of each row, and the deployments of those that were built."""

    results: list[BuiltRow]
    deployments: dict[str, Deployment]


def publish_rows(project: Project, out: OutputFolder) -> Published:
    """Build each row into `out/<name>/`. A row that fails leaves an earlier bundle in place."""
    deployments = {}

    def publish(row: ResolvedRow) -> BuiltRow:
        built = Builder(project, row).build()
        destination = (out.path / row.name).absolute()
        place_bundle(built.bundle.path, out.path / row.name)
        deployments[row.name] = Deployment(row, Bundle(destination, built.bundle.manifest))
        return updated(built_row(built), bundle=row.name, cached=built.was_cached)

    results = for_each_row(project, BuiltRow, publish, out)
    for index, result in enumerate(results):
        folder = out.path / result.name
        if result.status != "ok" and folder.exists():
            stale = f"{folder} is from an earlier run, and was left as it was."
            results[index] = updated(result, warnings=[stale])
    return Published(results, deployments)


def built_row(deployment: Deployment) -> BuiltRow:
    """Return what a report says about a bundle."""
    manifest = deployment.bundle.manifest
    return BuiltRow(
        **deployment.row.identity,
        warnings=manifest.warnings,
        precision=next(iter(manifest.precisions), None),
        precisions=manifest.precisions,
        quantizer=manifest.quantizer,
        artifact_bytes=manifest.artifact_bytes or None,
        placement=manifest.compiled.placement,
        rewrites=manifest.rewrites,
        verified_on=manifest.verified_on,
        costs=manifest.compiled.costs,
        versions=manifest.versions,
    )
