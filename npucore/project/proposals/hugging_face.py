"""Read how images are prepared from a timm or a Hugging Face folder."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npucore.contracts.errors import InputError
from npucore.host.json_files import read_json_object
from npucore.project.proposals.stated import Stated, in_pixels

_PROCESSOR, _CONFIG = "preprocessor_config.json", "config.json"
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box"}
_WARPED_FROM = 384  # ConvNeXt's processor crops only below this size.


def read_folder(model: Path) -> Stated | None:
    """Return what the files beside a model say. An ONNX file may be one folder further down."""
    folders = [model] if model.is_dir() else [model.parent]
    folders += [model.parent.parent] if model.parent.name == "onnx" else []
    for file in (folder / name for folder in folders for name in (_CONFIG, _PROCESSOR)):
        content = read_json_object(file) if file.is_file() else {}
        try:
            if "pretrained_cfg" in content:
                return _of_timm(content["pretrained_cfg"])
            if file.name == _PROCESSOR and ("size" in content or "image_mean" in content):
                return _of_processor(content)
        except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
            raise InputError(
                f"{file}: its preprocessing is not understood ({error!r}). Give the model's "
                "file from another folder, and write the steps yourself."
            ) from error
    return None


def _of_timm(config: Mapping[str, Any]) -> Stated:
    _, height, width = config["input_size"]
    scaled = [math.floor(side / config.get("crop_pct", 0.875)) for side in (height, width)]
    is_squashed = config.get("crop_mode") == "squash" or height != width
    resize = {"size": scaled} if is_squashed else {"short_side": scaled[0]}
    return Stated(
        source=f"timm's {_CONFIG}",
        size=(height, width),
        geometry=[
            {"resize": resize | {"interpolation": config.get("interpolation", "bilinear")}},
            {"center_crop": {"size": [height, width], "rounding": "even"}},
        ],
        normalize=in_pixels(config["mean"], config["std"]),
    )


def _of_processor(config: Mapping[str, Any]) -> Stated:
    given = config.get("size")
    crop = _sides(config["crop_size"]) if config.get("do_center_crop") else None
    short = given.get("shortest_edge") if isinstance(given, dict) else given
    if config.get("crop_pct") and short:
        crop, short = (short, short), short < _WARPED_FROM and int(short / config["crop_pct"])
    # A processor that keeps the aspect ratio gives sizes that vary, which no NPU takes.
    size = crop or (_sides(given) if given else None)
    resize = {"short_side": short} if short and crop else {"size": [*(crop or size or ())]}
    if crop and isinstance(given, dict) and "height" in given:
        resize = {"size": list(_sides(given))}
    steps = [{"resize": resize | {"interpolation": _PILLOW_FILTERS[config.get("resample", 2)]}}]
    unit = 1 / config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    normalize = {"std": round(unit, 4)}
    if config.get("do_normalize", "image_mean" in config):
        normalize = in_pixels(config["image_mean"], config["image_std"], unit)
    flips = [{"color_order": "bgr"}] if config.get("do_flip_channel_order") else []
    crops = [{"center_crop": list(crop)}] if crop else []
    geometry: list[dict[str, Any]] = [*steps, *crops, *flips] if size else []
    return Stated(source=_PROCESSOR, size=size, geometry=geometry, normalize=normalize)


def _sides(size: int | Mapping[str, int]) -> tuple[int, int]:
    if isinstance(size, int):
        return size, size
    return (size["height"], size["width"]) if "height" in size else _sides(size["shortest_edge"])
