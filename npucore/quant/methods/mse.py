"""Pick the range whose rounding and clipping have the least squared error."""

import numpy as np

from npucore.contracts.plan import TensorStatistics
from npucore.contracts.tensors import Array
from npucore.quant.affine import peak_scale

_SHARES = 2 ** -np.linspace(0, 6, 97)
_WEIGHT_SHARES = np.linspace(1, 0.4, 13, dtype=np.float32)
# Rounding errors cancel in the next layer's sums, and clipping errors add up.
CLIPPING_WEIGHT = 4.0


def activation_range(statistics: TensorStatistics, bits: int) -> tuple[float, float]:
    """Return the range with the least error on the tensor's histogram."""
    if bits > 8:  # What 16 bits would clip is rarer than the histogram can tell.
        return statistics.low, statistics.high
    values, counts = statistics.histogram
    # The histogram may not have drawn the extremes.
    values, counts = np.r_[values, statistics.low, statistics.high], np.r_[counts, 1, 1]
    lows, highs = min(statistics.low, 0) * _SHARES, max(statistics.high, 0) * _SHARES
    below = (lows[:, None] - values).clip(0) ** 2 @ counts
    above = (values - highs[:, None]).clip(0) ** 2 @ counts
    steps = (highs - lows[:, None]) / (2**bits - 1)
    # Zero is exact. For the rest, a bin may be wider than a step, so the mean error counts.
    rounded = counts[np.abs(values) > 1e-7].sum()
    errors = CLIPPING_WEIGHT * (below[:, None] + above) + rounded * steps**2 / 12
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])


def weight_scale(rows: Array, bits: int) -> Array:
    """Return each row's scale. At 8 bits nothing is clipped, as that costs more than it gains."""
    peak, top = peak_scale(rows, bits), 1 << (bits - 1)
    if bits >= 8:
        return peak
    steps = rows / np.where(peak > 0, peak, 1)[:, None]
    errors = [
        np.square(np.rint(steps / share).clip(-top, top - 1) * share - steps).sum(1)
        for share in _WEIGHT_SHARES
    ]
    return np.asarray(peak * _WEIGHT_SHARES[np.argmin(errors, 0)])
