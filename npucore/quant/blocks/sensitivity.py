"""Measure how much of each layer's 4-bit error would reach the model's outputs.

One backward pass for each sample serves all layers, where trying each would take a pass of its own.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice

import numpy as np
import onnx_ir as ir

from npucore.contracts.stages import Calibration
from npucore.contracts.tensors import Array, Sample
from npucore.graph.state import state_of
from npucore.host.threads import map_on_all_cores
from npucore.quant.algorithms.adaptive_rounding import least_costs
from npucore.quant.algorithms.unseen_data import input_gains, variances
from npucore.quant.blocks import grid
from npucore.quant.blocks.gradients import gradients, noise_like
from npucore.quant.context import QuantizerContext
from npucore.quant.layers import Layer
from npucore.quant.operands import float_outputs, is_float
from npucore.quant.statistics.observing import observe

_SAMPLES = 16
_LOGITS = "logits"
_NO_ROUNDING = 1e-6  # The input's step is not known yet, and 16 bits make it matter little.


def measure_harm(
    context: QuantizerContext, layers: Sequence[Layer], calibration: Calibration
) -> list[float]:
    """Return the error that each layer would add at the outputs, in a unit that they share.

    A layer whose gradient overflowed has not been measured, and gets 0.
    """
    # Taken all at once, so that the session that steps through sequences is closed before ours.
    samples = list(islice(calibration.samples(), _SAMPLES))
    gains = _channel_gains(context.editor.model, layers, samples)
    errors = map_on_all_cores(partial(_channel_errors, context), layers)
    harm = [gains[layer.node.outputs[0]] @ own for layer, own in zip(layers, errors, strict=True)]
    return [float(error) if np.isfinite(error) else 0.0 for error in harm]


def _channel_errors(context: QuantizerContext, layer: Layer) -> Array:
    """Return the squared error that rounding will leave in each of the layer's output channels."""
    size, moments = context.block_size(layer.node), context.moments(layer)
    if "adaptive_rounding" in context.recipe.algorithms:
        costs = least_costs(moments, _NO_ROUNDING, input_gains(layer.matrices), size)
    else:
        costs = (variances(moments) + moments.mean**2)[0]
    scales = grid.covering_scales(grid.in_blocks(layer.matrices[0].T, size), 1)
    return np.asarray(costs.reshape(-1, size).sum(1) @ scales**2 / 12)


def _channel_gains(
    model: ir.Model, layers: Sequence[Layer], samples: Iterable[Sample]
) -> dict[ir.Value, Array]:
    """Return the summed squares of the gradient in each of the layers' output channels."""
    graph, ties, random = model.graph, state_of(model), np.random.default_rng(0)
    gains = {layer.node.outputs[0]: np.zeros(layer.matrices.shape[1]) for layer in layers}
    taps = [value for node in graph for value in float_outputs(node)]
    few = (("calibration", sample) for sample in samples)
    carried: dict[str, Array] = {}
    with np.errstate(all="ignore"):
        for tensors in observe(model, taps, few, lambda _, seen: seen):
            seeds = _seeds(graph, tensors, set(ties.values()), random)
            # What a step writes into a state matters as much as what a step reads from it.
            for value in graph.outputs:
                if value.name in carried and value not in seeds:
                    seeds[value] = noise_like(tensors[value.name], carried[value.name], random)
            for value, gradient in gradients(graph, tensors, seeds, random):
                if value in gains:
                    gains[value] += np.square(gradient).reshape(-1, len(gains[value])).sum(0)
                if value.name in ties:
                    carried[ties[value.name]] = gradient
    return gains


def _seeds(
    graph: ir.Graph, tensors: Sample, states: set[str], random: np.random.Generator
) -> dict[ir.Value, Array]:
    """Return random output gradients, whose product with an error has that error's cost as power.

    The cost is the KL divergence for an output named "logits", and otherwise the relative noise.
    """
    floats = list(filter(is_float, graph.outputs))
    seeds = {}
    for value in [value for value in floats if value.name not in states] or floats:
        output = tensors[str(value.name)]
        noise = random.standard_normal(output.shape, np.float32)
        if value.name == _LOGITS and output.ndim and output.shape[-1] > 1:
            shares = np.exp((output - output.max(-1, keepdims=True)).clip(-30))
            shares /= shares.sum(-1, keepdims=True)
            noise *= np.sqrt(shares)
            return {value: noise - shares * noise.sum(-1, keepdims=True)}
        seeds[value] = noise / (np.linalg.norm(output) + np.float32(1e-12))
    return seeds
