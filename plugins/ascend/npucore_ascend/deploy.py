"""This module writes the model that atc takes, which may hold no QuantizeLinear nodes.

Each integer layer becomes float -> AscendQuant -> layer on int8 and int32 -> AscendDequant.
"""

from collections.abc import Collection

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from npucore.sdk import BackendError, Encoding, Fusion, Plan, Quantized, load_model, lower_opset
from npucore_ascend.nodes import Inserter, content_of

NMS = "BatchMultiClassNMS"


def newest_opset(quantized: Quantized, custom_ops: Collection[str]) -> int:
    """Return the newest opset that atc takes. Huawei's own operators stop at 16."""
    has_nms = quantized.fusion is not None and any(s.name == "nms" for s in quantized.fusion.after)
    return 16 if quantized.plan.activations or has_nms or custom_ops else 18


def native_form(quantized: Quantized) -> ir.Model:
    """Return the float model without the nodes that AIPP replaces, and with Huawei's NMS."""
    model = load_model(quantized.source)
    fusion = quantized.fusion
    if fusion is not None:
        if fusion.frame is not None:
            _start_at_network(model.graph, fusion)
        for step in fusion.after:
            if step.name == "nms":
                _use_own_nms(model.graph, step.settings)
        common.RemoveUnusedNodesPass()(model)
    return model


def deploy_model(quantized: Quantized, custom_ops: Collection[str]) -> ir.Model:
    """Return the model for atc, with Huawei's own nodes around each integer layer."""
    model, plan = native_form(quantized), quantized.plan
    for node in list(model.graph):
        if plan.precisions.get(str(node.name)) == "w8a8":
            _make_integer(node, plan)
        if node.op_type in custom_ops:
            node.domain = ""
    for name, reason in lower_opset(model, newest_opset(quantized, custom_ops)).items():
        raise BackendError(f'"{name}": {reason}')
    # atc refuses a second opset import, and looks users' operators up in the default domain.
    model.functions.clear()
    for domain in model.opset_imports.keys() - {""}:
        del model.opset_imports[domain]
    opset = onnx.helper.make_opsetid("", model.opset_imports[""])
    model.ir_version = onnx.helper.find_min_ir_version_for([opset])
    common.RemoveUnusedNodesPass()(model)
    common.NameFixPass()(model)
    return model


def _start_at_network(graph: ir.Graph, fusion: Fusion) -> None:
    name = fusion.network_input.name
    inner = next(value for node in graph for value in node.outputs if value.name == name)
    entry = ir.val(name, ir.DataType.FLOAT, fusion.network_input.shape)
    inner.replace_all_uses_with(entry)
    graph.remove([node for node in graph if str(node.name).startswith("preprocess/")], safe=True)
    graph.inputs[0] = entry


def _use_own_nms(graph: ir.Graph, settings: dict[str, float]) -> None:
    fused = (node for node in graph if "postprocess/" in str(node.name))
    plain = next(node for node in fused if node.op_type == "NonMaxSuppression")
    boxes, by_class = plain.inputs[:2]
    transpose = by_class.producer() if by_class else None
    assert transpose is not None
    add = Inserter(plain)
    most = int(settings["max_boxes"])
    inputs = [add("Unsqueeze", boxes, add.constant(np.array([2]))), transpose.inputs[0]]
    attributes = {
        "score_threshold": float(settings["min_score"]),
        "iou_threshold": float(settings["iou"]),
        "max_size_per_class": most,
        "max_total_size": most,
    }
    outputs = [ir.val(old.name, old.dtype, old.shape) for old in graph.outputs]
    graph.append(ir.node(NMS, inputs, attributes, outputs=outputs, name="postprocess/nms"))
    graph.outputs[:] = outputs


def _make_integer(layer: ir.Node, plan: Plan) -> None:
    data, weight, *biases = filter(None, layer.inputs)
    source = plan.activations[str(data.name)]
    weights = plan.constants[str(weight.name)]
    if any(weights.zero_point) or not weights.signed:
        raise BackendError(f'"{layer.name}" has asymmetric weights, which Ascend does not take.')
    add = Inserter(layer)
    # Its scale multiplies, and atc reads the offset only if it is a float.
    offset = float(source.zero_point[0] - 128)
    inputs = [add("AscendQuant", data, scale=1 / source.scale[0], offset=offset, dst_type="INT8")]
    integers = _integers(weight, weights, np.int8)
    if layer.attributes.get_int("transB"):
        integers = np.ascontiguousarray(integers.T)
        layer.attributes.add(ir.AttrInt64("transB", 0))
    inputs.append(add.constant(integers))
    for bias in biases:
        inputs.append(add.constant(_integers(bias, plan.constants[str(bias.name)], np.int32)))
    sums = add(layer.op_type, *inputs, **layer.attributes)
    # Each word holds the bits of a float32 in its low half.
    scales = np.float32(source.scale[0]) * np.array(weights.scale, np.float32)
    add.replace(add("AscendDequant", sums, add.constant(scales.view(np.uint32).astype(np.uint64))))
    if integer_layer := sums.producer():
        integer_layer.name = layer.name


def _integers(value: ir.Value, encoding: Encoding, dtype: type[np.integer]) -> np.ndarray:
    content = content_of(value)
    assert content is not None
    return encoding.quantize(content).astype(dtype)
