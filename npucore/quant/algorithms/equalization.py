"""Even out the channels between layers. The float result stays the same."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from npucore.contracts.errors import counted
from npucore.contracts.tensors import Array
from npucore.graph.editing import constant, operand, sole_reader
from npucore.quant.algorithms.balance import Noise, balance
from npucore.quant.algorithms.centring import centre_channels
from npucore.quant.algorithms.channel_groups import ChannelGroup, channel_groups, has_channels_of
from npucore.quant.algorithms.excitation import stretch_excitations
from npucore.quant.algorithms.gates import narrow_gate_sources
from npucore.quant.algorithms.output_fit import measured_noise
from npucore.quant.algorithms.unseen_data import variances, woken_power
from npucore.quant.context import QuantizerContext
from npucore.quant.layers import Layer
from npucore.quant.operands import clipping_bounds

_MOST_SCALES = 64  # This many of a reader's output channels stand for all of them.
# A group's noise must fall by the first factor, or by the second if scaling it adds a node.
_LEAST_GAIN, _LEAST_GAIN_FOR_A_NODE = 1.1, 2.0


def equalize(context: QuantizerContext) -> list[str]:
    """Rescale the groups that gain from it, and return a warning for each kind of added node."""
    importance: dict[ir.Node, Array] = {}
    limited = gated = 0
    stretch_excitations(context)
    narrow_gate_sources(context)
    for group in list(channel_groups(context)):
        if group.clips and not _has_one_scale(context, group):
            continue
        centre_channels(context, group)
        noises, gains = _noises(context, group, importance)
        scales = balance(noises) if noises else np.ones_like(gains)
        if not _is_measured(context, group):
            scales = _with_room_to_wake(context, group, scales, gains)
        before, after = (sum(n.at(s) for n in noises) for s in (np.ones_like(scales), scales))
        if before > after * (_LEAST_GAIN_FOR_A_NODE if group.clips or group.gates else _LEAST_GAIN):
            _rescale(context, group, scales)
            for clip in group.clips:
                _limit_each_channel(context, clip, scales)
            for gate in group.gates:
                gate.undo_scales(context, scales)
            gains = gains / scales**2
            limited, gated = limited + len(group.clips), gated + len(group.gates)
        importance |= dict.fromkeys(group.writers, gains / max(gains.mean(), 1e-30))
    added = {
        f"To keep Clip exact, cle added {counted(limited, 'Min node')}": limited,
        f"To scale through SiLU and HardSwish, cle added {counted(gated, 'small Conv')}": gated,
    }
    return [f"{what}, which costs time." for what, count in added.items() if count]


def _is_measured(context: QuantizerContext, group: ChannelGroup) -> bool:
    """Return True if each channel of the tensors and of the readers' results has a sensitivity."""
    known = context.sensitivities
    results = {str(layer.node.outputs[0].name): layer for layer in group.readers}
    return all(value.name in known for value in group.tensors) and all(
        name in known and has_channels_of(context, layer.node) for name, layer in results.items()
    )


def _with_room_to_wake(
    context: QuantizerContext, group: ChannelGroup, scales: Array, gains: Array
) -> Array:
    """Return scales that lift no quiet channel so far that it would be clipped when it wakes.

    Full convolutions get no such room. Their channels grow much alike, and it would cost ResNet-18
    up to 1 dB.
    """
    writers = map(Layer.of, group.writers)
    if all(writer and writer.is_convolution and writer.groups == 1 for writer in writers):
        return scales
    for value, _ in _rounded(context, group):
        peaks = context.statistics[str(value.name)].channel_peaks.astype(float)
        woken = np.sqrt(woken_power(peaks**2, gains, loud_share=0))
        if woken.all():
            scales = np.minimum(scales, (peaks * scales).max() / woken)
    return scales


def _has_one_scale(context: QuantizerContext, group: ChannelGroup) -> bool:
    """Return True if a convolution has one scale. Only those gain enough to pay for a new node."""
    nodes = (*group.writers, *(layer.node for layer in group.readers))
    return any(n.op_type.startswith("Conv") and not context.is_per_channel(n) for n in nodes)


def _noises(
    context: QuantizerContext, group: ChannelGroup, importance: dict[ir.Node, Array]
) -> tuple[list[Noise], Array]:
    """Return the group's noises, and how much of each channel's reaches the readers' outputs."""
    noises, channels = [], len(context.statistics[str(group.tensors[0].name)].channel_low)
    gains = np.zeros(channels)
    measured = context.sensitivities if _is_measured(context, group) else {}
    for layer in group.readers:
        weights = layer.matrices
        groups, outputs = weights.shape[:2]
        known = measured.get(str(layer.node.outputs[0].name))
        matters = known.gains if known else importance.get(layer.node, np.ones(groups * outputs))
        matters = matters.reshape(groups, outputs)
        squares = np.einsum("go,gop,gop->gp", matters.astype(np.float32), weights, weights)
        gains += squares.reshape(channels, -1).sum(1)
        power = _power(context, layer).reshape(channels, -1).sum(1)
        power += 0.01 * np.median(power)
        levels = _levels(context, layer.node)
        if not context.is_per_channel(layer.node):
            peaks = np.maximum(weights.max(1), -weights.min(1)).reshape(1, channels, -1).max(2)
            reach = power * matters.sum(1).repeat(channels // groups)
            noises.append(Noise(peaks.astype(float) / levels, reach[None], -1))
        elif groups == 1:
            chosen = slice(None, None, -(-outputs // _MOST_SCALES))
            peaks = np.abs(weights[0, chosen]).reshape(-1, channels, layer.taps).max(2)
            shares = matters[0, chosen] * matters.sum() / max(matters[0, chosen].sum(), 1e-30)
            noises.append(Noise(peaks.astype(float) / levels, shares[:, None] * power, -1))
    for value, bits in _rounded(context, group):
        seen = context.statistics[str(value.name)]
        if known := measured.get(str(value.name)):
            noises.append(measured_noise(known, bits))
            continue
        peaks = seen.channel_peaks.astype(float)
        # A channel that calibration saw little of may yet grow.
        likely = np.hypot(peaks, 0.25 * np.median(peaks)) * seen.headroom**2
        peaks = np.minimum(likely, peaks.max())
        steps = peaks * (2 if seen.low < 0 else 1) / 2**bits
        noises.append(Noise(steps[None], gains[None] * (1 if seen.low < 0 else 0.5), 1))
    for node in group.writers:
        writer, gain = Layer.of(node), constant(node.inputs[1])
        if writer and not context.is_per_channel(node):
            weights = writer.matrices
            peaks = np.maximum(weights.max(2), -weights.min(2)).reshape(1, -1).astype(float)
            power = _power(context, writer).sum(1).repeat(weights.shape[1])
            noises.append(Noise(peaks / _levels(context, node), (gains * power)[None] * 0.5, 1))
        elif writer is None and context.integer_precision(node) and gain is not None:
            noises.append(Noise(np.abs(gain[None].astype(float)) / 255, gains[None], 1))
    return noises, gains


def _rounded(context: QuantizerContext, group: ChannelGroup) -> Iterator[tuple[ir.Value, int]]:
    """Yield each of the group's tensors that gets an encoding of its own, with its bits."""
    for value in group.tensors:
        widths = [p.activation_bits for p in map(context.integer_precision, value.consumers()) if p]
        reader, producer = sole_reader(value), value.producer()
        is_shared = producer is not None and producer.op_type in context.rules.shares_encoding
        is_first = context.rules.integer_layers is not None or not is_shared
        if widths and is_first and not (reader and clipping_bounds(reader)):
            yield value, min(widths)


def _levels(context: QuantizerContext, node: ir.Node) -> float:
    return float(2 ** (context.precisions[str(node.name)].weight_bits - 1))


def _power(context: QuantizerContext, layer: Layer) -> Array:
    """Return the power of each patch entry. With bias correction, only its variance counts."""
    moments = context.moments(layer)
    is_corrected = "bias_correction" in context.recipe.algorithms
    return variances(moments) if is_corrected else variances(moments) + moments.mean**2


def _rescale(context: QuantizerContext, group: ChannelGroup, scales: Array) -> None:
    editor, scales = context.editor, scales.astype(np.float32)
    for node in group.writers:
        writer = Layer.of(node)
        if writer:
            weights = writer.matrices * scales.reshape(writer.groups, -1, 1)
            editor.set_constant(node, 1, writer.as_weight(weights))
        for index in (2,) if writer else (1, 2):
            content = constant(operand(node, index))
            if content is not None:
                editor.set_constant(node, index, content * scales)
    for layer in group.readers:
        context.divide_inputs(layer, scales)
    for value in group.tensors:
        context.note_scaled(value, scales)


def _limit_each_channel(context: QuantizerContext, clip: ir.Node, scales: Array) -> None:
    """Replace ReLU6 by a Relu, which still fuses with its layer, and a per-channel Min."""
    editor, result = context.editor, clip.outputs[0]
    seen, bounds = context.statistics[str(result.name)], clipping_bounds(clip)
    assert bounds is not None
    shape = [-1 if axis == seen.axis else 1 for axis in range(len(result.shape or ()))]
    limits = (bounds[1] * scales).astype(np.float32).reshape(shape)
    name = f"{clip.name}/limit"
    limit = editor.append(clip, "Min", editor.add_constant(f"{name}_values", limits), name)
    clip.op_type = "Relu"
    clip.resize_inputs(1)
    context.statistics[str(result.name)] = seen
    context.precisions[str(limit.name)] = context.precisions[str(clip.name)]
