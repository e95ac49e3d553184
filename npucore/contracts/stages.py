"""The four stages. No stage changes its input, and each writes only into the folder it is given.

Converters, compilers and runtimes are called in a worker process whose working folder is
scratch space, so they may print, crash or hang without harming the run. They report what they
can foresee by raising `BackendError` or `UnavailableError`.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from npucore.contracts.artifacts import (
    Compiled,
    Execution,
    Latency,
    Model,
    Profile,
    Quantized,
    Review,
)
from npucore.contracts.bundle import Bundle
from npucore.contracts.plan import LayerMoments, TensorStatistics
from npucore.contracts.tensors import Sample, TensorSpec


class Converter(Protocol):
    def convert(self, model: Model, folder: Path) -> Model:
        """Return float ONNX that is legal for the target: `model`, or a file right in `folder`."""

    def check(self, quantized: Quantized) -> Review:
        """Give a verdict on each node of `quantized.source`.

        Support depends on precision, so the model comes in its final types. Its ranges are
        placeholders, because nothing has been calibrated yet.
        """


class Calibration(Protocol):
    """The calibration set, as a quantizer sees it."""

    def samples(self) -> Iterator[Sample]: ...

    def statistics(self, model: Model) -> Mapping[str, TensorStatistics]:
        """The statistics of each float activation. One cached pass serves every row."""

    def moments(self, model: Model) -> Mapping[str, LayerMoments]:
        """Those of each layer with constant weights, by its name. A second pass, shared alike."""


class Quantizer(Protocol):
    def quantize(self, model: Model, calibration: Calibration | None, folder: Path) -> Quantized:
        """Apply the row's recipe. `calibration` can be None only if the recipe is all float."""


@runtime_checkable
class Sketcher(Protocol):
    """A quantizer adds this so that `check` sees its graph, and not that of npucore's quantizer."""

    def sketch(self, model: Model, folder: Path) -> Quantized:
        """Return the model in its final types, with placeholder ranges and no calibration."""


class Compiler(Protocol):
    def compile(self, quantized: Quantized, folder: Path) -> Compiled:
        """Write the vendor's files into `folder`, the bundle, which already holds the ONNX."""


@runtime_checkable
class CostEstimator(Protocol):
    """What a compiler adds if it can tell latency without running the model."""

    def estimate(self, quantized: Quantized) -> Latency | None: ...


@runtime_checkable
class Adopter(Protocol):
    """What a compiler adds if it can make a bundle of a file that someone else compiled."""

    def adopt(
        self, file: Path, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], folder: Path
    ) -> Compiled:
        """Copy `file` into `folder`, and work out how its tensors map to these."""


class Session(Protocol):
    """A loaded model."""

    def describe(self) -> Execution: ...

    def run(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """The outputs for each sample, with the names, shapes and types of the manifest."""

    def time(self, sample: Sample, runs: int) -> Sequence[float]:
        """The milliseconds of each of `runs` inferences. Asked of devices and hosts only."""

    def close(self) -> None: ...


@runtime_checkable
class Profiler(Protocol):
    """What a session adds if the vendor's profiler does the timing, in place of `time`."""

    def profile(self, sample: Sample, warmup: int, runs: int) -> Profile: ...


class Runtime(Protocol):
    def open(self, bundle: Bundle) -> Session: ...
