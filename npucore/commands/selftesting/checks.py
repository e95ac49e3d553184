"""Build a route's bundles, run each in every place, and compare the results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from npucore.building.builder import Builder
from npucore.config.rows.failures import RowError, at_stage
from npucore.config.rows.row import InvalidRow, ResolvedRow
from npucore.contracts.artifacts import SIMULATORS, ExecutedOn
from npucore.contracts.errors import InputError
from npucore.contracts.records import updated
from npucore.contracts.routes import Route
from npucore.contracts.tensors import Array, Sample
from npucore.metrics.fidelity import sqnr_db, squared_error
from npucore.project.project import Project
from npucore.results.selftest import RouteCheck
from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import remote_session

SAMPLES = 32
_FLOAT = "float"
_LEAST_DB = 25.0
_CLOSE_DB = 45.0  # Two results that are this close agree, however precise either is.
_MOST_LOSS_DB = 6.0  # Two sound implementations round differently, but about equally well.
_TAIL_LINES = 60


class RouteChecker:
    """Takes the rows of one route, one for each precision, to every place."""

    def __init__(self, project: Project, route: Route) -> None:
        self._project = project
        self._route = route
        self._samples = list(islice(project.evaluation(), SAMPLES))
        self._expected = _flat(list(map(project.reference_model(), self._samples)))

    def checks(self) -> Iterator[RouteCheck]:
        """Yield a check for each precision and place, and a single one for what is absent."""
        absent: set[ExecutedOn | None] = set()
        for position, row in enumerate(self._project.rows):
            for check in [] if None in absent else self._check_row(row, absent):
                if check.status == "absent" and position == 0:
                    absent.add(check.executed_on)
                    check = updated(check, precision=None)
                yield check

    def _check_row(
        self, row: ResolvedRow | InvalidRow, absent: set[ExecutedOn | None]
    ) -> list[RouteCheck]:
        name = self._route.name
        check = RouteCheck(backend=row.backend, route=name, target=row.target, status="pass")
        if isinstance(row, InvalidRow):
            return [self._stopped(check, row.name, row.error)]
        check = updated(check, precision=row.recipe.precision)
        try:
            bundle = Builder(self._project, row, verify=False).build().bundle
        except (RowError, InputError) as error:
            return [self._stopped(check, row.name, error)]
        check = updated(check, versions=bundle.manifest.versions, warnings=bundle.manifest.warnings)
        if not row.has_runtime:
            return [updated(check, detail="It was built, but the backend cannot run a model.")]
        checks: dict[str, RouteCheck] = {}
        outputs = {_FLOAT: self._expected}
        for place in self._route.executes_on or row.plugins.backend.executes_on:
            if place in absent:
                continue
            placed = replace(row, name=f"{row.name} on {place}", execute_on=place)
            checks[place] = updated(check, executed_on=place)
            try:
                checks[place], outputs[place] = self._run(checks[place], Deployment(placed, bundle))
            except (RowError, InputError) as error:
                checks[place] = self._stopped(checks[place], placed.name, error)
        for ran in outputs.keys() - {_FLOAT}:
            agreement, fault = judge(ran, outputs)
            checks[ran] = updated(checks[ran], agreement_db=agreement)
            if fault:
                tail = self._log_tail(f"{row.name} on {ran}", "")
                checks[ran] = updated(checks[ran], status="fail", detail=fault, log_tail=tail)
        return list(checks.values())

    def _run(self, check: RouteCheck, deployment: Deployment) -> tuple[RouteCheck, Array]:
        project, timing = self._project, self._project.config.timing
        with (
            project.progress.step(deployment.row.name),
            at_stage("run"),
            remote_session(deployment, project.workers) as session,
        ):
            execution = session.execution
            outputs = _flat(list(session.stream(self._samples)))
            latency = None
            if execution.is_real:
                latency = session.profile(self._samples[0], timing.warmup, timing.runs).latency
        check = updated(check, processor=execution.processor, executor=execution.description)
        warnings = (*check.warnings, *execution.warnings)
        return updated(check, latency=latency, warnings=warnings), outputs

    def _stopped(self, check: RouteCheck, row: str, error: RowError | InputError) -> RouteCheck:
        if isinstance(error, InputError):
            return updated(check, status="fail", detail=str(error))
        if error.is_unavailable:
            return updated(check, status="absent", detail=str(error), warnings=())
        detail = f"at {error.stage}: {error}"
        tail = self._log_tail(row, error.trace)
        return updated(check, status="fail", detail=detail, log_tail=tail)

    def _log_tail(self, row: str, trace: str) -> str:
        log = self._project.workers.log_of(row)
        text = (log.read_text("utf-8", errors="replace") if log.exists() else "") + trace
        return "\n".join(text.splitlines()[-_TAIL_LINES:])


def judge(place: str, outputs: Mapping[str, Array]) -> tuple[dict[str, float], str | None]:
    """Return how well one place's outputs agree with each other's, and what is wrong with them."""

    def decibels(reference: str, other: str) -> float:
        expected = outputs[reference]
        return round(sqnr_db(squared_error(expected), squared_error(expected, outputs[other])), 1)

    agreement = {other: decibels(other, place) for other in outputs if other != place}
    finding = f"Its outputs are wrong: {agreement[_FLOAT]} dB from the float model's"
    if not np.isfinite(outputs[place]).all():
        return agreement, "Its outputs hold NaN or infinity."
    # A device is held to both models of it, and the vendor's simulator to ours.
    models: Mapping[Any, Sequence[str]] = {
        "device": (*SIMULATORS, "emulator"),
        **dict.fromkeys(SIMULATORS, ("emulator",)),
    }

    for other in filter(agreement.__contains__, models.get(place, ())):
        theirs = decibels(_FLOAT, other)
        if agreement[other] < _CLOSE_DB and agreement[_FLOAT] < theirs - _MOST_LOSS_DB:
            return agreement, f"{finding}, where the {other.replace('_', ' ')} has {theirs} dB."
    if agreement[_FLOAT] < _LEAST_DB:
        return agreement, f"{finding}, and {_LEAST_DB:g} is the least that passes."
    return agreement, None


def _flat(results: Sequence[Sample]) -> Array:
    return np.concatenate([array.reshape(-1) for result in results for array in result.values()])
