"""`npucore diagnose`."""

from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

from npucore.analysis.diagnosis.data_review import all_faults
from npucore.analysis.diagnosis.row_diagnosis import Evidence, RowDiagnosis
from npucore.analysis.diagnosis.summary import with_verdict
from npucore.building.output_folder import OutputFolder, output_folder
from npucore.building.publish import failed_outcome
from npucore.config.rows.failures import RowError
from npucore.config.rows.resolve import InvalidRow, ResolvedRow
from npucore.config.single import ConfigSource
from npucore.contracts.diagnosis import DiagnosedRow, Diagnosis
from npucore.contracts.errors import InputError
from npucore.data.dataset import spread
from npucore.evaluation.reference import ReferenceData, split_data
from npucore.graph.sessions import cpu_session, infer
from npucore.project.project import Project, open_project
from npucore.report.html.pages import render_diagnosis

_JSON, _PAGE = "diagnosis.json", "diagnosis.html"
_SURVEYED = 64  # Samples for the questions about the data.


def diagnose(
    config: ConfigSource, out: str | PathLike[str], *, samples: int = 8, progress: bool = False
) -> Diagnosis:
    """Find where each row loses accuracy, and write `diagnosis.json` and `.html` to `out`."""
    if samples < 1:
        raise InputError(f"samples is {samples}. Give 1 or more.")
    with (
        open_project(config, progress=progress) as project,
        output_folder(Path(out), (), project.progress, [_JSON, _PAGE]) as folder,
    ):
        project.require_runnable("diagnose")
        with project.progress.step("Examining the data"):
            evidence = _gather(project, samples)
            faults = all_faults(
                project, evidence.calibration, evidence.truth, dict(evidence.samples)
            )
        diagnosis = Diagnosis(
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            model=project.config.model.name,
            results=tuple(_diagnose_row(evidence, job, faults, folder) for job in project.jobs),
            notes=tuple(project.notes),
        )
        folder.write_text(_JSON, diagnosis.to_json())
        folder.write_text(_PAGE, render_diagnosis(diagnosis))
    return diagnosis


def _gather(project: Project, traced: int) -> Evidence:
    dataset, evaluation = split_data(project)
    calibration = project.calibrating(dataset)
    positions = spread(len(evaluation), max(_SURVEYED, traced))
    pieces = {at: next(evaluation.pick([at]).prepare()) for at in positions}
    session, expected = cpu_session(project.reference), {}
    for at, piece in pieces.items():
        try:
            expected[at] = infer(session, piece.inputs)
        except Exception as error:
            raise InputError(f"{piece.where}: the model fails on this sample: {error}") from error
    samples = {at: (piece.where, piece.inputs) for at, piece in pieces.items()}
    return Evidence(
        project, calibration, ReferenceData(project, evaluation), samples, expected, traced
    )


def _diagnose_row(
    evidence: Evidence, job: ResolvedRow | InvalidRow, faults: list[str], out: OutputFolder
) -> DiagnosedRow:
    project = evidence.project
    out.forget(job.name)
    if isinstance(job, InvalidRow):
        return DiagnosedRow(**job.identity, **failed_outcome(project, job.name, job.error, out))
    work = RowDiagnosis(evidence, job, out.path)
    try:
        work.run()
    except RowError as error:
        work.fields |= failed_outcome(project, job.name, error, out)
    # A float row reads no calibration data, so only a slip in the preprocessing concerns it.
    own = [f for f in faults if job.row.recipe.has_integers or "preprocess" in f]
    row = DiagnosedRow(**job.identity, **work.fields)
    return with_verdict(row, own, project.config.gates.min_sqnr_db)
