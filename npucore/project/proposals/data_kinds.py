"""Tell what kind of samples a file or a folder holds, and which shapes arrays have."""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from npucore.data.stacked import reading_numpy
from npucore.domains.audio.domain import Sound
from npucore.domains.domain import Domain
from npucore.domains.folders import list_folder
from npucore.domains.vision.domain import Images


@dataclass(frozen=True)
class DataKind:
    """What the first sample looks like."""

    kind: Literal["images", "sounds", "arrays"]
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The shape of each array in its file, which may have a first axis of samples."""


def kind_of_data(path: Path) -> DataKind:
    """Return the kind of the samples at `path`. Raise InputError if there are none."""
    file = path / list_folder(path, None, Domain(), False)[0][0] if path.is_dir() else path
    suffix = file.suffix.lower()
    if suffix in Images.suffixes | Sound.suffixes:
        return DataKind("images" if suffix in Images.suffixes else "sounds")
    with reading_numpy(file):
        if suffix == ".npy":
            return DataKind("arrays", {"": np.load(file, mmap_mode="r").shape})
        return DataKind("arrays", _shapes_in(file) if suffix == ".npz" else {})


def _shapes_in(archive: Path) -> dict[str, tuple[int, ...]]:
    shapes = {}
    with zipfile.ZipFile(archive) as opened:
        for name in opened.namelist():
            with opened.open(name) as member:
                is_old = np.lib.format.read_magic(member) == (1, 0)
                formats = np.lib.format
                read = formats.read_array_header_1_0 if is_old else formats.read_array_header_2_0
                shapes[name.removesuffix(".npy")] = read(member)[0]
    return shapes
