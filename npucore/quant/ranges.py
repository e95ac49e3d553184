"""Choose the range of each activation from its statistics."""

import math
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from npucore.contracts.plan import RangeMethod, TensorStatistics
from npucore.graph.bounds import bounds_of
from npucore.graph.editing import is_op
from npucore.quant.operands import clipping_bounds
from npucore.quant.saturation import EVERYTHING, KEEPS_VALUES, Span, useful_spans
from npucore.quant.scores import with_room_for_scores

Ranges: TypeAlias = Mapping[str, Span]

_FLOAT16_MAX = 65504.0
_MOST_WHOLE = 2**15
MOST_HEADROOM = 4.0
"""The factor by which a 16-bit range may exceed the calibrated one."""
_COARSEST_ANGLE_STEP, _LEAST_ANGLE_HEADROOM = 1 / 128, 1.25
_STEPS_FOR_A_TYPICAL_VALUE = 256
_BOUNDED: dict[str, Span] = {
    **dict.fromkeys(("HardSigmoid", "Sigmoid", "Softmax"), (0, 1)),
    **dict.fromkeys(("Cos", "Sin", "Tanh"), (-1, 1)),
}


def choose_ranges(
    graph: ir.Graph, statistics: Mapping[str, TensorStatistics], method: RangeMethod, bits: int
) -> dict[str, Span]:
    """Return each tensor's range, cut to the span that matters and narrowed by `method`."""
    spans = {value.name: span for value, span in useful_spans(graph, statistics, bits).items()}
    # The largest values decide a ranking, so outputs and scores are never clipped.
    whole = {value.name for value in graph.outputs}
    whole |= {name for name, seen in statistics.items() if seen.least_peak is not None}
    ranges, bounds = {}, _natural_bounds(graph)
    angles = {v.name for n in graph if is_op(n, "Cos", "Sin") for v in n.inputs if v is not None}
    for name, seen in statistics.items():
        limits = _within_float32(*spans.get(name, EVERYTHING))
        lows, highs = np.clip(seen.channel_low, *limits), np.clip(seen.channel_high, *limits)
        seen = replace(seen, channel_low=lows, channel_high=highs)
        ranges[name] = seen.low, seen.high
        # Beyond float16, the true extremes are what the warnings and the fallbacks must see.
        is_tame = max(-seen.low, seen.high) <= _FLOAT16_MAX and not math.isnan(seen.low + seen.high)
        if method.activation_range and is_tame and name not in whole:
            low, high = method.activation_range(seen, bits)
            ranges[name] = (low, high) if high - low > 1e-6 else ranges[name]
        if method.activation_range and is_tame and bits > 8:
            own = _angle_limits(seen) if name in angles else bounds.get(name, EVERYTHING)
            ranges[name] = _with_headroom(ranges[name], seen, limits, own)
    return with_room_for_scores(graph, ranges) if method.activation_range else ranges


def whole_ranges(graph: ir.Graph, whole: Container[str], ranges: Ranges) -> dict[str, Span]:
    """Return the range of each index or count that the graph bounds, whatever was calibrated."""
    values = (v for node in graph for v in node.outputs if v.name in whole and v.name in ranges)
    bounds = {str(value.name): bounds_of(value) for value in values}
    return {name: b[:2] for name, b in bounds.items() if b.is_whole and b.peak < _MOST_WHOLE}


def _with_headroom(span: Span, seen: TensorStatistics, *limits: Span) -> Span:
    """Return a 16-bit range with room for values that calibration did not see.

    Clipping one of those costs far more than two bits do, unless typical values need them.
    """
    values, counts = seen.histogram
    sizes = np.abs(values)
    order = np.argsort(sizes)
    totals = np.cumsum(counts[order] * (sizes[order] > 1e-7))
    if not totals.size or not totals[-1] or span[1] <= span[0]:
        return span
    typical = sizes[order][np.searchsorted(totals, totals[-1] / 2)]
    steps = typical / (max(span[1], 0) - min(span[0], 0)) * 2**16
    factor = float(np.clip(steps / _STEPS_FOR_A_TYPICAL_VALUE, 1, MOST_HEADROOM))
    low = max(min(span[0], span[0] * factor), *(limit[0] for limit in limits))
    high = min(max(span[1], span[1] * factor), *(limit[1] for limit in limits))
    return min(low, span[0]), max(high, span[1])


def _angle_limits(seen: TensorStatistics) -> Span:
    """Return how far an angle's range may stretch. Its error counts in full, whatever its size."""
    width = max(seen.high, 0) - min(seen.low, 0)
    factor = max(_COARSEST_ANGLE_STEP * 2**16 / (width or 1), _LEAST_ANGLE_HEADROOM)
    return seen.low * factor, seen.high * factor


def _natural_bounds(graph: ir.Graph) -> dict[str | None, Span]:
    """Return the limits of the tensors that no data can take further."""
    bounds: dict[str | None, Span] = {}
    for node in graph:
        own = clipping_bounds(node) or _BOUNDED.get(node.op_type)
        if own is None and is_op(node, *KEEPS_VALUES) and not is_op(node, "Concat", "Where"):
            own = bounds.get(node.inputs[0].name) if node.inputs[0] else None
        if own is not None:
            bounds[node.outputs[0].name] = own
    return bounds


def _within_float32(low: float, high: float) -> Span:
    """Return the limits, with those that float32 cannot hold made infinite."""
    return -math.inf if abs(low) > 1e38 else low, math.inf if abs(high) > 1e38 else high
