"""Define the samples of a model with state.

Such a sample is a sequence: an input has a first axis of steps, or else its own shape, and then it
is the same in every step. A state input is optional, and gives the state to start from.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npucore.contracts.errors import InputError, listed
from npucore.contracts.tensors import Array, Sample, TensorSpec
from npucore.data.conform import conform, is_one_sample, match_names


@dataclass(frozen=True)
class StepLayout:
    """Knows a model's inputs, and the output that feeds each one that is state."""

    inputs: Sequence[TensorSpec]
    state: Mapping[str, str]

    @cached_property
    def data_inputs(self) -> list[TensorSpec]:
        """Return the inputs that the caller feeds."""
        return [spec for spec in self.inputs if spec.name not in self.state]

    @cached_property
    def state_inputs(self) -> list[TensorSpec]:
        """Return the inputs that the model feeds itself."""
        return [spec for spec in self.inputs if spec.name in self.state]

    def is_sequence(self, sample: Sample) -> bool:
        """Return False for the inputs of a single inference."""
        return bool(self.state and self._stepped(sample))

    def length(self, sequence: Sample) -> int:
        """Return the number of steps."""
        return len(sequence[self._stepped(sequence)[0]])

    def steps(self, sequence: Sample) -> Iterator[Sample]:
        """Yield the data inputs of each step."""
        stepped = self._stepped(sequence)
        held = {spec.name: sequence[spec.name] for spec in self.data_inputs}
        for number in range(self.length(sequence)):
            yield held | {name: np.asarray(sequence[name][number]) for name in stepped}

    def inferences(
        self, sample: Sample, expected: Sample, actual: Sample
    ) -> Iterator[tuple[Sample, Sample, Sample]]:
        """Yield the inputs and two sets of outputs for each step. Without state there is one."""
        if not self.state:
            yield sample, expected, actual
            return
        for number, inputs in enumerate(self.steps(sample)):
            yield inputs, at_step(expected, number), at_step(actual, number)

    def first_inference(self, sample: Sample) -> Sample:
        """Return all the inputs of a sequence's first step, or else the sample as it is."""
        if not self.is_sequence(sample):
            return sample
        zeros = {spec.name: np.zeros(spec.static_shape, spec.dtype) for spec in self.state_inputs}
        return {**zeros, **sample, **next(self.steps(sample))}

    def shown(self, names: Sequence[str]) -> list[str]:
        """Return the outputs that are not state, or all of them if no other is left."""
        return [name for name in names if name not in self.state.values()] or list(names)

    def shown_specs(self, outputs: Sequence[TensorSpec]) -> list[TensorSpec]:
        """Do the same for the outputs' specs."""
        names = self.shown([spec.name for spec in outputs])
        return [spec for spec in outputs if spec.name in names]

    def conform(self, arrays: Mapping[str, object], where: str, key: str, layout: str) -> Sample:
        """Return a checked sequence, in which at least one input has an axis of steps."""
        given = [spec for spec in self.state_inputs if spec.name in arrays]
        start = conform_named(arrays, given, where, key)
        names = match_names([n for n in arrays if n not in self.state], self.data_inputs, where)
        held: dict[str, Array] = {}
        stepped = {}
        for spec in self.data_inputs:
            array = np.asarray(arrays[names[spec.name]])
            if array.ndim == 0 or is_one_sample(array.shape, spec, layout):
                held |= conform({spec.name: array}, [spec], where=where, key=key, layout=layout)
            else:
                stepped[spec.name] = _conform_steps(array, spec, where, key, layout)
        if len({len(array) for array in stepped.values()}) > 1:
            found = listed(f'{len(array)} for "{name}"' for name, array in stepped.items())
            raise InputError(f"{where}: unequal numbers of steps: {found}. Save as many of each.")
        if not stepped:
            return {**start, **{name: array[None] for name, array in held.items()}}
        return {**start, **held, **stepped}

    def _stepped(self, sample: Sample) -> list[str]:
        return [s.name for s in self.data_inputs if sample[s.name].ndim > len(s.shape)]


def conform_named(
    arrays: Mapping[str, object], inputs: Sequence[TensorSpec], where: str, key: str
) -> Sample:
    """Return these inputs out of `arrays`, which holds each under its own name."""
    return conform({spec.name: arrays[spec.name] for spec in inputs}, inputs, where=where, key=key)


def _conform_steps(array: Array, spec: TensorSpec, where: str, key: str, layout: str) -> Array:
    if not len(array):
        raise InputError(f'{where}: input "{spec.name}" has no steps. Remove this sequence.')
    steps = (
        conform({spec.name: step}, [spec], where=f"{where}, step {number}", key=key, layout=layout)
        for number, step in enumerate(array)
    )
    return np.stack([step[spec.name] for step in steps])


def at_step(outputs: Sample, number: int) -> Sample:
    """Return one step of a sequence's outputs."""
    return {name: np.asarray(array[number]) for name, array in outputs.items()}
