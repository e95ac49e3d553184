"""Find the first preprocess steps that the runtime can do itself, on frames of any size."""

from collections.abc import Mapping
from typing import Any

from npucore.contracts.operators import Preprocess, Size
from npucore.contracts.shipping import ShippedTensor
from npucore.domains.vision import preprocess
from npucore.domains.vision.pipeline import Pipeline, is_built_in
from npucore.domains.vision.resampling import pillow_order
from npucore.exporting.description import Scaling

MOST_FRAME_SIDE = 8192
_TALL, _SMALL = (96, 24), (8, 8)


def scaling_of(
    pipeline: Pipeline, channels: int, frame_size: Size | None, name: str
) -> tuple[Scaling, list[str]] | None:
    """Return the scaling and the labels of its steps, or None if the runtime lacks one of them.

    It ends at the first step that gives a fixed size. `name` is that of the image that it makes.
    """
    settings: dict[str, Any] = {"frame_size": frame_size}
    labels, size = [], None
    for label, step in pipeline.preprocess.items():
        own = None if label in pipeline.fused or not is_built_in(label, step) else _settings(step)
        if own is None or (settings.keys() & own.keys()) - {"frame_size"}:
            break
        settings |= own
        labels.append(label)
        if not isinstance(step, preprocess.Nv12 | preprocess.FrameSize):
            size = getattr(step, "size", None)
        if size is not None:
            break
    if size is None and "layout" in settings and "fit" not in settings:
        size = settings["frame_size"]
    if size is None or pipeline.tiling or _is_too_large(settings, size):
        return None
    output = ShippedTensor(name=name, dtype="uint8", shape=(1, *size, channels), layout="nhwc")
    return Scaling(**settings, output=output), labels


def _is_too_large(settings: Mapping[str, Any], size: Size) -> bool:
    pairs = size, *(settings.get(key) or () for key in ("size", "corner", "frame_size"))
    return any(side > MOST_FRAME_SIDE for pair in pairs for side in pair)


def _settings(step: Preprocess) -> dict[str, Any] | None:
    match step:
        case preprocess.FrameSize():
            return {"frame_size": step.size}
        case preprocess.Nv12():
            weights, black = preprocess.YUV_MATRICES[step.matrix]
            colours = {"layout": step.layout, "yuv_weights": weights, "yuv_black": black}
            return {"frame_size": step.size, **colours}
        case preprocess.ColorOrder():
            return {"swaps_channels": step.order == "bgr"}
        case preprocess.Letterbox():
            return {"fit": "letterbox", "size": step.size, "border": step.value, **_filter(step)}
        case preprocess.Resize():
            side = step.short_side or step.height
            fit = "size" if step.size else "short_side" if step.short_side else "height"
            return {"fit": fit, "size": step.size or (side, side), **_filter(step)}
        case preprocess.CenterCrop():
            return {"crop": step.rounding}
        case preprocess.Crop():
            return {"crop": "corner", "corner": (step.top, step.left)}
    return None


def _filter(step: preprocess.Resampling) -> dict[str, Any]:
    # The order of Pillow's two passes depends on its version.
    is_free = step.matches == "pillow" and pillow_order(_TALL, _SMALL, "bicubic") == (0, 1)
    kind = {"interpolation": step.interpolation, "matches": step.matches}
    return {**kind, "may_start_with_height": is_free}
