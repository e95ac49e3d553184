"""Implement `npucore compare`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from os import PathLike
from pathlib import Path

from npucore.analysis.deploying import Deployer
from npucore.analysis.pipeline_verdict import judge_pipeline
from npucore.building.builder import Builder
from npucore.config.loading import ConfigSource
from npucore.config.rows.failures import RowError
from npucore.config.rows.row import UNFUSED_SUFFIX, InvalidRow, ResolvedRow
from npucore.contracts.errors import InputError, listed
from npucore.contracts.records import timestamp, updated
from npucore.evaluation.assessing import Assessor, open_assessor
from npucore.evaluation.baseline import changes_since
from npucore.evaluation.reference import ReferenceData
from npucore.evaluation.verdict.fitness import failed_fitness
from npucore.host.files import naming_in_errors
from npucore.metrics import FIDELITY_METRICS
from npucore.output.folder import OutputFolder, output_folder
from npucore.output.outcomes import as_failed
from npucore.project.opening import Projects, open_projects
from npucore.project.project import Project
from npucore.report.html.pages import render_page
from npucore.report.trace import chrome_trace
from npucore.results.comparison import ComparedRow, Report, SharedScores, Unfused
from npucore.runtime.sessions import Deployment
from npucore.runtime.step_times import NETWORK

_JSON, _PAGE = "report.json", "report.html"


def compare(
    config: ConfigSource,
    out: str | PathLike[str] = "out",
    *,
    calibration: str | PathLike[str] | None = None,
    evaluation: str | PathLike[str] | None = None,
    backends: Sequence[str] = (),
    baseline: str | PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Report:
    """Build and run every row, and write the bundles, `report.json` and `report.html` to `out`.

    A backend that fails is a row of the report, and not an exception: see `Report.exit_code`.
    Up to `jobs` simulators run at once, or else the workers of the Dask `scheduler` run them.
    `baseline` is an earlier report, whose differences from this one are then listed.

    With `calibration`, the first argument is a model as `init` takes it, and its config is left in
    `out`. Each of `backends` is then a row, as `NAME` or `NAME:TARGET`.
    """
    notes: list[str] = []
    if calibration is not None and not isinstance(config, Mapping):
        rows = [backends] if isinstance(backends, str) else backends
        config, notes = _config_in(Path(out), config, calibration, evaluation, rows)
    elif calibration or evaluation or backends:
        raise InputError("evaluation and backends go with a model and calibration, not a config.")
    earlier = None
    if baseline is not None:
        earlier = Report.read(Path(baseline, _JSON) if Path(baseline).is_dir() else Path(baseline))
    with open_projects(config, progress=progress) as projects:
        projects.run_notes.extend(notes)
        return compare_projects(projects, Path(out), earlier, jobs, scheduler)


def _config_in(
    out: Path,
    model: str | PathLike[str],
    calibration: str | PathLike[str],
    evaluation: str | PathLike[str] | None,
    rows: Sequence[str],
) -> tuple[Path, list[str]]:
    """Return the model's config in `out`, and notes. It replaces no config that differs."""
    from npucore.commands.init import config_text, guesses_in  # ONNX is slow to import.

    if Path(model).suffix.lower() in {".yaml", ".yml"}:
        raise InputError(f"{model}: a config names its own data. Leave out calibration.")
    text = config_text(model, out, calibration, evaluation, rows)
    paths = (out / f"npucore{f'-{number}' if number > 1 else ''}.yaml" for number in count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes() == text.encode())
    with naming_in_errors(path):
        out.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    notes = [f"Its config is {path.name}, in the output folder."]
    if guesses := guesses_in(text):
        notes[0] += f" Check what was guessed there: {listed(guesses)}."
    return path, notes


def compare_projects(
    projects: Projects,
    out: Path,
    earlier: Report | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Report:
    """Do what `compare` does, for a config that is open already."""
    projects.require_rows()
    names = [row.name for row in projects.rows]
    with ExitStack() as stack:
        assessors = {}
        for project in projects:  # Missing or bad data is refused before any work.
            project.require_runnable("compare")
            project.calibration()
            data = ReferenceData(project, project.evaluation())
            opened = open_assessor(project, data, is_timing=True, jobs=jobs, scheduler=scheduler)
            assessors[project] = stack.enter_context(opened)
        folder = stack.enter_context(output_folder(out, projects, names, [_JSON, _PAGE]))
        references = {p.loaded.name: one.reference.run() for p, one in assessors.items()}
        comparisons = {p: _Comparison(p, assessor, folder) for p, assessor in assessors.items()}
        images = None
        for project, row in [(own, row) for own in projects for row in own.rows]:
            comparisons[project].add(row)
            if row.name == names[-1]:
                images = judge_pipeline(
                    projects, [one.deployer for one in comparisons.values()], folder
                )
                for one in comparisons.values():
                    one.catch_up()
            results = [result for one in comparisons.values() for result in one.results]
            # The files are written after each row, so that an interruption loses only one.
            report = Report(
                created=timestamp(),
                reference=next(iter(references.values())),
                references=references if len(references) > 1 else {},
                notes=projects.notes,
                results=tuple(results),
                images=images,
                unfinished=tuple(names[len(results) :]),
            )
            if earlier is not None and not report.unfinished:
                report = updated(report, baseline=changes_since(earlier, report))
            folder.write_text(_JSON, report.to_json())
            folder.write_text(_PAGE, render_page(report))
        folder.write_index(projects, results)
    return report


class _Comparison:
    def __init__(self, project: Project, assessor: Assessor, out: OutputFolder) -> None:
        self._project = project
        self._evaluator = assessor.evaluator
        self.deployer = Deployer(project, assessor, must_run=True)
        self._out = out
        self._deployments: dict[str, Deployment] = {}
        self.results: list[ComparedRow] = []

    def add(self, row: ResolvedRow | InvalidRow) -> None:
        self._take(*self.deployer.publish(row, self._out))

    def catch_up(self) -> None:
        """Take the new result of a pipeline's model that has been published a second time."""
        for name, (result, deployment) in self.deployer.published.items():
            if name in self._deployments and deployment is not self._deployments[name]:
                self.results.clear()
                self._take(result, deployment)

    def _take(self, result: ComparedRow, deployment: Deployment | None) -> None:
        if deployment is not None and result.status == "ok":
            self._deployments[result.name] = deployment
            result = self._failing_alone(result, self._with_details)
        self.results.append(result)
        if len(self.results) == len(self._project.rows):
            self._share_samples()

    def _failing_alone(
        self, result: ComparedRow, work: Callable[[ComparedRow], ComparedRow]
    ) -> ComparedRow:
        try:
            return work(result)
        except RowError as error:
            failed = as_failed(result, error, self._project.workers, self._out)
            return updated(failed, fitness=failed_fitness(failed))

    def _with_details(self, result: ComparedRow) -> ComparedRow:
        row = self._deployments[result.name].row
        trace = None
        if result.layers and result.latency:
            trace = self._out.trace_of(result.name)
            self._out.write_text(trace, chrome_trace(result.name, result.layers, result.latency))
        return updated(result, trace=trace, unfused=self._unfused(row) if row.fuse else None)

    def _share_samples(self) -> None:
        """Score all rows on the same samples too, if they have run different numbers."""
        counts = {result.samples for result in self.results if result.status == "ok"}

        def with_shared(result: ComparedRow) -> ComparedRow:
            shared = SharedScores(samples=result.samples, metrics=result.metrics)
            if result.samples > min(counts):
                deployment = self._deployments[result.name]
                shared = self._evaluator.on_shared_samples(deployment, min(counts))
            return updated(result, shared=shared)

        for position, result in enumerate(self.results):
            if len(counts) > 1 and result.status == "ok":
                self.results[position] = self._failing_alone(result, with_shared)

    def _unfused(self, row: ResolvedRow) -> Unfused:
        on_host = replace(row, name=row.name + UNFUSED_SUFFIX, fuse=())
        result = self._evaluator.evaluate(Builder(self._project, on_host).build()).row
        metrics = result.metrics
        if self._project.pipeline.postprocess.keys() & row.fuse:
            # The two rows give different tensors, so only their task metrics compare.
            metrics = {name: metrics[name] for name in metrics if name not in FIDELITY_METRICS}
        network_bytes = {step.step: step.bytes for step in result.pipeline}.get(NETWORK)
        return Unfused(metrics=metrics, network_bytes=network_bytes, latency=result.latency)
