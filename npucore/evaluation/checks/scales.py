"""Find data and `normalize` steps that are in the wrong units.

The reference gets the same input as the bundle, so no comparison of the two would show these.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npucore.contracts.tensors import Array
from npucore.data.source import spread
from npucore.domains.dataset import Dataset
from npucore.domains.vision.pipeline import Pipeline
from npucore.domains.vision.preprocess import Normalize
from npucore.domains.vision.value_ranges import step_ranges

_SAMPLES_READ = 16


def unit_mistakes(pipeline: Pipeline) -> Iterator[str]:
    """Yield a sentence for each `normalize` whose numbers do not suit the values that reach it."""
    for label, step, before, after in step_ranges(pipeline):
        if not isinstance(step, Normalize):
            continue
        mean, std = np.abs(step.mean), np.abs(step.std)
        is_on_pixels = before.span > 200
        if is_on_pixels and std.max() < 0.05:
            advice = f"It divides by std: for that factor, write {_listed(1 / std)}."
        elif is_on_pixels and (std.max() < 1 or 0 < mean.max() < 1):
            pixel_mean = mean * 255 if mean.max() < 1 else mean
            pixel_std = std * 255 if std.max() <= 1 else std
            advice = (
                "Its numbers look like 0 to 1 units, but it takes pixel units. Multiply by 255: "
                f"{{mean: {_listed(pixel_mean)}, std: {_listed(pixel_std)}}}."
            )
        elif before.span < 10 and std.min() > 10:
            advice = "Its numbers look like pixel units, but an earlier step has scaled the pixels."
        else:
            continue
        yield f"preprocess: {label} gives the model values from {after}. {advice}"


class Misfit(NamedTuple):
    """A sentence on arrays that the steps could not have made."""

    text: str
    is_slight: bool
    """Whether they only reach somewhat further, which costs the bundle one bit at most."""


def array_misfits(dataset: Dataset) -> Iterator[Misfit]:
    """Yield a misfit if the samples are arrays that the steps could not have made."""
    preparer = dataset.preparer
    expected = preparer.prepared_range
    if expected is None or dataset.has_pictures:
        return
    name = preparer.inputs[0].name
    arrays = [sample[name] for sample in dataset.pick(spread(len(dataset), _SAMPLES_READ))]
    low = min(float(array.min()) for array in arrays)
    high = max(float(array.max()) for array in arrays)
    margin = 0.1 * expected.span
    is_outside = low < expected.low - margin or high > expected.high + margin
    is_tiny = high - low < 0.03 * expected.span
    # Real images have dark pixels, which a centring step takes below zero.
    is_uncentred = expected.low < -0.5 and 0 <= low < 0.05 and high <= 1
    if is_outside or is_tiny or is_uncentred:
        reach = max(high, expected.high) - min(low, expected.low)
        yield Misfit(
            f"{dataset.title}: its arrays span {low:.3g} to {high:.3g}, but preprocess gives "
            f"{expected}. Arrays skip preprocess: save them as it would, or give image files.",
            is_slight=reach <= 2 * expected.span and not (is_tiny or is_uncentred),
        )


def _listed(numbers: Array) -> str:
    return "[" + ", ".join(f"{number:.6g}" for number in numbers) + "]"
