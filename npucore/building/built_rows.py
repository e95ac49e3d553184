"""Describe a bundle as a row of a result."""

from npucore.contracts.assessment import Assessment
from npucore.results.rows import BuiltRow
from npucore.runtime.sessions import Deployment


def built_row(deployment: Deployment) -> BuiltRow:
    """Return what a report says about a bundle."""
    manifest = deployment.bundle.manifest
    return BuiltRow(
        **deployment.row.identity,
        **dict(manifest.assessment or Assessment()),
        warnings=manifest.warnings,
        precision=next(iter(manifest.precisions), None),
        precisions=manifest.precisions,
        auto=deployment.row.choice,
        quantizer=manifest.quantizer,
        artifact_bytes=manifest.artifact_bytes or None,
        placement=manifest.compiled.placement,
        rewrites=manifest.rewrites,
        verified_on=manifest.verified_on,
        is_emulated_exactly=manifest.is_emulated_exactly,
        repairs=manifest.repairs,
        costs=manifest.compiled.costs,
        layer_costs=manifest.compiled.layer_costs,
        versions=manifest.versions,
    )
