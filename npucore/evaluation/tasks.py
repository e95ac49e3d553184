"""Scores results at the model's task, against the labels and against the reference's results."""

import heapq
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from npucore.contracts.errors import InputError
from npucore.contracts.results import Disagreement, Drop
from npucore.contracts.tensors import Array, Sample
from npucore.data.box_labels import read_mask
from npucore.data.feed import PreparedInput
from npucore.metrics import detection
from npucore.metrics.classification import TOP_K, paired_drop, percent, rank_of
from npucore.metrics.segmentation import Confusion
from npucore.vision.boxes import Detections, overlaps
from npucore.vision.thumbnail import thumbnail

_SAMPLES_SHOWN = 3


class Task(Protocol):
    def add(
        self, position: int, piece: PreparedInput, expected: Sample, actual: Sample
    ) -> None: ...

    def results(self) -> tuple[dict[str, float], dict[str, Drop]]:
        """The metrics, and the drop in each that has labels."""


class Classification:
    """Takes a vector of scores, or the `classes` of a fused top-k."""

    def __init__(self, output: str, labels: Sequence[int] | None) -> None:
        self._output = output
        self._labels = labels
        self._agreements: list[bool] = []
        self._ranks: list[tuple[int, int]] = []
        self._deepest = max(TOP_K.values())

    def add(self, position: int, piece: PreparedInput, expected: Sample, actual: Sample) -> None:
        best = int(expected[self._output].argmax())
        self._agreements.append(self._rank(best, actual) == 0)
        if self._labels is not None:
            label = self._labels[position]
            self._ranks.append((self._rank(label, expected), self._rank(label, actual)))

    def _rank(self, label: int, tensors: Sample) -> int:
        if "classes" in tensors and tensors["classes"].dtype.kind == "i":
            ranking = tensors["classes"].reshape(-1).tolist()
            self._deepest = len(ranking)
            return ranking.index(label) if label in ranking else len(ranking)
        return rank_of(label, tensors[self._output if self._output in tensors else "probabilities"])

    def results(self) -> tuple[dict[str, float], dict[str, Drop]]:
        metrics, drops = {"top1_agreement": percent(self._agreements)}, {}
        for name, k in TOP_K.items():
            if self._ranks and k <= self._deepest:
                reference, row = ([ranks[side] < k for ranks in self._ranks] for side in (0, 1))
                metrics[name], drops[name] = percent(row), paired_drop(reference, row)
        return metrics, drops


class Detection:
    def __init__(self, labels: Sequence[detection.BoxLabels] | None) -> None:
        self._labels = labels
        self._found: list[tuple[Array, Array, detection.BoxLabels]] = []
        self._lonely = self._confident = 0
        self._worst: list[tuple[int, int, Disagreement]] = []

    def add(self, position: int, piece: PreparedInput, expected: Sample, actual: Sample) -> None:
        wanted, got = Detections.unpack(expected), Detections.unpack(actual)
        ious = overlaps(wanted.boxes, got.boxes)
        masks = detection.unmatched(
            ious, (wanted.scores, wanted.classes), (got.scores, got.classes)
        )
        lonely = sum(int(mask.sum()) for mask in masks)
        self._lonely += lonely
        self._confident += sum(int((d.scores >= detection.CONFIDENT).sum()) for d in (wanted, got))
        rows = [np.column_stack([d.boxes, d.scores, d.classes]) for d in (wanted, got)]
        if self._labels is not None:
            self._found.append((rows[0], rows[1], self._labels[position]))
        is_among_worst = len(self._worst) < _SAMPLES_SHOWN or lonely > self._worst[0][0]
        if lonely and is_among_worst:
            pixels = piece.scene.pixels
            reference, row = (
                side[mask].round(2).tolist() for side, mask in zip(rows, masks, strict=True)
            )
            shown = Disagreement(
                sample=Path(piece.where).name,
                size=piece.scene.geometry.size if pixels is None else pixels.shape[:2],
                unmatched=lonely,
                reference=reference,
                row=row,
                picture="" if pixels is None else thumbnail(pixels),
            )
            self._worst = heapq.nlargest(
                _SAMPLES_SHOWN, [*self._worst, (lonely, -position, shown)]
            )[::-1]

    @property
    def disagreements(self) -> tuple[Disagreement, ...]:
        return tuple(shown for *_, shown in reversed(self._worst))

    def results(self) -> tuple[dict[str, float], dict[str, Drop]]:
        metrics = {}
        if self._confident:
            metrics["detection_agreement"] = 100 * (1 - self._lonely / self._confident)
        labels = [found[2] for found in self._found]
        reference = detection.coco_map([found[0] for found in self._found], labels)
        row = detection.coco_map([found[1] for found in self._found], labels)
        return metrics | row, {
            n: Drop(reference=reference[n], drop=reference[n] - row[n]) for n in row
        }


class Segmentation:
    """Takes scores as [1, classes, height, width]."""

    def __init__(self, masks: Sequence[Path], classes: int) -> None:
        self._masks = masks
        self._reference, self._row = Confusion(classes), Confusion(classes)

    def add(self, position: int, piece: PreparedInput, expected: Sample, actual: Sample) -> None:
        path, scene = self._masks[position], piece.scene
        mask = read_mask(path)
        size = scene.geometry.size if scene.pixels is None else scene.pixels.shape[:2]
        try:
            if mask.shape != size:
                raise ValueError(f"is {mask.shape}, but its image is {size}")
            for confusion, tensors in ((self._reference, expected), (self._row, actual)):
                confusion.add(next(iter(tensors.values()))[0].argmax(0), mask, scene.geometry)
        except ValueError as error:
            raise InputError(f"{path}: {error}. Check the masks.") from error

    def results(self) -> tuple[dict[str, float], dict[str, Drop]]:
        reference, row = self._reference.miou(), self._row.miou()
        return {"miou": row}, {"miou": Drop(reference=reference, drop=reference - row)}
