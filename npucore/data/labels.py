"""This module reads each sample's class from a table, sub-folders, a `.npy` file or COCO JSON."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from npucore.contracts.errors import InputError, listed
from npucore.data.coco import read_coco
from npucore.data.dataset import Dataset
from npucore.data.label_table import read_label_table
from npucore.data.stacked import reading_numpy


def has_class_folders(dataset: Dataset) -> bool:
    """Return True if every sample is in a sub-folder, which then names its class."""
    names = dataset.source.names
    return Path(dataset.title).is_dir() and all("/" in name for name in names)


def read_labels(dataset: Dataset, path: Path | None, classes: int) -> list[int]:
    """Return each sample's class index. Without a `path`, the sub-folders name the classes."""
    names = dataset.source.names
    if path is None or path.is_dir():
        folders = [name.partition("/")[0] for name in names]
        found = [(dataset.source.where(index), folders[index]) for index in dataset.indices]
        return _to_indices(found, folders, classes)
    if path.suffix.lower() == ".npy":
        texts = _read_array(path, len(names))
        found = [(f"{path}, entry {index}", texts[index]) for index in dataset.indices]
        return _to_indices(found, texts, classes)
    if path.suffix.lower() == ".json":
        images = read_coco(path)
        rows = [(str(path), file, str(a["category_id"])) for file, found in images for a in found]
    else:
        rows = [(f"{path}, line {n}", file, label) for n, file, label in read_label_table(path)]
    table = LabelsByFile(path, rows)
    found = [table.find(names[index]) for index in dataset.indices]
    return _to_indices(found, [label for _, _, label in rows], classes)


def read_texts(dataset: Dataset, path: Path) -> list[str]:
    """Return each sample's text, from a table or from a `.npy` file of strings."""
    names = dataset.source.names
    if path.suffix.lower() == ".npy":
        texts = _read_array(path, len(names))
        return [texts[index] for index in dataset.indices]
    rows = [(f"{path}, line {n}", file, text) for n, file, text in read_label_table(path)]
    table = LabelsByFile(path, rows)
    return [table.find(names[index])[1] for index in dataset.indices]


def _read_array(path: Path, count: int) -> list[str]:
    with reading_numpy(path), path.open("rb") as file:
        labels = np.lib.format.read_array(file, allow_pickle=False)
    if labels.size != count:
        raise InputError(
            f"{path}: shape {labels.shape}, but there are {count} samples. Save one label for each."
        )
    return [str(label) for label in labels.reshape(-1).tolist()]


def _tails(file: str) -> list[str]:
    """Return `a/b/c.jpg`, `b/c.jpg` and `c.jpg` for the first of them, in one spelling."""
    parts = unicodedata.normalize("NFC", file).replace("\\", "/").casefold().split("/")
    parts = [part for part in parts if part not in {"", "."}] or [""]
    return ["/".join(parts[start:]) for start in range(len(parts))]


class LabelsByFile:
    """LabelsByFile finds a sample's row. They match if one's path ends with the other's."""

    def __init__(self, path: Path, rows: Sequence[tuple[str, str, str]]) -> None:
        self._path = path
        self._by_spelling: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._by_whole: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._by_tail: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for where, file, label in rows:
            tails = _tails(file)
            self._by_spelling[file].append((where, label))
            self._by_whole[tails[0]].append((where, label))
            for tail in tails[1:]:
                self._by_tail[tail].append((where, label))

    def _candidates(self, name: str) -> Iterator[list[tuple[str, str]] | None]:
        yield self._by_spelling.get(name)
        for spelling in (name, re.sub(r"\.\w+$", "", name)):
            whole, *shorter = _tails(spelling)
            yield self._by_whole.get(whole)
            yield self._by_tail.get(whole)
            yield from map(self._by_whole.get, shorter)

    def find(self, name: str) -> tuple[str, str]:
        """Return where the sample's row is, and its label."""
        rows = next(filter(None, self._candidates(name)), None)
        if rows is None:
            raise InputError(f"{self._path}: has no label for {name}. Add one, or drop the sample.")
        labels = dict.fromkeys(label for _, label in rows)
        if len(labels) > 1:
            raise InputError(
                f"{rows[-1][0]}: {name} has several labels: {listed(labels)}. "
                "Keep one for each sample."
            )
        return rows[0]


def _whole_number(text: str) -> int | None:
    """Read 7, 7.0, 7,00 or 7e+00, but not 7.000, which is 7000 in much of the world."""
    match = re.fullmatch(r"'?([+-]?[0-9]+(?:[.,]0{1,2}|(?:[.,][0-9]+)?[eE][+-]?0?[0-9])?)", text)
    number = float(match[1].replace(",", ".")) if match else math.nan
    return int(number) if number.is_integer() else None


def _to_indices(found: Sequence[tuple[str, str]], known: Sequence[str], classes: int) -> list[int]:
    """Return class indices. Names count in sorted order, which is safe only if all occur."""
    names = sorted(set(known))
    are_names = all(_whole_number(label) is None for _, label in found) and len(names) == classes
    ranks = {name: rank for rank, name in enumerate(names)}
    indices = []
    for where, label in found:
        index = ranks[label] if are_names else _whole_number(label)
        if index is None:
            raise InputError(
                f'{where}: label "{label}" is not a class index. Use numbers from 0, or names '
                f"that cover all {classes} classes of the model (there are {len(names)})."
            )
        if not 0 <= index < classes:
            raise InputError(
                f"{where}: label {index}, but the model's classes run from 0 to {classes - 1}. "
                "Check that the labels count from 0."
            )
        indices.append(index)
    return indices
