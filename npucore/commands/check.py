"""Implement `npucore check`."""

from functools import partial

from npucore.analysis.tuning.auto import at_first_accepted_precision
from npucore.building.builder import Builder
from npucore.config.loading import ConfigSource
from npucore.config.rows.failures import RowError
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.records import updated
from npucore.output.outcomes import for_each_row
from npucore.project.opening import open_projects
from npucore.project.project import Project
from npucore.results.rows import CheckedRow, CheckResult


def check(config: ConfigSource, *, progress: bool = False) -> CheckResult:
    """Return each backend's verdict on each node. This needs no data, and calibrates nothing."""
    with open_projects(config, progress=progress, with_data=False) as projects:
        results = []
        for project in projects:
            results += for_each_row(project, CheckedRow, partial(_check_row, project), None)
            for spec in (project.config.calibration, project.config.evaluation):
                if spec and spec.is_missing:
                    project.notes.append(f"{spec.path} does not exist yet.")
        return CheckResult(notes=projects.notes, results=tuple(results))


def _check_row(project: Project, row: ResolvedRow) -> CheckedRow:
    builder = Builder(project, at_first_accepted_precision(project, row))
    if row.precompiled is not None:
        builder.build()
        return CheckedRow(**row.identity)
    conversion = builder.check()
    result = CheckedRow(
        **row.identity,
        verdicts=conversion.user_verdicts,
        rewrites=conversion.largest.rewrites,
        warnings=conversion.warnings,
    )
    try:
        conversion.require_accepted()
    except RowError as error:
        # The verdicts say everything, so no log is kept.
        return updated(result, status="failed", stage=error.stage, error=str(error))
    return result
