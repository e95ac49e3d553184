"""Compute the frequencies and the gain of a rotary embedding, for each kind of scaling."""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import AliasChoices, Field, PositiveFloat, PositiveInt

from npucore.contracts.tensors import Array
from npucore.importers.foreign_json import Foreign

KINDS = ("default", "linear", "dynamic", "llama3", "yarn", "longrope")


@dataclass(frozen=True)
class Turning:
    """Says how a layer turns its queries and keys."""

    frequencies: tuple[float, ...]
    """The angle by which each pair of channels turns from token to token."""
    gain: float
    """The factor on the cosines and the sines."""


class Rotary(Foreign):
    """Holds `rope_parameters`, or the older `rope_scaling`."""

    kind: str = Field("default", validation_alias=AliasChoices("rope_type", "type"))
    rope_theta: PositiveFloat | None = None
    partial_rotary_factor: PositiveFloat | None = None
    factor: PositiveFloat | None = None
    original_max_position_embeddings: PositiveInt | None = None
    attention_factor: PositiveFloat | None = None
    low_freq_factor: PositiveFloat = 1
    high_freq_factor: PositiveFloat = 4
    beta_fast: PositiveFloat = 32
    beta_slow: PositiveFloat = 1
    truncate: bool = True
    mscale: float | None = None
    mscale_all_dim: float | None = None
    short_factor: tuple[PositiveFloat, ...] = ()
    long_factor: tuple[PositiveFloat, ...] = ()

    def turning(self, theta: float, width: int, trained: int, most: int, context: int) -> Turning:
        """Return how `width` channels turn, in a model stretched from `trained` to `most`."""
        plain = theta ** -(np.arange(0, width, 2) / width)
        factor, gain = self.factor or most / trained, 1.0
        kept = np.full_like(plain, self.kind != "linear")  # `dynamic` starts only beyond `most`.
        if self.kind == "llama3":  # Only the slow pairs are slowed further.
            turns = trained * plain / (2 * np.pi)
            kept = np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [0, 1])
        if self.kind == "yarn":
            kept, gain = self._kept_by_yarn(theta, width, trained), self._yarn_gain(factor)
        if self.kind == "longrope":
            plain /= self.long_factor if context > trained else self.short_factor
            gain = math.sqrt(1 + math.log(max(factor, 1)) / math.log(trained))
        if self.kind in {"yarn", "longrope"}:
            gain = self.attention_factor or gain
        return Turning(tuple((plain * (kept + (1 - kept) / factor)).tolist()), gain)

    def _kept_by_yarn(self, theta: float, width: int, trained: int) -> Array:
        """Return 1 for a pair that turns often within the trained length, and 0 for a slow one."""
        low, high = (
            width * math.log(trained / (2 * math.pi * turns)) / (2 * math.log(theta))
            for turns in (self.beta_fast, self.beta_slow)
        )
        low, high = (math.floor(low), math.ceil(high)) if self.truncate else (low, high)
        low, high = max(low, 0), min(high, width - 1)
        return np.interp(np.arange(width // 2), [low, max(high, low + 0.001)], [1, 0])

    def _yarn_gain(self, factor: float) -> float:
        def gain(strength: float) -> float:
            return 1 + 0.1 * strength * math.log(max(factor, 1))

        if self.mscale and self.mscale_all_dim:
            return gain(self.mscale) / gain(self.mscale_all_dim)
        return gain(1)
