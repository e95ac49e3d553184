"""`npucore.compare_models`."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from npucore.building.output_folder import OutputFolder, keep_log, output_folder
from npucore.config.rows.failures import RowError
from npucore.config.single import ConfigSource
from npucore.contracts.applications import EndToEnd, ModelsReport
from npucore.contracts.errors import BackendError, InputError, listed
from npucore.contracts.results import BuiltRow, ComparedRow
from npucore.contracts.tensors import Sample
from npucore.host.progress import Progress
from npucore.host.tensor_files import read_arrays, write_arrays
from npucore.multimodel.entries import Deployed, Member, members_of
from npucore.multimodel.open import Application, Models
from npucore.multimodel.scoring import Scores, as_arrays, is_image, listed_cases
from npucore.report.findings import models_summary
from npucore.report.html.pages import render_models
from npucore.runtime.loaded_bundle import LoadedBundle
from npucore.runtime.open import wrap
from npucore.runtime.workers.client import Workers, remote_session
from npucore.vision.thumbnail import thumbnail

_JSON, _PAGE = "models.json", "models.html"
_FLOAT, _ALL = "all in float", "all deployed"


def compare_models(
    config: ConfigSource,
    application: Application,
    cases: Iterable[Any],
    out: str | PathLike[str],
    *,
    progress: bool = False,
) -> ModelsReport:
    """Score the application against itself in float: with each model deployed alone, and with all.

    Writes the bundles, `models.json` and `models.html` to `out`. Deployed models run in workers,
    and one that fails is a row of the report.
    """
    members, cases = members_of(config, progress), listed_cases(cases)
    swapped = [member for member in members if member.entry.model and member.is_deployed]
    if not swapped:
        raise InputError(
            f"{members[0].config.title}: nothing to compare. Give an entry a model and a backend."
        )
    names = [member.name for member in swapped]
    with ExitStack() as ending:
        folder = ending.enter_context(
            output_folder(Path(out), names, Progress(progress), [_JSON, _PAGE])
        )
        scratch = Path(ending.enter_context(tempfile.TemporaryDirectory(prefix="npucore-")))
        workers = ending.enter_context(closing(Workers(scratch)))
        trial = _Trial(application, cases, folder, workers, ending, progress)
        notes = [note for member in members for note in trial.add_to_reference(member)]
        trial.run_reference()
        rows = [trial.alone(member, *member.build_into(folder)) for member in swapped]
        report = ModelsReport(
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            cases=len(cases),
            notes=tuple(notes),
            together=trial.together(rows),
            results=tuple(rows),
        )
        report = report.model_copy(update={"summary": tuple(models_summary(report))})
        folder.write_text(_JSON, report.to_json())
        folder.write_text(_PAGE, render_models(report, trial.pictures))
    return report


@dataclass
class _Trial:
    application: Application
    cases: Sequence[Any]
    out: OutputFolder
    workers: Workers
    ending: ExitStack
    progress: bool
    pictures: dict[str, str] = field(default_factory=dict)
    _reference: dict[str, LoadedBundle] = field(default_factory=dict)
    _deployed: dict[str, LoadedBundle] = field(default_factory=dict)
    _calls: Counter[str] = field(default_factory=Counter)

    def add_to_reference(self, member: Member) -> list[str]:
        if member.entry.model:
            self._reference[member.name] = self.ending.enter_context(member.in_float())
            return []
        with member.named_in_errors():
            self._reference[member.name] = model = self._in_worker(member, member.deployed())
        where = model.execution.description
        return [f"{member.name} has no float model, so the reference too runs it on {where}."]

    def run_reference(self) -> None:
        with Progress(self.progress) as bars:
            for position, case in enumerate(bars.track(_FLOAT, self.cases, len(self.cases))):
                write_arrays(self._file(position), self._call({}, case))
        first, again = read_arrays(self._file(0)), self._call({}, self.cases[0])
        if not all(np.array_equal(first[n], again.get(n, ()), equal_nan=True) for n in first):
            raise InputError(
                "the application gives two results for the same case, which would read as a "
                "model's error. Seed its randomness from the case."
            )
        self._show(_FLOAT, first)

    def alone(self, member: Member, built: BuiltRow, deployed: Deployed | None) -> ComparedRow:
        if deployed is None:
            return ComparedRow(**dict(built))
        name, manifest = member.name, deployed[1].manifest
        twin = self._reference[name]
        if member.entry.bundle and (manifest.inputs, manifest.outputs) != (
            twin.inputs,
            twin.outputs,
        ):
            raise InputError(
                f"{member.title}: the bundle's tensors are not the model's. Rebuild it."
            )
        try:
            model = self._in_worker(member, deployed)
            fields = self._score(f"only {name}", {name: model})
        except (BackendError, InputError) as error:  # NaN from one model is bad input to the next.
            log = keep_log(self.workers.log_of(name), "", self.out.log_of(name))
            failure = RowError(
                "run", error if isinstance(error, BackendError) else BackendError(error)
            )
            return ComparedRow(**dict(built) | failure.outcome | {"log": log})
        self._deployed[name], execution = model, model.execution
        idle = ["The application never called it, so its figures say nothing."]
        return ComparedRow(
            **dict(built)
            | fields
            | {"warnings": (*built.warnings, *execution.warnings, *idle * (not self._calls[name]))},
            executed_on=execution.executed_on,
            processor=execution.processor,
            executor=execution.description,
            samples=len(self.cases),
            latency=manifest.estimate,
        )

    def together(self, rows: Sequence[ComparedRow]) -> EndToEnd:
        if failed := [row.name for row in rows if row.status != "ok"]:
            return EndToEnd(error=f"{listed(failed)} did not run.")
        if len(rows) == 1:
            return EndToEnd(metrics=rows[0].metrics, outputs=rows[0].outputs)
        try:
            return EndToEnd(**self._score(_ALL, self._deployed))
        except (BackendError, InputError) as error:
            return EndToEnd(error=str(error))

    def _in_worker(self, member: Member, deployed: Deployed) -> LoadedBundle:
        job, bundle = replace(deployed[0], name=member.name), deployed[1]
        session = self.ending.enter_context(remote_session(job, bundle, self.workers))

        def infer(sample: Sample) -> Sample:
            self._calls[member.name] += 1
            return next(session.stream([sample]))

        return wrap(member.title, bundle.manifest, infer, session.execution)

    def _score(self, title: str, swaps: dict[str, LoadedBundle]) -> dict[str, Any]:
        scores = Scores(read_arrays(self._file(0)))
        with Progress(self.progress) as bars:
            for position, case in enumerate(bars.track(title, self.cases, len(self.cases))):
                scores.add(read_arrays(self._file(position)), found := self._call(swaps, case))
                if position == 0:
                    self._show(title, found)
        return scores.fields()

    def _call(self, swaps: dict[str, LoadedBundle], case: Any) -> Sample:
        return as_arrays(self.application(Models(self._reference | swaps), case))

    def _show(self, title: str, results: Sample) -> None:
        if (image := next(filter(is_image, results.values()), None)) is not None:
            self.pictures[title] = thumbnail(image)

    def _file(self, position: int) -> Path:
        return self.workers.logs / f"reference-{position}.npz"
