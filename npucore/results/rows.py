"""Define how a row ends, and the results of `check` and `build`."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from npucore.contracts.artifacts import (
    ExecutedOn,
    Placement,
    Repair,
    Rewritten,
    Verdict,
)
from npucore.contracts.assessment import (
    Assessment,
)
from npucore.contracts.errors import BackendError
from npucore.contracts.precision import Precision
from npucore.contracts.records import Document, Record

Status: TypeAlias = Literal["ok", "failed", "unavailable"]


Stage: TypeAlias = Literal["setup", "convert", "quantize", "compile", "verify", "run"]


class Outcome(Record):
    """Says how one row ended."""

    name: str
    backend: str
    target: str | None = None
    status: Status = "ok"
    warnings: tuple[str, ...] = ()
    error: str | None = None
    stage: Stage | None = None
    """The stage at which a row that is not `ok` stopped."""
    log: str | None = None
    """The file that holds what a failed row's worker printed."""


def backend_exit_code(rows: Iterable[Outcome]) -> int:
    """Return 3 if a row failed or is unavailable, and otherwise 0."""
    return 0 if all(row.status == "ok" for row in rows) else BackendError.exit_code


class CheckedRow(Outcome):
    """Holds the backend's verdict on each node."""

    verdicts: tuple[Verdict, ...] = ()
    rewrites: tuple[Rewritten, ...] = ()


class CheckResult(Document):
    """The result of `check`."""

    notes: tuple[str, ...]
    results: tuple[CheckedRow, ...]

    @property
    def exit_code(self) -> int:
        """Return 3 if a row failed or is unavailable, and otherwise 0."""
        return backend_exit_code(self.results)


class AutoChoice(Record):
    """Says what `precision: auto` chose for a row."""

    recipe: str
    passed: bool
    """False if no recipe passes, in which case the row has the most accurate one."""
    confirmed_on: ExecutedOn | None
    tried: dict[str, str]
    """What became of each recipe that was tried."""


class BuiltRow(Assessment, Outcome):
    """The bundle of one row, with its verdict."""

    bundle: str | None = None
    """The bundle's folder, relative to the output folder."""
    cached: bool = False
    precision: Precision | None = None
    precisions: dict[Precision, int] = {}
    auto: AutoChoice | None = None
    quantizer: str | None = None
    """The source of the encodings: npucore, vendor or imported."""
    artifact_bytes: int | None = None
    placement: Placement | None = None
    rewrites: tuple[Rewritten, ...] = ()
    verified_on: ExecutedOn | None = None
    """What ran the bundle against our simulation as it was built, if anything did."""
    is_emulated_exactly: bool = False
    """True if the emulator has the target's rule for every node, and gave its very bits there."""
    repairs: tuple[Repair, ...] = ()
    data_faults: tuple[str, ...] = ()
    """Those of the warnings that are about the samples, their labels or their steps."""
    costs: dict[str, int] = {}
    """The compiler's own figures, whose names end in their units."""
    layer_costs: dict[str, dict[str, int]] = {}
    versions: dict[str, str] = {}


def verdict_exit_code(rows: Sequence[BuiltRow], images: Assessment | None = None) -> int:
    """Return 3 if a row failed or is unavailable, 1 if one is unfit, and otherwise 0."""
    misses_a_gate = any(not gate.passed for row in rows for gate in row.gates)
    is_unfit = any(one.is_unfit for one in (*rows, images) if one is not None)
    return backend_exit_code(rows) or int(misses_a_gate or is_unfit)


class BuildResult(Document):
    """The result of `build`."""

    notes: tuple[str, ...]
    results: tuple[BuiltRow, ...]
    images: Assessment | None = None
    """The verdict on a diffusion pipeline as a whole."""

    @property
    def exit_code(self) -> int:
        """Return 3 if a row failed or is unavailable, 1 if one is unfit, and otherwise 0."""
        return verdict_exit_code(self.results, self.images)
