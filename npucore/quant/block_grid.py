"""Define the scales of blocks: a channel's scale times 1 to 16, or times any float if `is_free`.

Weights are [inputs, channels] here. In steps of its channel's scale, a weight is then a 4-bit
integer times its block's multiplier, which unless it is free gives an 8-bit integer.
"""

from functools import cache

import numpy as np

from npucore.contracts.plan import Encoding
from npucore.contracts.tensors import Array

LOWEST, HIGHEST = -8, 7
MOST_MULTIPLIER = 16
_OVERHANG = 0.3  # A peak this many steps past the last integer loses no more than rounding does.
_CANDIDATES = 4
_FREE_SHRINKAGE = 0.05
_NEARLY_WHOLE = 1e-3


def in_blocks(weights: Array, size: int) -> Array:
    """Return the weights as [blocks, size, channels]."""
    return weights.reshape(-1, size, weights.shape[1])


def covering_scales(weights: Array, axis: int) -> Array:
    """Return the least 4-bit scales that reach both extremes along `axis`."""
    above, below = weights.max(axis) / (HIGHEST + _OVERHANG), weights.min(axis)
    return np.asarray(np.maximum(above, below / (LOWEST - _OVERHANG)))


def channel_scales(rows: Array, bits: int) -> Array:
    """Return the scale at which each row's largest block needs the largest multiplier."""
    return covering_scales(rows, 1) / MOST_MULTIPLIER


def best_multipliers(block: Array, importance: Array, *, is_free: bool) -> Array:
    """Return the multiplier with the least error for each channel of one block of steps.

    `importance` weighs the error of each of the block's rows.
    """
    covering, ranks = covering_scales(block, 0), np.arange(_CANDIDATES, dtype=np.float32)[:, None]
    if is_free:
        candidates = np.where(covering > 0, covering, 1) * (1.05 - _FREE_SHRINKAGE * ranks)
    else:
        candidates = (np.ceil(covering).clip(max=MOST_MULTIPLIER) - ranks).clip(1)
    errors = block / candidates[:, None]
    errors -= np.rint(errors).clip(LOWEST, HIGHEST)
    totals = importance @ np.square(errors, out=errors) * candidates**2
    return np.asarray(candidates[totals.argmin(0), np.arange(block.shape[1])])


def snapped(steps: Array, multipliers: Array) -> Array:
    """Return the nearest steps that blocks with these multipliers can hold."""
    return np.asarray(np.rint(steps / multipliers).clip(LOWEST, HIGHEST) * multipliers)


def multipliers_of(steps: Array, size: int, *, is_free: bool) -> Array:
    """Return the largest multiplier that each block of rounded `steps` fits, or else 0."""
    blocks = in_blocks(steps, size)
    if is_free:
        return np.stack([_free_multipliers(block) for block in blocks])
    multipliers = np.zeros((len(blocks), steps.shape[1]), np.uint8)
    for at, block in enumerate(blocks):
        codes = np.rint(block)
        if np.abs(block - codes).max() > _NEARLY_WHOLE:
            break
        fits = np.bitwise_and.reduce(_fitting()[codes.astype(np.int8).view(np.uint8)], axis=0)
        multipliers[at] = np.frexp(fits)[1]
    return multipliers


def _free_multipliers(block: Array) -> Array:
    peaks = np.abs(block).max(0)
    found = np.where(peaks > 0, 0, 1).astype(np.float32)
    for integer in range(-LOWEST, 0, -1):  # The peak is one of these integers times the multiplier.
        multipliers = np.where(peaks > 0, peaks / integer, 1)
        misses = np.abs(block - snapped(block, multipliers)).max(0) / multipliers
        found = np.where(misses <= _NEARLY_WHOLE, multipliers, found)
    return found


def split(weights: Array, encoding: Encoding, multipliers: Array) -> tuple[Array, Array]:
    """Return rounded weights as 4-bit integers in int8, and the scales as [blocks, channels]."""
    scales = multipliers * np.array(encoding.scale, np.float32)
    steps = in_blocks(weights, len(weights) // len(scales)) / scales[:, None]
    integers = np.rint(steps, out=steps).clip(LOWEST, HIGHEST, out=steps)
    return integers.astype(np.int8).reshape(weights.shape), scales


@cache
def _fitting() -> Array:
    """Return a bit for each multiplier that can give an int8, by that integer's byte."""
    table = np.zeros(256, np.uint16)
    for multiplier in range(1, MOST_MULTIPLIER + 1):
        table[np.arange(LOWEST, HIGHEST + 1) * multiplier] |= 1 << (multiplier - 1)
    return table
