"""What the HTP library does not tell: nodes that crash it, come out wrong, or are slow."""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from npucore.sdk import Plan, listed
from npucore_qualcomm.target.socs import Soc

# In the compiler's estimates, a 64-channel convolution on 56 x 56 takes six times the cycles
# at 9 x 9 that it does at 7 x 7, and dilating a 3 x 3 adds up to a quarter.
_LARGEST_FAST_KERNEL = 7


def unsafe_nodes(graph: ir.Graph, plan: Plan, soc: Soc) -> Iterator[tuple[str, str, str]]:
    """(node, reason, remedy) for each node that must not be handed to the library."""
    for node in graph:
        name = str(node.name)
        tensors = [value for value in (*node.inputs, *node.outputs) if value is not None]
        if any(v.const_value is None and v.shape is not None and 0 in v.shape for v in tensors):
            yield name, "A tensor with no elements crashes the compiler.", "Remove that branch."
        elif node.op_type != "Slice" and any(map(_exceeds_int32, tensors)):
            reason = "HTP computes int64 in 32 bits, and silently cuts this node's constant."
            yield name, reason, "Keep the constant within int32."
        elif node.op_type == "AveragePool" and _averages_wrongly(node):
            reason = "HTP divides wrongly where the window hangs far over the edge, or may crash."
            yield name, reason, "Write ceil_mode as pads, and keep pads within half the kernel."
        elif not soc.fp16 and plan.precisions.get(name) in {"fp16", "fp32"}:
            reason = "It stays in float, and this processor has no float arithmetic."
            yield name, reason, "Replace the node, or choose a chip with FP16."


def _averages_wrongly(node: ir.Node) -> bool:
    attributes, source = node.attributes, node.inputs[0]
    kernel = attributes.get_ints("kernel_shape") or ()
    pads = np.reshape(attributes.get_ints("pads") or [0] * 2 * len(kernel), (2, -1))
    if not attributes.get_int("count_include_pad") and (2 * pads > kernel).any():
        return True
    if not attributes.get_int("ceil_mode") or not (
        source and source.shape and source.shape.is_static()
    ):
        return False
    reach = np.add(source.shape.numpy()[2:], pads.sum(0)) - kernel
    return bool((reach % (attributes.get_ints("strides") or 1)).any())


def _exceeds_int32(value: ir.Value) -> bool:
    if value.const_value is None or value.dtype not in {ir.DataType.INT64, ir.DataType.UINT64}:
        return False
    content, limits = value.const_value.numpy(), np.iinfo(np.int32)
    return bool(content.min(initial=0) < limits.min or content.max(initial=0) > limits.max)


def slow_spots(graph: ir.Graph, plan: Plan, vtcm_mb: int) -> list[str]:
    large, dilated = [], []
    overflowing: dict[str, int] = {}
    for node in graph:
        name = str(node.name)
        if node.op_type in {"Conv", "ConvTranspose"}:
            weight = node.inputs[1]
            kernel = (
                [size for size in (weight.shape or [])[2:] if isinstance(size, int)]
                if weight
                else []
            )
            strides = node.attributes.get_ints("strides") or [1] * len(kernel)
            # A kernel that equals its stride cuts patches, which is a matrix product.
            if max(kernel, default=0) > _LARGEST_FAST_KERNEL and list(strides) != kernel:
                large.append(f"{name} ({' x '.join(map(str, kernel))})")
            if max(node.attributes.get_ints("dilations") or [1]) > 1:
                dilated.append(name)
        if (needed := _working_set(node, plan)) > vtcm_mb << 20:
            overflowing[name] = needed
    warnings = []
    if large:
        warnings.append(
            f"Kernels above 7 x 7 are slow on HTP: {listed(large)}. Stack smaller ones."
        )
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
    """The bytes of the activations that a node reads and writes."""
    precision = plan.precisions.get(str(node.name))
    if precision is None or node.name in plan.fused:
        return 0
    activations = {
        v for v in (*node.inputs, *node.outputs) if v is not None and v.const_value is None
    }
    shapes = (v.shape.numpy() for v in activations if v.shape is not None and v.shape.is_static())
    return sum(map(math.prod, shapes)) * (1 if precision.endswith("a8") else 2)
