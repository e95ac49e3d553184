"""Take a model's outputs, tile by tile, through the host's postprocess steps."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from npucore.contracts.errors import InputError
from npucore.contracts.operators import Postprocess, Scene
from npucore.contracts.tensors import Sample
from npucore.data.inputs import PreparedInput
from npucore.data.sequences import at_step
from npucore.domains.vision.boxes import Detections, points_in_image
from npucore.domains.vision.images import size_of
from npucore.domains.vision.pipeline import Pipeline
from npucore.domains.vision.postprocess import Nms
from npucore.host.stopwatch import Stopwatch

TO_IMAGE = "boxes to image"


def apply_steps(
    steps: Mapping[str, Postprocess], watch: Stopwatch, tensors: Sample, scene: Scene
) -> Sample:
    """Return the result of the steps, applied in order."""
    for label, step in steps.items():
        try:
            tensors = watch.call(label, step, tensors, scene)
        except ValueError as error:
            raise InputError(f"postprocess: {label}: {error}") from error
    return tensors


def for_each_step(
    function: Callable[[Sample, Scene], Sample], outputs: Sample, prepared: PreparedInput
) -> Sample:
    """Return the function's result for one inference, or its results for a sequence, stacked."""
    if not prepared.step_scenes:
        return function(outputs, prepared.scene)
    results = [
        function(at_step(outputs, step), scene) for step, scene in enumerate(prepared.step_scenes)
    ]
    return {name: np.stack([result[name] for result in results]) for name in results[0]}


class Postprocessor:
    """Turns the outputs for an image's tiles into that image's results."""

    def __init__(self, pipeline: Pipeline, watch: Stopwatch) -> None:
        steps = list(pipeline.postprocess.items())
        # Steps up to NMS see one tile in the network's pixels; later ones see the whole image.
        is_nms = [isinstance(step, Nms) for _, step in steps]
        cut = is_nms.index(True) + 1 if any(is_nms) else len(steps)
        self._each_tile = {name: step for name, step in steps[:cut] if name not in pipeline.fused}
        self._whole_image = dict(steps[cut:])
        self._pipeline = pipeline
        self._clips = any(isinstance(step, Nms) and step.clips for _, step in steps)
        self._watch = watch
        self._found: Detections | None = None

    def add(self, outputs: Sample, prepared: PreparedInput) -> Sample | None:
        """Take the outputs for a tile or a sequence. Return the results, after the last tile."""
        if not self._pipeline.postprocess:
            return outputs
        if prepared.step_scenes and self._pipeline.transcribes:  # All steps' frames make one text.
            frames = {name: array.reshape(-1, array.shape[-1]) for name, array in outputs.items()}
            return self._results(frames, prepared.scene, is_last=True)
        results = for_each_step(partial(self._results, is_last=prepared.is_last), outputs, prepared)
        return results if prepared.is_last else None

    def _results(self, outputs: Sample, scene: Scene, *, is_last: bool) -> Sample:
        tensors = apply_steps(self._each_tile, self._watch, outputs, scene)
        if self._pipeline.detects:
            tensors = self._watch.call(TO_IMAGE, self._gather, tensors, scene, is_last)
        return apply_steps(self._whole_image, self._watch, tensors, scene) if is_last else {}

    def _gather(self, tensors: Sample, scene: Scene, is_last: bool) -> Sample:
        tiling = self._pipeline.tiling
        size = scene.geometry.size if scene.pixels is None else size_of(scene.pixels)
        found = Detections.unpack(tensors).in_image(scene.geometry, size if self._clips else None)
        if tiling is not None and self._found is not None:
            found = tiling.merge(self._found, found)
        self._found = None if is_last else found
        length = tiling.max_boxes if tiling else tensors["scores"].shape[1]
        results = {**tensors, **found.pack(length)}
        if "keypoints" in results:
            points = results["keypoints"]
            results["keypoints"] = points_in_image(points, len(found.scores), scene.geometry)
        return results
