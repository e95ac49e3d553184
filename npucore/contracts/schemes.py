"""Define how a target encodes integers: for all nodes alike, and for single nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from npucore.contracts.tensors import Array

_Range = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Scheme:
    """The integers of the nodes whose activations have one width."""

    activations: Literal["unsigned", "signed", "symmetric"] = "unsigned"
    """Symmetric activations are signed, and have a zero point of 0."""
    bias_bits: Literal[32, 64] = 32
    """The width of a bias. A weight's scale is widened where the bias would not fit."""
    block_scales: Literal["multiples", "free"] = "multiples"
    """Whether a block's scale is its channel's times a whole number up to 16, or any float."""


@dataclass(frozen=True, kw_only=True)
class Constraint:
    """What a target demands of the encodings around one node. Ranges are (low, high)."""

    output_range: Callable[[float, float], _Range] | None = None
    """A function from an output's calibrated range to the one that it must be encoded in."""
    input_range: Callable[[float, float], _Range] | None = None
    """The same for the first input, if that comes in float and so is first rounded here."""
    weight_scales: Callable[[Array], Array] | None = None
    """A function from the symmetric scales of the weight's channels to those that work."""
    gain_bits: Literal[8, 16] = 8
    """The width of a normalisation's gain, which is symmetric in 16 bits."""
    inputs_like_output: bool = False
    """Whether every input must have the output's encoding, as many kernels of Concat ask."""
    least_taps: Literal[1, 3] = 1
    """The fewest taps of a convolution that the quantizer adds. It fills them up with zeros."""
