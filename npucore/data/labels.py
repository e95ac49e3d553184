"""Read each sample's class from a table, sub-folders, a `.npy` file or COCO JSON."""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from npucore.contracts.errors import InputError, listed
from npucore.data.coco import read_coco
from npucore.data.label_rows import LabelRow, LabelsByFile, sample_matcher
from npucore.data.label_table import read_label_table
from npucore.data.source import Samples
from npucore.data.stacked import reading_numpy


def has_class_folders(dataset: Samples) -> bool:
    """Return True if every sample is in a sub-folder, which then names its class."""
    names = dataset.source.names
    return Path(dataset.title).is_dir() and all("/" in name for name in names)


def read_labels(dataset: Samples, path: Path | None, classes: int) -> list[int]:
    """Return each sample's class index. Without a `path`, the sub-folders name the classes."""
    names = dataset.source.names
    if path is None or path.is_dir():
        _require_class_folders(dataset, path)
        folders = [name.partition("/")[0] for name in names]
        found = [(dataset.source.where(index), folders[index]) for index in dataset.indices]
        return _to_indices(found, folders, classes)
    if path.suffix.lower() == ".npy":
        texts = _read_array(path, len(names))
        found = [(f"{path}, entry {index}", texts[index]) for index in dataset.indices]
        return _to_indices(found, texts, classes)
    if path.suffix.lower() == ".json":
        rows = [
            LabelRow(str(path), file, str(annotation["category_id"]))
            for file, annotations in read_coco(path)
            for annotation in annotations
        ]
    else:
        rows = read_label_table(path, sample_matcher(dataset))
    table = LabelsByFile(path, rows, dataset)
    own_rows = [table.find(name) for name in dataset.names]
    found = [(row.where, row.label) for row in own_rows]
    return _to_indices(found, [row.label for row in rows if row.label], classes)


def _require_class_folders(dataset: Samples, labels: Path | None) -> None:
    """Refuse a folder as labels, unless it is the samples' own and has one for each class."""
    if labels is not None and not (has_class_folders(dataset) and labels.samefile(dataset.title)):
        raise InputError(
            f"{dataset.key}labels: {labels} is a folder, which can only hold the masks for miou. "
            "Give a table or a .npy file. If sub-folders name the classes, leave labels out and "
            "set metrics: top1."
        )


def read_texts(dataset: Samples, path: Path) -> list[str]:
    """Return each sample's text, from a table or from a `.npy` file of strings."""
    names = dataset.source.names
    if path.suffix.lower() == ".npy":
        texts = _read_array(path, len(names))
        return [texts[index] for index in dataset.indices]
    table = LabelsByFile(path, read_label_table(path, sample_matcher(dataset)), dataset)
    texts = [table.find(name).label.replace("\N{NO-BREAK SPACE}", " ") for name in dataset.names]
    if not any(texts):
        raise InputError(f"{path}: its column of texts is empty. Fill it in.")
    return texts


def _read_array(path: Path, count: int) -> list[str]:
    with reading_numpy(path), path.open("rb") as file:
        labels = np.lib.format.read_array(file, allow_pickle=False)
    if labels.size != count:
        raise InputError(
            f"{path}: shape {labels.shape}, but there are {count} samples. Save one label for each."
        )
    return [str(label) for label in labels.reshape(-1).tolist()]


def _whole_number(text: str) -> int | None:
    """Read 7, 7.0, 7,00 or 7e+00, but not 7.000, which is 7000 in much of the world."""
    text = unicodedata.normalize("NFKC", text)  # An East Asian keyboard types wide digits.
    match = re.fullmatch(r"'?([+-]?[0-9]+(?:[.,]0{1,2}|(?:[.,][0-9]+)?[eE][+-]?0?[0-9])?)", text)
    number = float(match[1].replace(",", ".")) if match else math.nan
    return int(number) if number.is_integer() else None


def _to_indices(found: Sequence[tuple[str, str]], known: Sequence[str], classes: int) -> list[int]:
    """Return class indices. Names count in sorted order, which is safe only if all occur."""
    names = sorted(set(known))
    are_names = len(names) == classes and all(
        label and _whole_number(label) is None for _, label in found
    )
    ranks = {name: rank for rank, name in enumerate(names)}
    indices = []
    for where, label in found:
        index = ranks[label] if are_names else _whole_number(label)
        if index is None:
            raise InputError(
                f'{where}: label "{label}" is not a class index. Use numbers from 0, or names '
                f"that cover all {classes} classes of the model (there are {len(names)}: "
                f"{listed(names, 6)})."
            )
        if not 0 <= index < classes:
            raise InputError(
                f"{where}: label {index}, but the model's classes run from 0 to {classes - 1}. "
                "Check that the labels count from 0."
            )
        indices.append(index)
    return indices
