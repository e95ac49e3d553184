"""This module rounds each layer's weights to their encoding, and writes them back as floats.

Every writer then gets the same integers by plain rounding, and so does a vendor's converter.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from npucore.contracts.plan import Plan
from npucore.contracts.tensors import Array
from npucore.graph.editing import constant, operand
from npucore.host.threads import map_on_all_cores
from npucore.quant.algorithms.adaptive_rounding import round_adaptively
from npucore.quant.algorithms.bias_correction import corrected_bias
from npucore.quant.layers import Layer
from npucore.quant.operands import bias_of
from npucore.quant.state import ModelState

# Each thread holds several copies of one layer's weights.
_MOST_WEIGHTS_IN_THREADS = 1 << 22


def add_missing_biases(state: ModelState) -> None:
    """Give each layer a bias before the plan is made, so that it can be corrected."""
    if "bias_correction" in state.recipe.algorithms:
        for layer in _layers(state):
            if layer.node.op_type != "MatMul" and operand(layer.node, 2) is None:
                groups, outputs, _ = layer.matrices.shape
                state.editor.set_constant(layer.node, 2, np.zeros(groups * outputs, np.float32))


def refine_layers(state: ModelState, plan: Plan) -> None:
    """Apply adaptive rounding and bias correction, if the recipe names them."""
    if not {"adaptive_rounding", "bias_correction"}.intersection(state.recipe.algorithms):
        return
    layers = list(_layers(state))
    are_small = all(np.prod(layer.weight_shape) <= _MOST_WEIGHTS_IN_THREADS for layer in layers)
    each = map_on_all_cores if are_small else map
    for layer, constants in zip(layers, each(partial(_refined, state, plan), layers), strict=True):
        for index, content in constants.items():
            state.editor.set_constant(layer.node, index, content)


def _refined(state: ModelState, plan: Plan, layer: Layer) -> dict[int, Array]:
    """Return the layer's new weights and bias, by their index among the node's inputs."""
    node, moments, algorithms = layer.node, state.moments(layer), state.recipe.algorithms
    encoding, weights = plan.constants[str(getattr(node.inputs[1], "name", ""))], layer.matrices
    bias = constant(bias_of(node)) if "bias_correction" in algorithms else None
    scales = np.resize(np.array(encoding.scale, np.float32), (*weights.shape[:2], 1))
    constants = {}
    if "adaptive_rounding" in algorithms:
        lowest, highest = (limit - encoding.zero_point[0] for limit in encoding.limits)
        step = plan.activations[str(layer.source.name)].scale[0]
        rounded = round_adaptively(
            weights / scales, (lowest, highest), moments, step, has_bias=bias is not None
        )
        rounded *= scales
        constants[1] = layer.as_weight(rounded)
    else:
        integers = layer.as_matrices(encoding.quantize(layer.weight))
        rounded = (integers - encoding.zero_point[0]) * scales
    if bias is not None:
        constants[2] = corrected_bias(bias, rounded - weights, moments)
    return constants


def _layers(state: ModelState) -> Iterator[Layer]:
    return filter(None, map(state.integer_layer, state.editor.graph))
