"""Correct each layer's bias on the inputs that it really gets: those of the quantized model.

An activation that hardly varies is rounded the same way each time, and a pool does not average that
out. Each layer's correction changes what the later ones get, so the samples go through together, a
layer at a time.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from npucore.contracts.plan import Plan
from npucore.contracts.tensors import Array, Sample
from npucore.graph.cones import cone_of
from npucore.graph.editing import constant, static_shape
from npucore.graph.opsets import at_opset
from npucore.graph.sessions import cpu_session, infer
from npucore.host.threads import map_on_all_cores
from npucore.quant.context import QuantizerContext
from npucore.quant.layers import Layer
from npucore.quant.operands import bias_of
from npucore.quant.statistics.observing import observe
from npucore.quant.writers.qdq import required_opset, write_qdq

_MOST_SAMPLES, _FEWEST_SAMPLES = 32, 4
_MOST_VALUES = 1 << 26  # Of one tensor, over all samples. A few such are held at a time.


def samples_to_match(graph: ir.Graph) -> int:
    """Return how many samples can go through together, or 0 if the means should not be matched."""
    # Most of a map is background, whose mean error says nothing of the few places that matter.
    if any(sum(size > 1 for size in static_shape(value) or ()) > 1 for value in graph.outputs):
        return 0
    sizes = (math.prod(static_shape(value) or ()) for node in graph for value in node.outputs)
    count = min(_MOST_SAMPLES, _MOST_VALUES // max(sizes, default=1))
    return count if count >= _FEWEST_SAMPLES else 0


def float_means(context: QuantizerContext, samples: Sequence[Sample]) -> dict[str, Array]:
    """Return each layer's mean output as [samples, channels]. Call this ahead of rounding."""
    layers = [layer for layer in map(context.integer_layer, context.editor.graph) if layer]
    layers = [layer for layer in layers if constant(bias_of(layer.node)) is not None]

    def means(number: int, tensors: Sample) -> list[Array]:
        return [_channel_means(one, tensors[str(one.node.outputs[0].name)]) for one in layers]

    named = (("calibration", sample) for sample in samples)
    each = list(observe(context.editor.model, [x.node.outputs[0] for x in layers], named, means))
    return {x.name: np.stack(own) for x, own in zip(layers, zip(*each, strict=True), strict=True)}


def match_means(
    context: QuantizerContext, plan: Plan, samples: Sequence[Sample], wanted: Mapping[str, Array]
) -> None:
    """Change the biases so that the quantized layers' outputs have the `wanted` means."""
    layers = {layer.name: layer for layer in map(Layer.of, context.editor.graph) if layer}
    simulation = at_opset(context.editor.model.clone(), required_opset(plan))
    write_qdq(simulation, plan)
    for node, outputs in _layer_by_layer(simulation.model, samples, wanted):
        layer = layers[str(node.name)]
        errors = wanted[layer.name] - np.stack([_channel_means(layer, one) for one in outputs])
        shift = _trusted_mean(errors)
        for output in outputs:
            output += shift.reshape(-1, *[1] * (output.ndim - 2) if layer.is_convolution else ())
        bias = constant(bias_of(layer.node))
        assert bias is not None
        context.editor.set_constant(layer.node, 2, bias + shift)


def _layer_by_layer(
    model: ir.Model, samples: Sequence[Sample], names: Mapping[str, object]
) -> Iterator[tuple[ir.Node, list[Array]]]:
    """Yield each named node with its results, which later nodes read as the caller left them."""
    known = {value: [sample[str(value.name)] for sample in samples] for value in model.graph.inputs}
    nodes = [node for node in model.graph if node.name in names]
    # A tensor with several readers is kept, so that no cone goes back beyond the last layers.
    forks = [v for node in model.graph for v in node.outputs if len(v.uses()) > 1 and v.shape]
    targets = {*forks, *(node.outputs[0] for node in nodes)}
    ordered = [value for node in model.graph for value in node.outputs if value in targets]
    cones = [cone_of(value, targets) for value in ordered]
    last_reader = {value: cone for cone in cones for value in cone.inputs}
    for cone in cones:
        session = cpu_session(cone.as_onnx(model), optimise=False, threads=1)
        feeds = [{str(v.name): known[v][at] for v in cone.inputs} for at in range(len(samples))]
        results = map_on_all_cores(partial(infer, session), feeds)
        known[cone.result] = [outputs[str(cone.result.name)] for outputs in results]
        for value in cone.inputs:
            if last_reader[value] is cone:
                del known[value]
        if (node := cone.result.producer()) in nodes and node is not None:
            yield node, known[cone.result]


def _channel_means(layer: Layer, output: Array) -> Array:
    axis = 1 if layer.is_convolution else output.ndim - 1
    return np.asarray(output.mean(tuple(other for other in range(output.ndim) if other != axis)))


def _trusted_mean(errors: Array) -> Array:
    """Return each channel's mean error, less as much of it as chance explains."""
    mean = np.nan_to_num(errors.mean(0), posinf=0, neginf=0)
    chance = np.nan_to_num(errors.var(0)) / max(len(errors) - 1, 1)
    return np.asarray(mean * (1 - chance / (mean**2 + 1e-30)).clip(0), np.float32)
