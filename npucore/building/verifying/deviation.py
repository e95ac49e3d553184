"""Tell a backend that is wrong from one that only rounds differently.

Two sound implementations round differently, and in a deep model those differences grow as large as
the quantization noise. So a backend deviates only if it is also clearly further from float than our
simulation is. In some models that noise swings widely, so inputs close to the sample count too.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from npucore.contracts.tensors import Array, Sample
from npucore.metrics.fidelity import sqnr_db, squared_error
from npucore.metrics.intervals import chance_db

_CLOSE_DB = 40.0  # A tensor that is this close to the simulation never deviates.
_FAR_DB = 30.0
_NEAR_ZERO = 4 * float(np.finfo(np.float32).eps)
_MOST_EXTRA_NOISE_DB = 6.0


@dataclass(frozen=True)
class Run:
    """One inference in float, in our simulation and on the backend."""

    sample: Sample
    exact: Sample
    simulated: Sample
    actual: Sample
    nearby_noise: Mapping[str, float] = field(default_factory=dict)
    """The simulation's largest squared error in each output, on inputs close to the sample."""


@dataclass(frozen=True)
class Deviation:
    """A tensor in which the backend leaves our simulation, on the run that shows it best."""

    tensor: str
    run: Run
    how: str
    """The words that follow the tensor's name."""
    is_far: bool
    """Whether the tensor is wrong even if no single layer is."""


def find_deviation(
    runs: Sequence[Run], counted: Collection[str] = (), exact: Collection[str] = ()
) -> Deviation | None:
    """Return the gravest deviation, if any. The order of the runs does not matter.

    The `counted` tensors hold indices or masks in a float type, and the `exact` ones whole numbers
    that no rounding may change.
    """
    found = []
    for name, first in runs[0].simulated.items():
        # Where the data decides a shape, a near tie can change it.
        alike = [r for r in runs if r.exact[name].shape == r.simulated[name].shape]
        alike = [r for r in alike if r.simulated[name].shape == r.actual[name].shape]
        if not alike:
            continue
        if name in counted or name in exact or (first.dtype.kind != "f" and first.itemsize > 2):
            found.append(_unequal(name, alike, must_be_exact=name in exact))
        else:
            found.append(_not_finite(name, alike) or _noisier(name, alike))
    return max(filter(None, found), key=lambda deviation: deviation.is_far, default=None)


def is_negligible(expected: Array, actual: Array) -> bool:
    """Return True if both are within float32's rounding of zero, as a saturated Sigmoid is."""
    return bool(max(np.abs(expected).max(initial=0), np.abs(actual).max(initial=0)) < _NEAR_ZERO)


def _not_finite(name: str, runs: Sequence[Run]) -> Deviation | None:
    for run in runs:
        if (np.isfinite(run.exact[name]) & ~np.isfinite(run.actual[name])).any():
            what = "NaN" if np.isnan(run.actual[name]).any() else "infinity"
            return Deviation(name, run, f"holds {what}", is_far=True)
    return None


def _noisier(name: str, runs: Sequence[Run]) -> Deviation | None:
    def energies(pairs: list[tuple[Array, Array | float]]) -> Array:
        return np.array([squared_error(*pair) for pair in pairs])

    signals = energies([(run.exact[name], 0.0) for run in runs])
    ours = energies([(run.exact[name], run.simulated[name]) for run in runs])
    theirs = energies([(run.exact[name], run.actual[name]) for run in runs])
    apart = energies([(run.simulated[name], run.actual[name]) for run in runs])
    # A sample whose result is near zero, or happens to round well, is no yardstick by itself.
    signals, ours = np.maximum(signals, signals.mean()), np.maximum(ours, ours.mean())
    agreement = np.array(list(map(sqnr_db, signals, apart)))
    extra_noise = -np.array(list(map(sqnr_db, ours, theirs)))
    deviates = (agreement < _CLOSE_DB) & (extra_noise > _MOST_EXTRA_NOISE_DB)
    deviates &= [not is_negligible(run.simulated[name], run.actual[name]) for run in runs]
    if not deviates.any() or not np.isfinite(theirs).all():
        return None
    usual = np.maximum(ours, [run.nearby_noise.get(name, 0.0) for run in runs])
    by_chance = np.array([chance_db(run.actual[name].size) / 2 for run in runs])
    is_beyond = -np.array(list(map(sqnr_db, usual, theirs))) > _MOST_EXTRA_NOISE_DB + by_chance
    far = is_beyond & (agreement < _FAR_DB)
    worst = int(np.where(far if far.any() else deviates, agreement, np.inf).argmin())
    how = f"is {agreement[worst]:.1f} dB from our simulation"
    return Deviation(name, runs[worst], how, bool(far.any()))


def _unequal(name: str, runs: Sequence[Run], *, must_be_exact: bool) -> Deviation | None:
    def misses(run: Run, side: Sample) -> int:
        return int(np.count_nonzero(side[name] != run.exact[name]))

    ours = sum(misses(run, run.simulated) for run in runs)
    theirs = sum(misses(run, run.actual) for run in runs)
    if theirs <= ours and not (must_be_exact and theirs):
        return None
    total = sum(run.actual[name].size for run in runs)
    worst = max(runs, key=lambda run: misses(run, run.actual) - misses(run, run.simulated))
    # Near ties flip indices on either side, so a few more misses say nothing.
    is_far = must_be_exact or theirs > 4 * ours + total / 4
    return Deviation(name, worst, f"has {theirs} of {total} values wrong", is_far)
