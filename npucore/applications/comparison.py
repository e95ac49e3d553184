"""Run an application with its models in float, and with some of them deployed."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from npucore.analysis.deploying import deployer_for_build
from npucore.applications.entries import NamedModel, only_row
from npucore.applications.open import Application, Models
from npucore.applications.scoring import as_arrays, common_specs, is_image, is_same, score_cases
from npucore.building.built_rows import built_row
from npucore.config.rows.failures import RowError
from npucore.contracts.errors import BackendError, InputError, listed
from npucore.contracts.records import narrowed, updated
from npucore.contracts.tensors import Sample
from npucore.domains.vision.thumbnail import thumbnail
from npucore.evaluation.scoring import Scores
from npucore.host.progress import Progress
from npucore.host.tensor_files import read_arrays, write_arrays
from npucore.latency.choosing import Forecaster
from npucore.output.folder import OutputFolder
from npucore.output.outcomes import as_failed
from npucore.project.project import Project
from npucore.results.applications import EndToEnd
from npucore.results.comparison import ComparedRow
from npucore.results.rows import BuiltRow
from npucore.runtime.loaded_bundle import LoadedBundle
from npucore.runtime.open import as_loaded, preparer_of
from npucore.runtime.sessions import Deployment, loop_for
from npucore.runtime.workers.client import Workers, remote_session

_ALL_IN_FLOAT = "all in float"
_ALL_DEPLOYED = "all deployed"


class Comparison:
    """Keeps every model loaded, and swaps deployed ones in for their float ones."""

    def __init__(
        self,
        application: Application,
        cases: Sequence[Any],
        progress: bool,
        workers: Workers,
        cleanup: ExitStack,
    ) -> None:
        self.pictures: dict[str, str] = {}
        """A thumbnail of the first case's result in each run, if that is an image."""
        self._application = application
        self._cases = cases
        self._progress = progress
        self._workers = workers
        self._cleanup = cleanup
        self._reference: dict[str, LoadedBundle] = {}
        self._deployed: dict[str, LoadedBundle] = {}
        self._calls = Counter[str]()

    def run_reference(self, entries: Sequence[NamedModel]) -> list[str]:
        """Run every case in float, and return a note for each model that has no float form."""
        notes = []
        for entry in entries:
            if entry.config.model:
                model = self._cleanup.enter_context(entry.in_float())
            else:
                with entry.named_in_errors():
                    model = self._in_worker(entry, entry.deployment())
                notes.append(
                    f"{entry.name} has no float model, so the reference too runs it on "
                    f"{model.execution.description}."
                )
            self._reference[entry.name] = model
        for position, results in enumerate(self._run_cases(_ALL_IN_FLOAT, {})):
            write_arrays(self._file(position), results)
        first, again = read_arrays(self._file(0)), self._call({}, self._cases[0])
        if not all(is_same(first[name], again.get(name)) for name in first):
            raise InputError(
                "the application gives two results for the same case, which would read as a "
                "model's error. Seed its randomness from the case, and reset each model with state."
            )
        return notes

    def alone(self, entry: NamedModel, project: Project | None, out: OutputFolder) -> ComparedRow:
        """Return the scores with one model deployed. Its `project` is built into `out` first."""
        built, deployment = _built(entry, project, out)
        result = ComparedRow(**dict(built))
        if deployment is None:
            return result
        manifest, in_float = deployment.bundle.manifest, self._reference[entry.name]
        fits = manifest.inputs == in_float.inputs and manifest.outputs == in_float.outputs
        if entry.config.bundle and not fits:
            raise InputError(
                f"{entry.title}: the bundle's tensors are not the model's. Rebuild it."
            )
        try:
            model = self._in_worker(entry, deployment)
            scores = self._score(f"only {entry.name}", {entry.name: model})
        except BackendError as error:
            return as_failed(result, RowError("run", error), self._workers, out)
        self._deployed[entry.name] = model
        forecaster = Forecaster(deployment.row.predictor, deployment.row.target)
        latency, remarks = forecaster.latency(manifest.workload, manifest.estimate)
        warnings = [*built.warnings, *model.execution.warnings, *remarks, *scores.warnings]
        if not self._calls[entry.name]:
            warnings.append("The application never called it, so its figures say nothing.")
        return updated(
            result,
            executed_on=model.execution.executed_on,
            processor=model.execution.processor,
            executor=model.execution.description,
            samples=scores.samples,
            metrics=scores.metrics,
            outputs=scores.outputs,
            drops={},
            simulator=None,
            latency=latency,
            estimate=None if latency is manifest.estimate else manifest.estimate,
            warnings=warnings,
        )

    def together(self, results: Sequence[ComparedRow]) -> EndToEnd:
        """Return the scores with every model deployed, given the result of each alone."""
        failed = [result.name for result in results if result.status != "ok"]
        if failed:
            return EndToEnd(error=f"{listed(failed)} did not run.")
        try:
            scores = results[0] if len(results) == 1 else self._score(_ALL_DEPLOYED, self._deployed)
        except BackendError as error:
            return EndToEnd(error=str(error))
        return EndToEnd(metrics=scores.metrics, outputs=scores.outputs)

    def _in_worker(self, entry: NamedModel, deployment: Deployment) -> LoadedBundle:
        session = self._cleanup.enter_context(remote_session(deployment, self._workers))

        def infer(sample: Sample) -> Sample:
            self._calls[entry.name] += 1
            return next(session.stream([sample]))

        manifest = deployment.bundle.manifest
        preparer = preparer_of(deployment.bundle)
        loop = loop_for(manifest, infer, session.execution)
        return as_loaded(entry.title, infer, session.execution, preparer, manifest.outputs, loop)

    def _score(self, title: str, swaps: Mapping[str, LoadedBundle]) -> Scores:
        files = [self._file(position) for position in range(len(self._cases))]
        specs = common_specs(map(read_arrays, files))
        try:
            return score_cases(specs, map(read_arrays, files), self._run_cases(title, swaps))
        except InputError as error:  # NaN from one model is bad input to the next.
            raise BackendError(str(error)) from error

    def _run_cases(self, title: str, swaps: Mapping[str, LoadedBundle]) -> Iterator[Sample]:
        with Progress(self._progress) as bars:
            for position, case in enumerate(bars.track(title, self._cases, len(self._cases))):
                results = self._call(swaps, case)
                images = [array for array in results.values() if is_image(array)]
                if position == 0 and images:
                    self.pictures[title] = thumbnail(images[0])
                yield results

    def _call(self, swaps: Mapping[str, LoadedBundle], case: Any) -> Sample:
        return as_arrays(self._application(Models({**self._reference, **swaps}), case))

    def _file(self, position: int) -> Path:
        return self._workers.logs / f"reference-{position}.npz"


def _built(
    entry: NamedModel, project: Project | None, out: OutputFolder
) -> tuple[BuiltRow, Deployment | None]:
    if project is None:
        found = entry.deployment()
        return built_row(found), found
    with deployer_for_build(project) as deployer:
        result, deployment = deployer.publish(only_row(project), out)
    return narrowed(result, BuiltRow), deployment


@contextmanager
def open_comparison(
    application: Application, cases: Sequence[Any], progress: bool
) -> Iterator[Comparison]:
    """Yield a comparison, and close all of its models afterwards."""
    with (
        tempfile.TemporaryDirectory(prefix="npucore-") as scratch,
        closing(Workers(Path(scratch))) as workers,
        ExitStack() as cleanup,
    ):
        yield Comparison(application, cases, progress, workers, cleanup)
