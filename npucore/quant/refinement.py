"""This module rounds each layer's weights to their encoding, and writes them back as floats.

Every writer then gets the same integers by plain rounding, and so does a vendor's converter.
"""

from collections.abc import Iterator

import numpy as np

from npucore.contracts.plan import Plan
from npucore.graph.editing import constant, operand
from npucore.quant.algorithms.adaptive_rounding import round_adaptively
from npucore.quant.algorithms.bias_correction import corrected_bias
from npucore.quant.layers import Layer
from npucore.quant.operands import bias_of
from npucore.quant.state import ModelState


def add_missing_biases(state: ModelState) -> None:
    """Give each layer a bias before the plan is made, so that it can be corrected."""
    if "bias_correction" in state.recipe.algorithms:
        for layer in _layers(state):
            if layer.node.op_type != "MatMul" and operand(layer.node, 2) is None:
                groups, outputs, _ = layer.matrices.shape
                state.editor.set_constant(layer.node, 2, np.zeros(groups * outputs, np.float32))


def refine_layers(state: ModelState, plan: Plan) -> None:
    """Apply adaptive rounding and bias correction, if the recipe names them."""
    algorithms = state.recipe.algorithms
    if not {"adaptive_rounding", "bias_correction"}.intersection(algorithms):
        return
    for layer in _layers(state):
        node, moments = layer.node, state.moments(layer)
        encoding, weights = plan.constants[str(getattr(node.inputs[1], "name", ""))], layer.matrices
        bias = constant(bias_of(node)) if "bias_correction" in algorithms else None
        scales = np.resize(np.array(encoding.scale, np.float32), (*weights.shape[:2], 1))
        if "adaptive_rounding" in algorithms:
            lowest, highest = (limit - encoding.zero_point[0] for limit in encoding.limits)
            step = plan.activations[str(layer.source.name)].scale[0]
            rounded = round_adaptively(
                weights / scales, (lowest, highest), moments, step, has_bias=bias is not None
            )
            rounded *= scales
            state.editor.set_constant(node, 1, layer.as_weight(rounded))
        else:
            rounded = (
                layer.as_matrices(encoding.quantize(layer.weight)) - encoding.zero_point[0]
            ) * scales
        if bias is not None:
            state.editor.set_constant(node, 2, corrected_bias(bias, rounded - weights, moments))


def _layers(state: ModelState) -> Iterator[Layer]:
    return filter(None, map(state.integer_layer, state.editor.graph))
