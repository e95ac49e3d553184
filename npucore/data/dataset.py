"""This module opens a set of samples for a model, in whichever form the user has them."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from npucore.contracts.errors import InputError, counted
from npucore.contracts.tensors import Sample, TensorSpec
from npucore.data.conform import conform
from npucore.data.feed import Feed, PreparedInput
from npucore.data.listing import list_folder, read_input_list
from npucore.data.sample_files import SampleFiles, is_image
from npucore.data.source import Picture, Source
from npucore.data.spec import DataSpec
from npucore.data.stacked import StackedFile
from npucore.host.digests import digest
from npucore.host.tensor_files import write_arrays
from npucore.vision.pipeline import Pipeline, Stopwatch

Tracker = Callable[[Iterable[Any], int], Iterable[Any]]


def spread(count: int, wanted: int) -> list[int]:
    """Return `wanted` of `count` positions, evenly spaced, as data is often sorted by class."""
    wanted = min(wanted, count)
    return [position * count // wanted for position in range(wanted)]


@dataclass(frozen=True)
class Dataset:
    """A Dataset yields the model's inputs for the samples of `source` at `indices`."""

    title: str
    source: Source
    indices: Sequence[int]
    feed: Feed
    key: str
    layout: str
    settings_digest: str
    """A digest of all that decides what the network gets, other than the files."""

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Sample]:
        return (prepared.inputs for prepared in self.prepare())

    def prepare(
        self, watch: Stopwatch | None = None, track: Tracker | None = None
    ) -> Iterator[PreparedInput]:
        """Yield the input of every inference. `track` wraps the samples, to show progress."""
        samples = self.source.read(self.indices)
        tracked = track(samples, len(self)) if track else samples
        for index, sample in zip(self.indices, tracked, strict=True):
            where = self.source.where(index)
            yield from self.feed.prepare(sample, where, self.key, self.layout, watch or Stopwatch())

    def feeding(self, pipeline: Pipeline, inputs: Sequence[TensorSpec]) -> Self:
        """Return the same samples for a model that does some of the pipeline itself."""
        if inputs != self.feed.inputs:
            first, *_ = next(self.source.read(self.indices)).values()
            if not isinstance(first, Picture):
                raise InputError(f"{self.title}: fused preprocess steps need images, not arrays.")
        return replace(self, feed=replace(self.feed, pipeline=pipeline, inputs=inputs))

    @cached_property
    def digest(self) -> str:
        """Return a digest that changes whenever what the network gets does."""
        return digest(self.settings_digest, self.source.content_digest(self.indices))

    def pick(self, positions: Iterable[int]) -> Self:
        """Return the samples at these positions."""
        return replace(self, indices=[self.indices[position] for position in positions])

    def hold_out(self) -> tuple[Self, Self]:
        """Split off a fifth for evaluation. Returns the rest, and that fifth."""
        if len(self) < 3:
            raise InputError(
                f"{self.title}: {counted(len(self), 'sample')} cannot serve both calibration and "
                "evaluation. Add more, or set evaluation in the config."
            )
        held = spread(len(self), max(1, len(self) // 5))
        return self.pick(sorted(set(range(len(self))) - set(held))), self.pick(held)


def open_dataset(spec: DataSpec, feed: Feed, *, key: str, scratch: Path) -> Dataset:
    """Return the dataset that `spec` describes. An iterable is written out under `scratch`.

    `key` is the prefix of the config keys that messages name.
    """
    inputs = feed.inputs
    title = str(spec.path or key.rstrip(".") or "input")
    if spec.path is None:
        source: Source = _spool(spec, inputs, key, title, scratch)
    else:
        source = _open_path(spec.path, spec, inputs)
    if not source.names:
        raise InputError(f"{title}: holds no samples. Add some.")
    count = len(source.names)
    steps = feed.pipeline.dump()
    settings = [[item.model_dump() for item in inputs], steps["preprocess"], steps["tiling"]]
    return Dataset(
        title=title,
        source=source,
        indices=spread(count, spec.limit or count),
        feed=feed,
        key=key,
        layout=spec.layout if spec.path else "model",
        settings_digest=digest(settings, spec.layout, spec.raw_dtype),
    )


def _open_path(path: Path, spec: DataSpec, inputs: Sequence[TensorSpec]) -> Source:
    suffix = path.suffix.lower()
    if path.is_dir():
        names = list_folder(path, ignored=spec.labels)
        return SampleFiles(names, [{None: path / name} for name in names], inputs, spec)
    if not path.is_file():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    if suffix in {".npy", ".npz"}:
        return StackedFile(path, inputs, spec.layout)
    if suffix == ".txt":
        files = read_input_list(path, [tensor.name for tensor in inputs])
        names = [next(iter(sample.values())).as_posix() for sample in files]
        return SampleFiles(names, files, inputs, spec)
    if suffix == ".raw" or is_image(path):
        return SampleFiles([path.name], [{None: path}], inputs, spec)
    raise InputError(
        f"{path}: not a form of data that npucore reads. Give a folder, an image, "
        "a .npy, .npz or .raw file, or an input_list.txt."
    )


def _spool(
    spec: DataSpec, inputs: Sequence[TensorSpec], key: str, title: str, scratch: Path
) -> Source:
    """Write an iterable out. It may pass only once, and the cache needs its content first."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    files: list[dict[str | None, Path]] = []
    for index, arrays in enumerate(spec.samples):
        where = f"{title}, sample {index}"
        if not isinstance(arrays, Mapping):
            raise InputError(
                f"{where}: is {type(arrays).__name__}, not a dict of arrays by input name. "
                "In a config file, give one path."
            )
        files.append({None: folder / f"{index}.npz"})
        sample = conform(arrays, inputs, where=where, key=key, layout=spec.layout)
        write_arrays(files[-1][None], sample)
        if len(files) == spec.limit:  # The iterable may never end.
            break
    return SampleFiles([str(index) for index in range(len(files))], files, inputs, spec)
