"""Round each layer's weights to their encoding, and write them back as floats.

Every writer then gets the same integers by plain rounding, and so does a vendor's converter.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from npucore.contracts.plan import Encoding, Plan
from npucore.contracts.tensors import Array
from npucore.graph.editing import constant, operand
from npucore.graph.weights import set_lazy_weights
from npucore.host.threads import map_on_all_cores
from npucore.quant import block_grid
from npucore.quant.algorithms.adaptive_rounding import plan_turns, round_adaptively
from npucore.quant.algorithms.bias_correction import corrected_bias
from npucore.quant.algorithms.unseen_data import input_gains
from npucore.quant.blocks.layers import block_layers
from npucore.quant.blocks.rounding import round_in_blocks
from npucore.quant.context import QuantizerContext
from npucore.quant.layers import Layer
from npucore.quant.operands import bias_of

# Each thread holds several copies of one layer's weights.
_MOST_WEIGHTS_IN_THREADS = 1 << 22


def add_missing_biases(context: QuantizerContext) -> None:
    """Give each layer a bias before the plan is made, so that it can be corrected."""
    if "bias_correction" in context.recipe.algorithms:
        for layer in _layers(context):
            takes_bias = layer.node.op_type != "MatMul" and not context.block_size(layer.node)
            if takes_bias and operand(layer.node, 2) is None:
                groups, outputs, _ = layer.matrices.shape
                context.editor.set_constant(layer.node, 2, np.zeros(groups * outputs, np.float32))


def refine_layers(context: QuantizerContext, plan: Plan) -> None:
    """Round the weights in blocks, and apply the recipe's adaptive rounding and bias correction."""
    layers = block_layers(context)
    if {"adaptive_rounding", "bias_correction"}.intersection(context.recipe.algorithms):
        layers += [layer for layer in _layers(context) if not context.block_size(layer.node)]
    small, large = list[Layer](), list[Layer]()
    for layer in layers:
        (small if math.prod(layer.weight_shape) <= _MOST_WEIGHTS_IN_THREADS else large).append(
            layer
        )
    refined = partial(_refined, context, plan)
    results = chain(map_on_all_cores(refined, small), map(refined, large))
    for layer, (steps, bias) in zip(small + large, results, strict=True):
        if steps is not None:  # As integers, the model's weights take a quarter of the memory.
            restored = partial(_restored, steps, _encoding(plan, layer))
            set_lazy_weights(context.editor, layer.node, steps.shape, restored)
        if bias is not None:
            context.editor.set_constant(layer.node, 2, bias)


def _refined(
    context: QuantizerContext, plan: Plan, layer: Layer
) -> tuple[Array | None, Array | None]:
    """Return the layer's new weights in whole steps, and its new bias. None means no change."""
    algorithms, encoding = context.recipe.algorithms, _encoding(plan, layer)
    weights = layer.matrices
    scales = np.resize(np.array(encoding.scale, np.float32), (*weights.shape[:2], 1))
    input_step = plan.activations[str(layer.source.name)].scale[0]
    is_adaptive = "adaptive_rounding" in algorithms and layer.name in context.observed
    if size := context.block_size(layer.node):
        steps = layer.weight / scales.reshape(-1)
        is_free = context.rules.scheme(16).block_scales == "free"
        if block_grid.multipliers_of(steps, size, is_free=is_free).all():
            return None, None  # Another tool or an earlier variant has rounded them.
        turns = None
        if is_adaptive:
            moments, gains = context.moments(layer), input_gains(steps.T[None])
            turns = plan_turns(moments, input_step, gains, has_bias=False, together=size)
        round_in_blocks(steps, size, turns, is_free=is_free)
        return steps if is_free else steps.astype(np.int8), None
    moments, zero_point = context.moments(layer), encoding.zero_point[0]
    bias = constant(bias_of(layer.node)) if "bias_correction" in algorithms else None
    whole = None
    if is_adaptive:
        lowest, highest = (limit - zero_point for limit in encoding.limits)
        steps = weights / scales
        turns = plan_turns(moments, input_step, input_gains(steps), has_bias=bias is not None)
        round_adaptively(steps, (lowest, highest), turns)
        whole = layer.as_weight(steps).astype(np.int8 if encoding.signed else np.int16)
    else:
        steps = layer.as_matrices(encoding.quantize(layer.weight)) - zero_point
    return whole, None if bias is None else corrected_bias(bias, steps * scales - weights, moments)


def _encoding(plan: Plan, layer: Layer) -> Encoding:
    return plan.constants[str(getattr(layer.node.inputs[1], "name", ""))]


def _restored(steps: Array, encoding: Encoding) -> Array:
    shape = [-1 if axis == encoding.axis else 1 for axis in range(steps.ndim)]
    return np.asarray(steps * np.array(encoding.scale, np.float32).reshape(shape))


def _layers(context: QuantizerContext) -> Iterator[Layer]:
    return filter(None, map(context.integer_layer, context.editor.graph))
