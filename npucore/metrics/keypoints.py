"""Compare two sets of keypoints."""

import numpy as np

from npucore.contracts.tensors import Array

_WIDTHS = (2, 3, 4, 5)
_CLEARLY_BETTER = 1.5


def values_per_point(output: Array) -> int:
    """Return how many values each point has, of which x and y are the first, or 1 for heatmaps.

    In a flat vector, that is the width at which the columns differ most from each other.
    """
    if output.ndim == 4 and min(output.shape[2:]) > max(_WIDTHS):
        return 1
    if output.ndim and output.shape[-1] in _WIDTHS:
        return int(output.shape[-1])
    best, best_ratio = 0, 0.0
    for width in (width for width in _WIDTHS if output.size % width == 0):
        ratio = (output.var() + 1e-30) / (output.reshape(-1, width).var(0).mean() + 1e-30)
        if ratio > _CLEARLY_BETTER * best_ratio:
            best, best_ratio = width, float(ratio)
    return best


def as_points(output: Array, width: int) -> Array:
    """Return the points as [count, 2]. A heatmap's point is its peak."""
    if width == 1:
        peaks = output.reshape(*output.shape[:2], -1).argmax(2).ravel()
        return np.column_stack(np.unravel_index(peaks, output.shape[2:])[::-1]).astype(float)
    return output.reshape(-1, width)[:, :2].astype(float) if width else np.zeros((0, 2))


def keypoint_error(expected: Array, actual: Array) -> float | None:
    """Return the mean distance, in percent of the diagonal of the expected points' bounds."""
    is_known = np.isfinite(expected).all(1)
    expected, actual = expected[is_known], actual[is_known]
    size = np.linalg.norm(np.ptp(expected, axis=0)) if len(expected) else 0
    return float(100 * np.linalg.norm(expected - actual, axis=1).mean() / size) if size else None
