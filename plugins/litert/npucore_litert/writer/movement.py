"""Lower the operators that move values without computing. Their results keep their encoding."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from npucore import sdk
from npucore_litert.writer.emitter import (
    Emitter,
    UnsupportedError,
    operands,
    optional,
    require,
    sizes,
    values_of,
)
from npucore_litert.writer.subgraph import Tensor
from npucore_litert.writer.windows import pad_with


def transpose(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return Transpose."""
    (data,) = operands(operation)
    return _transposed(emit, data, operation.attributes.get("perm") or range(len(data.shape))[::-1])


def concat(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return Concat, of inputs in the result's encoding."""
    (result,) = operation.outputs
    parts = [emit.convert(tensor, result) for tensor in operands(operation) if all(tensor.shape)]
    if len(parts) == 1:
        return parts[0]
    return emit("CONCATENATION", *parts, like=result, axis=_axis(operation))


def split(emit: Emitter, operation: sdk.Operation) -> list[Tensor]:
    """Return a slice for each output."""
    data, axis = operands(operation)[0], _axis(operation)
    starts = accumulate((sizes(result.shape)[axis] for result in operation.outputs), initial=0)
    return [
        _cut(emit, data, {axis: start}, result.shape)
        for result, start in zip(operation.outputs, starts, strict=False)
    ]


def strided_slice(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return Slice."""
    data, (result,) = operands(operation)[0], operation.outputs
    rank, firsts = len(data.shape), values_of(operation.inputs[1]).tolist()
    axes, steps = (
        default if (given := optional(operation, index)) is None else values_of(given).tolist()
        for index, default in ((3, range(len(firsts))), (4, [1] * len(firsts)))
    )
    starts, strides = np.zeros(rank, int), np.ones(rank, int)
    for axis, first, step in zip(axes, firsts, steps, strict=True):
        length = sizes(data.shape)[axis]
        starts[axis] = min(max(first + length * (first < 0), 0), length - 1)
        strides[axis] = step if sizes(result.shape)[axis] > 1 else 1
    if (strides == 1).all():
        return _cut(emit, data, dict(enumerate(starts.tolist())), result.shape)
    ends = starts + (np.array(sizes(result.shape)) - 1) * strides + np.sign(strides)
    to_the_start = sum(1 << axis for axis in range(rank) if ends[axis] < 0)
    bounds = map(emit.indices, (starts, ends, strides))
    return emit("STRIDED_SLICE", data, *bounds, like=data, shape=result.shape, endMask=to_the_start)


def gather(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return Gather, as a slice if its indices are a run, since more accelerators take that."""
    (data, indices), axis = operands(operation), _axis(operation)
    if indices.content is not None:
        places = indices.content % sizes(data.shape)[axis]
        if (np.diff(places.ravel()) == 1).all():
            shape = (*data.shape[:axis], places.size, *data.shape[axis + 1 :])
            return _cut(emit, data, {axis: int(places.flat[0])}, shape)
        indices = emit.indices(places)
    return emit("GATHER", data, indices, like=data, shape=operation.outputs[0].shape, axis=axis)


def gather_nd(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return GatherND."""
    data, indices = operands(operation)
    require(not operation.attributes.get("batch_dims"), "GatherND with batch_dims")
    if indices.content is not None:
        indices = emit.indices(indices.content % sizes(data.shape)[: indices.shape[-1]])
    return emit("GATHER_ND", data, indices, like=data, shape=operation.outputs[0].shape)


def pad(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return Pad with a constant or a mirror image."""
    (result,), mode = operation.outputs, operation.attributes.get("mode", "constant")
    data, fill, axes = operands(operation)[0], optional(operation, 2), optional(operation, 3)
    amounts = np.zeros((len(data.shape), 2), int)
    amounts[values_of(axes) if axes else slice(None)] = (
        values_of(operation.inputs[1]).reshape(2, -1).T
    )
    require(mode in {"constant", "reflect"} and amounts.min() >= 0, "such Pad")
    if mode == "reflect":
        require((amounts.max(1) < sizes(data.shape)).all(), "mirror wider than its tensor")
        return emit("MIRROR_PAD", data, emit.indices(amounts), like=data, shape=result.shape)
    return pad_with(
        emit, emit.convert(data, result), amounts, values_of(fill).item() if fill else 0
    )


def repeat(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return Expand or Tile."""
    data, shape = operands(operation)[0], operation.outputs[0].shape
    data = emit.reshape(data, (1,) * (len(shape) - len(data.shape)) + data.shape)
    times = emit.indices(np.floor_divide(sizes(shape), sizes(data.shape)))
    return data if data.shape == shape else emit("TILE", data, times, like=data, shape=shape)


def blocks(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return DepthToSpace or SpaceToDepth as a Transpose, which has kernels for every type."""
    (data,), side = operands(operation), operation.attributes["blocksize"]
    is_growing, by_channel = operation.op_type == "DepthToSpace", operation.attributes.get("mode")
    batch, height, width, depth = sizes((data if is_growing else operation.outputs[0]).shape)
    lengths = {"row": batch * height, "x": width, "dy": side, "dx": side, "c": depth // side**2}
    deep = ["row", "x", "c", "dy", "dx"] if by_channel == "CRD" else ["row", "x", "dy", "dx", "c"]
    wide = ["row", "dy", "x", "dx", "c"]
    before, after = (deep, wide) if is_growing else (wide, deep)
    grouped = emit.reshape(data, [lengths[axis] for axis in before])
    return _transposed(emit, grouped, [*map(before.index, after)])


def resize(emit: Emitter, operation: sdk.Operation) -> Tensor:
    """Return Resize in whichever of LiteRT's modes reads the same places of the input."""
    data, (result,), given = operands(operation)[0], operation.outputs, operation.attributes
    mode, scales = given.get("mode", "nearest"), optional(operation, 2)
    ends = [(tensor.shape[0], tensor.shape[-1]) for tensor in (data, result)]
    is_planar = len(data.shape) == 4 and ends[0] == ends[1] and "axes" not in given
    require(is_planar and mode != "cubic" and not given.get("antialias"), "such Resize")
    sides = list(zip(sizes(data.shape[1:3]), sizes(result.shape[1:3]), strict=True))
    factors = values_of(scales)[1:3].tolist() if scales else [new / old for old, new in sides]
    transform = given.get("coordinate_transformation_mode", "half_pixel")
    rounding = given.get("nearest_mode", "round_prefer_floor") if mode == "nearest" else None
    wanted = [
        _places(*side, f, transform, rounding) for side, f in zip(sides, factors, strict=True)
    ]
    for own in ("asymmetric", "half_pixel", "align_corners"):
        own_rounding = rounding and ("floor" if own == "asymmetric" else "round_prefer_ceil")
        places = [_places(old, new, new / old, own, own_rounding) for old, new in sides]
        if np.allclose(np.concatenate(places), np.concatenate(wanted), rtol=0, atol=1e-4):
            code = "RESIZE_NEAREST_NEIGHBOR" if rounding else "RESIZE_BILINEAR"
            options = {
                "alignCorners": own == "align_corners",
                "halfPixelCenters": own == "half_pixel",
            }
            size = emit.indices(result.shape[1:3])
            return emit(code, data, size, like=data, shape=result.shape, **options)
    raise UnsupportedError("LiteRT has no Resize that reads these places.")


def _places(old: int, new: int, scale: float, transform: str, rounding: str | None) -> sdk.Array:
    """Return where in the input each place of the output lies."""
    places = np.arange(new, dtype=float)
    if transform == "align_corners":
        places *= (old - 1) / max(new - 1, 1)
    elif transform == "asymmetric":
        places /= scale
    else:
        is_centred = transform == "half_pixel" or (transform == "pytorch_half_pixel" and new > 1)
        require(is_centred, f"Resize by {transform}")
        places = (places + 0.5) / scale - 0.5
    rounded = {
        None: places,
        "floor": np.floor(places + 1e-6),
        "ceil": np.ceil(places - 1e-6),
        "round_prefer_ceil": np.floor(places + 0.5 + 1e-6),
        "round_prefer_floor": np.ceil(places - 0.5 - 1e-6),
    }
    return np.asarray(np.clip(rounded[rounding], 0, old - 1))


def _transposed(emit: Emitter, data: Tensor, order: Sequence[int]) -> Tensor:
    shape = [data.shape[axis] for axis in order]
    return emit("TRANSPOSE", data, emit.indices(order), like=data, shape=shape)


def _cut(
    emit: Emitter, data: Tensor, starts: dict[int, int], shape: Sequence[int | None]
) -> Tensor:
    if data.shape == tuple(shape):
        return data
    corner = emit.indices([starts.get(axis, 0) for axis in range(len(shape))])
    return emit("SLICE", data, corner, emit.indices(shape), like=data, shape=shape)


def _axis(operation: sdk.Operation) -> int:
    return int(operation.attributes.get("axis", 0)) % len(operands(operation)[0].shape)
