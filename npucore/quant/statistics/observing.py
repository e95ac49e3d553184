"""Run a model over the calibration set with inner tensors as outputs, on all cores."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import onnx_ir as ir

from npucore.contracts.errors import InputError
from npucore.contracts.tensors import NamedSamples, Sample
from npucore.graph.segments import SegmentedSession
from npucore.graph.sessions import cpu_session, infer
from npucore.graph.stored_tensors import is_large
from npucore.graph.storing import store_onnx
from npucore.graph.weights import make_room_for
from npucore.host.threads import cores_for_each_thread, map_on_all_cores

_ResultT = TypeVar("_ResultT")


def observe(
    model: ir.Model,
    taps: Iterable[ir.Value],
    samples: NamedSamples,
    summarise: Callable[[int, Sample], _ResultT],
) -> Iterator[_ResultT]:
    """Yield the summary of each sample's tensors, in order, so that no sum depends on timing."""
    session = _tapped(model, [value for value in taps if value.producer()])

    def work(numbered: tuple[int, tuple[str, Sample]]) -> _ResultT:
        number, (name, sample) = numbered
        with naming_sample(name):
            tensors = {**sample, **infer(session, sample)}
        return summarise(number, tensors)

    yield from map_on_all_cores(work, enumerate(samples))


@contextmanager
def naming_sample(name: str) -> Iterator[None]:
    """Raise InputError that names the sample in place of ONNX Runtime's error."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{name}: the model fails on this sample: {error}") from error


def _tapped(model: ir.Model, taps: Iterable[ir.Value]) -> Any:
    outputs, threads = list(model.graph.outputs), cores_for_each_thread()
    results = list(dict.fromkeys([*outputs, *taps]))
    if is_large(model.graph):
        return SegmentedSession(model, results, threads=threads)
    model.graph.outputs[:] = results
    path = store_onnx(model)
    model.graph.outputs[:] = outputs
    make_room_for(model)
    return cpu_session(path, threads=threads)
