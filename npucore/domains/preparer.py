"""Turn a sample into the inputs of its inferences: one, one for each tile, or a sequence."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from npucore.contracts.errors import InputError
from npucore.contracts.operators import Geometry, Scene
from npucore.contracts.tensors import Sample
from npucore.data.conform import conform
from npucore.data.inputs import ModelInputs, PreparedInput
from npucore.data.source import Entry, Media
from npucore.domains.audio.domain import Sound
from npucore.domains.domain import Decoded, Domain
from npucore.domains.vision.domain import Images
from npucore.domains.vision.images import image_shape
from npucore.domains.vision.pipeline import Pipeline
from npucore.domains.vision.value_ranges import ValueRange, range_after
from npucore.host.stopwatch import Stopwatch


@dataclass(frozen=True)
class InputPreparer(ModelInputs):
    """Has a domain decode each sample's files, and conforms the arrays to the model."""

    pipeline: Pipeline = field(default_factory=Pipeline)
    domain: Domain = field(default_factory=Domain)
    """The model's own domain. Images are read whichever it is."""

    @cached_property
    def prepared_range(self) -> ValueRange | None:
        """Return the values that the steps give to the model's only input, if that is known."""
        is_plain = len(self.inputs) == 1 and tuple(self.inputs) == tuple(self.network_inputs)
        return range_after(self.pipeline) if is_plain else None

    def prepare(
        self, sample: Mapping[str, Entry], where: str, key: str, layout: str, watch: Stopwatch
    ) -> Iterator[PreparedInput]:
        """Yield the input of each inference. `where` and `key` name the sample in errors."""
        # A fused step gives the input another name than the data has for it.
        pairs = zip(self.network_inputs, self.inputs, strict=True)
        names = {old.name: new.name for old, new in pairs}
        sample = {names.get(name, name): entry for name, entry in sample.items()}
        try:
            decodings = self._decodings(sample, watch)
            current = next(decodings, None)
            while current is not None:
                following = next(decodings, None)
                prepared = self._assembled(sample, current, where, key, layout)
                yield replace(prepared, is_last=following is None)
                current = following
        except ValueError as error:
            raise InputError(f"{where}: {error}") from error

    def conform_inference(
        self, arrays: Mapping[str, object], where: str, *, with_state: bool
    ) -> Sample:
        """Do as `conform` does for one call of the model, whose caller may feed the state too."""
        model, arrays, _ = self.fitted(arrays, where, "model", steps=False)
        inputs = model.inputs if with_state else model.steps.data_inputs
        sample = conform(arrays, inputs, where=where, key="")
        self._refuse_raw_pixels(sample, where)
        return sample

    def _decodings(
        self, sample: Mapping[str, Entry], watch: Stopwatch
    ) -> Iterator[dict[str, Decoded]]:
        """Yield what the sample's files become, for each tile."""
        decoders = {
            spec.name: self._domain_of(entry).decode(entry, spec, self, watch)
            for spec in self.inputs
            if isinstance(entry := sample.get(spec.name), Media)
        }
        if self.pipeline.tiling and not len(decoders) == len(sample) == 1:
            raise ValueError("tiling needs image files.")
        for decoded in zip(*decoders.values(), strict=True) if decoders else [()]:
            yield dict(zip(decoders, decoded, strict=True))

    def _domain_of(self, media: Media) -> Domain:
        if media.suffix in self.domain.suffixes:
            return self.domain
        if media.suffix in Sound.suffixes:
            raise ValueError(
                "a sound needs the rate that the model was trained on. Put it in the config, as in "
                "audio: {rate: 16000}."
            )
        return Images(self.pipeline)

    def _assembled(
        self,
        sample: Mapping[str, Entry],
        decoded: Mapping[str, Decoded],
        where: str,
        key: str,
        layout: str,
    ) -> PreparedInput:
        arrays = {**sample, **{name: one.array for name, one in decoded.items()}}
        layout = "model" if decoded else layout
        model, fitted, is_padded = self.fitted(arrays, where, layout, steps=True)
        inputs = model.conform(fitted, where, key, layout)
        size = (1, 1)
        with suppress(ValueError, IndexError):
            size = image_shape(model.network_input(model.steps.data_inputs[0]))[:2]
        own = [scene for one in decoded.values() for scene in one.scenes if len(sample) == 1]
        scenes = [replace(scene, geometry=replace(scene.geometry, size=size)) for scene in own]
        if not scenes:
            self._refuse_raw_pixels(inputs, where)
            count = model.steps.length(inputs) if self.state else 1
            scenes = [Scene(Geometry(size), None)] * count
        is_padded |= any(one.is_padded for one in decoded.values())
        step_scenes = scenes if self.state else ()
        return PreparedInput(where, inputs, scenes[-1], True, is_padded, step_scenes)

    def _refuse_raw_pixels(self, sample: Sample, where: str) -> None:
        """Raise InputError for pixels that have missed the steps that the bundle carries."""
        expected = self.prepared_range
        if expected is None:
            return
        (array,) = sample.values()
        excess = (array.max(initial=0) - expected.high) / expected.span
        if excess <= 0.1 or not 0 <= array.min() <= array.max() <= 255:
            return
        # A dark frame exceeds the range by little, but no normalised image has only whole numbers.
        if excess > 4 or (array.max() > 1 and np.array_equal(array, np.rint(array))):
            raise InputError(
                f"{where}: holds raw pixels from {array.min():g} to {array.max():g}, but "
                f"preprocess gives {expected}. Arrays skip preprocess and its normalize step: give "
                "images, as files or to `process`, or prepare the arrays as the model takes them."
            )
