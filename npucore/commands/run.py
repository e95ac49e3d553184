"""`npucore run`."""

import tempfile
from collections.abc import Iterable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from npucore.building.output_folder import with_log
from npucore.contracts.artifacts import ExecutedOn
from npucore.contracts.errors import InputError
from npucore.contracts.results import RunResult
from npucore.contracts.tensors import Array, Sample, TensorSpec
from npucore.data.dataset import open_dataset
from npucore.data.spec import DataSource, input_spec
from npucore.host.files import replacing, require_replaceable
from npucore.host.progress import Progress
from npucore.host.tensor_files import is_our_archive, write_arrays
from npucore.runtime.locate import Locator, feed_of
from npucore.runtime.streaming import stream, with_result_names
from npucore.runtime.workers.client import Workers, remote_session
from npucore.vision.pipeline import Stopwatch


def run(
    bundle: str | PathLike[str],
    input: DataSource,
    output: str | PathLike[str] | None = None,
    *,
    target: str | None = None,
    options: Mapping[str, Any] | None = None,
    execute_on: ExecutedOn | None = None,
    timeout: float | None = None,
    progress: bool = False,
) -> RunResult:
    """Run a bundle, the right one of an index, or a vendor's compiled file, in a worker.

    `input` takes whatever the config's `evaluation` does. `options` change the bundle's own.
    """
    destination = None if output is None else Path(output)
    if destination is not None:
        require_replaceable(destination, is_our_archive)
        destination.parent.mkdir(parents=True, exist_ok=True)
    spec = input_spec(input)
    path, locator = Path(bundle), Locator(target, options, execute_on, timeout)
    with tempfile.TemporaryDirectory(prefix="npucore-") as scratch, Progress(progress) as bars:
        job, loaded = locator.find(path)
        feed = feed_of(loaded.manifest)
        dataset = open_dataset(spec, feed, key="", scratch=Path(scratch))
        workers = Workers(Path(scratch))
        with (
            with_log(path, workers.log_of(job.name)),
            remote_session(job, loaded, workers) as session,
        ):
            pieces = dataset.prepare(track=partial(bars.track, "Running"))
            infer = with_result_names(session.stream, loaded.manifest.result_names)
            done = stream(pieces, infer, feed.pipeline, Stopwatch())
            results = (each.results for each in done if each.results is not None)
            arrays = _stack(results, len(dataset))
    if destination is not None:
        with replacing(destination) as file:
            write_arrays(file, arrays)
    return RunResult(
        arrays=arrays,
        bundle=path if path.is_file() else loaded.path,
        output=destination,
        samples=len(dataset),
        executed_on=session.execution.executed_on,
        processor=session.execution.processor,
        executor=session.execution.description,
        outputs=tuple(
            TensorSpec(name=n, dtype=a.dtype.name, shape=a.shape) for n, a in arrays.items()
        ),
        warnings=session.execution.warnings,
    )


def _stack(results: Iterable[Sample], count: int) -> dict[str, Array]:
    stacked: dict[str, Array] = {}
    for position, outputs in enumerate(results):
        for name, array in outputs.items():
            if name not in stacked:
                stacked[name] = np.empty((count, *array.shape), array.dtype)
            if stacked[name].shape[1:] != array.shape:
                raise InputError(
                    f'output "{name}" changes shape at sample {position}, so the results do not '
                    "stack. Run one sample at a time, or use npucore.open_bundle."
                )
            stacked[name][position] = array
    return stacked
