"""Count each channel's values by how much an error in them matters to the outputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from npucore.contracts.plan import BIN_CENTRES, TensorStatistics
from npucore.contracts.tensors import Array, Sample
from npucore.quant.methods.mse import CLIPPING_WEIGHT
from npucore.quant.sensitivity.probing import probe
from npucore.quant.statistics.tensors import bins_of

_BINS = 64
_CENTRES = (np.arange(_BINS) + 0.5) / _BINS * 2 - 1
_SHARES = np.linspace(1, 0.25, 25)
_VALUES_IN_A_HISTOGRAM = 1 << 19


def weigh_channels(
    model: ir.Model,
    samples: Iterable[Sample],
    statistics: Mapping[str, TensorStatistics],
    calibrated: int,
) -> dict[str, Array]:
    """Return the two arrays of each tensor's `Sensitivity`, stacked.

    `statistics` are from `calibrated` inferences, of which `samples` are a few.
    """
    sums: dict[str, Array] = {}
    sizes: dict[str, int] = {}
    for value, content, gradient in probe(model, samples):
        name = str(value.name)
        seen = statistics.get(name)
        if seen is not None and content.size and np.isfinite([seen.low, seen.high]).all():
            sums[name] = sums.get(name, 0) + _by_channel_and_size(content, gradient, seen)
            sizes[name] = content.size // len(sums[name])
    tables = {}
    for name, weights in sums.items():
        seen = statistics[name]
        ends = np.column_stack([seen.channel_low, seen.channel_high])
        values = (seen.channel_peaks[:, None] * _CENTRES).clip(ends[:, :1], ends[:, 1:])
        # A channel's extremes are rarely among the few samples, so each counts once in all.
        rare = weights.sum(1, keepdims=True) / (calibrated * sizes[name]) * (ends != 0)
        tables[name] = np.stack([np.hstack([values, ends]), np.hstack([weights, rare])])
    return {name: table for name, table in tables.items() if np.isfinite(table).all()}


def _by_channel_and_size(content: Array, gradient: Array, seen: TensorStatistics) -> Array:
    shape = [-1 if axis == seen.axis else 1 for axis in range(content.ndim)]
    peaks = seen.channel_peaks.clip(1e-20).reshape(shape)
    places = np.clip(content * (_BINS / 2 / peaks) + _BINS / 2, 0, _BINS - 1).astype(np.intp)
    places += _BINS * np.arange(peaks.size).reshape(shape)
    weights = np.square(gradient) * (content != 0)  # Every encoding has an exact zero.
    return np.bincount(places.ravel(), weights.ravel(), peaks.size * _BINS).reshape(-1, _BINS)


@dataclass(frozen=True)
class Sensitivity:
    """Some values of each channel of a tensor, and the power at the outputs of an error in each."""

    values: Array
    weights: Array

    @property
    def gains(self) -> Array:
        """Return the factor by which each channel's rounding noise reaches the outputs."""
        return np.asarray(self.weights.sum(1))

    @property
    def counts(self) -> Array:
        """Return a histogram of the whole tensor, in which each value counts by its weight."""
        bins = bins_of(self.values.astype(np.float32)).ravel()
        shares = self.weights.ravel() / max(self.weights.sum(), 1e-300)
        return np.bincount(bins, shares * _VALUES_IN_A_HISTOGRAM, len(BIN_CENTRES))

    def scaled(self, scales: Array) -> Self:
        """Return the same after each channel was multiplied by its scale."""
        return type(self)(self.values * scales[:, None], self.weights / scales[:, None] ** 2)

    def best_reach(self, sign: int, levels: float) -> Array:
        """Return how far each channel should reach in one direction, if it had `levels` for it."""
        sizes = sign * self.values
        limits = sizes.max(1, keepdims=True).clip(0) * _SHARES
        clipping = (sizes[:, None] - limits[..., None]).clip(0) ** 2 @ self.weights[..., None]
        rounding = self.gains[:, None] * (limits / levels) ** 2 / 12
        best = (CLIPPING_WEIGHT * clipping[..., 0] + rounding).argmin(1)
        return np.take_along_axis(limits, best[:, None], 1)[:, 0]
