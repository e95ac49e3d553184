"""This module writes a resize as ONNX nodes, on floats as [1, channels, height, width].

An accelerator gets the Resize operator. A CPU gets the host's own sums, which give the very pixels
that were measured, and which Resize does not have for most of Pillow's filters.
"""

from collections.abc import Callable
from functools import reduce
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from npucore.contracts.operators import Size
from npucore.contracts.tensors import Array
from npucore.graph.tape import Tape
from npucore.vision.preprocess import Resampling
from npucore.vision.resampling import PILLOW_UNIT, opencv_taps, pillow_order, pillow_weights

Resizer: TypeAlias = Callable[[Tape, Resampling, ir.Value, Size, Size, bool], ir.Value]
"""A function that resizes from the first size to the second, and rounds to uint8 if it is told."""

LIKE_OPENCV = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
_LOW_UNIT = 1 << 7
_BAND = 16


def resize_by_operator(
    tape: Tape, step: Resampling, x: ir.Value, old: Size, new: Size, is_uint8: bool
) -> ir.Value:
    """Return the image from ONNX's Resize, which is within one level of OpenCV's."""
    sizes = tape("Concat", tape.slice(tape("Shape", x), 0, 0, 2), new, axis=0)
    if step.interpolation == "nearest":
        return tape("Resize", x, None, None, sizes, mode="nearest", **LIKE_OPENCV)
    x = tape("Resize", x, None, None, sizes, mode=step.interpolation.removeprefix("bi"))
    return _rounded(tape, x) if is_uint8 else x


def resize_as_host(
    tape: Tape, step: Resampling, x: ir.Value, old: Size, new: Size, is_uint8: bool
) -> ir.Value:
    """Return the image that the host's step gives."""
    if old == new:
        return x
    if step.matches == "opencv":
        for side in (0, 1):
            x = _sum_of_taps(tape, x, side, *opencv_taps(old[side], new[side], step.interpolation))
        return _rounded(tape, x) if is_uint8 else x
    for side in pillow_order(old, new, step.interpolation):
        if old[side] == new[side]:
            continue
        weights = pillow_weights(old[side], new[side], step.interpolation)
        if is_uint8:
            x = _in_fixed_point(tape, x, side, weights)
        else:
            x = _banded_product(tape, x, side, weights[None] / PILLOW_UNIT)
    return x


def _rounded(tape: Tape, x: ir.Value) -> ir.Value:
    return tape("Clip", tape("Floor", tape("Add", x, 0.5)), 0.0, 255.0)


def _sum_of_taps(tape: Tape, x: ir.Value, side: int, indices: Array, weights: Array) -> ir.Value:
    """Return the weighted sums along the height (side 0) or the width, in the host's order."""
    shape = (-1, 1) if side == 0 else (-1,)
    terms = (
        tape("Mul", tape("Gather", x, index, axis=2 + side), weight.reshape(shape))
        for index, weight in zip(indices, weights, strict=True)
    )
    return reduce(lambda earlier, term: tape("Add", earlier, term), terms)


def _in_fixed_point(tape: Tape, x: ir.Value, side: int, weights: Array) -> ir.Value:
    """Return Pillow's integer sums, rounded to pixels.

    They need 31 bits, and float32 is exact up to 24. So each weight is split into its low 7 bits
    and the rest, whose sums both stay within that.
    """
    high = np.rint(weights / _LOW_UNIT)
    sums = _banded_product(tape, x, side, np.stack([high, weights - high * _LOW_UNIT]))
    high_sum, low_sum = tape.multiple(2, "Split", sums, [1, 1])
    total = tape("Add", high_sum, tape("Floor", tape("Mul", low_sum, 1 / _LOW_UNIT)))
    return _rounded(tape, tape("Mul", total, _LOW_UNIT / PILLOW_UNIT))


def _banded_product(tape: Tape, x: ir.Value, side: int, matrices: Array) -> ir.Value:
    """Return a batch with `x` times each of `matrices`, which are [source, output] along a side.

    Nearly all weights are 0, so each band of outputs is computed from only the pixels that it uses.
    """
    products = []
    for start in range(0, matrices.shape[2], _BAND):
        band = matrices[:, None, :, start : start + _BAND]
        used = np.flatnonzero(band.any(axis=(0, 1, 3))).tolist()
        first, end = used[0], used[-1] + 1
        pixels, weights = tape.slice(x, 2 + side, first, end), band[:, :, first:end]
        operands = (weights.swapaxes(2, 3), pixels) if side == 0 else (pixels, weights)
        products.append(tape("MatMul", *operands))
    return tape("Concat", *products, axis=2 + side)
