"""Score detectors and segmenters, against the labels and against the reference."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from npucore.contracts.assessment import Drop
from npucore.contracts.errors import InputError
from npucore.contracts.tensors import Array, Sample
from npucore.data.inputs import PreparedInput
from npucore.domains.domain import Task, TaskResults
from npucore.domains.vision.box_labels import read_mask
from npucore.domains.vision.boxes import Detections, overlaps
from npucore.domains.vision.images import size_of
from npucore.domains.vision.thumbnail import thumbnail
from npucore.metrics import detection
from npucore.metrics.keypoints import keypoint_error
from npucore.metrics.masks import intersection_over_union
from npucore.metrics.segmentation import Confusion
from npucore.results.comparison import Disagreement

_SAMPLES_SHOWN = 3


class Detection(Task):
    """Matches the row's boxes with the reference's, and with any labelled boxes."""

    def __init__(self, labels: Sequence[detection.BoxLabels] | None, keeps_pictures: bool) -> None:
        self._keeps_pictures = keeps_pictures
        self._labels = labels
        self._seen_labels: list[detection.BoxLabels] = []
        self._reference_boxes: list[Array] = []
        self._row_boxes: list[Array] = []
        self._unmatched = self._confident = 0
        self._figures: dict[str, list[float]] = defaultdict(list)

    def add(self, position: int, input: PreparedInput, expected: Sample, actual: Sample) -> None:
        """Count the confident boxes that only one side found."""
        wanted, got = Detections.unpack(expected), Detections.unpack(actual)
        only_wanted, only_got = detection.unmatched(
            overlaps(wanted.boxes, got.boxes),
            (wanted.scores, wanted.classes),
            (got.scores, got.classes),
        )
        for name, value in _figures_of_matches(expected, actual, ~only_wanted):
            self._figures[name].append(value)
        unmatched = int(only_wanted.sum() + only_got.sum())
        self._unmatched += unmatched
        scores = np.concatenate([wanted.scores, got.scores])
        self._confident += int((scores >= detection.CONFIDENT).sum())
        wanted_table = np.column_stack([wanted.boxes, wanted.scores, wanted.classes])
        got_table = np.column_stack([got.boxes, got.scores, got.classes])
        if self._labels is not None:
            self._seen_labels.append(self._labels[position])
            self._reference_boxes.append(wanted_table)
            self._row_boxes.append(got_table)
        is_full = len(self.disagreements) == _SAMPLES_SHOWN
        if unmatched > (self.disagreements[-1].unmatched if is_full else 0):
            pixels = input.scene.pixels
            found = Disagreement(
                sample=Path(input.where).name,
                size=_image_size(input),
                unmatched=unmatched,
                reference=wanted_table[only_wanted].round(2).tolist(),
                row=got_table[only_got].round(2).tolist(),
                picture=thumbnail(pixels) if self._keeps_pictures and pixels is not None else "",
            )
            candidates = [*self.disagreements, found]
            worst = heapq.nlargest(_SAMPLES_SHOWN, candidates, key=lambda each: each.unmatched)
            self.disagreements = tuple(worst)

    def results(self) -> TaskResults:
        """Return the share of boxes that agree, and with labels the COCO mAP."""
        reference = detection.coco_map(self._reference_boxes, self._seen_labels)
        row = detection.coco_map(self._row_boxes, self._seen_labels)
        drops = {n: Drop(reference=reference[n], drop=reference[n] - row[n]) for n in row}
        row |= {name: fmean(values) for name, values in self._figures.items()}
        if not self._confident:
            return row, drops
        return {"detection_agreement": 100 * (1 - self._unmatched / self._confident)} | row, drops

    @property
    def trials(self) -> int:
        """Return the number of objects, each of which has a box on both sides if they agree."""
        return (self._confident + 1) // 2


class Segmentation(Task):
    """Takes scores shaped [1, classes, height, width], and compares them with masks."""

    def __init__(self, masks: Sequence[Path], classes: int) -> None:
        self._masks = masks
        self._reference = Confusion(classes)
        self._row = Confusion(classes)

    def add(self, position: int, input: PreparedInput, expected: Sample, actual: Sample) -> None:
        """Count each side's best class at every pixel of the sample's mask."""
        path = self._masks[position]
        mask = read_mask(path)
        try:
            if mask.shape != _image_size(input):
                raise ValueError(f"is {mask.shape}, but its image is {_image_size(input)}")
            for confusion, outputs in ((self._reference, expected), (self._row, actual)):
                scores = next(iter(outputs.values()))[0]
                confusion.add(scores.argmax(0), mask, input.scene.geometry)
        except ValueError as error:
            raise InputError(f"{path}: {error}. Check the masks.") from error

    def results(self) -> TaskResults:
        """Return the mean intersection over union."""
        reference, row = self._reference.miou(), self._row.miou()
        return {"miou": row}, {"miou": Drop(reference=reference, drop=reference - row)}

    def outputs_read(self, outputs: Sequence[str]) -> Sequence[str]:
        return outputs[:1]


def _figures_of_matches(
    expected: Sample, actual: Sample, is_matched: Array
) -> Iterator[tuple[str, float]]:
    """Yield how the mask, the keypoints or the angle of each confident box differ in its twin."""
    wanted, got = Detections.unpack(expected), Detections.unpack(actual)
    likeness = overlaps(wanted.boxes, got.boxes) * (wanted.classes[:, None] == got.classes)
    for at in np.flatnonzero(is_matched & (wanted.scores >= detection.CONFIDENT)):
        for name in _EXTRA_FIGURES.keys() & expected.keys():
            figure, measure = _EXTRA_FIGURES[name]
            value = measure(expected[name][0, at], actual[name][0, likeness[at].argmax()])
            yield from [] if value is None else [(figure, value)]


def _degrees_apart(one: Array, other: Array) -> float:
    return float(abs((np.degrees(one - other) + 90) % 180 - 90))


_EXTRA_FIGURES: dict[str, tuple[str, Callable[[Array, Array], float | None]]] = {
    "masks": ("mask_iou", intersection_over_union),
    "keypoints": ("keypoint_error", lambda a, b: keypoint_error(a[:, :2], b[:, :2])),
    "angles": ("angle_error", _degrees_apart),
}


def _image_size(input: PreparedInput) -> tuple[int, int]:
    pixels = input.scene.pixels
    return input.scene.geometry.size if pixels is None else size_of(pixels)
