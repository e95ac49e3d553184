"""`npucore compare`."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

from npucore.analysis.diagnosis.data_review import input_faults
from npucore.building.builder import Builder
from npucore.building.output_folder import OutputFolder, output_folder
from npucore.building.publish import build_row, failed_outcome
from npucore.config.rows.failures import RowError, at_stage
from npucore.config.rows.resolve import UNFUSED, ResolvedRow
from npucore.config.single import ConfigSource
from npucore.contracts.bundle import Bundle
from npucore.contracts.results import BuiltRow, ComparedRow, Report, Unfused
from npucore.evaluation.baseline import changes_since
from npucore.evaluation.evaluate import evaluate, inputs_of
from npucore.evaluation.gates import apply_gates, doubts
from npucore.evaluation.parallel.routing import open_router
from npucore.evaluation.parallel.scheduler import Shards
from npucore.evaluation.reference import ReferenceData, split_data
from npucore.metrics import FIDELITY_METRICS
from npucore.project.calibration import CachedCalibration
from npucore.project.project import Project, open_project
from npucore.report.html.pages import render_page
from npucore.report.trace import chrome_trace
from npucore.runtime.step_times import NETWORK

_JSON, _PAGE = "report.json", "report.html"


def compare(
    config: ConfigSource,
    out: str | PathLike[str],
    *,
    baseline: str | PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Report:
    """Build and run every row, and write the bundles, `report.json` and `report.html` to `out`.

    A backend that fails is a row of the report, not an exception: see `Report.exit_code`.
    Up to `jobs` simulators run at once, or else the workers of the Dask `scheduler` run them.
    """
    earlier = None
    if baseline is not None:
        earlier = Report.read(Path(baseline, _JSON) if Path(baseline).is_dir() else Path(baseline))
    with open_project(config, progress=progress) as project:
        return compare_project(project, Path(out), earlier, jobs, scheduler)


def compare_project(
    project: Project,
    out: Path,
    earlier: Report | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Report:
    project.require_runnable("compare")
    dataset, evaluation = split_data(project)
    calibration = project.calibrating(dataset)
    truth = ReferenceData(project, evaluation)
    with (
        open_router(jobs, scheduler, project.workers) as router,
        output_folder(
            out, [job.name for job in project.jobs], project.progress, [_JSON, _PAGE]
        ) as folder,
    ):
        reference = truth.run_reference()
        comparison = _Comparison(project, calibration, truth, folder, Shards(project, router))
        rows = comparison.rows()
        faults = input_faults(project, dataset, evaluation) if dataset else []
        rows = [
            row.model_copy(update={"warnings": (*row.warnings, *faults)}) if row.quantizer else row
            for row in rows
        ]
        folder.write_index(project.jobs, rows)
        report = Report(
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            reference=reference,
            notes=tuple(project.notes),
            results=tuple(rows),
        )
        if earlier is not None:
            report = report.model_copy(update={"baseline": changes_since(earlier, report)})
        folder.write_text(_JSON, report.to_json())
        folder.write_text(_PAGE, render_page(report))
    return report


@dataclass(frozen=True)
class _Comparison:
    project: Project
    calibration: CachedCalibration | None
    truth: ReferenceData
    out: OutputFolder
    shards: Shards

    def rows(self) -> list[ComparedRow]:
        built, runnable = [], {}
        for job in self.project.jobs:
            row, bundle = build_row(self.project, job, self.calibration, self.out)
            built.append(row)
            if bundle is not None and isinstance(job, ResolvedRow):
                runnable[row.name] = job, bundle
        self._run_ahead(*runnable.values())
        return [
            self._row(row, *runnable[row.name])
            if row.name in runnable
            else ComparedRow(**dict(row))
            for row in built
        ]

    def _run_ahead(self, *rows: tuple[ResolvedRow, Bundle]) -> None:
        self.shards.run_ahead((*row, inputs_of(self.project, *row, self.truth)) for row in rows)

    def _evaluate(self, job: ResolvedRow, bundle: Bundle) -> dict[str, Any]:
        return evaluate(self.project, job, bundle, self.truth, shards=self.shards)

    def _row(self, built: BuiltRow, job: ResolvedRow, bundle: Bundle) -> ComparedRow:
        project, out = self.project, self.out
        try:
            with at_stage("run"):
                row = ComparedRow(**dict(built) | self._evaluate(job, bundle))
                if job.fuse:
                    row = row.model_copy(update={"unfused": self._unfused(job)})
        except RowError as error:
            return ComparedRow(**dict(built) | failed_outcome(project, job.name, error, out))
        if row.layers and row.latency:
            trace = out.trace_of(row.name)
            out.write_text(trace, chrome_trace(row.name, row.layers, row.latency))
            row = row.model_copy(update={"trace": trace})
        gates = project.config.gates
        warnings = (*row.warnings, *doubts(gates, row))
        return row.model_copy(update={"gates": apply_gates(gates, row), "warnings": warnings})

    def _unfused(self, job: ResolvedRow) -> Unfused:
        twin = replace(job, name=f"{job.name}{UNFUSED}", fuse=())
        bundle = Builder(self.project, twin).build(self.calibration).bundle
        self._run_ahead((twin, bundle))
        fields = self._evaluate(twin, bundle)
        moved = next((step.bytes for step in fields["pipeline"] if step.step == NETWORK), None)
        metrics = fields["metrics"]
        if (
            self.project.pipeline.postprocess.keys() & job.fuse
        ):  # The two then give different tensors.
            metrics = {
                name: score for name, score in metrics.items() if name not in FIDELITY_METRICS
            }
        return Unfused(metrics=metrics, network_bytes=moved, latency=fields["latency"])
