"""This module reads data that has a file for each sample: images, `.npy`, `.npz` or `.raw`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npucore.contracts.errors import InputError, listed
from npucore.contracts.tensors import Array, TensorSpec
from npucore.data.conform import stored_shape
from npucore.data.source import Picture
from npucore.data.spec import DataSpec
from npucore.data.stacked import reading_numpy
from npucore.host.digests import digest, file_digest
from npucore.host.tensor_files import read_arrays
from npucore.vision.images import FRAME_SUFFIXES, IMAGE_SUFFIXES

SAMPLE_SUFFIXES = IMAGE_SUFFIXES | FRAME_SUFFIXES | {".npy", ".npz", ".raw"}


def is_image(path: Path) -> bool:
    """Return True if the file's suffix is that of an image or a raw camera frame."""
    return path.suffix.lower() in IMAGE_SUFFIXES | FRAME_SUFFIXES


@dataclass(frozen=True)
class SampleFiles:
    """SampleFiles is the Source whose samples are each in files of their own."""

    names: Sequence[str]
    files: Sequence[Mapping[str | None, Path]]
    """For each sample, a file by input name, or under None one file for all inputs."""
    inputs: Sequence[TensorSpec]
    spec: DataSpec

    def where(self, index: int) -> str:
        return listed(self.files[index].values())

    def read(self, indices: Sequence[int]) -> Iterator[Mapping[str, Array | Picture]]:
        for index in indices:
            arrays: dict[str, Array | Picture] = {}
            for name, path in self.files[index].items():
                if name is None and path.suffix.lower() == ".npz":
                    with reading_numpy(path):
                        arrays |= read_arrays(path)
                else:
                    spec = self._input(name, path)
                    arrays[spec.name] = self._read_one(path, spec)
            yield arrays

    def content_digest(self, indices: Sequence[int]) -> str:
        samples = [self.files[index].items() for index in indices]
        return digest([[(n, p.suffix.lower(), file_digest(p)) for n, p in s] for s in samples])

    def _input(self, name: str | None, path: Path) -> TensorSpec:
        if name is None and len(self.inputs) > 1:
            raise InputError(
                f"{path}: holds one array, but the model has {len(self.inputs)} inputs. "
                "Use .npz files, or an input_list.txt."
            )
        return next(spec for spec in self.inputs if name in {None, spec.name})

    def _read_one(self, path: Path, spec: TensorSpec) -> Array | Picture:
        if is_image(path):
            return Picture(path)
        if path.suffix.lower() == ".npy":
            with reading_numpy(path), path.open("rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        return self._read_raw(path, spec)

    def _read_raw(self, path: Path, spec: TensorSpec) -> Array:
        shape = stored_shape(spec, self.spec.layout)
        size, count = path.stat().st_size, math.prod(shape)
        # Vendor tools write float32 for every input. Another size can only be the input's own type.
        dtypes = [spec.dtype] if self.spec.raw_dtype == "native" else ["float32", spec.dtype]
        for dtype in map(np.dtype, dtypes):
            if size == count * dtype.itemsize:
                return np.fromfile(path, dtype.newbyteorder("<")).reshape(shape)
        raise InputError(
            f'{path}: {size:,} bytes, but input "{spec.name}" {spec.shape} needs '
            f"{count * np.dtype(dtypes[0]).itemsize:,} as {dtypes[0]}. Write the file again."
        )
