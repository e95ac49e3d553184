"""A model that stays loaded, as an application calls it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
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
from npucore.runtime.streaming import stream, with_result_names
from npucore.runtime.workers.session_checks import checked_outputs
from npucore.vision.pipeline import Stopwatch

Frame: TypeAlias = str | PathLike[str] | Array | Mapping[str, object]
"""An image file, uint8 RGB [height, width, 3], a raw frame, or arrays by input name."""

AHEAD = 2


class LoadedBundle:
    def __init__(
        self,
        title: str,
        infer: Callable[[Sample], Sample],
        execution: Execution,
        feed: Feed,
        outputs: tuple[TensorSpec, ...],
        result_names: tuple[str, ...] = (),
        close: Callable[[], None] = lambda: None,
    ) -> None:
        self._infer, self._feed, self._close = infer, feed, close
        self._title, self._result_names = title, result_names
        self._is_closed = False
        self.inputs = tuple(feed.inputs)
        self.outputs = outputs
        self.execution = execution

    def run(self, inputs: Mapping[str, object]) -> Sample:
        """One inference: arrays by input name in, arrays by output name out."""
        return self._checked(conform(inputs, self.inputs, where=self._title, key=""))

    def process(self, frame: Frame) -> Sample:
        """The whole pipeline, on one frame."""
        return next(self._results(self._pieces(frame, "frame")))

    def stream(self, frames: Iterable[Frame], *, ahead: int = AHEAD) -> Iterator[Sample]:
        """What `process` gives for each frame, in order, while a thread prepares those to come.

        At most `ahead` inputs wait. A frame that fails raises when its turn comes.
        """
        if ahead < 1 or isinstance(frames, str | PathLike | Mapping):
            raise InputError("stream takes an iterable of frames, and `ahead` of 1 or more.")
        pieces = (
            piece
            for position, frame in enumerate(frames)
            for piece in self._pieces(_own_copy(frame), f"frame {position}")
        )

        def results() -> Iterator[Sample]:
            with closing(prefetched(pieces, ahead)) as prepared:
                yield from self._results(prepared)

        return results()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _checked(self, sample: Sample) -> Sample:
        if self._is_closed:  # A vendor's library would crash on what it has freed.
            raise InputError(f"{self._title}: it is closed. Use it inside its `with` block.")
        return checked_outputs(self._infer(sample), self.outputs)

    def _pieces(self, frame: Frame, where: str) -> Iterator[PreparedInput]:
        first = self.inputs[0].name
        sample: dict[str, Array | Picture]
        if isinstance(frame, Mapping):
            sample = {name: np.asarray(array) for name, array in frame.items()}
        elif isinstance(frame, np.ndarray):
            sample = {first: Picture(frame)}
        elif isinstance(frame, str | PathLike):
            sample, where = {first: Picture(Path(frame))}, str(frame)
        else:
            raise InputError(
                f"{where}: is {type(frame).__name__}. Give a file, an array, or arrays by name."
            )
        return self._feed.prepare(sample, where, "", "model", Stopwatch())

    def _results(self, pieces: Iterable[PreparedInput]) -> Iterator[Sample]:
        infer = with_result_names(lambda samples: map(self._checked, samples), self._result_names)
        done = stream(pieces, infer, self._feed.pipeline, Stopwatch())
        return (each.results for each in done if each.results is not None)


def _own_copy(frame: Frame) -> Frame:
    """A camera refills its buffer for the next frame, while this one still waits."""
    if isinstance(frame, Mapping):
        return {name: np.array(array) for name, array in frame.items()}
    return frame.copy() if isinstance(frame, np.ndarray) else frame
