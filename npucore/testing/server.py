"""Run the kit's checks, inside the kit's worker."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

from npucore.config.rows.failures import RowError
from npucore.contracts.errors import InputError, UnavailableError
from npucore.results.plugins import CheckOutcome
from npucore.testing import checks, onnx_cases, specimens
from npucore.testing.bare_machine import hide_vendors
from npucore.testing.rig import CheckError, Rig, open_rig

_ON_THE_DEEP_MODEL: Mapping[str, Callable[[Rig], None]] = {
    "sample_order": checks.sample_order,
    "inputs_unchanged": checks.inputs_unchanged,
    "outputs_not_aliased": checks.outputs_not_aliased,
    "moved_bundle": checks.moved_bundle,
    "executed_on": checks.executed_on,
    "latency": checks.latency,
    "export": checks.export,
}


class KitServer:
    """Runs one check at a time on one row. Call `start` first."""

    def start(self, row: dict[str, Any], precisions: list[str]) -> None:
        """Remember the row, and the backend's precisions with the finest first."""
        self._row = row
        self._precisions = precisions

    def subjects(self, check: str) -> list[str]:
        """Return the operators or cases that a check is run on, or one empty name."""
        if check == "accuracy":
            return [
                f"{name} {precision}"
                for precision in self._precisions
                for name in specimens.OPERATORS
            ]
        if check == "truthful_check":
            return [*specimens.RARE_OPERATORS, "Conv", "Softmax"]
        return list(onnx_cases.cases()) if check == "onnx_cases" else [""]

    def run(self, check: str, subject: str) -> CheckOutcome | None:
        """Return the outcome, or None if the subject says nothing about the backend."""
        outcome = partial(CheckOutcome, check=check, subject=subject)
        try:
            if check != "onnx_cases":
                self._check(check, subject)
            elif not self._onnx_case(subject):
                return None
        except CheckError as error:
            return outcome(status=error.status, detail=str(error))
        except Exception as error:
            if _is_unavailable(error):
                return outcome(status="unavailable", detail=str(error))
            return outcome(status="fail", detail=str(error))
        return outcome(status="pass")

    def _rig(
        self, specimen: specimens.Specimen, precision: str = "", **keys: object
    ) -> AbstractContextManager[Rig]:
        model, samples = specimen
        return open_rig(self._row, precision or self._precisions[0], model, samples, **keys)

    def _check(self, check: str, subject: str) -> None:
        if check == "missing_sdk":
            self._without_sdk()
        elif check == "truthful_check":
            with self._rig(specimens.of_operator(subject)) as rig:
                checks.truthful_check(rig)
        elif check == "accuracy":
            name, _, precision = subject.rpartition(" ")
            with self._rig(specimens.of_operator(name), precision) as rig:
                rig.require_accurate()
        elif check == "variants":
            shapes = {"narrow": {"x": [1, 4, 8, 4]}, "wide": {"x": [1, 4, 8, 8]}}
            with self._rig(specimens.of_any_width(), variants=shapes) as rig:
                checks.variants(rig)
        elif check == "state":
            with self._rig(specimens.recurrent(), state={"h": "next"}) as rig:
                checks.state(rig)
        elif check in _ON_THE_DEEP_MODEL:
            with self._rig(specimens.deep()) as rig:
                _ON_THE_DEEP_MODEL[check](rig)
        else:
            with self._rig(specimens.typed() if check == "types" else specimens.awkward()) as rig:
                rig.require_accurate()

    def _without_sdk(self) -> None:
        """Check that without its SDK, a backend either works or raises UnavailableError."""
        hide_vendors(self._row["backend"])
        try:
            with self._rig(specimens.deep()) as rig, rig.open():
                pass
        except CheckError:
            raise
        except Exception as error:
            if not _is_unavailable(error) or len(str(error).split()) < 4:
                raise CheckError(
                    f"without its SDK it says: {error} Raise UnavailableError from toolchain(), "
                    "with what to install."
                ) from error

    def _onnx_case(self, subject: str) -> bool:
        """Check one of ONNX's cases, and return False if it cannot be used."""
        with ExitStack() as stack:
            try:
                case = onnx_cases.cases()[subject]
                rig = stack.enter_context(self._rig(onnx_cases.specimen_of(case)))
            except InputError:  # ONNX Runtime cannot run it, so there is no reference.
                return False
            if not rig.project.model.nodes:
                return False
            if rig.row.recipe.has_integers:
                if not onnx_cases.can_calibrate(case):
                    return False
                if in_float := rig.row.rules.float_ops & {*rig.project.model.nodes.values()}:
                    raise CheckError(f"{min(in_float)} has no integer form.", "unsupported")
            rig.require_accurate()
        return True


def _is_unavailable(error: Exception) -> bool:
    if isinstance(error, RowError):
        return error.is_unavailable
    return isinstance(error, UnavailableError)
