"""Define the built-in `preprocess` steps."""

import math
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from npucore.contracts.operators import Geometry, Preprocess, Size
from npucore.contracts.tensors import Array
from npucore.domains.vision.images import MAX_PIXELS, size_of
from npucore.domains.vision.resampling import OPENCV_INTERPOLATIONS, like_opencv, like_pillow


def _repeated(count: int) -> BeforeValidator:
    return BeforeValidator(
        lambda given: given if isinstance(given, list | tuple) else [given] * count
    )


SizeSetting = Annotated[tuple[PositiveInt, PositiveInt], _repeated(2)]
_PerChannel = Annotated[tuple[float, ...], Field(min_length=1), _repeated(1)]

YUV_MATRICES = {
    "bt601": ([[298, 0, 409], [298, -100, -208], [298, 516, 0]], 16),
    "bt709": ([[298, 0, 459], [298, -55, -136], [298, 541, 0]], 16),
    "jpeg": ([[256, 0, 359], [256, -88, -183], [256, 454, 0]], 0),
}
"""The matrix from YUV to RGB in 256ths, and the black level of Y, for each `matrix` of `nv12`."""


class FrameSize(Preprocess):
    """States that every image has one size, so that later steps can be fused."""

    shorthand = "size"
    size: SizeSetting

    def __call__(self, pixels: Array) -> Array:
        self.place(size_of(pixels))
        return pixels

    def place(self, size: Size) -> Geometry:
        if size != self.size:
            raise ValueError(f"the image is {list(size)}, but frame_size says {list(self.size)}.")
        return Geometry(size)


class Nv12(Preprocess):
    """Converts an NV12 frame to RGB: a plane of Y, then U and V in turns at half size."""

    shorthand = "size"
    is_v_first: ClassVar[bool] = False
    size: SizeSetting
    matrix: Literal["bt601", "bt709", "jpeg"]
    """It has no default: cameras and video decoders differ, and a frame does not show which."""

    @model_validator(mode="wrap")
    @classmethod
    def _names_its_matrix(cls, given: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return validate(given)
        except ValidationError as error:
            if [(f["type"], f["loc"]) for f in error.errors()] != [("missing", ("matrix",))]:
                raise
        raise ValueError(
            "say which range and colours the frames have, as in {size: [480, 640], matrix: jpeg}. "
            "An Android camera gives jpeg (0 to 255). Decoded video and most USB cameras give "
            "bt601 (16 to 235), and HD video gives bt709."
        )

    @model_validator(mode="after")
    def _even(self) -> Self:
        if self.size[0] % 2 or self.size[1] % 2 or self.size[0] * self.size[1] > MAX_PIXELS:
            raise ValueError(f"height and width must be even, and within {MAX_PIXELS:,} pixels.")
        return self

    @property
    def layout(self) -> Literal["nv12", "nv21"]:
        """Return the name of the frames' format."""
        return "nv21" if self.is_v_first else "nv12"

    def planes(self, content: Array) -> Array:
        """Return a frame's bytes as [height * 3 / 2, width, 1]."""
        height, width = self.size
        if content.size != height * width * 3 // 2 or content.shape[2:] == (3,):
            raise ValueError(f"expected a raw frame of {height * width * 3 // 2:,} bytes.")
        return content.reshape(-1, width, 1)

    def __call__(self, pixels: Array) -> Array:
        height, width = self.size
        planes = self.planes(pixels)
        matrix, black = YUV_MATRICES[self.matrix]
        chroma = planes[height:].reshape(height // 2, width // 2, 2)
        if self.is_v_first:
            chroma = chroma[..., ::-1]
        yuv = np.dstack([planes[:height], chroma.repeat(2, 0).repeat(2, 1)])
        rgb = np.empty_like(yuv)
        for start in range(0, height, 256):  # In bands, since the sums are four times the size.
            centred = yuv[start : start + 256] - np.array([black, 128, 128], np.int32)
            sums = centred @ np.array(matrix, np.int32).T
            rgb[start : start + 256] = np.clip((sums + 128) >> 8, 0, 255)
        return rgb

    def place(self, size: Size) -> Geometry:
        return Geometry(self.size)


class Nv21(Nv12):
    """Converts an NV21 frame to RGB. It is NV12 with V ahead of U."""

    is_v_first = True


class ColorOrder(Preprocess):
    """Sets the channel order. Images decode as RGB, so `bgr` swaps the channels."""

    shorthand = "order"
    order: Literal["rgb", "bgr"]

    def __call__(self, pixels: Array) -> Array:
        return pixels[:, :, ::-1] if self.order == "bgr" else pixels


class Resampling(Preprocess):
    """Resampling holds the settings that the steps that resize have in common."""

    interpolation: Literal["nearest", "box", "bilinear", "bicubic", "lanczos"] = "bilinear"
    matches: Literal["pillow", "opencv"] = "pillow"

    @model_validator(mode="after")
    def _exists(self) -> Self:
        if self.matches == "opencv" and self.interpolation not in OPENCV_INTERPOLATIONS:
            raise ValueError(f"{self.interpolation} matches only Pillow. Set matches: pillow.")
        return self

    def resampled(self, pixels: Array, size: Size) -> Array:
        """Return the image at `size`, as the chosen library would make it."""
        if size[0] * size[1] > MAX_PIXELS:
            raise ValueError(f"resizing to {size[0]} x {size[1]} passes {MAX_PIXELS:,} pixels.")
        if pixels.shape[:2] == size:
            return pixels
        resample = like_pillow if self.matches == "pillow" else like_opencv
        return resample(pixels, size, self.interpolation)


class Resize(Resampling):
    """Resizes to a fixed size, or until one side has a given length."""

    shorthand = "size"
    short_side: PositiveInt | None = None
    size: SizeSetting | None = None
    height: PositiveInt | None = Field(None, exclude_if=lambda given: given is None)
    """The height, with the width at the image's aspect ratio and rounded up."""

    @model_validator(mode="before")
    @classmethod
    def _unambiguous(cls, given: object) -> object:
        if isinstance(given, int):
            raise ValueError(f"say which: {{short_side: {given}}} or [{given}, {given}].")
        return given

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if [self.short_side, self.size, self.height].count(None) != 2:
            raise ValueError("give either short_side or size: [height, width], or only a height.")
        return self

    def __call__(self, pixels: Array) -> Array:
        return self.resampled(pixels, self.place(size_of(pixels)).size)

    def place(self, size: Size) -> Geometry:
        side, short = self.short_side or 0, min(size)
        new = self.size or (size[0] * side // short, size[1] * side // short)
        if self.height:
            new = self.height, -(-size[1] * self.height // size[0])
        return Geometry(new, (new[0] / size[0], new[1] / size[1]))


class Letterbox(Resampling):
    """Fits the image into `size` at its own aspect ratio, and pads the rest."""

    shorthand = "size"
    size: SizeSetting
    value: int = Field(114, ge=0, le=255)
    matches: Literal["pillow", "opencv"] = "opencv"

    def layout(self, size: Size) -> tuple[Size, "Pad"]:
        """Return the size to which an image is scaled, and the padding that follows."""
        ratio = min(self.size[0] / size[0], self.size[1] / size[1])
        inner = (max(1, round(size[0] * ratio)), max(1, round(size[1] * ratio)))
        rows, columns = self.size[0] - inner[0], self.size[1] - inner[1]
        sides = (rows // 2, rows - rows // 2, columns // 2, columns - columns // 2)
        return inner, Pad(sides=sides, value=self.value)

    def __call__(self, pixels: Array) -> Array:
        inner, pad = self.layout(size_of(pixels))
        return pad(self.resampled(pixels, inner))

    def place(self, size: Size) -> Geometry:
        inner, pad = self.layout(size)
        return Geometry(inner, (inner[0] / size[0], inner[1] / size[1])).then(pad.place(inner))


class Cropping(Preprocess):
    """The steps that cut `size` out of the image differ only in where they start."""

    shorthand = "size"
    size: SizeSetting

    def corner(self, size: Size) -> Size:
        """Return the row and the column at which the crop starts in an image of this size."""
        raise NotImplementedError

    def __call__(self, pixels: Array) -> Array:
        top, left = (-int(n) for n in self.place(size_of(pixels)).offset)
        return pixels[top : top + self.size[0], left : left + self.size[1]]

    def place(self, size: Size) -> Geometry:
        top, left = self.corner(size)
        if min(top, left) < 0 or top + self.size[0] > size[0] or left + self.size[1] > size[1]:
            raise ValueError(
                f"{size[0]} x {size[1]} is too small for the crop of {self.size[0]} x "
                f"{self.size[1]}. Put a resize step ahead of it."
            )
        return Geometry(self.size, offset=(-top, -left))


class CenterCrop(Cropping):
    """Cuts `size` out of the middle of the image."""

    rounding: Literal["down", "even"] = Field("down", exclude_if=lambda given: given == "down")
    """Where half of an odd margin goes. torchvision rounds to even, and most others down."""

    def corner(self, size: Size) -> Size:
        whole = round if self.rounding == "even" else math.floor
        return whole((size[0] - self.size[0]) / 2), whole((size[1] - self.size[1]) / 2)


class Crop(Cropping):
    """Cuts `size` out of the image, starting at `top` and `left`."""

    top: NonNegativeInt = 0
    left: NonNegativeInt = 0

    def corner(self, size: Size) -> Size:
        return self.top, self.left


class Pad(Preprocess):
    """Adds a border."""

    shorthand = "sides"
    sides: Annotated[
        tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt], _repeated(4)
    ]
    """Top, bottom, left and right."""
    mode: Literal["constant", "reflect"] = "constant"
    value: float = 0

    def __call__(self, pixels: Array) -> Array:
        self.place(size_of(pixels))
        widths = (self.sides[:2], self.sides[2:], (0, 0))
        if self.mode == "reflect":
            return np.pad(pixels, widths, "reflect")
        if pixels.dtype == np.uint8 and self.value not in range(256):
            raise ValueError(f"the pad value {self.value:g} is no pixel. Put pad after normalize.")
        return np.pad(pixels, widths, constant_values=self.value)

    def place(self, size: Size) -> Geometry:
        top, bottom, left, right = self.sides
        new = (size[0] + top + bottom, size[1] + left + right)
        if new[0] * new[1] > MAX_PIXELS:
            raise ValueError(f"padding passes {MAX_PIXELS:,} pixels.")
        if self.mode == "reflect" and (max(top, bottom) >= size[0] or max(left, right) >= size[1]):
            raise ValueError("a reflection must be narrower than the image.")
        return Geometry(new, offset=(top, left))


class Normalize(Preprocess):
    """Computes (pixel - mean) / std, in pixel units and the current channel order."""

    mean: _PerChannel = (0.0,)
    std: _PerChannel = (1.0,)

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        if 0 in self.std:
            raise ValueError("std must not be 0.")
        return self

    def __call__(self, pixels: Array) -> Array:
        channels = pixels.shape[2]
        if {len(self.mean), len(self.std)} - {1, channels}:
            raise ValueError(f"normalize needs 1 or {channels} values in mean and in std.")
        # Broadcasting over whole rows is eight times as fast as over an axis of three.
        rows = pixels.reshape(len(pixels), -1)
        repeated = (np.resize(each, rows.shape[1]) for each in (self.mean, self.std))
        mean, std = (each.astype(np.float32) for each in repeated)
        return np.asarray((rows - mean) / std).reshape(pixels.shape)
