"""Collect LiteRT's operators, with the conversions and constants that they need."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from npucore import sdk
from npucore_litert.writer.subgraph import Operator, Tensor

_FUSE_ACTIVATIONS = {"ADD", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MUL", "SUB"}


class UnsupportedError(Exception):
    """LiteRT has no form of a node. The message is the reason."""


class Emitter:
    """Adds operators, as in `emit("ADD", x, y, like=result)`, and returns their results."""

    def __init__(self) -> None:
        self.operators: list[Operator] = []
        self.node = ""
        self.stores_halves = False
        """Whether the present node's float constants are stored in float16."""
        self.shared: set[Tensor] = set()
        """The tensors that are read more than once, and so must stay as they are."""
        self._writers: dict[Tensor, Operator] = {}
        self._numbers = count()

    def __call__(
        self,
        code: str,
        *inputs: Tensor,
        like: Tensor,
        shape: Sequence[int | None] | None = None,
        **options: object,
    ) -> Tensor:
        """Return the result, which has the type and the encoding of `like`, and else its shape."""
        result = self.new(like, like.shape if shape is None else shape)
        self.add(code, inputs, [result], options)
        return result

    def add(
        self,
        code: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        options: dict[str, object],
    ) -> None:
        """Add an operator that writes these tensors."""
        operator = Operator(code, [*map(self._stored, inputs)], outputs, options, self.node)
        self.operators.append(operator)
        self._writers[outputs[0]] = operator

    def new(self, like: Tensor, shape: Sequence[int | None]) -> Tensor:
        """Return an activation with a name of its own."""
        return Tensor(f"{self.node}:{next(self._numbers)}", tuple(shape), like.dtype, like.encoding)

    def constant(self, content: sdk.Array, encoding: sdk.Encoding | None = None) -> Tensor:
        """Return a constant that holds `content` as it is."""
        name = f"{self.node}:{next(self._numbers)}"
        return Tensor(name, content.shape, content.dtype.name, encoding, content)

    def indices(self, values: object) -> Tensor:
        """Return a constant such as a shape or a list of axes."""
        return self.constant(np.array(values, np.int32))

    def real(self, values: object, like: Tensor) -> Tensor:
        """Return a constant with these real values, in the very encoding of `like`."""
        content = np.asarray(values)
        content = like.encoding.quantize(content) if like.encoding else content
        return self.constant(content.astype(like.dtype), like.encoding)

    def scalar(self, value: float, like: Tensor) -> Tensor:
        """Return a constant of the type of `like`, in an encoding that holds it exactly."""
        if like.encoding is not None:
            like = rescaled(like, (abs(value) or 1) / like.encoding.limits[1], 0)
        return self.real(value, like)

    def reshape(self, tensor: Tensor, shape: Sequence[int | None], *, copy: bool = False) -> Tensor:
        """Return the tensor in this shape, with no operator if it has it and need not be a copy."""
        if tensor.shape == tuple(shape) and not copy:
            return tensor
        if tensor.content is not None and not copy:
            return self.constant(tensor.content.reshape(sizes(shape)), tensor.encoding)
        writer = self._writers.get(tensor)
        source = writer.inputs[0] if writer and writer.code == "RESHAPE" else tensor
        self.shared.add(source)
        return self("RESHAPE", source, self.indices(shape), like=tensor, shape=shape)

    def convert(self, tensor: Tensor, like: Tensor) -> Tensor:
        """Return the tensor in the type and the encoding of `like`."""
        if (tensor.dtype, tensor.encoding) == (like.dtype, like.encoding):
            return tensor
        if tensor.content is not None:
            return self.real(values_of(tensor), like)
        code = "QUANTIZE" if like.encoding else "DEQUANTIZE" if tensor.encoding else "CAST"
        return self(code, tensor, like=like, shape=tensor.shape)

    def clip(self, tensor: Tensor, low: float, high: float, like: Tensor) -> Tensor:
        """Return the tensor within these limits, in the encoding of `like`, which may do that."""
        least, greatest = _span(like)
        needs_low, needs_high = low > least, high < greatest
        if low == 0 and (tensor.dtype.startswith("float") or tensor.encoding):
            if needs_high and high == 6:
                return self._activated(tensor, "RELU6", like)
            if needs_low:
                tensor, needs_low = self._activated(tensor, "RELU", like), False
        tensor = self.convert(tensor, like)
        for code, limit, is_needed in (("MAXIMUM", low, needs_low), ("MINIMUM", high, needs_high)):
            if is_needed:
                tensor = self(code, tensor, self.real(limit, like), like=tensor)
        return tensor

    def _activated(self, tensor: Tensor, activation: str, like: Tensor) -> Tensor:
        writer, key = self._writers.get(tensor), "fusedActivationFunction"
        can_fuse = writer and writer.code in _FUSE_ACTIVATIONS and key not in writer.options
        if writer is None or not can_fuse or tensor in self.shared:
            return self(activation, tensor, like=like, shape=tensor.shape)
        writer.options[key] = activation
        writer.outputs = [replace(tensor, encoding=like.encoding)]
        self._writers[writer.outputs[0]] = writer
        return writer.outputs[0]

    def _stored(self, tensor: Tensor) -> Tensor:
        content = tensor.content
        if content is None or not self.stores_halves or tensor.dtype != "float32":
            return tensor
        if content.size == 1 or np.abs(content).max(initial=0) > np.finfo(np.float16).max:
            return tensor
        return self("DEQUANTIZE", self.constant(content.astype(np.float16)), like=tensor)


def rescaled(tensor: Tensor, scale: float, zero_point: int) -> Tensor:
    """Return a pattern for tensors of the same type, in another encoding."""
    assert tensor.encoding is not None
    changes = {"scale": (float(np.float32(scale)),), "zero_point": (zero_point,)}
    return replace(tensor, encoding=tensor.encoding.model_copy(update=changes))


def values_of(tensor: Tensor | None) -> sdk.Array:
    """Return the real values of a constant. Raise UnsupportedError if it is computed."""
    if tensor is None or tensor.content is None:
        raise UnsupportedError("LiteRT needs this node's parameters as constants.")
    if tensor.encoding is None:
        return tensor.content
    steps = tensor.content.astype(np.float32) - np.float32(tensor.encoding.zero_point[0])
    return np.asarray(steps * np.float32(tensor.encoding.scale[0]))


def sizes(shape: Sequence[int | None]) -> list[int]:
    """Return a shape that has been found to be static."""
    return [size or 0 for size in shape]


def operands(operation: sdk.Operation) -> list[Tensor]:
    """Return the inputs that an operation has."""
    return [tensor for tensor in operation.inputs if tensor is not None]


def optional(operation: sdk.Operation, index: int) -> Tensor | None:
    """Return an input that may be left out or empty."""
    tensor = operation.inputs[index] if index < len(operation.inputs) else None
    return tensor if tensor and all(tensor.shape) else None


def require(condition: object, form: str) -> None:
    """Raise UnsupportedError unless the condition holds."""
    if not condition:
        raise UnsupportedError(f"LiteRT has no {form}.")


def _span(tensor: Tensor) -> tuple[float, float]:
    """Return the limits that the tensor's integers carry out by themselves."""
    if tensor.encoding is None:
        return -math.inf, math.inf
    (scale,), (zero_point,) = tensor.encoding.scale, tensor.encoding.zero_point
    lowest, highest = tensor.encoding.limits
    return (lowest - zero_point + 0.51) * scale, (highest - zero_point - 0.51) * scale
