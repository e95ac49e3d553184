"""Cuts a very large image into overlapping tiles, and merges what is found in them."""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from npucore.contracts.operators import Operator, Size
from npucore.vision.boxes import Detections, overlaps
from npucore.vision.preprocess import SizeSetting

# A box that a tile's edge cut lies mostly inside the whole one, although their IoU is low.
_SAME_OBJECT = 0.6


class Tiling(Operator):
    shorthand = "size"
    size: SizeSetting
    overlap: NonNegativeInt = 64
    max_boxes: int = Field(1000, ge=1, le=100_000)

    @model_validator(mode="after")
    def _advances(self) -> Self:
        if self.overlap > min(self.size) * 3 // 4:
            raise ValueError("overlap must be at most three quarters of size.")
        return self

    def windows(self, size: Size) -> Iterator[tuple[slice, slice]]:
        """Rows and columns of each tile. All are whole, unless the image is smaller than one."""

        def starts(length: int, tile: int) -> list[int]:
            count = max(1, math.ceil((length - self.overlap) / (tile - self.overlap)))
            return [round(index * (length - tile) / max(count - 1, 1)) for index in range(count)]

        for top in starts(size[0], self.size[0]):
            for left in starts(size[1], self.size[1]):
                yield slice(top, top + self.size[0]), slice(left, left + self.size[1])

    def merge(self, known: Detections, new: Detections) -> Detections:
        """Add one tile's finds. Two sightings of one object become the box around both.

        Boxes of the same tile never merge, since NMS has already told them apart.
        """
        ratios = overlaps(new.boxes, known.boxes, of_smaller=True)
        ratios[new.classes[:, None] != known.classes] = 0
        # Among several that contain it, the box of the most similar extent is its twin.
        likeness = np.where(ratios > _SAME_OBJECT, overlaps(new.boxes, known.boxes), 0)
        boxes, scores = known.boxes.copy(), known.scores.copy()
        is_new = np.ones(len(new.scores), bool)
        while likeness.any():
            own, twin = np.unravel_index(likeness.argmax(), likeness.shape)
            pair = np.stack([new.boxes[own], boxes[twin]])
            boxes[twin] = [*pair.min(0)[:2], *pair.max(0)[2:]]
            scores[twin], is_new[own] = max(scores[twin], new.scores[own]), False
            likeness[own], likeness[:, twin] = 0, 0
        fresh = new.take(is_new)
        merged = Detections(
            np.concatenate([boxes, fresh.boxes]),
            np.concatenate([scores, fresh.scores]),
            np.concatenate([known.classes, fresh.classes]),
        )
        return merged.take(np.argsort(-merged.scores, kind="stable")[: self.max_boxes])
