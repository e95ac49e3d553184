"""Read the labels of detectors and segmenters: COCO boxes, and masks."""

from pathlib import Path

import numpy as np
from PIL import Image

from npucore.contracts.errors import InputError
from npucore.contracts.tensors import Array
from npucore.data.coco import read_coco
from npucore.data.label_rows import LabelRow, LabelsByFile
from npucore.data.source import Samples
from npucore.metrics.detection import BoxLabels


def read_box_labels(dataset: Samples, path: Path) -> list[BoxLabels]:
    """Return each sample's annotations from a COCO JSON file."""
    if path.is_dir():
        raise InputError(f"{dataset.key}labels: {path} is a folder. Give the boxes as COCO JSON.")
    images = read_coco(path)
    rows = [LabelRow(str(path), file, str(position)) for position, (file, _) in enumerate(images)]
    by_file = LabelsByFile(path, rows, dataset)
    labels = [BoxLabels(images[int(by_file.find(name).label)][1]) for name in dataset.names]
    for annotation in (a for boxes in labels for a in boxes.annotations):
        box = annotation.get("bbox")
        if not isinstance(box, list) or [isinstance(n, int | float) for n in box] != [True] * 4:
            raise InputError(f"{path}: annotation {annotation.get('id')} has no bbox of 4 numbers.")
        annotation.setdefault("area", box[2] * box[3])
    return labels


def find_masks(dataset: Samples, folder: Path) -> list[Path]:
    """Return for each sample the PNG file of the same name in `folder`."""
    masks = [(folder / name).with_suffix(".png") for name in dataset.names]
    for mask in masks:
        if not mask.is_file():
            raise InputError(f"{mask}: no such mask. Give a folder with a PNG for each sample.")
    return masks


def read_mask(path: Path) -> Array:
    """Return a mask's class indices, which are its grey values or its palette indices."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            mask = np.asarray(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a PNG, or damaged ({error}). Replace it.") from error
    if mask.ndim != 2:
        raise InputError(f"{path}: holds colours. Save class indices, in grey or with a palette.")
    return mask
