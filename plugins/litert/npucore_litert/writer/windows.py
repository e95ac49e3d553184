"""Lower convolutions and pools, whose tensors have their channels last."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from npucore import sdk
from npucore_litert.writer.dense import bias_for, weights_in_order
from npucore_litert.writer.emitter import Emitter, operands, optional, require, sizes
from npucore_litert.writer.subgraph import Tensor


@dataclass(frozen=True)
class _Window:
    """An operator's geometry along the height and the width. A 1-D one has a height of 1."""

    before: list[int]
    after: list[int]
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]
    """Those at the start of both axes, and then those at their ends, as the node states them."""
    auto_pad: str

    @classmethod
    def of(cls, operation: sdk.Operation, kernel: list[int]) -> Self:
        data, given = operands(operation)[0], operation.attributes
        rank = len(data.shape) - 2
        require(rank in {1, 2}, f"{operation.op_type} over {rank} axes")

        def pair(values: object, default: int = 1) -> list[int]:
            return [default, default, *np.array(values, int).tolist()][-2:]

        pads = given.get("pads", [0] * 2 * rank)
        return cls(
            before=pair(data.shape[1:-1]),
            after=pair(operation.outputs[0].shape[1:-1]),
            kernel=pair(kernel),
            strides=pair(given.get("strides", [])),
            dilations=pair(given.get("dilations", [])),
            pads=pair(pads[:rank], 0) + pair(pads[rank:], 0),
            auto_pad=given.get("auto_pad", "NOTSET"),
        )

    def margins(self) -> list[tuple[int, int]]:
        """Return how far the windows reach beyond each end of each axis."""
        margins = []
        for axis, total in enumerate(self._totals()):
            start = _start(self.auto_pad, total, self.pads[axis])
            margins.append((start, max(total - start, 0)))
        return margins

    @property
    def is_same(self) -> bool:
        """Return True if LiteRT's own padding gives these windows."""
        sides = [
            math.ceil(side / step) for side, step in zip(self.before, self.strides, strict=True)
        ]
        starts = [total // 2 for total in self._totals()]
        return sides == self.after and starts == [start for start, _ in self.margins()]

    @property
    def options(self) -> dict[str, int]:
        return {"strideH": self.strides[0], "strideW": self.strides[1]}

    def _totals(self) -> list[int]:
        reach = (np.array(self.kernel) - 1) * self.dilations + 1
        totals = (np.array(self.after) - 1) * self.strides + reach - self.before
        return [max(int(total), 0) for total in totals]


def conv(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return a plain, a grouped or a depthwise convolution."""
    (data, kernel, *_), (result,) = operands(operation), operation.outputs
    require(kernel.content is not None or data.encoding is None, "Conv with computed integers")
    window = _Window.of(operation, sizes(kernel.shape[1:-1]))
    channels, depth, groups = sizes(kernel.shape)[0], kernel.shape[-1], _groups(operation)
    image, padding = _padded(emit, _as_image(emit, data, window.before), window)
    kernel = _as_image(emit, kernel, window.kernel)
    options = window.options | {"padding": padding}
    options |= {"dilationHFactor": window.dilations[0], "dilationWFactor": window.dilations[1]}
    bias = bias_for(emit, optional(operation, 2), data, kernel, channels)
    code = "CONV_2D"
    if groups > 1 and depth == 1 and kernel.content is not None:
        code, kernel = "DEPTHWISE_CONV_2D", weights_in_order(emit, kernel, (3, 1, 2, 0))
        options["depthMultiplier"] = channels // groups
    shape = (data.shape[0], *window.after, channels)
    return emit(code, image, kernel, bias, like=result, shape=shape, **options)


def conv_transpose(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return the whole transposed convolution, less the margins that the node cuts off."""
    (data, kernel, *_), (result,) = operands(operation), operation.outputs
    window = _Window.of(operation, sizes(kernel.shape[1:-1]))
    require(_groups(operation) == 1 and max(window.dilations) == 1, "such ConvTranspose")
    require(kernel.content is not None, "ConvTranspose with computed weights")
    require("output_shape" not in operation.attributes, "ConvTranspose with an output_shape")
    whole = (np.array(window.before) - 1) * window.strides + window.kernel
    excess = (whole - window.after).tolist()
    require(window.auto_pad in {"NOTSET", "VALID"} or min(excess) >= 0, "such padding")
    starts = [_start(window.auto_pad, *own) for own in zip(excess, window.pads, strict=False)]
    is_same = (np.array(window.before) * window.strides).tolist() == window.after
    is_same &= min(excess) >= 0 and starts == [total // 2 for total in excess]
    sides = window.after if is_same else np.maximum(whole, np.add(starts, window.after)).tolist()
    batch, channels = data.shape[0], sizes(kernel.shape)[0]
    image, kernel = _as_image(emit, data, window.before), _as_image(emit, kernel, window.kernel)
    bias = bias_for(emit, optional(operation, 2), data, kernel, channels)
    shape, wanted = (batch, *sides, channels), (batch, *window.after, channels)
    options = window.options | {"padding": "SAME" if is_same else "VALID"}
    inputs = emit.indices(shape), kernel, image, bias
    grown = emit("TRANSPOSE_CONV", *inputs, like=result, shape=shape, **options)
    if shape == wanted:
        return grown
    corner = emit.indices([0, *starts, 0])
    return emit("SLICE", grown, corner, emit.indices(wanted), like=result, shape=wanted)


def pool(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return a MaxPool or an AveragePool, in the encoding of its input."""
    (data,), attributes = operands(operation), operation.attributes
    require(len(operation.outputs) == 1, "MaxPool that gives indices")
    window = _Window.of(operation, attributes["kernel_shape"])
    require(max(window.dilations) == 1, "dilated pool")
    image, is_max = _as_image(emit, data, window.before), operation.op_type == "MaxPool"
    margins = window.margins()
    if is_max:
        image, padding = _padded(emit, image, window, float(np.finfo(np.float32).min))
    elif attributes.get("count_include_pad"):
        overhangs = any(end > pad for (_, end), pad in zip(margins, window.pads[2:], strict=True))
        require(not (overhangs and attributes.get("ceil_mode")), "such AveragePool")
        image, padding = _with_margins(emit, image, margins, 0), "VALID"
    else:
        require(window.is_same or not np.any(margins), "AveragePool with such padding")
        image, padding = _padded(emit, image, window)
    options = window.options | {"filterHeight": window.kernel[0], "filterWidth": window.kernel[1]}
    code = "MAX_POOL_2D" if is_max else "AVERAGE_POOL_2D"
    shape = (data.shape[0], *window.after, data.shape[-1])
    return emit(code, image, like=data, shape=shape, padding=padding, **options)


def _groups(operation: sdk.Operation) -> int:
    return int(operation.attributes.get("group", 1))


def _start(auto_pad: str, total: int, stated: int) -> int:
    return {"SAME_UPPER": total // 2, "SAME_LOWER": total - total // 2}.get(auto_pad, stated)


def _as_image(emit: Emitter, tensor: Tensor, sides: list[int]) -> Tensor:
    return emit.reshape(tensor, (tensor.shape[0], *sides, tensor.shape[-1]))


def _padded(emit: Emitter, image: Tensor, window: _Window, fill: float = 0) -> tuple[Tensor, str]:
    """Return the image and the padding that LiteRT is to add to it."""
    margins = window.margins()
    if window.is_same and np.any(margins):
        return image, "SAME"
    return _with_margins(emit, image, margins, fill), "VALID"


def _with_margins(
    emit: Emitter, image: Tensor, margins: list[tuple[int, int]], fill: float
) -> Tensor:
    amounts = np.array([(0, 0), *margins, (0, 0)])
    return pad_with(emit, image, amounts, fill) if amounts.any() else image


def pad_with(emit: Emitter, tensor: Tensor, amounts: sdk.Array, fill: float) -> Tensor:
    """Return the tensor with a border of `fill`. `amounts` has a start and an end for each axis."""
    grown = replace(tensor, shape=tuple((amounts.sum(1) + sizes(tensor.shape)).tolist()))
    if fill == 0:
        return emit("PAD", tensor, emit.indices(amounts), like=grown)
    with np.errstate(over="ignore"):
        value = emit.real(np.float32(fill), tensor)
    return emit("PADV2", tensor, emit.indices(amounts), value, like=grown)
