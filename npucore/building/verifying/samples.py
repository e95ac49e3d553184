"""Choose how many samples a slow simulator runs, and make inputs that are close to one."""

from collections.abc import Iterator

import numpy as np

from npucore.contracts.latency import Workload
from npucore.contracts.tensors import Array, Sample

_NEIGHBOURS = 8
_MOST_SAMPLES = 8
_AFFORDABLE_MACS = 1.6e9
_TOO_MANY_MACS = 2e10
_MACS_OF_A_BYTE = 16


def affordable_samples(workload: Workload | None, steps: int = 1, *, is_exact: bool = False) -> int:
    """Return how many samples of `steps` inferences to run. None is worth minutes.

    Beside an emulator that `is_exact`, one wrong bit shows, where a test of the noise needs more.
    """
    if workload is None:
        return _MOST_SAMPLES
    macs = steps * (workload.total("macs") + _MACS_OF_A_BYTE * workload.total("other_bytes"))
    if macs > _TOO_MANY_MACS:
        return 0
    is_narrow = all(precision.activation_bits == 8 for precision in workload.work)
    budget = _AFFORDABLE_MACS / (4 if is_exact else 1 if is_narrow else 2)
    return min(max(int(budget / (macs + 1)), 1), _MOST_SAMPLES)


def neighbours(sample: Sample) -> Iterator[Sample]:
    """Yield copies whose real numbers have moved by up to an 8-bit step, within their range."""
    random = np.random.default_rng(0)

    def moved(array: Array) -> Array:
        if array.dtype.kind != "f" or np.array_equal(array, np.rint(array)):
            return array  # Ids and masks have no neighbours.
        shift = random.uniform(-1, 1, array.shape) * (array != 0) * np.ptp(array) / 255
        return np.asarray(np.clip(array + shift, array.min(), array.max()), array.dtype)

    for _ in range(_NEIGHBOURS):
        yield {name: moved(array) for name, array in sample.items()}
