"""This module turns a sample into the inputs of its inferences: one, or one for each tile."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from npucore.contracts.errors import InputError
from npucore.contracts.operators import Geometry, Scene
from npucore.contracts.tensors import Array, Sample, TensorSpec
from npucore.data.conform import conform
from npucore.data.source import Picture
from npucore.vision.images import image_shape, is_channels_last
from npucore.vision.pipeline import Pipeline, Stopwatch


@dataclass(frozen=True)
class PreparedInput:
    """A PreparedInput is the input of one inference, with the image that it came from."""

    where: str
    inputs: Sample
    scene: Scene
    is_last: bool = True


@dataclass(frozen=True)
class Feed:
    """A Feed takes samples through the pipeline's preprocessing, to the inputs of a model."""

    pipeline: Pipeline
    inputs: Sequence[TensorSpec]
    """The inputs of the deployed model."""
    network_inputs: Sequence[TensorSpec]
    """The inputs of the user's model, which differ if preprocess steps are fused."""

    def prepare(
        self,
        sample: Mapping[str, Array | Picture],
        where: str,
        key: str,
        layout: str,
        watch: Stopwatch,
    ) -> Iterator[PreparedInput]:
        """Yield the input of each inference. `where` and `key` name the sample in errors."""
        pictures = {name: entry for name, entry in sample.items() if isinstance(entry, Picture)}
        try:
            if len(pictures) == len(sample) == 1:
                yield from self._of_picture(next(iter(pictures.values())), where, watch)
                return
            if self.pipeline.tiling:
                raise ValueError("tiling needs image files.")
            # With several inputs, each image is prepared alone, and the others are arrays.
            arrays = {
                spec.name: next(self._prepared(pictures[spec.name], spec, spec, watch))[0]
                for spec in self.inputs
                if spec.name in pictures
            }
        except ValueError as error:
            raise InputError(f"{where}: {error}") from error
        size = (1, 1)
        with suppress(ValueError, IndexError):
            size = image_shape(self.network_inputs[0])[:2]
        layout = "model" if arrays else layout
        inputs = conform({**sample, **arrays}, self.inputs, where=where, key=key, layout=layout)
        yield PreparedInput(where, inputs, Scene(Geometry(size), None))

    def _of_picture(
        self, picture: Picture, where: str, watch: Stopwatch
    ) -> Iterator[PreparedInput]:
        (spec,), (network,) = self.inputs, self.network_inputs
        tiles = self._prepared(picture, spec, network, watch)
        current = next(tiles, None)
        while current is not None:
            following = next(tiles, None)
            inputs = conform({spec.name: current[0]}, self.inputs, where=where, key="")
            yield PreparedInput(where, inputs, current[1], is_last=following is None)
            current = following

    def _prepared(
        self, picture: Picture, spec: TensorSpec, network: TensorSpec, watch: Stopwatch
    ) -> Iterator[tuple[Array, Scene]]:
        height, width, channels = image_shape(network)
        content = watch.call("decode", picture.read, channels == 1)
        if content.ndim == 1 and not self.pipeline.raw_frames:
            raise ValueError("a raw frame needs nv12 or nv21 as the first preprocess step.")
        for pixels, scene in self.pipeline.prepare(content, watch):
            size = scene.geometry.size if spec != network else pixels.shape[:2]
            if size != (height, width):
                raise ValueError(
                    f"{size[0]} x {size[1]} after preprocess, but input "
                    f'"{network.name}" needs {height} x {width}. Add a resize or a crop.'
                )
            if spec == network and not is_channels_last(spec):
                pixels = pixels.transpose(2, 0, 1)
            yield pixels.reshape(spec.static_shape), scene
