"""Maps the user's tensors to the vendor's, which its converters rename and make channels-last."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from npucore.sdk import Array, BackendError, Encoding, TensorSpec, listed

# fmt: off
DATA_TYPES = {
    0x008: "int8", 0x016: "int16", 0x032: "int32", 0x064: "int64", 0x108: "uint8",
    0x116: "uint16", 0x132: "uint32", 0x164: "uint64", 0x216: "float16", 0x232: "float32",
    0x308: "int8", 0x316: "int16", 0x332: "int32", 0x408: "uint8", 0x416: "uint16", 0x508: "bool",
}
# fmt: on
FIXED_POINT = (0x3, 0x4)
"""The high byte of the signed and of the unsigned quantized types."""


def encoding_of(data_type: int, scale: float, offset: int) -> Encoding:
    dtype = np.dtype(DATA_TYPES[data_type])
    return Encoding(
        bits=8 * dtype.itemsize, signed=dtype.kind == "i", scale=(scale,), zero_point=(-offset,)
    )


class VendorTensor(BaseModel, frozen=True):
    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    encoding: Encoding | None = None
    is_channels_last: bool | None = None
    """Whether the converter moved axis 1 to the end, if its metadata says."""

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(name=self.name, dtype=self.dtype, shape=self.shape)


class Binding(BaseModel, frozen=True):
    user: TensorSpec
    vendor: VendorTensor
    is_swapped: bool

    def as_composed(self) -> "Binding":
        """With the name that QNN gives a DLC's tensor as it loads it."""
        name = re.sub(r"^(?=\d)|\W", "_", self.vendor.name, flags=re.ASCII)
        return self.model_copy(update={"vendor": self.vendor.model_copy(update={"name": name})})

    def to_vendor(self, array: Array) -> Array:
        return (np.moveaxis(array, 1, -1) if self.is_swapped else array).reshape(self.vendor.shape)

    def to_user(self, values: Array) -> Array:
        shape = self.vendor.shape if None in self.user.shape else self.user.static_shape
        if self.is_swapped:
            values = np.moveaxis(values.reshape(_channels_last(shape)), -1, 1)
        return np.asarray(values.reshape(shape), self.user.dtype, order="C")


class Deployed(BaseModel, frozen=True):
    """What a bundle remembers about its vendor's file, in the manifest's `details`."""

    kind: Literal["context", "dlc", "library", "script"]
    file: str = ""
    toolchain: Literal["wheel", "sdk", "foreign"]
    sdk_version: str = ""
    graph: str = ""
    arch: int = 0
    """The Hexagon that the file needs, or 0 if it is prepared when it loads."""
    vtcm_mb: int = 0
    inputs: tuple[Binding, ...] = ()
    outputs: tuple[Binding, ...] = ()
    nodes: tuple[str, ...] = ()


def name_key(name: str) -> str:
    """What is left of a name after any of the vendor's ways of rewriting it."""
    return re.sub(r"[\W_]+", "_", name, flags=re.ASCII).strip("_").casefold()


def bind(
    users: Sequence[TensorSpec],
    vendors: Sequence[VendorTensor],
    *,
    if_unclear: bool | None,
    renamed: dict[str, str] | None = None,
) -> list[Binding]:
    """One binding for each of `users` that the vendor's file has: it drops unused inputs.

    `if_unclear` says whether a tensor is channels-last when its shape fits both layouts.
    """
    bindings = []
    for user in users:
        name = (renamed or {}).get(user.name, user.name)
        matches = [v for v in vendors if v.name == name]
        matches = matches or [v for v in vendors if name_key(v.name) == name_key(name)]
        if len(users) == len(vendors) == 1:
            matches = list(vendors)
        if len(matches) == 1:
            is_swapped = _is_swapped(user, matches[0], if_unclear)
            bindings.append(Binding(user=user, vendor=matches[0], is_swapped=is_swapped))
    return bindings


def bind_both(
    users: tuple[Sequence[TensorSpec], Sequence[TensorSpec]],
    vendors: tuple[Sequence[VendorTensor], Sequence[VendorTensor]],
    *,
    if_unclear: bool | None,
    renamed: dict[str, str] | None = None,
) -> tuple[list[Binding], list[Binding]]:
    """Inputs and outputs. Every input of the vendor's needs data, and every output a source."""
    inputs, outputs = (
        bind(ours, theirs, if_unclear=if_unclear, renamed=renamed)
        for ours, theirs in zip(users, vendors, strict=True)
    )
    for side, is_whole in enumerate(
        (len(inputs) == len(vendors[0]), len(outputs) == len(users[1]))
    ):
        if not is_whole:
            kind = ("inputs", "outputs")[side]
            raise BackendError(
                f"the compiled model has the {kind} {listed(v.name for v in vendors[side])}, but "
                f"the ONNX model has {listed(u.name for u in users[side])}. Is it the same model?"
            )
    return inputs, outputs


def _channels_last(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[0], *shape[2:], shape[1]) if len(shape) > 2 else shape


def _is_swapped(user: TensorSpec, vendor: VendorTensor, if_unclear: bool | None) -> bool:
    if None in user.shape:
        return False

    def fits(shape: tuple[int, ...]) -> bool:  # Axes of size 1 come and go.
        return [n for n in shape if n != 1] == [n for n in vendor.shape if n != 1]

    shape = user.static_shape
    can_differ = len(shape) > 2 and shape[1] > 1 and max(shape[2:]) > 1
    as_is, swapped = fits(shape), can_differ and fits(_channels_last(shape))
    if not as_is and not swapped:
        raise BackendError(
            f'"{user.name}" is {list(shape)} in the ONNX model, but {list(vendor.shape)} in the '
            "compiled one. Is it the same model?"
        )
    if as_is and swapped:
        known = if_unclear if vendor.is_channels_last is None else vendor.is_channels_last
        if known is None:
            raise BackendError(
                f'"{user.name}" {list(shape)} could be channels-first or channels-last in the '
                "compiled model. Set options.precompiled_layout to model or nhwc."
            )
        return known
    return swapped
