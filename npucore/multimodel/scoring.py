"""What goes into an application, what comes out, and how close that is to the float result."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from npucore.contracts.errors import BackendError, InputError
from npucore.contracts.tensors import Sample, TensorSpec
from npucore.metrics.fidelity import sqnr_db
from npucore.metrics.scorecard import Scorecard


def listed_cases(cases: Iterable[Any]) -> list[Any]:
    if isinstance(cases, str | Mapping) or not (listed := list(cases)):
        raise InputError("cases must be a list of one or more, such as of prompts.")
    return listed


def as_arrays(returned: object) -> Sample:
    named = returned if isinstance(returned, Mapping) else {"output": returned}
    try:
        arrays = {str(name): np.array(value) for name, value in named.items()}
    except ValueError:  # A tuple of arrays that differ in shape.
        arrays = {}
    if not arrays or any(array.dtype.kind not in "biuf" for array in arrays.values()):
        raise InputError(
            f"the application returned {returned!r:.60}. Return an array, or arrays in a dict."
        )
    return arrays


def is_image(array: Any) -> bool:
    return bool(array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] in {1, 3})


class Scores:
    def __init__(self, first: Sample) -> None:
        # Cases may differ in shape, so there are no slices to follow.
        specs = [TensorSpec(name=n, dtype=array.dtype.name, shape=()) for n, array in first.items()]
        self._scorecard = Scorecard(specs)
        self._peak = self._noise = 0.0

    def add(self, expected: Sample, actual: Sample) -> None:
        for name, wanted in expected.items():
            if name not in actual or actual[name].shape != wanted.shape:
                raise BackendError(
                    f'"{name}" is not {wanted.shape} as it is in float. Return a fixed shape.'
                )
            if (np.isfinite(wanted) & ~np.isfinite(actual[name])).any():
                raise BackendError(f'"{name}" holds NaN or infinity. Try a wider precision.')
            if is_image(wanted):
                self._peak += 255.0**2 * wanted.size
                self._noise += float(((wanted.astype(np.float64) - actual[name]) ** 2).sum())
        self._scorecard.add(expected, actual)

    def fields(self) -> dict[str, Any]:
        psnr = {"psnr_db": sqnr_db(self._peak, self._noise)} if self._peak else {}
        return {"metrics": self._scorecard.metrics() | psnr, "outputs": self._scorecard.outputs()}
