"""This module finds the nodes that HTP accepts but that crash it, come out wrong, or are slow."""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from npucore.sdk import Plan, Verdict, listed
from npucore_qualcomm.target.options import QualcommRow, soc_of, vtcm_mb_of

# In the compiler's estimates, a 64-channel convolution on 56 x 56 takes six times the cycles
# at 9 x 9 that it does at 7 x 7, and dilating a 3 x 3 adds up to a quarter.
_LARGEST_FAST_KERNEL = 7


def unsafe_nodes(graph: ir.Graph, plan: Plan, row: QualcommRow) -> Iterator[Verdict]:
    """Yield a refusal for each node that must not be handed to the library."""
    for node in graph:
        name = str(node.name)
        tensors = [value for value in (*node.inputs, *node.outputs) if value is not None]
        if any(v.const_value is None and v.shape is not None and 0 in v.shape for v in tensors):
            reason = "A tensor with no elements crashes the compiler."
            remedy = "Remove that branch."
        elif node.op_type != "Slice" and any(map(_exceeds_int32, tensors)):
            reason = "HTP computes int64 in 32 bits, and silently cuts this node's constant."
            remedy = "Keep the constant within int32."
        elif node.op_type == "AveragePool" and _averages_wrongly(node):
            reason = "HTP divides wrongly where the window hangs far over the edge, or may crash."
            remedy = "Write ceil_mode as pads, and keep pads within half the kernel."
        elif not soc_of(row).fp16 and plan.precisions.get(name) in {"fp16", "fp32"}:
            reason = "It stays in float, and this processor has no float arithmetic."
            remedy = "Replace the node, or choose a chip with FP16."
        else:
            continue
        yield Verdict.refusal(name, node.op_type, source="npucore", reason=reason, remedy=remedy)


def _averages_wrongly(node: ir.Node) -> bool:
    attributes, source = node.attributes, node.inputs[0]
    kernel = attributes.get_ints("kernel_shape") or ()
    pads = np.reshape(attributes.get_ints("pads") or [0] * 2 * len(kernel), (2, -1))
    if not attributes.get_int("count_include_pad") and (2 * pads > kernel).any():
        return True
    shape = source.shape if source else None
    if not attributes.get_int("ceil_mode") or shape is None or not shape.is_static():
        return False
    reach = np.add(shape.numpy()[2:], pads.sum(0)) - kernel
    return bool((reach % (attributes.get_ints("strides") or 1)).any())


def _exceeds_int32(value: ir.Value) -> bool:
    if value.const_value is None or value.dtype not in {ir.DataType.INT64, ir.DataType.UINT64}:
        return False
    content, limits = value.const_value.numpy(), np.iinfo(np.int32)
    return bool(content.min(initial=0) < limits.min or content.max(initial=0) > limits.max)


def slow_spots(graph: ir.Graph, plan: Plan, row: QualcommRow) -> list[str]:
    """Return warnings about large or dilated kernels, and feature maps that overflow VTCM."""
    vtcm_mb = vtcm_mb_of(row)
    large, dilated = [], []
    overflowing: dict[str, int] = {}
    for node in graph:
        name = str(node.name)
        if node.op_type in {"Conv", "ConvTranspose"}:
            weight = node.inputs[1]
            sizes = weight.shape[2:] if weight and weight.shape else ()
            kernel = [size for size in sizes if isinstance(size, int)]
            strides = node.attributes.get_ints("strides") or [1] * len(kernel)
            # A kernel that equals its stride cuts patches, which is a matrix product.
            if max(kernel, default=0) > _LARGEST_FAST_KERNEL and list(strides) != kernel:
                large.append(f"{name} ({' x '.join(map(str, kernel))})")
            if max(node.attributes.get_ints("dilations") or [1]) > 1:
                dilated.append(name)
        needed = _working_set(node, plan)
        if needed > vtcm_mb << 20:
            overflowing[name] = needed
    warnings = []
    if large:
        warnings.append(f"Kernels above 7 x 7 are slow on HTP: {listed(large)}. Stack small ones.")
    if dilated:
        warnings.append(f"Dilated kernels cost HTP extra data movement: {listed(dilated)}.")
    if overflowing:
        worst_first = sorted(overflowing, key=lambda name: -overflowing[name])
        nodes = listed(f"{name} ({overflowing[name] / 2**20:.1f} MB)" for name in worst_first)
        warnings.append(
            f"Feature maps overflow the {vtcm_mb} MB of VTCM, and may spill to DDR: {nodes}. "
            "Use a smaller input or fewer bits."
        )
    return warnings


def _working_set(node: ir.Node, plan: Plan) -> int:
    """Return the bytes of the activations that a node reads and writes."""
    precision = plan.precisions.get(str(node.name))
    if precision is None or node.name in plan.fused:
        return 0
    activations = {v for v in (*node.inputs, *node.outputs) if v and v.const_value is None}
    shapes = (v.shape.numpy() for v in activations if v.shape is not None and v.shape.is_static())
    return sum(map(math.prod, shapes)) * min(precision.activation_bits // 8, 2)
