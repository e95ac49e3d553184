"""Refuse a pipeline that does not fit the model, before any data is read."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from npucore.contracts.artifacts import Model
from npucore.contracts.errors import InputError
from npucore.contracts.operators import Geometry, Scene
from npucore.data.inputs import PreparedInput
from npucore.data.sequences import StepLayout
from npucore.domains.vision.images import image_shape
from npucore.domains.vision.pipeline import Pipeline
from npucore.domains.vision.results import Postprocessor
from npucore.host.cache import Cache
from npucore.host.stopwatch import Stopwatch


def require_pipeline_fits(pipeline: Pipeline, variants: Sequence[Model], cache: Cache) -> None:
    """Raise InputError if no image could pass through the steps and the model or its variants."""
    size = pipeline.sizes()[-1]
    taken = [shape[:2] for shape in map(_image_shape_of, variants) if shape]
    if size and taken and size not in taken:
        sizes = " or ".join(str(list(one)) for one in taken)
        raise InputError(f"preprocess: it ends at {list(size)}, but the model takes {sizes}.")
    for model in variants:
        _require_postprocess_fits(pipeline, model, cache)


def _image_shape_of(model: Model) -> tuple[int, int, int] | None:
    with suppress(ValueError, IndexError):
        return image_shape(StepLayout(model.inputs, model.state).data_inputs[0])
    return None


def _require_postprocess_fits(pipeline: Pipeline, model: Model, cache: Cache) -> None:
    if not pipeline.postprocess or any(None in spec.shape for spec in model.outputs):
        return
    # The result is cached, because decoders need ONNX, which is slow to import.
    cache.step("pipeline", _postprocess_zeros, pipeline, model)


def _postprocess_zeros(folder: Path, pipeline: Pipeline, model: Model) -> None:
    image = np.zeros(_image_shape_of(model) or (1, 1, 1), np.uint8)
    scene = Scene(Geometry(image.shape[:2]), image)
    shown = StepLayout(model.inputs, model.state).shown_specs(model.outputs)
    outputs = {spec.name: np.zeros(spec.static_shape, spec.dtype) for spec in shown}
    Postprocessor(pipeline, Stopwatch()).add(outputs, PreparedInput("zeros", {}, scene))
