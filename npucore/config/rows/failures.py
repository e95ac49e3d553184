"""Turns whatever goes wrong in a backend into one failed row."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EDQUOT, EFBIG, ENOSPC
from typing import Any

from npucore.contracts.errors import BackendError, InputError, UnavailableError
from npucore.contracts.results import Stage


class RowError(BackendError):
    def __init__(self, stage: Stage, cause: Exception) -> None:
        foreseen = isinstance(cause, BackendError)
        super().__init__(str(cause) if foreseen else f"{type(cause).__name__}: {cause}")
        self.stage = stage
        self.is_unavailable = isinstance(cause, UnavailableError)
        self.trace = "" if foreseen else "".join(traceback.format_exception(cause))

    @property
    def outcome(self) -> dict[str, Any]:
        status = "unavailable" if self.is_unavailable else "failed"
        return {"status": status, "stage": self.stage, "error": str(self)}


@contextmanager
def at_stage(stage: Stage) -> Iterator[None]:
    """Bad input and a full disk are no fault of the row, and end the whole run."""
    try:
        yield
    except (InputError, RowError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in {ENOSPC, EDQUOT, EFBIG}:
            raise
        raise RowError(stage, error) from error
