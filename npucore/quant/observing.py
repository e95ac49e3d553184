"""This module runs a model over the calibration set with inner tensors as outputs, on all cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import onnx_ir as ir

from npucore.contracts.errors import InputError
from npucore.contracts.tensors import NamedSamples, Sample
from npucore.graph.files import write_onnx
from npucore.graph.sessions import cpu_session, infer
from npucore.host.machine import usable_cores

_ResultT = TypeVar("_ResultT")
_MOST_THREADS = 4  # Each holds the tapped tensors of one sample.


def observe(
    model: ir.Model,
    taps: Iterable[ir.Value],
    samples: NamedSamples,
    summarise: Callable[[int, Sample], _ResultT],
    scratch: Path,
) -> Iterator[_ResultT]:
    """Yield the summary of each sample's tensors, in order, so that no sum depends on timing."""
    model.graph.outputs.extend(
        value for value in dict.fromkeys(taps) if value.producer() and not value.is_graph_output()
    )
    threads = min(usable_cores(), _MOST_THREADS)
    path = write_onnx(model, scratch / "tapped.onnx")[0]
    session = cpu_session(path, threads=max(1, usable_cores() // threads))

    def work(number: int, name: str, sample: Sample) -> _ResultT:
        try:
            tensors = {**sample, **infer(session, sample)}
        except Exception as error:
            raise InputError(f"{name}: the model fails on this sample: {error}") from error
        return summarise(number, tensors)

    running: deque[Future[_ResultT]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for number, (name, sample) in enumerate(samples):
            running.append(pool.submit(work, number, name, sample))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)
