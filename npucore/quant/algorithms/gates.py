"""Let a channel's scale pass through SiLU and HardSwish.

Both are x times a gate of x. With u = s x, the product u gate(u / s) is s times the old result.
A depthwise convolution of one tap divides by s exactly, as each weight has a scale of its own.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from npucore.contracts.plan import BIN_CENTRES, TensorStatistics
from npucore.contracts.tensors import Array
from npucore.graph.editing import is_op, sole_reader
from npucore.graph.patterns import made_by, scalar
from npucore.quant.context import QuantizerContext
from npucore.quant.statistics.tensors import bins_of

_SOFT_REACH = {8: 8.0, 16: 14.0}  # Beyond these, a Sigmoid rounds to 0 or 1.


@dataclass(frozen=True)
class GatedActivation:
    """A HardSwish, or the Mul and the Sigmoid of a SiLU."""

    node: ir.Node
    source: ir.Value
    sigmoid: ir.Node | None = None
    barrier: ir.Node | None = None
    """A Mul by 1 between the source and the product, which a target's plugin may have added."""

    @classmethod
    def of(cls, node: ir.Node | None) -> Self | None:
        """Return the activation that ends in `node`, if there is one."""
        if node is None or not is_op(node, "HardSwish", "Mul") or node.inputs[0] is None:
            return None
        if node.op_type == "HardSwish":
            return cls(node, node.inputs[0])
        for factor, gate in (node.inputs, node.inputs[::-1]):
            sigmoid, barrier = made_by(gate, "Sigmoid"), made_by(factor, "Mul")
            source = sigmoid.inputs[0] if sigmoid and gate and sole_reader(gate) else None
            if source and factor is source:
                return cls(node, source, sigmoid)
            is_copy = barrier and barrier.inputs[0] is source and scalar(barrier.inputs[1]) == 1
            if source and is_copy:
                return cls(node, source, sigmoid, barrier)
        return None

    @property
    def factor(self) -> ir.Value:
        """Return the tensor that the gate multiplies."""
        return self.barrier.outputs[0] if self.barrier else self.source

    def narrow_source(self, context: QuantizerContext) -> None:
        """Leave out of the input's statistics the values that the closed gate makes alike."""
        if {*self.source.consumers()} <= {self.node, self.sigmoid, self.barrier}:
            for value in {self.source, self.factor}:
                context.narrow(value, -self._reach(context))

    def undo_scales(self, context: QuantizerContext, scales: Array) -> None:
        """Make the gate see the input as it was before its channels got these scales."""
        if self.sigmoid is not None:
            unscaled = self._per_channel(context, self.sigmoid, 1 / scales, 0)
            self.sigmoid.replace_input_with(0, unscaled)
            reach = self._reach(context)
            context.statistics[str(unscaled.name)] = _spanning(-reach, reach)
            if self.barrier is not None:  # No compiler sees a SiLU here any more.
                context.editor.bypass(self.barrier, self.source)
                del context.precisions[str(self.barrier.name)]
            return
        # The Clip fuses with the convolution, so the two are one HardSigmoid.
        editor, name = context.editor, f"{self.node.name}/gate"
        ramp = self._per_channel(context, self.node, 1 / (6 * scales), 0.5)
        ends = [editor.add_constant(f"{name}_end", np.array(end, np.float32)) for end in (0, 1)]
        clip = editor.make_node("Clip", [ramp, *ends], name, ramp.dtype, ramp.shape)
        editor.graph.insert_before(self.node, clip)
        context.precisions[str(clip.name)] = context.precisions[str(self.node.name)]
        self.node.op_type = "Mul"
        self.node.resize_inputs(2)
        self.node.replace_input_with(1, clip.outputs[0])
        note_clipped_ramp(context, ramp, clip.outputs[0])

    def _reach(self, context: QuantizerContext) -> float:
        precision = context.integer_precision(self.node)
        return _SOFT_REACH[precision.activation_bits if precision else 16] if self.sigmoid else 3

    def _per_channel(
        self, context: QuantizerContext, reader: ir.Node, factors: Array, offset: float
    ) -> ir.Value:
        editor, name, source = context.editor, f"{reader.name}/unscale", self.source
        precision, axes = context.precisions[str(reader.name)], len(source.shape or ()) - 2
        layer = editor.make_node(
            "Conv", [source], name, source.dtype, source.shape, group=len(factors)
        )
        spare = context.rules.constraint(layer, precision.activation_bits).least_taps // 2
        pads = [*[0] * (axes - 1), spare]
        weights = np.pad(factors.reshape(-1, 1, *[1] * axes), [(n, n) for n in (0, 0, *pads)])
        editor.set_constant(layer, 1, weights.astype(np.float32))
        editor.set_constant(layer, 2, np.full(len(factors), offset, np.float32))
        layer.attributes["kernel_shape"] = ir.AttrInt64s("kernel_shape", weights.shape[2:])
        layer.attributes["pads"] = ir.AttrInt64s("pads", pads * 2)
        editor.graph.insert_before(reader, layer)
        context.precisions[str(layer.name)] = precision
        return layer.outputs[0]


def narrow_gate_sources(context: QuantizerContext) -> None:
    """Narrow the input of each gated activation on a feature map."""
    for gate in filter(None, map(GatedActivation.of, context.editor.graph)):
        seen = [context.statistics.get(str(value.name)) for value in (gate.source, gate.factor)]
        if all(one and one.axis == 1 for one in seen) and len(gate.source.shape or ()) > 2:
            gate.narrow_source(context)


def note_clipped_ramp(context: QuantizerContext, ramp: ir.Value, gate: ir.Value) -> None:
    """Record the ranges around a Clip to 0 and 1. If it is not fused, it has something to clip."""
    context.statistics[str(ramp.name)] = _spanning(-1 / 16, 17 / 16)
    context.statistics[str(gate.name)] = _spanning(0, 1)


def _spanning(low: float, high: float) -> TensorStatistics:
    """Return the statistics of a tensor whose range no method will clip."""
    ends = np.array([low, high], np.float32)
    counts = np.bincount(bins_of(ends), minlength=len(BIN_CENTRES))
    return TensorStatistics(axis=None, channel_low=ends[:1], channel_high=ends[1:], counts=counts)
