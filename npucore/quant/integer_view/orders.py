"""Reckon with the orders in which a tensor's axes are stored."""

import math
from collections.abc import Collection, Sequence
from typing import TypeAlias

Order: TypeAlias = tuple[int, ...]
"""The model's axis at each position of a stored tensor."""


def plain(rank: int) -> Order:
    """Return the model's own order."""
    return tuple(range(rank))


def with_last(order: Order, axis: int) -> Order:
    """Return the order with one axis moved to the end."""
    return (*(other for other in order if other != axis), axis)


def image_order(rank: int) -> Order:
    """Return the order that has the channels last."""
    return with_last(plain(rank), 1)


def without(order: Order, dropped: Collection[int]) -> Order:
    """Return the order of a tensor that has lost some axes."""
    kept = [axis for axis in order if axis not in dropped]
    return tuple(sorted(kept).index(axis) for axis in kept)


def are_alike(shape: Sequence[int | None], one: Order, other: Order) -> bool:
    """Return True if both orders store the values in the same sequence."""
    return [axis for axis in one if shape[axis] != 1] == [a for a in other if shape[a] != 1]


def through_reshape(
    before: Sequence[int], order: Order, after: Sequence[int]
) -> tuple[Order, Order]:
    """Return orders for a Reshape's input and output in which it moves no value.

    The first is `order` itself, unless that parts or swaps axes that the Reshape merges.
    """
    groups = sorted(_groups(before, after), key=lambda group: min(map(order.index, group[0])))
    wanted = _completed([axis for axes, _ in groups for axis in axes], len(before))
    result = _completed([axis for _, axes in groups for axis in axes], len(after))
    return order if are_alike(before, order, wanted) else wanted, result


def _groups(before: Sequence[int], after: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """Return the shortest runs of axes that hold the same values. Axes of length 1 are in none."""
    sources, results = ([a for a, size in enumerate(s) if size != 1] for s in (before, after))
    groups = []
    while sources:
        old, new = [sources.pop(0)], [results.pop(0)]
        while excess := math.prod(before[a] for a in old) - math.prod(after[a] for a in new):
            new.append(results.pop(0)) if excess > 0 else old.append(sources.pop(0))
        groups.append((old, new))
    return groups


def _completed(axes: list[int], rank: int) -> Order:
    """Return `axes` with each missing one at its own position."""
    for axis in range(rank):
        if axis not in axes:
            axes.insert(axis, axis)
    return tuple(axes)
