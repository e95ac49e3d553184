"""Say what a model takes, and bring arrays to that form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from npucore.contracts.operators import Scene
from npucore.contracts.tensors import Sample, TensorSpec
from npucore.data.conform import conform, match_names
from npucore.data.sequences import StepLayout
from npucore.data.variants import Variants


@dataclass(frozen=True)
class PreparedInput:
    """The input of one inference or of one sequence, with the image that it came from."""

    where: str
    inputs: Sample
    scene: Scene
    is_last: bool = True
    is_padded: bool = False
    """True if zeros were added to fill a variant."""
    step_scenes: Sequence[Scene] = ()
    """The scene of each step, if this is a sequence."""


@dataclass(frozen=True)
class ModelInputs:
    """A model's inputs, with its state and its variants."""

    inputs: Sequence[TensorSpec]
    """The inputs of the deployed model."""
    network_inputs: Sequence[TensorSpec]
    """The inputs of the user's model, which differ if preprocess steps are fused."""
    state: Mapping[str, str] = field(default_factory=dict)
    """The output that feeds each state input. With any, each sample is a sequence."""
    variants: Variants = field(default_factory=Variants)
    """The shapes that the model takes, if it has several. `inputs` are then the largest."""

    @cached_property
    def steps(self) -> StepLayout:
        """Return how the inputs divide into data and state."""
        return StepLayout(self.inputs, self.state)

    def network_input(self, spec: TensorSpec) -> TensorSpec:
        """Return the input of the user's model that one of `inputs` leads to."""
        return self.network_inputs[self.inputs.index(spec)]

    def conform(self, arrays: Mapping[str, object], where: str, key: str, layout: str) -> Sample:
        """Return the arrays in the model's names, shapes and types, as a sequence if need be."""
        model, arrays, _ = self.fitted(arrays, where, layout, steps=True)
        if self.state:
            return model.steps.conform(arrays, where, key, layout)
        return conform(arrays, model.inputs, where=where, key=key, layout=layout)

    def fitted(
        self, arrays: Mapping[str, object], where: str, layout: str, *, steps: bool
    ) -> tuple["ModelInputs", Mapping[str, object], bool]:
        """Return the inputs of the arrays' variant, the arrays for it, and True if padded."""
        if not self.variants:
            return self, arrays, False
        start = {name: arrays[name] for name in arrays if name in self.state}
        names = match_names([n for n in arrays if n not in start], self.steps.data_inputs, where)
        data = {name: np.asarray(arrays[given]) for name, given in names.items()}
        if self.state:
            variant = self.variants.matching(data, where, layout, steps=steps)
            return self._at(variant), start | data, False
        variant, padded = self.variants.fitting(data, where, layout)
        return self._at(variant), padded, padded is not data

    def _at(self, variant: str) -> "ModelInputs":
        inputs = self.variants.inputs[variant]
        return ModelInputs(inputs, inputs, self.state)
