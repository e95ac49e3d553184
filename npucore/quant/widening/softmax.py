"""This module finds each Softmax whose probabilities are too small for 8 bits."""

from collections.abc import Iterator

import numpy as np

from npucore.graph.editing import is_op
from npucore.quant.ranges import Ranges
from npucore.quant.state import ModelState
from npucore.quant.widening.needs import Need

# What rounds to zero is missing from every sum that the probabilities weight.
_MOST_LOST = 0.05


def softmax_needs(state: ModelState, ranges: Ranges) -> Iterator[Need]:
    """Yield a need for each such Softmax, and for the nodes that take its probabilities."""
    least_range = state.rules.least_output_range.get(("Softmax", 8), 0)
    for node in state.editor.graph:
        seen = state.statistics.get(str(node.outputs[0].name)) if is_op(node, "Softmax") else None
        if seen is None:
            continue
        values, counts = seen.histogram
        is_coarse = values < max(seen.high, least_range) / 255
        if np.dot(values * is_coarse, counts) > _MOST_LOST * np.dot(values, counts):
            nodes = [node]
            for carrier in nodes:
                if carrier is node or carrier.op_type in state.rules.shares_encoding:
                    nodes += [reader for reader in carrier.successors() if reader not in nodes]
            yield Need(node, nodes, "These give probabilities that 8 bits would round away")
