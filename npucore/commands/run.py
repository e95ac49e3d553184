"""Implement `npucore run`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from npucore.contracts.artifacts import ExecutedOn
from npucore.contracts.errors import BackendError, InputError, counted
from npucore.contracts.tensors import Array, Sample, TensorSpec
from npucore.data.inputs import PreparedInput
from npucore.data.spec import DataSource, input_spec
from npucore.data.variants import Variants
from npucore.domains.dataset import open_dataset
from npucore.evaluation.checks.scales import array_misfits
from npucore.host.files import replacing, require_replaceable
from npucore.host.progress import Progress
from npucore.host.scratch import scratch_folder
from npucore.host.tensor_files import is_our_archive, write_arrays
from npucore.output.folder import with_log
from npucore.results.running import RunResult
from npucore.runtime.locate import Locator
from npucore.runtime.open import preparer_of
from npucore.runtime.streaming import Inference, results_of, stream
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
        if destination.suffix.lower() not in {"", ".npz"}:
            raise InputError(
                f"{destination}: the results are saved as a NumPy archive, and not as "
                f"{destination.suffix}. Name it {destination.with_suffix('.npz').name}."
            )
        require_replaceable(destination, is_our_archive)
        destination.parent.mkdir(parents=True, exist_ok=True)
    spec = input_spec(input)
    path = Path(bundle)
    deployment = Locator(target, options, execute_on, timeout).find(path)
    with scratch_folder() as scratch, Progress(progress) as bars:
        preparer = preparer_of(deployment.bundle)
        dataset = open_dataset(spec, preparer, key="", scratch=scratch)
        workers = Workers(scratch)
        with (
            with_log(path, workers.log_of(deployment.row.name)),
            remote_session(deployment, workers) as session,
        ):
            inputs = dataset.prepare(track=partial(bars.track, "Running"))
            fits: list[tuple[str, bool]] = []
            inputs = _noting_fits(inputs, preparer.variants, fits)
            results = results_of(_without_nan(stream(inputs, session.stream, preparer.pipeline)))
            is_uneven = preparer.state or preparer.variants
            arrays = _stack_padded(list(results)) if is_uneven else _stack(results, len(dataset))
        # These read the samples again, and those given in memory go with the scratch folder.
        warnings = [
            *session.execution.warnings,
            *dataset.remarks,
            *(m.text for m in array_misfits(dataset)),
        ]
        steps = tuple(dataset.lengths) if preparer.state else ()
    if padded := sum(is_padded for _, is_padded in fits):
        warnings.append(
            f"{padded} of {counted(len(fits), 'sample')} had zeros added to fill a variant. The "
            "model takes those for data, and the results cover them too."
        )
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
        warnings=tuple(warnings),
        names=tuple(dataset.names),
        steps=steps,
        variants=tuple(name for name, _ in fits),
        skipped=tuple(dataset.skipped),
    )


def _without_nan(inferences: Iterable[Inference]) -> Iterator[Inference]:
    """Pass the inferences through, and raise BackendError at the first that gives NaN."""
    for inference in inferences:
        for name, array in inference.outputs.items():
            if array.dtype.kind == "f" and np.isnan(array).any():
                raise BackendError(
                    f'output "{name}" holds NaN for {inference.input.where}. Add that sample to '
                    "the calibration set, and build again."
                )
        yield inference


def _noting_fits(
    inputs: Iterable[PreparedInput], variants: Variants, fits: list[tuple[str, bool]]
) -> Iterator[PreparedInput]:
    """Pass the inputs through, and note each one's variant and whether it was padded."""
    for prepared in inputs:
        if variants:
            fits.append((variants.name_of(prepared.inputs), prepared.is_padded))
        yield prepared


def _stack_padded(results: Sequence[Sample]) -> dict[str, Array]:
    """Return the results stacked, with NaN, or else zeros, behind the end of each shorter one."""
    stacked = {}
    for name in results[0]:
        arrays = [outputs[name] for outputs in results]
        shape = map(max, zip(*(array.shape for array in arrays), strict=True))
        dtype = np.result_type(*{array.dtype for array in arrays})  # Texts differ in their widths.
        stacked[name] = np.zeros((len(arrays), *shape), dtype)
        if dtype.kind == "f":
            stacked[name].fill(np.nan)
        for position, array in enumerate(arrays):
            stacked[name][position, ...][tuple(map(slice, array.shape))] = array
    return stacked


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
