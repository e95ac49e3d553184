"""This module has the object that an application calls: a model that stays loaded."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np

from npucore.contracts.artifacts import Execution
from npucore.contracts.errors import InputError
from npucore.contracts.tensors import Array, Sample, TensorSpec
from npucore.data.conform import conform
from npucore.data.feed import Feed, PreparedInput
from npucore.data.source import Picture
from npucore.host.prefetch import prefetched
from npucore.runtime.streaming import results_of, stream
from npucore.vision.pipeline import Stopwatch

Frame: TypeAlias = str | PathLike[str] | Array | Mapping[str, object]
"""An image file, uint8 RGB [height, width, 3], a raw frame, or arrays by input name."""


class LoadedBundle:
    """A loaded bundle runs its model in this process until it is closed.

    Get one from `open_bundle`, and use it in a `with` block.
    """

    inputs: tuple[TensorSpec, ...]
    """The name, type and shape of each array that `run` takes."""
    outputs: tuple[TensorSpec, ...]
    """The name, type and shape of each array that `run` returns."""
    execution: Execution
    """What runs the model: a device, this host, a vendor's simulator or our emulator."""

    def __init__(
        self,
        title: str,
        infer: Callable[[Sample], Sample],
        execution: Execution,
        feed: Feed,
        outputs: tuple[TensorSpec, ...],
        close: Callable[[], None] = lambda: None,
        watch: Stopwatch | None = None,
    ) -> None:
        self.inputs = tuple(feed.inputs)
        self.outputs = outputs
        self.execution = execution
        self._title = title
        self._infer = infer
        self._feed = feed
        self._close = close
        self._watch = watch or Stopwatch()
        self._is_closed = False

    def run(self, inputs: Mapping[str, object]) -> Sample:
        """Return the model's outputs by name for one set of inputs, without any host steps."""
        return self._infer_if_open(conform(inputs, self.inputs, where=self._title, key=""))

    def process(self, frame: Frame) -> Sample:
        """Return the results of the whole pipeline for one frame."""
        return next(self._results(self._prepare(frame, "frame")))

    def stream(self, frames: Iterable[Frame], *, ahead: int = 2) -> Iterator[Sample]:
        """Yield what `process` gives for each frame, while a thread prepares the next ones.

        At most `ahead` inputs wait. A frame that fails raises when its turn comes.
        """
        if ahead < 1 or isinstance(frames, str | PathLike | Mapping):
            raise InputError("stream takes an iterable of frames, and `ahead` of 1 or more.")

        def prepared_frames() -> Iterator[PreparedInput]:
            for position, frame in enumerate(frames):
                # A camera refills its buffer for the next frame while this one still waits.
                yield from self._prepare(frame, f"frame {position}", as_array=np.array)

        def results() -> Iterator[Sample]:
            with closing(prefetched(prepared_frames(), ahead)) as prepared:
                yield from self._results(prepared)

        return results()

    def close(self) -> None:
        """Unload the model. Closing it again does nothing."""
        if not self._is_closed:
            self._is_closed = True
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _infer_if_open(self, sample: Sample) -> Sample:
        if self._is_closed:  # A vendor's library would crash on what it has freed.
            raise InputError(f"{self._title}: it is closed. Use it inside its `with` block.")
        return self._infer(sample)

    def _prepare(
        self, frame: Frame, where: str, as_array: Callable[[object], Array] = np.asarray
    ) -> Iterator[PreparedInput]:
        first_input = self.inputs[0].name
        sample: dict[str, Array | Picture]
        if isinstance(frame, Mapping):
            sample = {
                name: value if isinstance(value, Picture) else as_array(value)
                for name, value in frame.items()
            }
        elif isinstance(frame, np.ndarray):
            sample = {first_input: Picture(as_array(frame))}
        elif isinstance(frame, str | PathLike):
            sample = {first_input: Picture(Path(frame))}
            where = str(frame)
        else:
            raise InputError(f"{where}: is {type(frame).__name__}. Give a file, array or dict.")
        return self._feed.prepare(sample, where, "", "model", self._watch)

    def _results(self, prepared: Iterable[PreparedInput]) -> Iterator[Sample]:
        infer = partial(map, self._infer_if_open)
        return results_of(stream(prepared, infer, self._feed.pipeline, self._watch))
