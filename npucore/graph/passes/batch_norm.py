"""This pass folds BatchNormalization into the layer ahead, or writes it as Mul and Add.

Otherwise a target would fold its four parameters by its own rules, after we have rounded them.
"""

import numpy as np
import onnx_ir as ir

from npucore.contracts.tensors import Array
from npucore.graph.editing import Editor, constant, is_op, operand, sole_reader


def fold_batch_norms(editor: Editor) -> None:
    """Remove each BatchNormalization that has constant parameters."""
    for norm in editor.graph:
        affine = _as_affine(norm)
        if affine is None:
            continue
        source = norm.inputs[0]
        assert source is not None
        layer = source.producer() if sole_reader(source) else None
        if layer is not None and _fold(editor, layer, *affine):
            editor.absorb(norm, into=layer)
        elif source.shape is not None and source.dtype is not None:
            shape = (-1, *[1] * (len(source.shape) - 2))
            gain, offset = (part.reshape(shape).astype(source.dtype.numpy()) for part in affine)
            name = f"{norm.name}/gain"
            inputs = [source, editor.add_constant(f"{name}_value", gain)]
            scaled = editor.make_node("Mul", inputs, name, source.dtype, source.shape)
            editor.graph.insert_before(norm, scaled)
            addend = editor.add_constant(f"{norm.name}/offset_value", offset)
            editor.replace(norm, "Add", [scaled.outputs[0], addend])


def _as_affine(norm: ir.Node) -> tuple[Array, Array] | None:
    """Return the gain and the offset of each channel, or None if they are not constant."""
    if not is_op(norm, "BatchNormalization") or norm.attributes.get_int("training_mode"):
        return None
    parameters = [p.astype(np.float64) for p in map(constant, norm.inputs[1:]) if p is not None]
    if len(parameters) != 4 or len(norm.outputs) != 1:
        return None
    gamma, beta, mean, variance = parameters
    gain = gamma / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
    return gain, beta - mean * gain


def _fold(editor: Editor, layer: ir.Node, gain: Array, offset: Array) -> bool:
    if not is_op(layer, "Conv", "ConvTranspose", "Gemm"):
        return False
    weight = constant(layer.inputs[1])
    bias = np.zeros(1) if operand(layer, 2) is None else constant(layer.inputs[2])
    if weight is None or bias is None:
        return False
    bias = bias * layer.attributes.get_float("beta", 1.0)
    layer.attributes.pop("beta", None)
    editor.set_constant(layer, 1, _scale_outputs(layer, weight, gain).astype(weight.dtype))
    editor.set_constant(layer, 2, (bias * gain + offset).astype(weight.dtype))
    return True


def _scale_outputs(layer: ir.Node, weight: Array, gain: Array) -> Array:
    if layer.op_type == "Gemm":
        return weight * (gain[:, None] if layer.attributes.get_int("transB", 0) else gain)
    if layer.op_type == "Conv":
        return weight * gain.reshape(-1, *[1] * (weight.ndim - 1))
    # ConvTranspose weights are [inputs, outputs of one group, ...].
    groups = layer.attributes.get_int("group", 1)
    grouped = weight.reshape(groups, -1, weight.shape[1], weight[0, 0].size)
    return (grouped * gain.reshape(groups, 1, -1, 1)).reshape(weight.shape)
