"""This module corrects a prediction by what the user has measured on the same chip.

A prediction's error has a part that all models share on that device, a part that similar models
share, and the noise of a timing. As a Gaussian process, a timing of the model itself then nearly
replaces the prediction, and a timing of another model moves it part of the way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npucore.contracts.latency import Workload
from npucore.contracts.precision import Precision

_DEVICE_SHARE = 0.3  # Of the error's variance.
_TIMING_NOISE = 0.04
_DEVIATIONS_IN_HALF_AN_INTERVAL = 1.28  # That holds 80% of a normal distribution.
_SIZES = ("layers", "macs", "weight_bytes", "tile_bytes", "other_bytes")


@dataclass(frozen=True)
class Measurement:
    """A Measurement is the user's own timing of a model on a device."""

    workload: Workload
    ms: float


def refine(
    workload: Workload,
    half_width: float,
    measurements: Sequence[Measurement],
    predicted_ms: Sequence[float],
) -> tuple[float, float]:
    """Return the shift of a prediction and its interval's new half width, both as logarithms.

    `predicted_ms` has what was predicted for each of the measurements.
    """
    variance = (half_width / _DEVIATIONS_IN_HALF_AN_INTERVAL) ** 2
    workloads = [workload, *(measurement.workload for measurement in measurements)]
    similarity = np.array([[_similarity(one, other) for other in workloads] for one in workloads])
    covariance = variance * (_DEVICE_SHARE + (1 - _DEVICE_SHARE) * similarity)
    covariance += _TIMING_NOISE**2 * np.eye(len(workloads))
    errors = np.log([measurement.ms for measurement in measurements]) - np.log(predicted_ms)
    weights = np.linalg.solve(covariance[1:, 1:], covariance[0, 1:])
    left = covariance[0, 0] - weights @ covariance[0, 1:]
    # Timings of one model that disagree with each other must not leave a narrow interval.
    same = errors[similarity[0, 1:] > 0.99]
    left += same.var() if same.size else 0
    return float(weights @ errors), _DEVIATIONS_IN_HALF_AN_INTERVAL * math.sqrt(left)


def _similarity(one: Workload, other: Workload) -> float:
    """Return 1 for the same work, and less as the sizes and the precisions move apart."""
    sizes = [abs(math.log((one.total(kind) + 1) / (other.total(kind) + 1))) for kind in _SIZES]
    precisions = [
        abs(_share(one, precision) - _share(other, precision))
        for precision in one.work.keys() | other.work.keys()
    ]
    on_cpu = abs(math.log((one.cpu_work.get("macs", 0) + 1) / (other.cpu_work.get("macs", 0) + 1)))
    return math.exp(-sum(sizes) / len(sizes) - sum(precisions) / 2 - on_cpu)


def _share(workload: Workload, precision: Precision) -> float:
    return workload.work.get(precision, {}).get("layers", 0) / max(workload.total("layers"), 1)
