"""Decode image files, and tell how a model's input holds an image."""

import math
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from npucore.contracts.errors import InputError
from npucore.contracts.tensors import Array, TensorSpec, is_channels_last
from npucore.domains.vision.pixel_formats import (
    in_eight_bits,
    is_deep,
    require_visible_without_alpha,
)

_SUFFIXES_BY_FORMAT = {
    "AVIF": ".avif",
    "BMP": ".bmp",
    "GIF": ".gif",
    "JPEG": ".jfif .jpe .jpeg .jpg",
    "JPEG2000": ".j2k .jp2",
    "PNG": ".png",
    "PPM": ".pbm .pgm .pnm .ppm",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
}
IMAGE_SUFFIXES = frozenset(" ".join(_SUFFIXES_BY_FORMAT.values()).split())
FRAME_SUFFIXES = frozenset({".nv12", ".nv21", ".yuv"})
MAX_PIXELS = 100_000_000


def read_image(path: Path, *, grey: bool) -> Array:
    """Return upright uint8 pixels as [height, width, channels], in RGB order or in grey."""
    too_large = InputError(f"{path}: over the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            opened = Image.open(path, formats=list(_SUFFIXES_BY_FORMAT))
        with opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise too_large
            has_many_bits = is_deep(opened)  # Loading forgets it.
            image: Image.Image = opened
            ImageOps.exif_transpose(image, in_place=True)
        if has_many_bits:
            image = in_eight_bits(image, path)
        if image.has_transparency_data:
            image = image.convert("RGBA")
            require_visible_without_alpha(image, path)
        mode = "L" if grey else "RGB"  # Converting to the same mode would copy a large image.
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise InputError(f"{path}: not an image, or damaged ({error}). Replace it.") from error


def read_frame(path: Path) -> Array:
    """Return the bytes of a raw camera frame. Only the pipeline knows its shape."""
    if path.stat().st_size > MAX_PIXELS * 3 // 2:
        raise InputError(f"{path}: over the limit of {MAX_PIXELS:,} pixels. Give one frame a file.")
    return np.fromfile(path, np.uint8)


def size_of(pixels: Array) -> tuple[int, int]:
    """Return the height and the width of an image."""
    return pixels.shape[0], pixels.shape[1]


def image_shape(spec: TensorSpec) -> tuple[int, int, int]:
    """Return an input's height, width and channels. Raise ValueError if it is no image."""
    shape = spec.static_shape
    if len(shape) < 3 or math.prod(shape[:-3]) != 1:
        raise ValueError(
            f'input "{spec.name}" is {spec.shape}, which is not one image. '
            "Give the model a batch of 1, or save its input as arrays."
        )
    height, width, channels = shape[-3:] if is_channels_last(spec) else (*shape[-2:], shape[-3])
    if channels not in {1, 3}:
        raise ValueError(
            f'input "{spec.name}" has {channels} channels, and an image has 1 or 3. '
            "Save its input as arrays."
        )
    return height, width, channels
