"""Define the built-in `postprocess` steps."""

import base64
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, ValidationInfo, model_validator

from npucore.contracts.operators import Postprocess, Scene
from npucore.contracts.settings import locate
from npucore.contracts.tensors import Array, Sample
from npucore.domains.vision.boxes import Detections
from npucore.domains.vision.preprocess import SizeSetting
from npucore.domains.vision.resampling import like_opencv

_MAX_DECODER_BYTES = 16 << 20


def _only(tensors: Sample, step: str) -> Array:
    if len(tensors) != 1:
        raise ValueError(f"{step} takes one tensor, but gets {len(tensors)}.")
    return next(iter(tensors.values()))


class Softmax(Postprocess):
    """Turns logits into `probabilities`."""

    shorthand = "axis"
    axis: int = -1

    def __call__(self, tensors: Sample, scene: Scene) -> Sample:
        logits = _only(tensors, "softmax").astype(np.float32)
        powers = np.exp(logits - logits.max(self.axis, keepdims=True))
        return {"probabilities": powers / powers.sum(self.axis, keepdims=True)}


class TopK(Postprocess):
    """Gives the `k` highest `scores` of the last axis, and their `classes`."""

    shorthand = "k"
    k: PositiveInt = 5

    def __call__(self, tensors: Sample, scene: Scene) -> Sample:
        scores = _only(tensors, "top_k").astype(np.float32)
        if self.k > scores.shape[-1]:
            raise ValueError(f"k is {self.k}, but the last axis has {scores.shape[-1]} entries.")
        best = np.argsort(-scores, axis=-1, kind="stable")[..., : self.k]
        return {"scores": np.take_along_axis(scores, best, -1), "classes": best}


def _without_metadata(decoder: bytes) -> bytes:
    """Return a decoder as bundles may carry it. One that is no binary ONNX stays as it is."""
    if not decoder.startswith(b"\x08"):
        return decoder
    import onnx  # ONNX is slow to import.
    import onnx_ir as ir

    from npucore.graph.metadata import remove_private_metadata

    with suppress(Exception):  # `read_decoder` names what is wrong with it.
        model = ir.from_proto(onnx.load_from_string(decoder))
        if remove_private_metadata(model):
            return bytes(ir.to_proto(model).SerializeToString())
    return decoder


class BoxFormat(Postprocess):
    """Holds the settings of `decode_boxes`: how a detector encodes its boxes."""

    shorthand = "format"
    format: Literal["yolov5", "yolov8", "anchor_deltas", "custom"] = "custom"
    anchors: tuple[tuple[float, ...], ...] = ()
    variances: tuple[float, float, float, float] = (1, 1, 1, 1)
    activation: Literal["none", "sigmoid", "softmax"] = "none"
    background: bool = False
    model: str = ""
    """The user's own decoder. A file is read into this as base64, so that bundles carry it."""

    @model_validator(mode="before")
    @classmethod
    def _read_files(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict) or not info.context:
            return given
        read = {str(key).lower(): value for key, value in given.items()}
        for key in ("model", "anchors"):
            if isinstance(read.get(key), str | Path):
                path = locate(Path(read[key]), info.context["base"])
                if not path.is_file() or path.stat().st_size > _MAX_DECODER_BYTES:
                    raise ValueError(f"{path} is not a file of at most 16 MiB. Check the path.")
                if key == "model":
                    read[key] = base64.b64encode(_without_metadata(path.read_bytes())).decode()
                else:
                    read[key] = np.load(path).reshape(-1, 4).tolist()
        return read

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.format == "custom") != bool(self.model):
            raise ValueError("give either a format, or your own decoder as model.")
        if self.format == "anchor_deltas" and {len(anchor) for anchor in self.anchors} != {4}:
            raise ValueError("anchor_deltas needs anchors: a .npy file of [N, 4] boxes.")
        return self


class Nms(Postprocess):
    """Does non-maximum suppression in each class. A box may be kept in several."""

    iou: float = Field(0.45, ge=0, le=1)
    min_score: float = 0.25
    max_boxes: int = Field(100, ge=1, le=100_000)
    clip: bool = False
    """Cut the kept boxes at the image's edges, once they are mapped back to it."""

    @property
    def clips(self) -> bool:
        """Return True if the boxes are cut so."""
        return self.clip

    def __call__(self, tensors: Sample, scene: Scene) -> Sample:
        if not {"boxes", "scores"} <= tensors.keys():
            raise ValueError("nms takes boxes and scores. Put decode_boxes ahead of it.")
        boxes = tensors["boxes"].reshape(-1, 4)
        scores = tensors["scores"].reshape(len(boxes), -1)
        rows, classes = np.nonzero(scores > self.min_score)
        candidates = Detections(boxes[rows], scores[rows, classes], classes)
        return candidates.suppressed(self.iou, self.max_boxes).pack(self.max_boxes)


class YoloFormat(Nms):
    """Holds the settings of `yolo`. The defaults are Ultralytics' own."""

    shorthand = "task"
    task: Literal["detect", "segment", "pose", "obb"] = "detect"
    end_to_end: bool = False
    """Whether the model has chosen its boxes itself, and gives rows of corners, score and class."""
    keypoints: tuple[PositiveInt, Literal[2, 3]] = (17, 3)
    """The number of points, and of values for each."""
    iou: float = Field(0.7, ge=0, le=1)
    clip: bool = True

    @property
    def clips(self) -> bool:
        """Cutting a box before it is turned would move it."""
        return self.clip and self.task != "obb"


class CropRois(Postprocess):
    """Cuts the best boxes out of the original image, for a second model."""

    shorthand = "size"
    size: SizeSetting
    max_rois: int = Field(16, ge=1, le=1000)

    def __call__(self, tensors: Sample, scene: Scene) -> Sample:
        if "count" not in tensors or scene.pixels is None:
            raise ValueError("crop_rois needs image files, and nms ahead of it.")
        height, width, channels = scene.pixels.shape
        rois = np.zeros((1, self.max_rois, *self.size, channels), np.uint8)
        for index, box in enumerate(Detections.unpack(tensors).boxes[: self.max_rois]):
            left, top = box[:2].clip(0, (width - 1, height - 1)).astype(int)
            right, bottom = np.maximum(np.ceil(box[2:]).astype(int), (left + 1, top + 1))
            region = scene.pixels[top:bottom, left:right]
            rois[0, index] = like_opencv(region, self.size, "bilinear")
        return {**tensors, "rois": rois}
