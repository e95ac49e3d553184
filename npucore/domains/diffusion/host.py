"""Do the host's part of making an image: tokens, guidance and the scheduler.

Qualcomm does not publish the names of its binaries' tensors, so they are told apart by size.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npucore.contracts.errors import BackendError
from npucore.contracts.records import Record
from npucore.contracts.tensors import Array, Sample, TensorSpec
from npucore.domains.diffusion.settings import (
    DECODER,
    TEXT_ENCODERS,
    TIME_EMBEDDING,
    TRANSFORMER,
    Sampling,
)
from npucore.host.progress import tracked

_PATCH = 2
_LONGEST_WAVE = 10_000


class Host(Record):
    """All that the loop needs beside the models. The defaults are Stable Diffusion 3.5's."""

    tokenizers: dict[str, str]
    """Each text encoder's tokenizer, as the JSON of the `tokenizers` library."""
    shift: float = 3.0
    training_steps: int = 1000
    latent_scale: float = 1.5305
    latent_offset: float = 0.0609

    def noise_levels(self, steps: int) -> list[float]:
        """Return flow matching's levels, from pure noise down to the least one of training."""

        def shifted(level: float) -> float:
            return self.shift * level / (1 + (self.shift - 1) * level)

        least = shifted(1 / self.training_steps)
        return [shifted(float(level)) for level in np.linspace(1, least, steps)]


@dataclass(frozen=True)
class Runner:
    """One loaded model, wherever it runs."""

    inputs: Sequence[TensorSpec]
    infer: Callable[[Sample], Sample]

    def __call__(self, *arrays: Array) -> list[Array]:
        """Return the outputs, the smallest first. The arrays are in the order of `inputs`."""
        pairs = zip(self.inputs, arrays, strict=True)
        feeds = {spec.name: a.astype(spec.dtype).reshape(spec.static_shape) for spec, a in pairs}
        return sorted(self.infer(feeds).values(), key=np.size)


class Painter:
    """Makes images with one set of loaded models."""

    def __init__(self, host: Host, models: Mapping[str, Runner]) -> None:
        from tokenizers import Tokenizer

        self._host = host
        self._models = models
        self._tokenizers = {
            name: Tokenizer.from_str(host.tokenizers[name]) for name in TEXT_ENCODERS
        }

    def paint(self, prompt: str, sampling: Sampling) -> Array:
        """Return the image as uint8 [height, width, 3]."""
        host, decoder = self._host, self._models[DECODER]
        prompts = [prompt, sampling.negative_prompt] if sampling.guidance > 1 else [prompt]
        conditions = [self._encoded(text) for text in prompts]
        shape = decoder.inputs[0].static_shape
        latent = np.random.default_rng(sampling.seed).standard_normal(shape, np.float32)
        levels = host.noise_levels(sampling.steps)
        steps = zip(levels, [*levels[1:], 0.0], strict=True)
        for level, following in tracked("Removing the noise", steps, sampling.steps):
            flows = [self._flow(latent, level, *condition) for condition in conditions]
            guided = flows[-1] + sampling.guidance * (flows[0] - flows[-1])
            latent = latent + (following - level) * guided
        (image,) = decoder(latent / host.latent_scale + host.latent_offset)
        if not np.isfinite(image).all():
            raise BackendError("the image holds NaN or infinity. Choose a finer precision.")
        pixels: Array = np.rint(np.clip(image[0] / 2 + 0.5, 0, 1) * 255).astype(np.uint8)
        return pixels

    def _encoded(self, prompt: str) -> tuple[Array, Array]:
        """Return both encoders' rows side by side, and their pooled vectors."""
        hidden, pooled = [], []
        for name, tokenizer in self._tokenizers.items():
            encoder = self._models[name]
            length = encoder.inputs[0].static_shape[-1]
            tokenizer.enable_truncation(length)
            tokenizer.enable_padding(**{**(tokenizer.padding or {}), "length": length})
            vector, rows = encoder(np.array(tokenizer.encode(prompt).ids))
            hidden.append(rows.reshape(length, -1))
            pooled.append(vector.ravel())
        return np.hstack(hidden), np.hstack(pooled)

    def _flow(self, latent: Array, level: float, hidden: Array, pooled: Array) -> Array:
        embedding, transformer = self._models[TIME_EMBEDDING], self._models[TRANSFORMER]
        half = embedding.inputs[0].static_shape[-1] // 2
        angles = level * self._host.training_steps * _LONGEST_WAVE ** (-np.arange(half) / half)
        (time,) = embedding(np.hstack([np.cos(angles), np.sin(angles)]), pooled)

        def content(shape: tuple[int, ...]) -> Array:
            if shape == latent.shape or math.prod(shape) == time.size:
                return latent if shape == latent.shape else time
            context = np.zeros(shape, np.float32)  # Zeros stand where T5's rows would be.
            context[..., : hidden.shape[0], : hidden.shape[1]] = hidden
            return context

        (patches,) = transformer(*(content(spec.static_shape) for spec in transformer.inputs))
        _, height, width, channels = latent.shape
        grid = patches.reshape(height // _PATCH, width // _PATCH, _PATCH, _PATCH, channels)
        return grid.swapaxes(1, 2).reshape(latent.shape)
