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
from npucore.vision.resampling import PILLOW_UNIT, opencv_taps, pillow_order, pillow_taps

Resizer: TypeAlias = Callable[[Tape, Resampling, ir.Value, Size, Size, bool], ir.Value]
"""A function that resizes from the first size to the second, and rounds to uint8 if it is told."""

LIKE_OPENCV = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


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
            indices, weights = opencv_taps(old[side], new[side], step.interpolation)
            x = _weighted_sum(tape, x, side, indices, weights.astype(np.float32))
        return _rounded(tape, x) if is_uint8 else x
    for side in pillow_order(old, new, step.interpolation):
        if old[side] == new[side]:
            continue
        indices, weights = pillow_taps(old[side], new[side], step.interpolation)
        if is_uint8:
            x = _fixed_point_sum(tape, x, side, indices, weights)
        else:
            x = _weighted_sum(tape, x, side, indices, (weights / PILLOW_UNIT).astype(np.float32))
    return x


def _rounded(tape: Tape, x: ir.Value) -> ir.Value:
    return tape("Clip", tape("Floor", tape("Add", x, 0.5)), 0.0, 255.0)


def _fixed_point_sum(
    tape: Tape, x: ir.Value, side: int, indices: Array, weights: Array
) -> ir.Value:
    sums = _weighted_sum(tape, tape("Cast", x, to=ir.DataType.INT32), side, indices, weights)
    half, unit = tape.like(sums, PILLOW_UNIT // 2), tape.like(sums, PILLOW_UNIT)
    return tape("Clip", tape.to_float(tape("Div", tape("Add", sums, half), unit)), 0.0, 255.0)


def _weighted_sum(tape: Tape, x: ir.Value, side: int, indices: Array, weights: Array) -> ir.Value:
    """Return the weighted sums along the height (side 0) or the width (side 1)."""
    # Along the first axis, Gather copies whole rows and not single values.
    order = [2, 0, 1, 3] if side == 0 else [3, 0, 1, 2]
    x = tape.transpose(x, order)
    terms = (
        tape("Mul", tape("Gather", x, index), tape.constant(weight.reshape(-1, 1, 1, 1)))
        for index, weight in zip(indices, weights, strict=True)
    )
    total = reduce(lambda earlier, term: tape("Add", earlier, term), terms)
    return tape.transpose(total, np.argsort(order).tolist())
