"""Define what calibration observes, and what quantization decides."""

import base64
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from npucore.contracts.precision import Precision
from npucore.contracts.records import Record
from npucore.contracts.tensors import Array

# Bins follow the leading bits of a float32, so that no range need be known beforehand: 64 for each
# power of two from 2^-24 to 2^24, on both sides of zero.
_MAGNITUDES = np.ldexp(1 + (np.arange(48 * 64) % 64 + 0.5) / 64, np.arange(48 * 64) // 64 - 24)
BIN_CENTRES: Array = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES])


@dataclass(frozen=True, kw_only=True)
class TensorStatistics:
    """Holds the extremes of each channel of a tensor, over all samples.

    If `axis` is None, the whole tensor is one channel.
    """

    axis: int | None
    channel_low: Array
    channel_high: Array
    counts: Array
    """A histogram of a few thousand values from each sample, over `BIN_CENTRES`."""
    headroom: float = 1.0
    """The factor by which a channel's peak may grow on new data.

    It is the ratio between the peaks of the odd and of the even samples, at the 95th percentile of
    the channels.
    """
    least_peak: float | None = None
    """The lowest maximum of any row that is not all masked, if a Softmax reads the tensor."""
    row_variance: float | None = None
    """The harmonic mean of the variances along the last axis, if a norm reads the tensor."""
    is_whole: bool = False
    """True if the tensor held only whole numbers, such as counts, indices or pixel values."""

    @property
    def low(self) -> float:
        """Return the least value that was seen."""
        return float(self.channel_low.min())

    @property
    def high(self) -> float:
        """Return the greatest value that was seen."""
        return float(self.channel_high.max())

    @property
    def channel_peaks(self) -> Array:
        """Return the greatest magnitude of each channel."""
        return np.maximum(self.channel_high, -self.channel_low)

    @property
    def histogram(self) -> tuple[Array, Array]:
        """Return the ascending values of the bins that are not empty, and their counts."""
        return BIN_CENTRES[self.counts > 0].clip(self.low, self.high), self.counts[self.counts > 0]


@dataclass(frozen=True, kw_only=True)
class LayerMoments:
    """Describes the input patches that a layer's weights multiply.

    A patch runs over the input channels, and within each over the kernel's positions.
    """

    count: int
    mean: Array
    """The mean patch, as [groups, patch]."""
    covariance: Array
    """The diagonal blocks, as [groups, blocks, block, block]. The last is padded with zeros."""


@dataclass(frozen=True, kw_only=True)
class RangeMethod:
    """A way to choose ranges. What it leaves out is chosen by min-max."""

    activation_range: Callable[[TensorStatistics, int], tuple[float, float]] | None = None
    """A function from a tensor's statistics and bits to the range to encode."""
    weight_scale: Callable[[Array, int], Array] | None = None
    """A function from weights, with a row for each scale, and bits to symmetric scales."""


class Encoding(Record):
    """Maps integers to reals: real = (integer - zero_point) * scale.

    It has one scale and one zero point for each channel if `axis` is set, and otherwise one of
    each.
    """

    bits: int
    signed: bool
    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int | None = None

    @property
    def dtype(self) -> str:
        """Return the name of the integers' type, such as "uint8"."""
        return f"{'' if self.signed else 'u'}int{self.bits}"

    @property
    def limits(self) -> tuple[int, int]:
        """Return the least and the greatest integer."""
        lowest = -(1 << (self.bits - 1)) if self.signed else 0
        return lowest, lowest + (1 << self.bits) - 1

    def quantize(self, content: Array) -> Array:
        """Round half to even and saturate, as QuantizeLinear does. The result is still float."""
        shape = [-1 if axis == self.axis else 1 for axis in range(content.ndim)]
        work = np.float64 if self.bits > 16 else np.float32  # float32 cannot hold every int32.
        steps = np.asarray(content / np.array(self.scale, work).reshape(shape))
        np.rint(steps, out=steps)
        steps += np.array(self.zero_point, work).reshape(shape)
        return np.clip(steps, *self.limits, out=steps)


class BlockScales(Record):
    """Holds another tool's symmetric 4-bit scales for the blocks of one weight."""

    size: int
    packed: str
    """Float32 in Base64, channel after channel. Millions of them would be slow as a list."""

    @classmethod
    def of(cls, size: int, scales: Array) -> Self:
        """Return the record of scales that are given as [channels, blocks]."""
        return cls(size=size, packed=base64.b64encode(scales.astype("<f4").tobytes()).decode())

    @property
    def scales(self) -> Array:
        """Return the scales as one row."""
        return np.frombuffer(base64.b64decode(self.packed), "<f4")


class Imported(Record):
    """Holds encodings that another tool chose, by tensor name.

    A per-channel encoding whose axis is not known has an `axis` of -1.
    """

    encodings: dict[str, Encoding] = {}
    widths: dict[str, int] = {}
    """Tensors for which only the number of bits is given."""
    floats: dict[str, Precision] = {}
    blocks: dict[str, BlockScales] = {}
    """Weights that come in blocks."""
    is_complete: bool = False
    """Whether a tensor without an encoding stays in float, even if there is calibration data."""

    def only(self, tensors: Collection[str | None]) -> Self | None:
        """Return the entries for these tensors, or None if there are none."""
        kept = {
            key: {name: entry for name, entry in getattr(self, key).items() if name in tensors}
            for key in ("encodings", "widths", "floats", "blocks")
        }
        return self.model_copy(update=kept) if any(kept.values()) else None


class Plan(Record):
    """Holds every decision of the quantizer, under the float model's names."""

    precisions: dict[str, Precision]
    """The precision of each node that computes on float tensors."""

    activations: dict[str, Encoding] = {}
    """Each quantized activation, as it is first encoded."""

    conversions: dict[str, Encoding] = {}
    """A second encoding, for the activations that some node reads at the other width."""

    narrowed: frozenset[tuple[str, int]] = frozenset()
    """Each (node, input index) that is read in 8 bits, whatever the node's precision."""

    symmetric_reads: dict[str, dict[int, Encoding]] = {}
    """A further encoding in which a node reads an input, by the node and the input's index.

    It is a symmetric one, or that of the node's output.
    """
    constants: dict[str, Encoding] = {}
    """Weights, biases and other constant operands."""

    blocks: dict[str, int] = {}
    """The block size of each MatMul weight that is stored as 4 bits in blocks of its rows.

    A block's scale is its channel's scale times a whole number from 1 to 16. A 4-bit integer times
    that number fits 8 bits, so the weight's entry in `constants` is an exact 8-bit encoding of it.
    If the scheme's block scales are free, the number is a float, and only those scales hold.
    """
    block_file: Path | None = None
    """The `.npz` file that `block_multipliers` reads."""

    has_float_outputs: bool = False
    """Whether integer nodes round only what they read, and not what they write."""

    fused: dict[str, str] = {}
    """Each Relu or Clip that an encoding's own limits carry out, and the node ahead of it."""

    def block_multipliers(self, weight: str) -> Array:
        """Return the number in the scale of each block, as uint8 or float32 [blocks, channels]."""
        with np.load(str(self.block_file), allow_pickle=False) as archive:
            return np.asarray(archive[f"{weight}.npy"])

    def only(self, nodes: Collection[str], tensors: Collection[str]) -> Self:
        """Return the decisions about a part of the model, given its nodes and tensors."""
        names = dict.fromkeys(("precisions", "symmetric_reads", "fused"), nodes)
        names |= dict.fromkeys(("activations", "conversions", "constants", "blocks"), tensors)
        kept = {
            key: {name: entry for name, entry in getattr(self, key).items() if name in wanted}
            for key, wanted in names.items()
        }
        narrowed = frozenset(read for read in self.narrowed if read[0] in nodes)
        return self.model_copy(update=kept | {"narrowed": narrowed})

    def state_encodings(self, state: Mapping[str, str]) -> dict[str, Encoding]:
        """Return the encoding of each state input that shares one with its output."""
        return {
            name: self.activations[name]
            for name, output in state.items()
            if name in self.activations and self.activations[name] == self.activations.get(output)
        }
