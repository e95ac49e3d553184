"""Score a row with a function of the user's own."""

import math
import runpy
from statistics import fmean

from npucore.config.functions import Function
from npucore.contracts.errors import InputError
from npucore.contracts.tensors import Sample


class FunctionMetric:
    """Averages what the function gives for the reference's and the row's outputs."""

    def __init__(self, function: Function) -> None:
        self._title = f"{function.file}:{function.name}"
        self._values: list[float] = []
        try:
            self._function = runpy.run_path(str(function.file))[function.name]
        except Exception as error:
            raise InputError(f"{self._title}: does not load: {error!r}. Check it.") from error

    def add(self, expected: Sample, actual: Sample) -> None:
        """Count one inference. The function gets copies, which it may change."""
        sides = ({name: a.copy() for name, a in side.items()} for side in (expected, actual))
        try:
            self._values.append(float(self._function(*sides)))
        except Exception as error:
            raise InputError(
                f"{self._title}: {error!r}. It must take the float model's outputs and the row's, "
                "each as a dict of arrays, and return one number."
            ) from error
        if not math.isfinite(self._values[-1]):
            raise InputError(f"{self._title}: gave {self._values[-1]}. Return a finite number.")

    def result(self) -> float:
        """Return the mean."""
        return fmean(self._values)
