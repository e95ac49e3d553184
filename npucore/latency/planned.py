"""This module gives each layer its precision: from a quantizer's plan, or from a recipe alone."""

from collections import Counter
from collections.abc import Mapping, Sequence

from npucore.contracts.artifacts import Quantized
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import Recipe, TargetRules
from npucore.latency.layers import Layer, read_layers
from npucore.latency.work import LAYER_OPS, Network


def as_quantized(quantized: Quantized, recipe: Recipe, rules: TargetRules) -> Network:
    """Return the model at the precisions of its plan."""
    precisions = {node: Precision(name) for node, name in quantized.plan.precisions.items()}
    return _network(read_layers(quantized.source.path), precisions, recipe, rules)


def as_expected(layers: Sequence[Layer], recipe: Recipe, rules: TargetRules) -> Network:
    """Return the model at the precisions that the recipe asks for, without any calibration."""
    precisions = {}
    for layer in layers:
        precision = recipe.overrides.get(layer.name, recipe.precision)
        has_weights = layer.op_type in LAYER_OPS and len(layer.inputs) == 1
        if precision.is_integer and rules.integer_layers is not None and not has_weights:
            precision = Precision.FP16
        if precision == Precision.FP32 and rules.float32_runs_as_float16:
            precision = Precision.FP16
        precisions[layer.name] = precision
    return _network(layers, precisions, recipe, rules)


def _network(
    layers: Sequence[Layer], precisions: Mapping[str, Precision], recipe: Recipe, rules: TargetRules
) -> Network:
    counts = Counter(precisions.values())
    most_common = max(counts, key=counts.__getitem__, default=recipe.precision)
    return Network(layers, precisions, most_common, rules.integer_layers is not None)
