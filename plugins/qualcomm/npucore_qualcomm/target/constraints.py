"""Keep encodings away from those with which HTP computes wrongly."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from npucore.sdk import Array, Constraint

if TYPE_CHECKING:
    import onnx_ir as ir

# With a finer output, a 16-bit Log gives a constant, and an 8-bit Softmax loses its digits.
_LEAST_WIDTHS = {("Log", 16): 4.5, ("Softmax", 8): 1.0}
_LEAST_SCALE_RATIO = 2.0**-14
_CLIP_MARGIN = 1 / 16
_MOST_GROUPS_OF_ONE_TAP = 256  # With more, a 16-bit depthwise convolution crashes the compiler.


def constraint_of(node: "ir.Node", bits: int, *, is_htp: bool, has_wide_gains: bool) -> Constraint:
    """Return the limits on a node. The other runtimes keep to two of them, at little cost."""
    output_range, groups = None, node.attributes.get_int("group", 1)
    if is_htp and (node.op_type, bits) in _LEAST_WIDTHS:
        output_range = partial(_at_least, _LEAST_WIDTHS[node.op_type, bits])
    return Constraint(
        output_range=_with_low_zero_point
        if is_htp and (node.op_type, bits) == ("Concat", 16)
        else output_range,
        input_range=_with_margin if node.op_type in {"Relu", "Clip"} else None,
        weight_scales=_near_the_largest,
        gain_bits=16 if has_wide_gains and bits == 16 else 8,
        least_taps=3 if is_htp and bits == 16 and groups > _MOST_GROUPS_OF_ONE_TAP else 1,
    )


def _at_least(width: float, low: float, high: float) -> tuple[float, float]:
    return low, max(high, min(low, 0) + width)


def _with_low_zero_point(low: float, high: float) -> tuple[float, float]:
    """Where a Concat takes a far narrower 8-bit tensor, HTP cuts the zero point to 32767."""
    return low, max(high, -1.01 * low)


def _with_margin(low: float, high: float) -> tuple[float, float]:
    """HTP drops a Relu that has nothing left to clip, and then the rounding around it too."""
    margin = (high - low) * _CLIP_MARGIN
    return low - margin, high + margin


def _near_the_largest(scales: Array) -> Array:
    """HTP's 16-bit rescaling wraps around on a channel whose scale is far below the largest."""
    return np.asarray(np.maximum(scales, scales.max() * _LEAST_SCALE_RATIO))
