"""Define the object that an application calls: a model that stays loaded."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np

from npucore.contracts.artifacts import Execution
from npucore.contracts.errors import InputError, listed, unknown_name
from npucore.contracts.tensors import Array, Sample, TensorSpec
from npucore.data.closed_loop import ClosedLoop
from npucore.data.inputs import PreparedInput
from npucore.data.sequences import conform_named
from npucore.data.source import Entry, Media
from npucore.domains.preparer import InputPreparer
from npucore.host.prefetch import prefetched
from npucore.host.stopwatch import Stopwatch
from npucore.runtime.streaming import results_of, stream

Frame: TypeAlias = str | PathLike[str] | Array | Mapping[str, object]
"""An image or sound file, uint8 RGB [height, width, 3], a raw frame, or arrays by input name.

With state, it may also be a folder of frames, or uint8 RGB [steps, height, width, 3].
"""


class LoadedBundle:
    """Runs its model in this process until it is closed.

    Get one from `open_bundle`, and use it in a `with` block.
    """

    inputs: tuple[TensorSpec, ...]
    """The name, type and shape of each array that `run` takes."""
    outputs: tuple[TensorSpec, ...]
    """The name, type and shape of each array that `run` returns."""
    state: dict[str, str]
    """The output that feeds each state input on the next `step`, by the input's name."""
    variants: dict[str, tuple[TensorSpec, ...]]
    """The inputs of each variant, the smallest first. `inputs` and `outputs` are the largest's."""
    execution: Execution
    """What runs the model: a device, this host, a vendor's simulator or our emulator."""

    def __init__(
        self,
        title: str,
        infer: Callable[[Sample], Sample],
        execution: Execution,
        feed: InputPreparer,
        outputs: tuple[TensorSpec, ...],
        close: Callable[[], None] = lambda: None,
        watch: Stopwatch | None = None,
        loop: ClosedLoop | None = None,
    ) -> None:
        self.inputs = tuple(feed.inputs)
        self.outputs = outputs
        self.state = dict(feed.state)
        self.variants = {name: tuple(specs) for name, specs in feed.variants.inputs.items()}
        self.execution = execution
        self._loop = loop or ClosedLoop(infer, feed.steps)
        self._title = title
        self._infer = infer
        self._preparer = feed
        self._close = close
        self._watch = watch or Stopwatch()
        self._is_closed = False

    def run(self, inputs: Mapping[str, object]) -> Sample:
        """Return the model's outputs by name for one set of inputs, without any host steps.

        Of a model with state, this takes and gives the state too, and leaves `step`'s alone.
        With variants, the smallest that fits takes the inputs, and the outputs have its shapes.
        """
        arrays = self._arrays(inputs, "run", self.inputs)
        if self.state.keys() - arrays.keys():
            raise InputError(
                f"{self._title}: the model has state. Call step, which keeps it between calls, "
                f"or give run {listed(self.state)} too."
            )
        return self._infer_if_open(
            self._preparer.conform_inference(arrays, self._title, with_state=True)
        )

    def step(self, inputs: Frame, *, new_rows: int | None = None) -> Sample:
        """Return the outputs of the next step. The state stays inside, and is in neither dict.

        The inputs' shapes pick the variant. If the caller has padded them, only the first
        `new_rows` of the rows that the step makes enter a cache. An image in place of the inputs
        goes through the whole pipeline.
        """
        if self._preparer.pipeline.preprocess and self.state and not isinstance(inputs, Mapping):
            return self._step_on_image(inputs)
        if new_rows is not None and not (self.state and isinstance(new_rows, int | np.integer)):
            raise InputError(f"{self._title}: new_rows is a whole number, for a model with state.")
        data_inputs = self._preparer.steps.data_inputs
        arrays = self._arrays(inputs, "step", data_inputs)
        if self.state.keys() & arrays.keys():
            raise InputError(f"{self._title}: step keeps the state itself. To set it, call reset.")
        self._require_open()
        sample = self._preparer.conform_inference(arrays, self._title, with_state=False)
        return self._loop.step(sample, new_rows)

    def _step_on_image(self, frame: Frame) -> Sample:
        self._require_open()
        (prepared,) = self._prepare(frame, "frame")
        inputs, *others = self._preparer.steps.steps(prepared.inputs)
        if others:
            raise InputError(f"{self._title}: step takes one frame. Give a sequence to process.")
        single = replace(prepared, inputs=inputs, step_scenes=())
        infer = partial(map, self._loop.step)
        return next(results_of(stream([single], infer, self._preparer.pipeline, self._watch)))

    def reset(self, state: Mapping[str, object] | None = None) -> None:
        """Start a new sequence for `step`: from zeros, or from the arrays in `state`."""
        state_inputs = self._preparer.steps.state_inputs
        arrays = self._arrays({} if state is None else state, "reset", state_inputs)
        for name in arrays.keys() - self.state.keys():
            raise InputError(f"{self._title}: {unknown_name('state input', name, self.state)}")
        given = [spec for spec in state_inputs if spec.name in arrays]
        self._loop.reset(conform_named(arrays, given, self._title, ""))

    def process(self, frame: Frame) -> Sample:
        """Return the results of the whole pipeline for one frame, or for a whole sequence."""
        return next(self._results(self._prepare(frame, "frame")))

    def stream(self, frames: Iterable[Frame], *, ahead: int = 2) -> Iterator[Sample]:
        """Yield what `process` gives for each frame, while a thread prepares the next ones.

        At most `ahead` inputs wait. A frame that fails raises when its turn comes.
        """
        is_one_frame = isinstance(frames, str | PathLike | Mapping)
        is_iterable = hasattr(frames, "__iter__") or hasattr(frames, "__getitem__")
        if is_one_frame or not is_iterable or not isinstance(ahead, int | np.integer) or ahead < 1:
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

    def _arrays(self, given: object, method: str, wanted: Sequence[TensorSpec]) -> dict[str, Array]:
        if not isinstance(given, Mapping):
            example = ", ".join(f'"{spec.name}": array' for spec in wanted)
            advice = ", or give an image to process" if method == "run" else ""
            raise InputError(
                f"{self._title}: {method} takes arrays by input name, not {type(given).__name__}. "
                f"Call {method}({{{example}}}){advice}."
            )
        return {name: _as_array(name, value, np.asarray) for name, value in given.items()}

    def _require_open(self) -> None:
        if self._is_closed:  # A vendor's library would crash on what it has freed.
            raise InputError(f"{self._title}: it is closed. Use it inside its `with` block.")

    def _infer_if_open(self, sample: Sample) -> Sample:
        self._require_open()
        steps = self._preparer.steps
        if steps.is_sequence(sample) and steps.length(sample) == 1:
            raise InputError(
                f"{self._title}: process and stream take whole sequences, each from a fresh "
                "state, and this one has a single step. For one frame after another, call step."
            )
        return self._infer(sample)

    def _prepare(
        self, frame: Frame, where: str, as_array: Callable[[object], Array] = np.asarray
    ) -> Iterator[PreparedInput]:
        first_input = self._preparer.steps.data_inputs[0].name
        sample: dict[str, Entry]
        if isinstance(frame, Mapping):
            sample = {
                name: value if isinstance(value, Media) else _as_array(name, value, as_array)
                for name, value in frame.items()
            }
        elif isinstance(frame, np.ndarray):
            sample = {first_input: Media(as_array(frame))}
        elif isinstance(frame, str | PathLike):
            is_sequence = self.state and Path(frame).is_dir()
            sample = {first_input: Media(Path(frame) if is_sequence else _readable(Path(frame)))}
            where = str(frame)
        else:
            raise InputError(f"{where}: is {type(frame).__name__}. Give a file, array or dict.")
        return self._preparer.prepare(sample, where, "", "model", self._watch)

    def _results(self, prepared: Iterable[PreparedInput]) -> Iterator[Sample]:
        infer = partial(map, self._infer_if_open)
        return results_of(stream(prepared, infer, self._preparer.pipeline, self._watch))


def _as_array(name: str, value: object, convert: Callable[[object], Array]) -> Array:
    try:
        return convert(value)
    except (ValueError, TypeError, RuntimeError) as error:  # A tensor on a GPU raises these too.
        raise InputError(f'"{name}" is no array: {error} Give a NumPy array.') from error


def _readable(file: Path) -> Path:
    if file.is_dir():
        raise InputError(f"{file}: is a folder. Give one file, or a list of them to `stream`.")
    try:
        file.open("rb").close()
    except (OSError, ValueError) as error:
        raise InputError(f"{file}: {getattr(error, 'strerror', error)}. Check the path.") from error
    return file
