"""A sample for when there is no data."""

from collections.abc import Sequence

import numpy as np

from npucore.contracts.tensors import Sample, TensorSpec


def made_up_sample(inputs: Sequence[TensorSpec]) -> Sample:
    """Seeded values from 0 to 1, which are also valid as indices and masks."""
    random = np.random.default_rng(0)
    return {
        spec.name: np.asarray(
            random.random(spec.static_shape) + (0 if "float" in spec.dtype else 0.5), spec.dtype
        )
        for spec in inputs
    }
