"""`npucore plugin test`. The checks run in a worker, so a crash is one failed check."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from npucore.config.rows.recipes import named
from npucore.config.rows.resolve import InvalidRow, ResolvedRow, resolve_rows
from npucore.config.single import load_config
from npucore.contracts.errors import BackendError, InputError
from npucore.contracts.precision import Precision
from npucore.contracts.results import CheckOutcome, Conformance
from npucore.host.progress import Progress
from npucore.host.worker import Worker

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
    "truthful_check",
    "accuracy",
)
_ONLY_IF_NAMED = ("onnx_cases",)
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
    chosen = [named("check", own, [*CHECKS, *_ONLY_IF_NAMED]) for own in checks or CHECKS]
    entry = {"backend": name, "target": target, "options": dict(options or {})}
    job = _job_of(entry)
    if isinstance(job, InvalidRow):
        outcomes = [CheckOutcome(check="loads", status="fail", detail=str(job.error))]
        return Conformance(backend=job.backend, target=target, results=tuple(outcomes))
    rules = job.plugins.backend.rules(job.row)
    start = {
        "row": entry | {"options": job.row.options.model_dump(mode="json", exclude_unset=True)},
        "precisions": [
            precision for precision in reversed(Precision) if precision in rules.precisions
        ],
    }
    with tempfile.TemporaryDirectory(prefix="npucore-") as scratch, Progress(progress) as bars:
        prober, outcomes = _Prober(Path(scratch, "worker.log"), start), []
        try:
            for check in chosen:
                outcomes += prober.outcomes(check, bars)
        finally:
            prober.stop()
    return Conformance(backend=job.row.backend, target=job.row.target, results=tuple(outcomes))


def _job_of(entry: Mapping[str, Any]) -> ResolvedRow | InvalidRow:
    """At the first precision that the backend takes."""
    faults = []
    for precision in ("w8a8", *reversed(Precision)):
        config = {"model": "", "backends": [entry], "quantization": {"precision": precision}}
        try:
            return resolve_rows(load_config(config), {})[0]
        except InputError as error:
            faults.append(str(error).removeprefix("config: backends[0]: "))
    raise InputError(faults[0])


class _Prober:
    def __init__(self, log: Path, start: Mapping[str, Any]) -> None:
        self._log, self._start = log, start
        self._open = ExitStack()
        self._worker: Worker | None = None

    def outcomes(self, check: str, bars: Progress) -> Iterator[CheckOutcome]:
        subjects = self._ready(is_fresh=check == "missing_sdk").call("subjects", check=check)
        for subject in bars.track(check, subjects, len(subjects)):
            worker = self._ready()
            try:
                reply = worker.call("run", check=check, subject=subject)
            except BackendError as error:
                reply = {"status": "fail", "detail": str(error)}
            if not worker.is_idle or check == "missing_sdk":  # That one breaks imports for good.
                self.stop()
            if reply is not None:
                yield CheckOutcome(check=check, subject=subject, **reply)

    def stop(self) -> None:
        self._open.close()
        self._worker = None

    def _ready(self, *, is_fresh: bool = False) -> Worker:
        if is_fresh:
            self.stop()
        if self._worker is None:
            self._worker = self._open.enter_context(
                Worker(_SERVER, log=self._log, timeout=_TIMEOUT_S)
            )
            self._worker.call("start", **self._start)
        return self._worker
