"""Compare two images."""

import numpy as np

from npucore.contracts.tensors import Array, looks_channels_last

_SIGMA, _RADIUS = 1.5, 5  # As in Wang and others, 2004.


def as_planes(image: Array) -> Array:
    """Return any layout as [planes, height, width]."""
    if image.ndim > 2 and looks_channels_last((1, *image.shape[-3:])):
        image = np.moveaxis(image, -1, -3)
    return image.reshape(-1, *np.atleast_2d(image).shape[-2:])


def peak_of(image: Array) -> float:
    """Return the range of the pixels: 1, 2 or 255 if they keep near those, and else their own."""
    low, high = float(image.min()), float(image.max())
    for start, end in ((0, 1), (-1, 1), (0, 255)):
        slack = (end - start) / 4
        if start - slack <= low and (end - start) / 16 < high - start and high <= end + slack:
            return end - start
    return max(high, 0) - min(low, 0)


def ssim(expected: Array, actual: Array, peak: float) -> float:
    """Return the mean structural similarity of two stacks of planes."""
    from scipy.ndimage import gaussian_filter  # SciPy is slow to import.

    x, y = expected.astype(np.float64), actual.astype(np.float64)
    mean_x, mean_y, squares, product = (
        gaussian_filter(planes, _SIGMA, radius=_RADIUS, axes=(1, 2))
        for planes in (x, y, x * x + y * y, x * y)
    )
    floor, spread_floor = (0.01 * peak) ** 2 + 1e-30, (0.03 * peak) ** 2 + 1e-30
    powers, both = mean_x**2 + mean_y**2, mean_x * mean_y
    similarity = (2 * both + floor) / (powers + floor)
    similarity *= (2 * (product - both) + spread_floor) / (squares - powers + spread_floor)
    inner = slice(_RADIUS, -_RADIUS) if min(x.shape[1:]) > 2 * _RADIUS else slice(None)
    return float(similarity[:, inner, inner].mean())
