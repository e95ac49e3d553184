"""Define the types of the tensors at a model's boundary."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from npucore.contracts.records import Record

Array: TypeAlias = NDArray[Any]
"""A NumPy array of any type."""

Sample: TypeAlias = Mapping[str, Array]
"""The inputs or outputs of one inference, under the user's ONNX names and in their layouts."""

NamedSamples: TypeAlias = Iterable[tuple[str, Sample]]
"""Pairs of a sample's name, which error messages use, and the sample."""


def looks_channels_last(shape: Sequence[int]) -> bool:
    """Return True if only the last of an image's axes is short enough to be its channels."""
    return shape[-1] <= 4 < shape[-3]


class TensorSpec(Record):
    """Describes one input or output of a model."""

    name: str
    dtype: str
    """The NumPy name of the element type, such as "float32"."""
    shape: tuple[int | None, ...]
    """The size of each axis, or None for a size that is known only at run time."""
    channels_last: SkipJsonSchema[bool | None] = Field(
        None, exclude_if=lambda said: said is None, repr=False
    )
    """Whether a 4-D input has its channels last, if the graph shows what its shape would hide.

    Specs that differ in this alone are equal, since they take the same arrays.
    """

    @property
    def static_shape(self) -> tuple[int, ...]:
        """Return the shape, or raise ValueError if it is dynamic. A `Model`'s inputs never are."""
        sizes = tuple(size for size in self.shape if size is not None)
        if len(sizes) != len(self.shape):
            raise ValueError(f'"{self.name}" has a dynamic shape')
        return sizes

    def fits(self, array: Array) -> bool:
        """Return True if `array` has this type and shape. A dynamic axis fits any size."""
        return (
            array.dtype == self.dtype
            and array.ndim == len(self.shape)
            and all(size in {None, got} for size, got in zip(self.shape, array.shape, strict=True))
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        return type(self), *(value for key, value in self if key != "channels_last")

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.dtype} [{sizes}]"


def is_channels_last(spec: TensorSpec) -> bool:
    """Return True if the input has its channels on the last axis."""
    if spec.channels_last is not None:
        return spec.channels_last
    return looks_channels_last(spec.static_shape)
