"""Read a `.npy` or `.npz` file that has the samples on its first axis."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from npucore.contracts.errors import InputError, listed
from npucore.contracts.tensors import Array
from npucore.data.conform import is_one_sample, match_names
from npucore.data.inputs import ModelInputs
from npucore.host.digests import digest
from npucore.host.known_digests import known_digest
from npucore.host.tensor_files import NUMPY_HEADER_LOCK


@contextmanager
def reading_numpy(path: Path) -> Iterator[None]:
    """Turn the many ways in which a NumPy file can be bad into one message."""
    try:
        yield
    except (OSError, ValueError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: not a NumPy file of numbers, or damaged ({error}). Save it again."
        ) from error


class _ArrayStream:
    """Reads the rows of one array from an open `.npy` stream."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        formats = np.lib.format
        is_first_version = formats.read_magic(stream) == (1, 0)
        read = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
        with NUMPY_HEADER_LOCK:
            shape, is_fortran, self._dtype = read(stream)
        self.shape: tuple[int, ...] = shape
        if self._dtype.hasobject:
            raise ValueError("it holds Python objects")
        self._start = stream.tell()
        # Samples of a column-major array are not contiguous, so that one is read whole.
        self._whole = self._take(shape[::-1]).T if is_fortran else None

    def divide(self, *, is_single: bool) -> None:
        """Say whether the array is one sample, or has a sample in each row."""
        is_single = is_single or not self.shape
        self.count, *self._row_shape = (1, *self.shape) if is_single else self.shape

    def row(self, index: int) -> Array:
        if self._whole is not None:
            return np.asarray(self._whole.reshape(self.count, *self._row_shape)[index])
        self._stream.seek(self._start + index * math.prod(self._row_shape) * self._dtype.itemsize)
        return self._take(self._row_shape)

    def _take(self, shape: Sequence[int]) -> Array:
        size = math.prod(shape) * self._dtype.itemsize
        content = self._stream.read(size)
        if len(content) < size:
            raise EOFError("it is cut short")
        return np.frombuffer(content, self._dtype).reshape(shape)


class StackedFile:
    """The Source that reads one sample at a time from a single file."""

    def __init__(self, path: Path, model: ModelInputs, layout: str) -> None:
        self._path = path
        self._steps = model.steps
        self._variants = model.variants
        self._layout = layout
        with self._open() as streams:
            counts = {name: stream.count for name, stream in streams.items()}
        if len(set(counts.values())) > 1:
            found = listed(f'{count} for "{name}"' for name, count in counts.items())
            raise InputError(f"{path}: unequal numbers of samples: {found}. Save as many of each.")
        self.names = [str(index) for index in range(max(counts.values()))]

    @contextmanager
    def _open(self) -> Iterator[dict[str, _ArrayStream]]:
        with reading_numpy(self._path), ExitStack() as stack:
            members: dict[str, IO[bytes]]
            if self._path.suffix.lower() == ".npz":
                archive = stack.enter_context(zipfile.ZipFile(self._path))
                members = {
                    name.removesuffix(".npy"): stack.enter_context(archive.open(name))
                    for name in archive.namelist()
                }
            else:
                members = {self._path.stem: stack.enter_context(self._path.open("rb"))}
            state = [name for name in members if name in self._steps.state]
            others = [name for name in members if name not in state]
            names = match_names(others, self._steps.data_inputs, str(self._path))
            names |= {name: name for name in state}
            streams = {name: _ArrayStream(members[member]) for name, member in names.items()}
            self._divide(streams)
            yield streams

    def _divide(self, streams: Mapping[str, _ArrayStream]) -> None:
        """Set each array's samples. A sequence has an axis of steps behind that of the samples."""
        specs = {spec.name: spec for spec in self._steps.inputs}

        def fits(name: str, axes: int) -> bool:
            shape, forms = streams[name].shape[axes:], self._variants.forms_of(specs[name])
            return any(is_one_sample(shape, form, self._layout) for form in forms)

        def is_single(name: str) -> bool:
            shape, forms = streams[name].shape, self._variants.forms_of(specs[name])
            fits_padded = any(self._variants.holds(form, shape, self._layout) for form in forms)
            return fits(name, 0) or (bool(self._variants) and fits_padded and not fits(name, 1))

        is_one_sequence = all(
            fits(name, 0) or (fits(name, 1) and name not in self._steps.state) for name in streams
        )
        for name, stream in streams.items():
            stream.divide(is_single=is_one_sequence if self._steps.state else is_single(name))

    def where(self, index: int) -> str:
        return f"{self._path}, sample {index}"

    def read(self, indices: Sequence[int]) -> Iterator[Mapping[str, Array]]:
        with self._open() as streams:
            for index in indices:
                yield {name: stream.row(index) for name, stream in streams.items()}

    def content_digest(self, indices: Sequence[int]) -> str:
        return digest(known_digest(self._path), list(indices))
