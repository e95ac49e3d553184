"""This algorithm rounds weights a column at a time, and cancels each error in later columns.

Inputs that move together let one weight cancel the error of another. The idea is that of GPTQ
(Frantar et al., 2022), and it needs only the second moments H of the layer's patches.
"""

import numpy as np

from npucore.contracts.plan import LayerMoments
from npucore.contracts.tensors import Array

_BATCH = 32


def round_adaptively(
    steps: Array,
    limits: tuple[float, float],
    moments: LayerMoments,
    input_step: float,
    *,
    has_bias: bool,
) -> Array:
    """Round `steps`, which are the weights over their scales as [groups, outputs, patch]."""
    groups, blocks, block = moments.covariance.shape[:3]
    rounded = np.empty(steps.shape, np.float32)
    for index in range(blocks):
        columns = slice(index * block, (index + 1) * block)
        mean = moments.mean[:, columns].astype(np.float64)
        width = mean.shape[1]
        second = moments.covariance[:, index, :width, :width].astype(np.float64)
        if not has_bias:  # Otherwise the bias takes up the mean error.
            second += mean[:, :, None] * mean[:, None, :]
        # The fewer patches were seen, the less their correlations are to be trusted. The input's
        # own rounding is noise that no other column can cancel.
        power = np.einsum("gii->gi", second)
        power += np.abs(power) * (0.01 + 0.1 * width / moments.count) + input_step**2 / 12
        order = np.argsort(-power, axis=1, kind="stable")  # The heaviest have the most help.
        group = np.arange(groups)[:, None]
        second = second[group[..., None], order[:, :, None], order[:, None, :]]
        work = np.ascontiguousarray(steps[:, :, columns].swapaxes(1, 2)[group, order], np.float32)
        rounded[:, :, columns].swapaxes(1, 2)[group, order] = _in_turn(work, second, limits)
    return rounded


def _in_turn(columns: Array, second: Array, limits: tuple[float, float]) -> Array:
    """Round the columns in order, in place.

    With H = U U' and U upper triangular, the error is the sum of squares of U' (w - q). Each of its
    terms has one new column, which is chosen to make the term small.
    """
    upper = np.linalg.cholesky(second[:, ::-1, ::-1])[:, ::-1, ::-1]
    pulls = (upper / np.einsum("gii->gi", upper)[:, None]).swapaxes(1, 2).astype(np.float32, "C")
    errors = np.zeros_like(columns)
    for start in range(0, columns.shape[1], _BATCH):
        stop = min(start + _BATCH, columns.shape[1])
        wanted = columns[:, start:stop] + pulls[:, start:stop, :start] @ errors[:, :start]
        for at in range(start, stop):
            correction = (pulls[:, at, None, start:at] @ errors[:, start:at])[:, 0]
            whole = np.rint(wanted[:, at - start] + correction).clip(*limits)
            errors[:, at], columns[:, at] = columns[:, at] - whole, whole
    return columns
