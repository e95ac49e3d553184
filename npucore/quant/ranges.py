"""This module chooses the range of each activation from its statistics."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from npucore.contracts.plan import RangeMethod, TensorStatistics
from npucore.quant.saturation import EVERYTHING, Span, useful_spans

Ranges: TypeAlias = Mapping[str, Span]

_FLOAT16_MAX = 65504.0


def choose_ranges(
    graph: ir.Graph, statistics: Mapping[str, TensorStatistics], method: RangeMethod, bits: int
) -> dict[str, Span]:
    """Return each tensor's range, cut to the span that matters and narrowed by `method`."""
    spans = {value.name: span for value, span in useful_spans(graph, statistics, bits).items()}
    # The largest values decide a ranking, so outputs and scores are never clipped.
    whole = {value.name for value in graph.outputs}
    whole |= {name for name, seen in statistics.items() if seen.least_peak is not None}
    ranges = {}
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
    return ranges


def _within_float32(low: float, high: float) -> Span:
    """Return the limits, with those that float32 cannot hold made infinite."""
    return -math.inf if abs(low) > 1e38 else low, math.inf if abs(high) > 1e38 else high
