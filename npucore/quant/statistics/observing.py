"""Run a model over the calibration set with inner tensors as outputs, on all cores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
import onnx_ir as ir

from npucore.contracts.errors import InputError
from npucore.contracts.tensors import NamedSamples, Sample
from npucore.graph.sessions import cpu_session, infer
from npucore.graph.storing import store_onnx
from npucore.graph.weights import make_room_for
from npucore.host.threads import cores_for_each_thread, map_on_all_cores

_ResultT = TypeVar("_ResultT")


class Collector(Protocol):
    """Gathers facts about tensors. Several can share one pass over the samples."""

    taps: list[ir.Value]

    def summarise(self, number: int, tensors: Sample) -> Any:
        """Return what one sample adds. Several threads call this at once."""

    def add(self, number: int, summary: Any) -> None:
        """Take in the summaries, in the order of the samples."""


def collect(model: ir.Model, collectors: Sequence[Collector], samples: NamedSamples) -> None:
    """Show every sample's tensors to each of the collectors."""

    def summarise(number: int, tensors: Sample) -> list[Any]:
        with np.errstate(all="ignore"):
            return [collector.summarise(number, tensors) for collector in collectors]

    taps = [value for collector in collectors for value in collector.taps]
    with np.errstate(all="ignore"):
        for number, summaries in enumerate(observe(model, taps, samples, summarise)):
            for collector, summary in zip(collectors, summaries, strict=True):
                collector.add(number, summary)


def observe(
    model: ir.Model,
    taps: Iterable[ir.Value],
    samples: NamedSamples,
    summarise: Callable[[int, Sample], _ResultT],
) -> Iterator[_ResultT]:
    """Yield the summary of each sample's tensors, in order, so that no sum depends on timing."""
    outputs = list(model.graph.outputs)
    model.graph.outputs.extend(
        value for value in dict.fromkeys(taps) if value.producer() and not value.is_graph_output()
    )
    path = store_onnx(model)
    model.graph.outputs[:] = outputs
    make_room_for(model)
    session = cpu_session(path, threads=cores_for_each_thread())

    def work(numbered: tuple[int, tuple[str, Sample]]) -> _ResultT:
        number, (name, sample) = numbered
        try:
            tensors = {**sample, **infer(session, sample)}
        except Exception as error:
            raise InputError(f"{name}: the model fails on this sample: {error}") from error
        return summarise(number, tensors)

    yield from map_on_all_cores(work, enumerate(samples))
