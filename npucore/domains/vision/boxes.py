"""Handle boxes, as (left, top, right, bottom), and lists of detections."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from npucore.contracts.operators import Geometry, Size
from npucore.contracts.tensors import Array, Sample

DETECTION_NAMES = ("boxes", "scores", "classes", "count")


def overlaps(first: Array, second: Array, *, of_smaller: bool = False) -> Array:
    """Return each pair's intersection over their union, or over the smaller box's area."""
    a, b = first[:, None].astype(np.float64), second[None].astype(np.float64)
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(-1)
    areas = [(box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b)]
    whole = np.minimum(areas[0], areas[1]) if of_smaller else areas[0] + areas[1] - shared
    ratios: Array = np.divide(shared, whole, out=np.zeros_like(shared), where=whole > 0)
    return ratios


@dataclass(frozen=True)
class Detections:
    """Detections holds the boxes found in one image, with a score and a class for each."""

    boxes: Array
    scores: Array
    classes: Array

    @classmethod
    def unpack(cls, tensors: Sample) -> Self:
        """Return the detections in the padded tensors that `pack` or a fused model made."""
        count = int(tensors["count"].item())
        boxes, scores, classes = (tensors[name][0, :count] for name in DETECTION_NAMES[:3])
        return cls(boxes, scores, classes.astype(np.int64))

    def pack(self, length: int) -> Sample:
        """Return tensors that are padded with zeros to `length`, as NPUs need fixed shapes."""
        count = min(len(self.scores), length)
        packed = {}
        for name, array in vars(self).items():
            packed[name] = np.zeros((1, length, *array.shape[1:]), np.float32)
            packed[name][0, :count] = array[:count]
        return packed | {"count": np.array([count], np.int32)}

    def take(self, chosen: Array) -> Self:
        """Return the detections that an index array or a mask selects."""
        return type(self)(self.boxes[chosen], self.scores[chosen], self.classes[chosen])

    def in_image(self, geometry: Geometry, size: Size | None) -> Self:
        """Return the boxes in the original image's pixels, clipped to `size` if it is given."""
        boxes = (self.boxes - np.tile(geometry.offset[::-1], 2)) / np.tile(geometry.scale[::-1], 2)
        if size is not None:
            boxes = boxes.clip(0, np.tile(size[::-1], 2))
        return type(self)(boxes.astype(np.float32), self.scores, self.classes)

    def suppressed(self, iou: float, most: int) -> Self:
        """Return what greedy non-maximum suppression keeps within each class, best first."""
        waiting = np.argsort(-self.scores, kind="stable")
        kept: list[int] = []
        while waiting.size and len(kept) < most:
            best, waiting = waiting[0], waiting[1:]
            kept.append(best)
            rivals = np.flatnonzero(self.classes[waiting] == self.classes[best])
            beaten = overlaps(self.boxes[[best]], self.boxes[waiting[rivals]])[0] > iou
            waiting = np.delete(waiting, rivals[beaten])
        return self.take(np.array(kept, np.int64))


def along_coordinates(pair: tuple[float, float], shape: Sequence[int], neutral: float) -> Array:
    """Return a (y, x) pair for the last axis of boxes or keypoints. A confidence gets `neutral`."""
    y, x = pair
    return np.array([x, y, x, y] if shape[-1] == 4 else [x, y, neutral][: shape[-1]], np.float64)


def points_in_image(points: Array, count: int, geometry: Geometry) -> Array:
    """Return padded keypoints [1, boxes, points, 2 or 3] in the original image's pixels."""
    moved = points - along_coordinates(geometry.offset, points.shape, 0)
    moved[:, count:] = 0
    return np.asarray(moved / along_coordinates(geometry.scale, points.shape, 1), np.float32)
