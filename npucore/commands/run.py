"""This module implements `npucore run`."""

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
from npucore.runtime.locate import Locator
from npucore.runtime.open import feed_of
from npucore.runtime.streaming import results_of, stream
from npucore.runtime.workers.client import Workers, remote_session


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

    `input` takes whatever the config's `evaluation` does. `options` override the bundle's own,
    and are checked as those in a config are. The results are also saved in `output`, an `.npz`.
    """
    destination = None if output is None else Path(output)
    if destination is not None:
        require_replaceable(destination, is_our_archive)
        destination.parent.mkdir(parents=True, exist_ok=True)
    spec = input_spec(input)
    path = Path(bundle)
    deployment = Locator(target, options, execute_on, timeout).find(path)
    with tempfile.TemporaryDirectory(prefix="npucore-") as scratch, Progress(progress) as bars:
        feed = feed_of(deployment.bundle.manifest)
        dataset = open_dataset(spec, feed, key="", scratch=Path(scratch))
        workers = Workers(Path(scratch))
        with (
            with_log(path, workers.log_of(deployment.row.name)),
            remote_session(deployment, workers) as session,
        ):
            inputs = dataset.prepare(track=partial(bars.track, "Running"))
            inferences = stream(inputs, session.stream, feed.pipeline)
            arrays = _stack(results_of(inferences), len(dataset))
    if destination is not None:
        with replacing(destination) as file:
            write_arrays(file, arrays)
    return RunResult(
        arrays=arrays,
        bundle=path if path.is_file() else deployment.bundle.path,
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
