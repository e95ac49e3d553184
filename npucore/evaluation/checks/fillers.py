"""Find models whose results change with the zeros that fill an axis up to its fixed size.

The reference gets the same zeros as a bundle, so no comparison of the two shows this. The user's
own file still has the axis open, and so can run with more zeros or with none.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations, islice
from typing import Any

import numpy as np

from npucore.contracts.tensors import Array, Sample
from npucore.data.closed_loop import differing_axis
from npucore.domains.dataset import Dataset
from npucore.evaluation.checks.inputs import DataFault
from npucore.graph.sessions import cpu_session, infer
from npucore.metrics import GOOD_SQNR_DB
from npucore.metrics.fidelity import sqnr_db, squared_error
from npucore.project.project import Project

_MOST_SAMPLES = 8
_MOST_MASKS = 5
_SAME_DB = 60.0  # Float32 gives at least this when only the order of a sum changes.


def filler_faults(project: Project, dataset: Dataset) -> list[DataFault]:
    """Return what the zeros in an empty cache, or behind a short sample, do to the results."""
    if project.domain.makes_every_input:
        return []
    model = _OpenModel(project)
    if project.preparer.state:
        return list(_cache_faults(project, model, dataset))
    return list(_padding_faults(model, dataset)) if project.preparer.variants else []


class _OpenModel:
    """The user's own file, with its dynamic axes."""

    def __init__(self, project: Project) -> None:
        self._project = project

    @cached_property
    def _session(self) -> Any:
        return cpu_session(self._project.source.path)

    def open_axes(self, name: str) -> list[int]:
        shapes = {one.name: one.shape for one in self._session.get_inputs()}
        return [axis for axis, size in enumerate(shapes.get(name, ())) if not isinstance(size, int)]

    def run(self, sample: Sample) -> Sample | None:
        """Return the outputs, or None if the model does not take these shapes."""
        constants = self._project.config.constants
        inputs = {one.name: one.type for one in self._session.get_inputs()}
        fixed = {
            name: np.asarray(value, np.float32 if inputs[name] == "tensor(float)" else None)
            for name, value in constants.items()
            if name in inputs
        }
        # An input that only an untaken branch reads is in no sample.
        shapes = self._project.config.shapes
        unread = {name: np.zeros(shapes[name], np.float32) for name in shapes.keys() & inputs}
        with suppress(Exception):  # ONNX Runtime's errors share no base class.
            return infer(self._session, {**unread, **fixed, **sample})
        return None


def _cache_faults(project: Project, model: _OpenModel, dataset: Dataset) -> Iterator[DataFault]:
    """Give the first step twice as many empty rows. A model that ignores them gives the same."""
    layout, outputs = dataset.preparer.steps, {spec.name: spec for spec in project.model.outputs}
    axes = {}
    for spec in layout.state_inputs:
        axis = differing_axis(spec.static_shape, outputs[layout.state[spec.name]].static_shape)
        if axis is not None and axis in model.open_axes(spec.name):
            axes[spec.name] = axis
    sequence = next(iter(dataset))
    if not axes or axes.keys() & sequence.keys():
        return
    step = layout.first_inference(sequence)
    state, axis = next(iter(axes.items()))
    rows, added = step[state].shape[axis], outputs[layout.state[state]].static_shape[axis]
    masks = [
        (spec.name, at)
        for spec in layout.data_inputs
        for at in model.open_axes(spec.name)
        if step[spec.name].shape[at] in {rows, added, rows + added}
    ][:_MOST_MASKS]
    expected, differences = model.run(step), []
    # Only its length suggests that an input is a mask, so every choice of them gets its chance.
    for chosen in (some for count in range(len(masks) + 1) for some in combinations(masks, count)):
        grown = {name: _lengthened(step[name], at, rows) for name, at in [*axes.items(), *chosen]}
        if expected and (actual := model.run({**step, **grown})):
            wanted = {name: expected[name] for name in outputs}
            newest = {name: _end_of(actual[name], wanted[name].shape) for name in outputs}
            differences.append(_worst([(wanted, newest)]))
    if differences and all(decibels < _SAME_DB for _, decibels in differences):
        yield DataFault(
            "preprocessing",
            f'Output "{differences[0][0]}" changes with the number of empty rows in the state '
            f'"{state}", which has {rows} from the first step on. Export the model with a mask for '
            "those rows, and with its position as an input.",
        )


def _padding_faults(model: _OpenModel, dataset: Dataset) -> Iterator[DataFault]:
    """Run padded samples without their zeros, and compare the outputs that keep their shape."""
    variants, pairs = dataset.preparer.variants, []
    padded = (prepared.inputs for prepared in dataset.prepare() if prepared.is_padded)
    for sample in islice(padded, _MOST_SAMPLES):
        bare = dict(sample)
        for spec in dataset.preparer.inputs:
            sizes = zip(*(form.shape for form in variants.forms_of(spec)), strict=True)
            varying = [axis for axis, each in enumerate(sizes) if len(set(each)) > 1]
            bare[spec.name] = _without_last_zeros(sample[spec.name], varying)
        expected, actual = model.run(bare), model.run(sample)
        if expected and actual:
            kept = {name: one for name, one in expected.items() if one.shape == actual[name].shape}
            pairs.append((kept, actual))
    output, decibels = _worst(pairs)
    if decibels < GOOD_SQNR_DB:
        yield DataFault(
            "padding",
            f'Padding a sample to its variant leaves output "{output}" at {decibels:.1f} dB, in '
            "float too. Add a variant for each size, or give the model a mask.",
        )


def _lengthened(array: Array, axis: int, rows: int) -> Array:
    """Repeat the first row, which in a cache is empty and in a mask says so."""
    return np.concatenate([array.take([0] * rows, axis), array], axis)


def _end_of(array: Array, shape: Sequence[int]) -> Array:
    return array[tuple(slice(-size, None) for size in shape)]


def _without_last_zeros(array: Array, axes: Sequence[int]) -> Array:
    used = np.nonzero(array)
    for axis in axes:
        array = array.take(range(used[axis].max(initial=0) + 1), axis)
    return array


def _worst(pairs: Sequence[tuple[Mapping[str, Array], Sample]]) -> tuple[str, float]:
    """Return the output that differs most over all pairs of results, and its SQNR."""
    powers: dict[str, Array] = {}
    for expected, actual in pairs:
        for name, array in expected.items():
            both = np.array([squared_error(array), squared_error(array, actual[name])])
            powers[name] = powers.get(name, 0) + both
    decibels = {name: sqnr_db(*both) for name, both in powers.items()}
    return min(decibels.items(), key=lambda pair: pair[1], default=("", np.inf))
