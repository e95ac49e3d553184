"""Make a model's input of an image, or of a run of frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npucore.contracts.operators import Scene
from npucore.contracts.tensors import Array, TensorSpec, is_channels_last
from npucore.data.inputs import ModelInputs
from npucore.data.listing import in_order, visible_files
from npucore.data.source import Media
from npucore.domains.domain import Decoded, Domain
from npucore.domains.vision.images import (
    FRAME_SUFFIXES,
    IMAGE_SUFFIXES,
    image_shape,
    read_frame,
    read_image,
    size_of,
)
from npucore.domains.vision.letterboxing import letterboxing_to
from npucore.domains.vision.pipeline import Pipeline
from npucore.host.stopwatch import Stopwatch


@dataclass(frozen=True)
class Images(Domain):
    """Takes images through the preprocess steps. With state, each frame is a step."""

    pipeline: Pipeline
    suffixes = IMAGE_SUFFIXES | FRAME_SUFFIXES

    def decode(
        self, media: Media, spec: TensorSpec, model: ModelInputs, watch: Stopwatch
    ) -> Iterator[Decoded]:
        if not model.state:
            yield from (Decoded(a, [scene]) for a, scene in self._tiles(media, spec, model, watch))
            return
        frames = [next(self._tiles(frame, spec, model, watch)) for frame in self._frames(media)]
        if len({array.shape for array, _ in frames}) != 1:
            raise ValueError("a sequence needs one or more frames, all of one size.")
        yield Decoded(np.stack([array for array, _ in frames]), [scene for _, scene in frames])

    def _frames(self, media: Media) -> list[Media]:
        content = media.content
        if not isinstance(content, Path):
            return list(map(Media, content)) if content.ndim == 4 else [media]
        if not content.is_dir():
            return [media]
        files = (path for path in visible_files(content) if path.parent == content)
        frames = (Media(content / name) for name in in_order(files, content))
        return [frame for frame in frames if frame.suffix in self.suffixes]

    def _tiles(
        self, media: Media, spec: TensorSpec, model: ModelInputs, watch: Stopwatch
    ) -> Iterator[tuple[Array, Scene]]:
        network, pipeline = model.network_input(spec), self.pipeline
        forms = model.variants.forms_of(network)
        height, width, channels = image_shape(forms[0])
        content = watch.call("decode", _read, media, channels)
        if content.ndim == 1:
            _require_frame_step(media.suffix, pipeline)
        if len(forms) > 1:
            # A variant with a larger batch takes arrays, and no single image.
            sizes = [image_shape(f)[:2] for f in forms if f.shape[:-3] == forms[0].shape[:-3]]
            given = None if pipeline.raw_frames else size_of(content)
            pipeline = letterboxing_to(pipeline, sizes, given)
        for pixels, scene in pipeline.prepare(content, watch):
            size = scene.geometry.size if spec != network else pixels.shape[:2]
            if size != (height, width) and not model.variants:
                raise ValueError(
                    f"{size[0]} x {size[1]} after preprocess, but input "
                    f'"{network.name}" needs {height} x {width}. Add a resize or a crop.'
                )
            if spec == network and not is_channels_last(spec):
                pixels = pixels.transpose(2, 0, 1)
            own_shape = (1,) * (len(spec.shape) - 3) + pixels.shape
            yield pixels.reshape(own_shape if model.variants else spec.static_shape), scene


def _require_frame_step(suffix: str | None, pipeline: Pipeline) -> None:
    """Raise ValueError unless the first step reads the format that the frame's name has."""
    step = pipeline.raw_frames
    if step is None and suffix not in {None, *FRAME_SUFFIXES}:
        raise ValueError("not a kind of file that npucore reads. Convert it to PNG, JPEG or WAV.")
    if step is None:
        raise ValueError("a raw frame needs nv12 or nv21 as the first preprocess step.")
    if suffix in {".nv12", ".nv21"} and suffix != f".{step.layout}":
        raise ValueError(
            f"the first preprocess step is {step.layout}, which would swap the colours of a "
            f"{suffix} frame. Change the step, or the file's suffix if that is wrong."
        )


def _read(media: Media, channels: int) -> Array:
    """Return the pixels as [height, width, channels], or the bytes of a raw frame."""
    content = media.content
    if isinstance(content, Path):
        is_image = media.suffix in IMAGE_SUFFIXES
        return read_image(content, grey=channels == 1) if is_image else read_frame(content)
    image = content[..., None] if content.ndim == 2 else content
    is_shaped = image.ndim == 1 or image.shape[2:] == (channels,)
    if image.dtype != "uint8" or not image.size or not is_shaped:
        raise ValueError(
            f"{content.dtype} {list(content.shape)}, but an image is uint8 [height, width, "
            f"{channels}]. Give a tensor that is already prepared in a dict, by input name."
        )
    return image
