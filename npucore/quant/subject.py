"""A model while it is being quantized, with statistics that follow its rewrites."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from npucore.contracts.plan import BIN_CENTRES, LayerMoments, TensorStatistics
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import INTEGER_BITS, Recipe, TargetRules
from npucore.contracts.tensors import Array
from npucore.graph.editing import Editor
from npucore.quant.layers import Layer
from npucore.quant.operands import scale_axis
from npucore.quant.statistics import bins_of


@dataclass
class Subject:
    editor: Editor
    recipe: Recipe
    rules: TargetRules
    precisions: dict[str, Precision]
    statistics: dict[str, TensorStatistics]
    observed: Mapping[str, LayerMoments]
    """As they were before any rewrite."""
    _input_scales: dict[str, Array] = field(default_factory=dict)

    def bits(self, node: ir.Node) -> tuple[int, int] | None:
        """Of the weights and of the activations, if the node computes in integers."""
        return INTEGER_BITS.get(self.precisions.get(str(node.name), Precision.FP32))

    def is_per_channel(self, node: ir.Node) -> bool:
        return scale_axis(node, self.recipe, self.rules) is not None

    def moments(self, layer: Layer) -> LayerMoments:
        seen = self.observed[layer.name]
        if (scales := self._input_scales.get(layer.name)) is None:
            return seen
        scales = scales.repeat(layer.taps).astype(np.float32).reshape(len(seen.mean), -1)
        groups, blocks, block = seen.covariance.shape[:3]
        padded = np.pad(scales, ((0, 0), (0, blocks * block - seen.mean.shape[1])))
        padded = padded.reshape(groups, blocks, block)
        covariance = seen.covariance * padded[..., None] * padded[..., None, :]
        return replace(seen, mean=seen.mean * scales, covariance=covariance)

    def note_scaled_input(self, layer: Layer, scales: Array) -> None:
        self._input_scales[layer.name] = self._input_scales.get(layer.name, 1) * scales

    def note_scaled(self, tensor: ir.Value, scales: Array) -> None:
        """Each channel of the tensor is now that much larger."""
        seen = self.statistics[str(tensor.name)]
        self.statistics[str(tensor.name)] = replace(
            seen,
            channel_low=(seen.channel_low * scales).astype(np.float32),
            channel_high=(seen.channel_high * scales).astype(np.float32),
            counts=_scaled_counts(seen, scales),
        )


def _scaled_counts(seen: TensorStatistics, scales: Array) -> Array:
    """An estimate. Each bin is shared among the channels that reach it, as if each channel fell
    off exponentially towards its own extreme."""
    values, counts = seen.histogram
    step = max(1, len(values) // 256)  # Coarser in the bulk, but the tails stay as they are.
    starts = np.unique(
        np.r_[:32, : len(values) : step, len(values) - 32 : len(values)].clip(0, len(values) - 1)
    )
    values, counts = values[starts, None].astype(np.float32), np.add.reduceat(counts, starts)
    reach = np.maximum(np.where(values < 0, -seen.channel_low, seen.channel_high), 1e-20)
    share = np.abs(values) / reach
    likelihood = np.where(share < 1.02, np.exp(-8 * share.clip(0, 2)) / reach, 0) + 1e-30
    weights = counts[:, None] * likelihood / likelihood.sum(1, keepdims=True)
    bins = bins_of((values * scales).astype(np.float32))
    return np.bincount(bins.reshape(-1), weights.reshape(-1), len(BIN_CENTRES))
