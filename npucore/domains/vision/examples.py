"""Draw the samples on which images, masks or keypoints are furthest from the reference's."""

import heapq
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from npucore.contracts.assessment import OutputTask
from npucore.contracts.tensors import Array, Sample
from npucore.domains.vision.thumbnail import thumbnail
from npucore.metrics.fidelity import sqnr_db, squared_error
from npucore.metrics.images import as_planes
from npucore.metrics.keypoints import as_points, values_per_point
from npucore.metrics.masks import as_masks
from npucore.results.comparison import Example

_SHOWN = 3
_SIDE, _DOT = 320, 2


class _Seen(NamedTuple):
    sqnr_db: float
    where: str
    expected: Array
    actual: Array


class WorstSamples:
    """Keeps a few inferences for each output that can be drawn."""

    def __init__(self, tasks: Mapping[str, OutputTask]) -> None:
        self._tasks = {name: task for name, task in tasks.items() if task in _DRAWERS}
        self._worst: dict[str, list[_Seen]] = {name: [] for name in self._tasks}

    def add(self, where: str, expected: Sample, actual: Sample) -> None:
        """Count one inference."""
        for name in self._worst.keys() & expected.keys():
            wanted, got = expected[name], actual[name]
            decibels = sqnr_db(squared_error(wanted), squared_error(wanted, got))
            seen = _Seen(decibels, where, wanted, got)
            self._worst[name] = heapq.nsmallest(_SHOWN, [*self._worst[name], seen], lambda s: s[0])

    def examples(self) -> tuple[Example, ...]:
        """Return each output's worst samples with their pictures."""
        return tuple(
            Example(
                sample=Path(seen.where).name,
                output=name,
                sqnr_db=seen.sqnr_db,
                pictures=tuple(map(thumbnail, _DRAWERS[self._tasks[name]](*seen[2:]))),
            )
            for name, worst in self._worst.items()
            for seen in worst
        )


def _images(expected: Array, actual: Array) -> list[Array]:
    """Both sides get the reference's scale, so that a change of brightness shows."""
    sides = [as_planes(np.nan_to_num(side.astype(float))) for side in (expected, actual)]
    low, high = min(sides[0].min(), 0), max(sides[0].max(), 1e-9)
    shown = (planes[: 3 if len(planes) == 3 else 1].transpose(1, 2, 0) for planes in sides)
    return [(255 * (side - low) / (high - low)).clip(0, 255).astype(np.uint8) for side in shown]


def _masks(expected: Array, actual: Array) -> list[Array]:
    wanted, got = (np.squeeze(mask) for mask in as_masks(expected, actual))
    return _images(wanted, got)


def _keypoints(expected: Array, actual: Array) -> list[Array]:
    width = values_per_point(expected)
    sides = [np.nan_to_num(as_points(side, width)) for side in (expected, actual)]
    if not len(sides[0]):
        return []
    start, size = sides[0].min(0), max(np.ptp(sides[0], axis=0).max(), 1e-9)
    pictures = []
    for points in sides:
        picture = Image.new("L", (_SIDE, _SIDE), "white")
        for centre in (((points - start) / size * 0.8 + 0.1) * _SIDE).clip(0, _SIDE):
            ImageDraw.Draw(picture).circle(centre.tolist(), _DOT, "black")
        pictures.append(np.asarray(picture)[..., None])
    return pictures


_DRAWERS = {"image": _images, "mask": _masks, "keypoints": _keypoints}
