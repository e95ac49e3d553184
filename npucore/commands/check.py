"""`npucore check`."""

from npucore.building.builder import Builder
from npucore.building.output_folder import keep_log
from npucore.config.rows.failures import RowError, at_stage
from npucore.config.rows.resolve import InvalidRow, ResolvedRow
from npucore.config.single import ConfigSource
from npucore.contracts.artifacts import Review
from npucore.contracts.results import CheckedRow, CheckResult
from npucore.project.project import Project, open_project


def check(config: ConfigSource, *, progress: bool = False) -> CheckResult:
    """Ask each backend which nodes it would refuse. Nothing is calibrated."""
    with open_project(config, progress=progress) as project:
        rows = tuple(_check_row(project, job) for job in project.jobs)
        missing = [
            f"{spec.path} does not exist yet."
            for spec in (project.config.calibration, project.config.evaluation)
            if spec and spec.path and not spec.path.exists()
        ]
        return CheckResult(notes=(*project.notes, *missing), results=rows)


def _check_row(project: Project, job: ResolvedRow | InvalidRow) -> CheckedRow:
    review = Review(verdicts=())
    outcome = {}
    try:
        if isinstance(job, InvalidRow):
            raise job.error
        builder = Builder(project, job)
        if job.precompiled is not None:
            builder.build(None)
        else:
            converted = builder.convert()
            review = converted.review
            with at_stage("convert"):
                converted.require_accepted()
    except RowError as error:
        log = None if review.refused else keep_log(project.workers.log_of(job.name), error.trace)
        outcome = error.outcome | {"log": log}
    return CheckedRow(**job.identity, **outcome, verdicts=review.verdicts, warnings=review.warnings)
