"""Leave room for scores above any that calibration saw.

A detector's calibration set may lack objects of some size or class. Ranges from it alone would cap
their scores, and their boxes would vanish.
"""

import math
from collections.abc import Callable, Iterable, Mapping

import onnx_ir as ir

from npucore.graph.editing import is_op, sole_reader
from npucore.quant.saturation import KEEPS_VALUES, Span

_SURE_LOGIT = 4.6  # Its score is 0.99.
_MOST_GROWTH = 0.5  # Of the range below zero. Rounding then costs 3.5 dB more at most.


def with_room_for_scores(graph: ir.Graph, ranges: Mapping[str, Span]) -> dict[str, Span]:
    """Return the ranges, raised around each Sigmoid whose result is part of an output."""
    raised = dict(ranges)
    for node in graph:
        logits = node.inputs[0] if is_op(node, "Sigmoid") else None
        if logits is None or logits.name not in ranges or not sole_reader(logits):
            continue
        scores = _reached(node.outputs[0], _moved_to)
        top = min(_SURE_LOGIT, -_MOST_GROWTH * ranges[str(logits.name)][0])
        if top > 0 and any(value.is_graph_output() for value in scores):
            tops = dict.fromkeys(_reached(logits, _moved_from), top)
            tops |= dict.fromkeys(scores, 1 / (1 + math.exp(-top)))
            for name, high in ((str(v.name), high) for v, high in tops.items() if v.name in ranges):
                raised[name] = raised[name][0], max(raised[name][1], high)
    return raised


def _reached(start: ir.Value, step: Callable[[ir.Value], Iterable[ir.Value]]) -> list[ir.Value]:
    found = [start]
    for value in found:
        found += [other for other in step(value) if other not in found]
    return found


def _moved_to(value: ir.Value) -> list[ir.Value]:
    return [result for node in value.consumers() if _moves(node) for result in node.outputs]


def _moved_from(value: ir.Value) -> list[ir.Value]:
    node = value.producer()
    sources = node.inputs if node and _moves(node) else ()
    return [source for source in sources if source and sole_reader(source)]


def _moves(node: ir.Node) -> bool:
    return is_op(node, "Split", *KEEPS_VALUES)
