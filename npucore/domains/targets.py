"""Score outputs against the arrays that they should equal, such as clean images or landmarks."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from npucore.contracts.assessment import Drop, OutputTask
from npucore.contracts.errors import InputError, listed
from npucore.contracts.tensors import Array, Sample, TensorSpec
from npucore.data.inputs import PreparedInput
from npucore.data.source import Samples
from npucore.data.stacked import reading_numpy
from npucore.domains.domain import Task, TaskResults
from npucore.host.tensor_files import read_arrays
from npucore.metrics import FIGURES
from npucore.metrics.figures import FIGURES_BY_TASK
from npucore.metrics.scorecard import worst_figures


def read_targets(
    samples: Samples, path: Path, outputs: Sequence[TensorSpec], tasks: Mapping[str, OutputTask]
) -> dict[str, Array]:
    """Return the labels of each output, from an `.npz` with a row for each sample."""
    with reading_numpy(path):
        arrays = read_arrays(path)
    known = {spec.name: spec for spec in outputs if tasks.get(spec.name) in FIGURES_BY_TASK}
    for name, array in arrays.items():
        if name not in known:
            raise InputError(f'{path}: "{name}" is no output with a task. Use {listed(known)}.')
        count, shape = len(samples.source.names), known[name].static_shape
        sizes = {math.prod(shape)}
        if tasks[name] == "mask" and array.dtype.kind != "f":  # Classes have no axis of scores.
            sizes |= {math.prod(shape) // size for size in shape}
        if array.shape[:1] != (count,) or array[0].size not in sizes:
            raise InputError(
                f'{path}: "{name}" is {list(array.shape)}, but there are {count} samples, and the '
                f"output is {list(shape)}. Save one such array for each sample, in their order."
            )
    return {name: array[list(samples.indices)] for name, array in arrays.items()}


class Targets(Task):
    """Measures the reference and the row against the labels, each output by its task's figures."""

    def __init__(self, labels: Mapping[str, Array], tasks: Mapping[str, OutputTask]) -> None:
        self._labels = labels
        self._reference = {name: FIGURES_BY_TASK[tasks[name]]() for name in labels}
        self._row = {name: FIGURES_BY_TASK[tasks[name]]() for name in labels}

    def add(self, position: int, input: PreparedInput, expected: Sample, actual: Sample) -> None:
        for name, labels in self._labels.items():
            label = labels[position]
            label = label.reshape(actual[name].shape) if label.size == actual[name].size else label
            self._reference[name].add(label, expected[name])
            self._row[name].add(label, actual[name])

    def results(self) -> TaskResults:
        drops: dict[str, Drop] = {}
        for name, figures in self._row.items():
            row, reference = figures.results(), self._reference[name].results()
            for figure in row.keys() & reference.keys():
                loss = (reference[figure] - row[figure]) * (-1 if FIGURES[figure].is_error else 1)
                if figure not in drops or loss > drops[figure].drop:
                    drops[figure] = Drop(reference=reference[figure], drop=loss)
        return worst_figures(figures.results() for figures in self._row.values()), drops

    def outputs_read(self, outputs: Sequence[str]) -> Sequence[str]:
        return [name for name in outputs if name in self._labels]
