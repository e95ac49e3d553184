"""Implement `npucore plugin test`. A crash in its worker is one failed check."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from npucore.config.rows.failures import RowError, at_stage
from npucore.config.rows.plugins import Plugins
from npucore.config.rows.recipes import valid_name
from npucore.config.rows.row import ResolvedRow, make_row
from npucore.contracts.errors import BackendError, InputError
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import Recipe
from npucore.discovery.registry import BACKENDS, installed
from npucore.host.progress import Progress
from npucore.host.scratch import scratch_folder
from npucore.host.worker import Worker
from npucore.results.plugins import CheckOutcome, Conformance

CHECKS = (
    "missing_sdk",
    "names_and_layouts",
    "types",
    "sample_order",
    "inputs_unchanged",
    "outputs_not_aliased",
    "moved_bundle",
    "executed_on",
    "latency",
    "variants",
    "state",
    "export",
    "truthful_check",
    "accuracy",
)
_ONLY_IF_NAMED = ("onnx_cases",)
# The server is named as text, since importing it would load ONNX in this process too.
_SERVER = "npucore.testing.server:KitServer"
_TIMEOUT_S = 300


def plugin_test(
    name: str,
    *,
    target: str | None = None,
    options: Mapping[str, Any] | None = None,
    checks: Sequence[str] | None = None,
    progress: bool = False,
) -> Conformance:
    """Check that an installed backend keeps the contract. A failure is a result, not an error."""
    chosen = [valid_name("check", check, [*CHECKS, *_ONLY_IF_NAMED]) for check in checks or CHECKS]
    backend = valid_name("backend", name, installed(BACKENDS))
    try:
        with at_stage("setup"):
            row = _first_valid_row(Plugins(backend), target, options or {})
    except RowError as error:
        outcome = CheckOutcome(check="loads", status="fail", detail=str(error))
        return Conformance(backend=backend, target=target, results=(outcome,))
    outcomes: list[CheckOutcome] = []
    with (
        scratch_folder() as scratch,
        Progress(progress) as bars,
        closing(_CheckRunner(row, scratch / "worker.log")) as runner,
    ):
        for check in chosen:
            outcomes += _unless_empty(check, list(runner.outcomes(check, bars)))
    return Conformance(backend=backend, target=row.target, results=tuple(outcomes))


def _unless_empty(check: str, outcomes: list[CheckOutcome]) -> list[CheckOutcome]:
    """Return the outcomes, with a failure added if the backend ran none of the check's cases."""
    # Refusing is a right answer to `truthful_check`, and the others have only one model each.
    may_refuse_all = check in {"truthful_check", "types", "variants", "state", "export"}
    if any(may_refuse_all or outcome.status != "unsupported" for outcome in outcomes):
        return outcomes
    detail = "no case ran, so nothing was tested."
    return [*outcomes, CheckOutcome(check=check, status="fail", detail=detail)]


def _first_valid_row(
    plugins: Plugins, target: str | None, options: Mapping[str, Any]
) -> ResolvedRow:
    """Return the row at the first precision that the backend takes."""
    errors = []
    for precision in (Precision.W8A8, *reversed(Precision)):
        try:
            recipe = Recipe(precision=precision)
            return make_row(plugins, target=target, options=options, recipe=recipe)
        except InputError as error:
            errors.append(error)
    raise errors[0]


class _CheckRunner:
    """Runs checks in one worker, and starts another after a crash."""

    def __init__(self, row: ResolvedRow, log: Path) -> None:
        self._row = row
        self._log = log
        self._cleanup = ExitStack()
        self._worker: Worker | None = None

    def outcomes(self, check: str, bars: Progress) -> Iterator[CheckOutcome]:
        # This check hides the vendor's packages for good, so it needs a worker to itself.
        needs_own_worker = check == "missing_sdk"
        if needs_own_worker:
            self.close()
        subjects = self._running_worker().call("subjects", check=check)
        for subject in bars.track(check, subjects, len(subjects)):
            worker = self._running_worker()
            try:
                reply = worker.call("run", check=check, subject=subject)
            except BackendError as error:
                reply = {"check": check, "subject": subject, "status": "fail", "detail": str(error)}
            if needs_own_worker or not worker.is_idle:
                self.close()
            if reply is not None:
                yield CheckOutcome.model_validate(reply)

    def close(self) -> None:
        self._cleanup.close()
        self._worker = None

    def _running_worker(self) -> Worker:
        if self._worker is None:
            row = self._row
            worker = Worker(_SERVER, log=self._log, timeout=_TIMEOUT_S, python=row.python)
            self._worker = self._cleanup.enter_context(worker)
            worker.call(
                "start",
                row={"backend": row.backend, "target": row.target, "options": row.given_options},
                precisions=[p for p in reversed(Precision) if p in row.rules.precisions],
            )
        return self._worker
