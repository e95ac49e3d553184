"""Parse a pipeline's steps, check their order, and run its preprocessing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from pydantic import ValidationError

from npucore.contracts.errors import InputError, unknown_name
from npucore.contracts.operators import Geometry, Operator, Postprocess, Preprocess, Scene, Size
from npucore.contracts.settings import explain
from npucore.contracts.tensors import Array
from npucore.domains.vision import postprocess, preprocess
from npucore.domains.vision.ctc import CtcDecode
from npucore.domains.vision.decode_boxes import DecodeBoxes
from npucore.domains.vision.images import size_of
from npucore.domains.vision.preprocess import Nv12
from npucore.domains.vision.tiling import Tiling
from npucore.domains.vision.yolo import Yolo
from npucore.host.digests import digest
from npucore.host.stopwatch import Stopwatch

_OperatorT = TypeVar("_OperatorT", bound=Operator)

OPERATORS: Mapping[str, type[Operator]] = {
    "frame_size": preprocess.FrameSize,
    "nv12": Nv12,
    "nv21": preprocess.Nv21,
    "color_order": preprocess.ColorOrder,
    "resize": preprocess.Resize,
    "letterbox": preprocess.Letterbox,
    "center_crop": preprocess.CenterCrop,
    "crop": preprocess.Crop,
    "pad": preprocess.Pad,
    "normalize": preprocess.Normalize,
    "softmax": postprocess.Softmax,
    "top_k": postprocess.TopK,
    "ctc_decode": CtcDecode,
    "decode_boxes": DecodeBoxes,
    "nms": postprocess.Nms,
    "yolo": Yolo,
    "crop_rois": postprocess.CropRois,
}


def kind_of(label: str) -> str:
    """Return the step's name in a label. The second use of `resize` is labelled `resize#2`."""
    return label.partition("#")[0]


def is_built_in(label: str, step: Operator) -> bool:
    """Return False for an extension's step, even if it has the name of one of ours."""
    return type(step) is OPERATORS.get(kind_of(label))


@dataclass(frozen=True)
class Pipeline:
    """Holds the steps around a model, by label and in order."""

    preprocess: Mapping[str, Preprocess] = field(default_factory=dict)
    postprocess: Mapping[str, Postprocess] = field(default_factory=dict)
    tiling: Tiling | None = None
    fused: frozenset[str] = frozenset()
    """The labels of the steps that the deployed model does itself."""

    @classmethod
    def parse(
        cls, settings: Mapping[str, Any], operators: Mapping[str, type[Operator]], base: Path | None
    ) -> Self:
        """Return the pipeline in a config's keys, or in a `dump`. Files are relative to `base`."""
        tiling = settings.get("tiling")
        try:
            pipeline = cls(
                _parse_steps("preprocess", settings, operators, Preprocess, base),
                _parse_steps("postprocess", settings, operators, Postprocess, base),
                None if tiling is None else Tiling.model_validate(tiling),
                frozenset(settings.get("fused", ())),
            )
        except ValidationError as error:
            raise InputError(explain(error, under="tiling")) from None
        for position, (label, step) in enumerate(pipeline.preprocess.items()):
            if isinstance(step, Nv12) and position:
                raise InputError(f"preprocess: {label} reads the raw frame, so it must be first.")
        if [kind_of(label) for label in pipeline.preprocess].count("color_order") > 1:
            raise InputError("preprocess: color_order is given twice. Keep one.")
        if pipeline.tiling and not pipeline.detects:
            raise InputError("tiling merges detections, so postprocess needs an nms step.")
        tasks = {step.task for step in pipeline.postprocess.values() if isinstance(step, Yolo)}
        if pipeline.tiling and tasks - {"detect"}:
            raise InputError("tiling merges only plain boxes. Remove it, or use task: detect.")
        return pipeline

    def dump(self) -> dict[str, Any]:
        """Return the pipeline as JSON values that `parse` reads."""

        def steps(chain: Mapping[str, Operator]) -> list[dict[str, Any]]:
            return [{kind_of(label): step.model_dump(mode="json")} for label, step in chain.items()]

        return {
            "preprocess": steps(self.preprocess),
            "postprocess": steps(self.postprocess),
            "tiling": self.tiling and self.tiling.model_dump(mode="json"),
            "fused": sorted(self.fused),
        }

    @property
    def digest(self) -> str:
        """Return a digest of the steps and their settings."""
        return digest(self.dump())

    def fusing(self, labels: Sequence[str]) -> Self:
        """Return the same pipeline, with these steps marked as fused into the model."""
        return replace(self, fused=frozenset(labels))

    def with_colours_swapped(self) -> Self:
        """Return the pipeline for images whose red and blue have changed places."""
        steps = list(self.preprocess.items())
        steps.insert(int(bool(self.raw_frames)), ("swap", preprocess.ColorOrder(order="bgr")))
        return replace(self, preprocess=dict(steps))

    @property
    def detects(self) -> bool:
        """Return True if the pipeline's results are detections."""
        return any(isinstance(step, postprocess.Nms) for step in self.postprocess.values())

    @property
    def transcribes(self) -> bool:
        """Return True if the pipeline's result is a text."""
        return any(isinstance(step, CtcDecode) for step in self.postprocess.values())

    @property
    def is_scored_by_results(self) -> bool:
        """Return True if the task is scored after the postprocess steps, and not ahead of them."""
        return self.detects or self.transcribes

    @property
    def raw_frames(self) -> Nv12 | None:
        """Return the first step if it reads raw camera frames."""
        first = next(iter(self.preprocess.values()), None)
        return first if isinstance(first, Nv12) else None

    def sizes(self, frame_size: Size | None = None) -> list[Size | None]:
        """Return the image size ahead of each step and after the last, or None where it varies."""
        known = [self.tiling.size if self.tiling else frame_size]
        for label, step in self.preprocess.items():
            size = known[-1]
            if isinstance(step, Nv12):
                known.append(size or step.size)
            elif size is None:
                known.append(getattr(step, "size", None) if kind_of(label) in OPERATORS else None)
            else:
                try:
                    known.append(step.place(size).size)
                except ValueError as error:
                    raise InputError(f"preprocess: {label}: {error}") from None
        return known

    def prepare(self, content: Array, watch: Stopwatch) -> Iterator[tuple[Array, Scene]]:
        """Yield for each tile the pixels that the model takes, and how they relate to the image."""
        steps = dict(self.preprocess)
        image = pixels = content
        frames = self.raw_frames
        if frames is not None:
            label = next(iter(steps))
            del steps[label]
            is_fused = label in self.fused
            # A fused model converts the frame itself, but later steps may look at the image.
            image = frames(content) if is_fused else watch.call(label, frames, content)
            pixels = frames.planes(content) if is_fused else image
        if self.tiling is None:
            yield self._apply(steps, pixels, Scene(Geometry(size_of(image)), image), watch)
            return
        for rows, columns in self.tiling.windows(size_of(image)):
            tile = watch.call("tiling", _tile, image[rows, columns], self.tiling.size)
            origin = Geometry(self.tiling.size, offset=(-rows.start, -columns.start))
            yield self._apply(steps, tile, Scene(origin, image), watch)

    def _apply(
        self, steps: Mapping[str, Preprocess], pixels: Array, scene: Scene, watch: Stopwatch
    ) -> tuple[Array, Scene]:
        geometry = scene.geometry
        for label, step in steps.items():
            try:
                geometry = geometry.then(step.place(geometry.size))
                if label not in self.fused:
                    pixels = watch.call(label, step, pixels)
            except ValueError as error:
                raise ValueError(f"{label}: {error}") from error
        return pixels, Scene(geometry, scene.pixels)


def _tile(window: Array, size: Size) -> Array:
    """Return the window, padded with black if the image is smaller than a tile."""
    return np.pad(window, ((0, size[0] - window.shape[0]), (0, size[1] - window.shape[1]), (0, 0)))


def _parse_steps(
    key: str,
    settings: Mapping[str, Any],
    operators: Mapping[str, type[Operator]],
    kind: type[_OperatorT],
    base: Path | None,
) -> dict[str, _OperatorT]:
    known = {name: operator for name, operator in operators.items() if issubclass(operator, kind)}
    steps: dict[str, _OperatorT] = {}
    for position, entry in enumerate(settings.get(key, ())):
        where = f"{key}[{position}]"
        entry = {entry: None} if isinstance(entry, str) else entry
        if not isinstance(entry, dict) or len(entry) != 1:
            raise InputError(f"{where}: a step has one operation. Start each with its own dash.")
        ((given, arguments),) = entry.items()
        name = str(given).strip().lower()
        if name not in known:
            raise InputError(f"{where}: {unknown_name('step', given, known)}")
        uses = sum(kind_of(label) == name for label in steps)
        try:
            step = known[name].model_validate(arguments, context=base and {"base": base})
        except ValidationError as error:
            raise InputError(explain(error, under=f"{where}.{name}")) from None
        steps[f"{name}#{uses + 1}" if uses else name] = step
    return steps
