"""Take each channel's mean out of a norm's result, and put it into the biases of its readers.

An offset takes up range and carries no signal. The idea is that of Outlier Suppression+ (Wei et
al., 2023). The float result stays the same, and no node is added.
"""

import numpy as np

from npucore.graph.editing import constant, is_op, operand
from npucore.quant.algorithms.channel_groups import REARRANGES, ChannelGroup
from npucore.quant.algorithms.unseen_data import variances
from npucore.quant.context import QuantizerContext
from npucore.quant.layers import Layer

_LEAST_GAIN = 1.5  # In the sum of the squares of the channels' peaks.


def centre_channels(context: QuantizerContext, group: ChannelGroup) -> None:
    """Shift the group's channels, if a norm writes them, only layers read them, and that gains."""
    (norm, *others), seen = group.writers, context.statistics[str(group.tensors[0].name)]
    producers = (value.producer() for value in group.tensors)
    is_direct = not others and all(node is norm or is_op(node, *REARRANGES) for node in producers)
    if not is_direct or Layer.of(norm) or not all(map(_can_shift, group.readers)):
        return
    moments, channels = context.moments(group.readers[0]), len(seen.channel_low)
    means = moments.mean.reshape(channels, -1).mean(1).astype(np.float32)
    peaks = np.maximum(seen.channel_high - means, means - seen.channel_low)
    if np.square(seen.channel_peaks).sum() < _LEAST_GAIN * np.square(peaks).sum():
        return
    offsets = constant(operand(norm, 2))
    context.editor.set_constant(norm, 2, -means if offsets is None else offsets - means)
    for layer in group.readers:
        context.subtract_from_inputs(layer, means)
    spreads = np.sqrt(variances(moments).reshape(channels, -1).mean(1))
    for value in group.tensors:
        context.note_centred(value, means, spreads)


def _can_shift(layer: Layer) -> bool:
    """Return True if the layer takes a bias, and reads no padding, which would not be shifted."""
    node = layer.node
    mode = node.attributes.get_string("auto_pad", "")
    is_padded = any(node.attributes.get_ints("pads") or ()) or mode.startswith("SAME")
    has_plain_bias = operand(node, 2) is None or constant(node.inputs[2]) is not None
    return is_op(node, "Conv", "Gemm") and has_plain_bias and not is_padded
