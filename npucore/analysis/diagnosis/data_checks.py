"""What the model's inputs alone say about the calibration set, next to the evaluation set."""

from collections.abc import Iterable, Iterator

import numpy as np

from npucore.contracts.errors import counted
from npucore.contracts.records import Record
from npucore.contracts.tensors import Array, Sample
from npucore.host.digests import sample_digest

_FEWEST_SAMPLES = 20
_SURE = 5.0  # Standard errors. Chance must not raise an alarm in any of these tests.
_TRAITS = ("mean", "spread", "low", "high", "tint", "black", "rough_down", "rough_across")


class Profile(Record):
    digests: list[str]
    traits: dict[str, list[list[float]]]
    """For each float input, a row of `_TRAITS` for each sample."""


def profile_of(samples: Iterable[Sample]) -> Profile:
    profile = Profile(digests=[], traits={})
    for sample in samples:
        profile.digests.append(sample_digest(sample))
        for name, array in sample.items():
            # Masks are left out. Integers are ids, unless they are pixels.
            is_signal = array.dtype.kind == "f" or array.dtype == np.uint8
            if (
                is_signal
                and array.size > 1
                and np.abs(array).max() < 5e3 * (1 + 20 * (array.min() >= 0))
            ):
                profile.traits.setdefault(name, []).append(_traits(array.astype(np.float32)))
    return profile


def _traits(array: Array) -> list[float]:
    spread, colours, rough = float(array.std()), [0.0, 0.0], [0.0, 0.0]
    if array.ndim == 4 and spread > 0:
        image = array if array.shape[1] <= 4 or array.shape[3] > 4 else array.transpose(0, 3, 1, 2)
        if image.shape[1] == 3:  # Normalising by channel hides the tint, but moves black.
            colours = [float(of(image[:, 0]) - of(image[:, 2])) for of in (np.mean, np.min)]
        if min(image.shape[2:]) > 3:
            steps = (np.abs(np.diff(image, axis=axis)).mean() for axis in (2, 3))
            rough = [float(np.log(step / spread + 1e-6)) for step in steps]
    return [float(array.mean()), spread, float(array.min()), float(array.max()), *colours, *rough]


def data_faults(calibration: Profile, evaluation: Profile) -> list[str]:
    faults = []
    for name in calibration.traits.keys() & evaluation.traits.keys():
        ours, theirs = (
            dict(zip(_TRAITS, np.array(side.traits[name]).T, strict=True))
            for side in (calibration, evaluation)
        )
        faults += [f'Input "{name}": {fault}' for fault in list(_differences(ours, theirs))[:1]]
    distinct, count = set(calibration.digests), len(calibration.digests)
    if len(distinct) < 0.9 * count:
        faults.append(f"{count - len(distinct)} of {count} calibration samples are duplicates.")
    if len(distinct) < _FEWEST_SAMPLES:
        faults.append(
            f"Calibration has only {counted(len(distinct), 'different sample')}. "
            "Give it a hundred or more."
        )
    if (shared := sum(d in distinct for d in evaluation.digests)) > 0.05 * len(evaluation.digests):
        faults.append(
            f"{shared} of {len(evaluation.digests)} evaluation samples are also calibration "
            "samples, which flatters the result. Keep the two sets apart."
        )
    return sorted(faults, key=lambda fault: not fault.startswith("Input"))


def _differences(ours: dict[str, Array], theirs: dict[str, Array]) -> Iterator[str]:
    """The most specific first."""
    (low, high), (least, most) = ((s["low"].min(), s["high"].max()) for s in (ours, theirs))
    spans = f"calibration spans {low:.3g} to {high:.3g}, and evaluation {least:.3g} to {most:.3g}"
    spreads = sorted(float(side["spread"].mean()) for side in (ours, theirs))
    if spreads[1] > 20 * spreads[0] and spreads[1] > 0:
        yield f"{spans}. One of them looks unnormalised: prepare both the same way."
    grain = [side["rough_down"] - side["rough_across"] for side in (ours, theirs)]
    is_turned = _differ(*grain, by=0.1) and grain[0].mean() * grain[1].mean() < 0
    if is_turned or any(
        _differ(ours[t], theirs[t], by=0.5) for t in ("rough_down", "rough_across")
    ):
        yield (
            "neighbouring values relate differently in calibration and evaluation. One of them "
            "looks transposed: check its layout."
        )
    is_same_light = not _differ(ours["mean"], theirs["mean"], by=0.25 * spreads[1])
    for trait in ("tint", "black") if is_same_light else ():
        if _differ(ours[trait], theirs[trait], by=0.1 * spreads[1]):
            yield (
                f"the first channel is {ours[trait].mean():+.2g} from the third in calibration, "
                f"but {theirs[trait].mean():+.2g} in evaluation. One of them looks "
                "channel-swapped: check RGB and BGR."
            )
    margin = 0.25 * (high - low)
    outside = (theirs["low"] < low - margin) | (theirs["high"] > high + margin)
    if outside.mean() > 0.1:
        yield (
            f"{outside.sum()} of {len(outside)} evaluation samples fall outside the calibrated "
            f"range: {spans}. Calibrate on data like them, prepared the same way."
        )
    if high - low > 1.9 * (most - least) and _differ(
        ours["spread"], theirs["spread"], by=0.8 * spreads[0]
    ):
        yield f"{spans}, so part of the grid is wasted. Are both normalised the same way?"


def _differ(one: Array, other: Array, *, by: float) -> bool:
    """Whether the means are more than `by` apart, and surely so."""
    if min(len(one), len(other)) < 4:
        return False
    gap = abs(one.mean() - other.mean())
    spread = (one.var() * len(one) + other.var() * len(other)) / (len(one) + len(other) - 2)
    return bool(gap > by and gap > _SURE * np.sqrt(spread * (1 / len(one) + 1 / len(other))))
