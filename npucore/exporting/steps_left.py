"""Describe the pipeline's steps that stay with an application, so that it can do them alike."""

from collections.abc import Collection
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from npucore.contracts.bundle import Bundle, Manifest
from npucore.contracts.operators import Operator
from npucore.domains.vision.ctc import CtcDecode
from npucore.domains.vision.pipeline import Pipeline, is_built_in, kind_of
from npucore.domains.vision.preprocess import YUV_MATRICES, Nv12
from npucore.runtime.open import preparer_of

_FROM_YUV = (
    "Compute RGB = (weights @ [Y - black, U - 128, V - 128] + 128) >> 8, clipped to 0 to 255. "
    "Each U and V serves 2 x 2 pixels."
)
_AS_THE_LIBRARY = "Use the interpolation of the library under matches."
_DEFINITIONS = {
    "tiling": "Cut the image into evenly spread tiles of size, which overlap by at least overlap. "
    "Merge two boxes of one class from different tiles if 60% of the smaller lies in the other.",
    "frame_size": "Check that the image has this size, as [height, width].",
    "nv12": _FROM_YUV,
    "nv21": _FROM_YUV,
    "color_order": "Put the channels, which start as RGB, in this order.",
    "resize": "Resize to size, as [height, width]. With short_side or height, keep the aspect "
    f"ratio, and round the other side down for short_side and up for height. {_AS_THE_LIBRARY}",
    "letterbox": "Fit the image into size at its own aspect ratio, and pad both sides evenly with "
    "value. With variants, the size of the smallest that shows the image as large as any does "
    f"takes the place of size. {_AS_THE_LIBRARY}",
    "center_crop": "Cut size out of the middle. Round half the margin down, or to even.",
    "crop": "Cut size out, starting at top and left.",
    "pad": "Add a border, whose sides are [top, bottom, left, right].",
    "normalize": "Compute (pixel - mean) / std for each channel in its present order. "
    "Pixels start from 0 to 255.",
    "softmax": "Compute the softmax along axis.",
    "top_k": "Take the k highest scores of the last axis, and their classes.",
    "ctc_decode": "Take each frame's best class, drop repeats, and join the classes' symbols. "
    "The blank's symbol is empty, and space separates words.",
    "decode_boxes": "Decode the outputs into corners and scores, as format says. A model is the "
    "decoder itself, as ONNX in base64.",
    "nms": "In each class, keep the boxes above min_score that overlap no better one by more than "
    "iou. Keep the best max_boxes, and map them back to the image.",
    "yolo": "Decode the head of an Ultralytics model for task, and go on as nms does. Each box "
    "that is kept has its keypoints, its angle, or a mask that its coefficients mix.",
    "crop_rois": "Cut the best max_rois boxes out of the image, and resize each to size, with "
    "OpenCV's bilinear interpolation.",
}
_OF_AN_EXTENSION = "Do what the extension's step of this name does."


def describe_steps(bundle: Bundle, left: Collection[str]) -> list[dict[str, Any]]:
    """Return the label, the definition and every setting of each step in `left`, in order."""
    manifest, pipeline = bundle.manifest, preparer_of(bundle).pipeline
    steps: dict[str, Operator] = {"tiling": pipeline.tiling} if pipeline.tiling else {}
    steps |= {**pipeline.preprocess, **pipeline.postprocess}
    described = []
    for label in filter(left.__contains__, steps):
        step = steps[label]
        if step is pipeline.tiling or is_built_in(label, step):
            does, settings = _DEFINITIONS[kind_of(label)], _settings(step, pipeline, manifest)
        else:
            does, settings = _OF_AN_EXTENSION, _without_folders(step.model_dump(mode="json"))
        described.append({"step": label, "does": does, "settings": settings})
    return described


def _settings(step: Operator, pipeline: Pipeline, manifest: Manifest) -> dict[str, Any]:
    settings = {key: value for key, value in step if value is not None}
    if isinstance(step, Nv12):
        settings["weights"], settings["black"] = YUV_MATRICES[step.matrix]
    if isinstance(step, CtcDecode):
        classes = manifest.outputs[0].shape[-1]
        # An extension's step ahead of it may change the number of classes.
        if classes and all(is_built_in(*pair) for pair in pipeline.postprocess.items()):
            return {"symbols": step.symbols(classes), "space": step.space}
    return settings


def _without_folders(setting: Any) -> Any:
    """Return an extension's settings with each absolute path cut to the file's name."""
    if isinstance(setting, dict):
        return {key: _without_folders(value) for key, value in setting.items()}
    if isinstance(setting, list):
        return [_without_folders(value) for value in setting]
    forms = (PurePosixPath(setting), PureWindowsPath(setting)) if isinstance(setting, str) else ()
    return next((path.name for path in forms if path.is_absolute() and path.name), setting)
