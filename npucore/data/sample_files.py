"""Read data that has a file for each sample: `.npy`, `.npz`, `.raw`, or a domain's own."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npucore.contracts.errors import InputError, listed
from npucore.contracts.tensors import Array, TensorSpec
from npucore.data.conform import stored_shape
from npucore.data.inputs import ModelInputs
from npucore.data.source import Entry, Media
from npucore.data.spec import DataSpec
from npucore.data.stacked import reading_numpy
from npucore.host.digests import digest
from npucore.host.keys import key_of
from npucore.host.tensor_files import read_arrays

ARRAY_SUFFIXES = frozenset({".npy", ".npz", ".raw"})


@dataclass(frozen=True)
class SampleFiles:
    """The source whose samples are each in files of their own."""

    names: Sequence[str]
    files: Sequence[Mapping[str | None, Path]]
    """For each sample, a file by input name, or under None one file for all inputs."""
    model: ModelInputs
    spec: DataSpec
    media_suffixes: Collection[str]
    """Those of the files that a domain decodes. A folder is such a sample too."""

    def where(self, index: int) -> str:
        return listed(self.files[index].values())

    def read(self, indices: Sequence[int]) -> Iterator[Mapping[str, Entry]]:
        for index in indices:
            arrays: dict[str, Entry] = {}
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
        return digest([[(n, p.suffix.lower(), key_of(p)) for n, p in s] for s in samples])

    def _input(self, name: str | None, path: Path) -> TensorSpec:
        inputs = self.model.steps.data_inputs
        if name is None and len(inputs) > 1:
            advice = "Use .npz files, or an input_list.txt."
            if path.suffix.lower() in self.media_suffixes:
                advice += (
                    " Or tie the others to outputs under state, or fix them under constants. "
                    "`npucore init` proposes both."
                )
            raise InputError(
                f"{path}: holds one array, but the model has {len(inputs)} inputs. {advice}"
            )
        return next(spec for spec in inputs if name in {None, spec.name})

    def _read_one(self, path: Path, spec: TensorSpec) -> Entry:
        if path.suffix.lower() in self.media_suffixes or path.is_dir():
            return Media(path)
        if path.suffix.lower() == ".npy":
            with reading_numpy(path), path.open("rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        return self._read_raw(path, self._form_of_raw(path, spec))

    def _form_of_raw(self, path: Path, spec: TensorSpec) -> TensorSpec:
        """Return the input as the variant has it whose size the file has."""
        forms, size = self.model.variants.forms_of(spec), path.stat().st_size
        if len(forms) == 1:
            return spec
        dtypes = [spec.dtype] if self.spec.raw_dtype == "native" else ["float32", spec.dtype]
        sizes = {size / np.dtype(dtype).itemsize for dtype in dtypes}
        found = [form for form in forms if math.prod(form.static_shape) in sizes]
        if len(found) != 1 or self.model.state:
            raise InputError(
                f'{path}: {size:,} bytes do not tell the shape of input "{spec.name}", which may '
                f"be {listed(list(form.shape) for form in forms)}. Save the samples as .npy files."
            )
        return found[0]

    def _read_raw(self, path: Path, spec: TensorSpec) -> Array:
        shape = stored_shape(spec, self.spec.layout)
        size, count = path.stat().st_size, math.prod(shape)
        # Vendor tools write float32 for every input. Another size can only be the input's own type.
        dtypes = [spec.dtype] if self.spec.raw_dtype == "native" else ["float32", spec.dtype]
        for dtype in map(np.dtype, dtypes):
            if size == count * dtype.itemsize:
                return np.fromfile(path, dtype.newbyteorder("<")).reshape(shape)
            if self.model.state and size % (count * dtype.itemsize) == 0:
                return np.fromfile(path, dtype.newbyteorder("<")).reshape(-1, *shape)
        raise InputError(
            f'{path}: {size:,} bytes, but input "{spec.name}" {spec.shape} needs '
            f"{count * np.dtype(dtypes[0]).itemsize:,} as {dtypes[0]}. Write the file again."
        )
