"""Decide which layers get weights in blocks, and give them the form for it."""

import math
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
import onnx_ir as ir

from npucore.contracts.errors import counted, listed
from npucore.contracts.precision import Precision
from npucore.contracts.stages import Calibration
from npucore.contracts.tensors import Array
from npucore.graph.editing import constant, operand
from npucore.graph.weights import set_lazy_weights
from npucore.quant.blocks.sensitivity import measure_harm
from npucore.quant.context import QuantizerContext
from npucore.quant.layers import Layer, dense_layer
from npucore.quant.saturation import Span


def assign_blocks(context: QuantizerContext, imported: Mapping[str, int]) -> list[str]:
    """Give dense w4a16 layers the recipe's block size, or their `imported` one, which 0 forbids.

    Return warnings about the layers that cannot have it.
    """
    size, misfits, warnings = context.recipe.block_size, [], []
    # Only a search gets here, since a recipe that names w4a16 itself has been refused.
    if size and size not in context.rules.block_sizes:
        if Precision.W4A16 in context.precisions.values():
            warnings.append(f"This target has no block_size {size}, so it was left out.")
        size = None
    for node in context.editor.graph:
        name = str(node.name)
        layer = dense_layer(node) if context.precisions.get(name) == Precision.W4A16 else None
        own = imported.get(name, size)
        if layer is None or not own:
            continue
        if layer.matrix_shape[2] % own:
            context.precisions[name] = Precision.W8A16
            misfits.append(name)
        else:
            context.block_sizes[name] = own
    if misfits:
        warnings.append(
            f"These keep 8-bit weights, as their inputs are no multiple of {size}: "
            f"{listed(misfits)}."
        )
    return warnings


def spare_sensitive_layers(context: QuantizerContext, calibration: Calibration) -> list[str]:
    """Give 8 bits to the layers that gain most for their size, and return a sentence about it."""
    layers = [
        layer
        for layer in block_layers(context)
        if layer.name in context.observed and layer.name not in context.recipe.overrides
    ]
    sizes = [math.prod(layer.weight_shape) for layer in layers]
    budget = context.recipe.eight_bit_share * sum(sizes)
    if not layers or budget < min(sizes):
        return []
    harm = measure_harm(context, layers, calibration)
    kept: list[int] = []
    for at in sorted(range(len(layers)), key=lambda at: -harm[at] / sizes[at]):
        if harm[at] > 0 and sizes[at] <= budget:
            context.precisions[layers[at].name] = Precision.W8A16
            budget -= sizes[at]
            kept.append(at)
    if not kept:
        return []
    names = listed([layers[at].name for at in kept])
    weights, error = (sum(each[at] for at in kept) / sum(each) for each in (sizes, harm))
    return [
        f"8-bit weights stay in {counted(len(kept), 'sensitive layer')}, with {weights:.0%} of the "
        f"weights and about {error:.0%} of the 4-bit error: {names}."
    ]


def block_layers(context: QuantizerContext) -> list[Layer]:
    """Return the layers whose weights are in blocks."""
    return list(filter(None, map(Layer.of, filter(context.block_size, context.editor.graph))))


def split_gemms(context: QuantizerContext, ranges: Iterable[dict[str, Span]]) -> None:
    """Make each Gemm in blocks a MatMul and an Add, and enter the product's range in `ranges`.

    Only for a MatMul do NPUs compute blocks in integers.
    """
    for layer in block_layers(context):
        node, bias = layer.node, operand(layer.node, 2)
        if node.op_type != "Gemm":
            continue
        if node.attributes.get_int("transB"):
            stored = layer.stored_weight
            turned = partial(_transposed, stored)
            set_lazy_weights(context.editor, node, layer.weight_shape[::-1], turned)
        node.op_type = "MatMul"
        node.attributes.clear()
        node.resize_inputs(2)
        offsets, result = constant(bias), str(node.outputs[0].name)
        if offsets is None:
            continue
        add = context.editor.append(node, "Add", bias, f"{node.name}/bias")
        context.precisions[str(add.name)] = Precision.W4A16
        for own in ranges:
            low, high = own[result]
            own[str(node.outputs[0].name)] = low - float(offsets.max()), high - float(offsets.min())


def _transposed(weights: ir.TensorProtocol) -> Array:
    return np.ascontiguousarray(weights.numpy().T)
