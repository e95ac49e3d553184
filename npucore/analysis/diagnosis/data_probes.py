"""This module runs the float model on evaluation samples, to find faults in the data."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from npucore.contracts.errors import listed
from npucore.contracts.plan import TensorStatistics
from npucore.contracts.tensors import Array, Sample
from npucore.evaluation.data_checks import DataFault
from npucore.graph.editing import sole_reader
from npucore.quant.observing import observe
from npucore.quant.operands import clipping_bounds

_MARGIN = 0.25  # A tensor may leave its calibrated range by this share of the range.
_SHARE_OF_TENSORS = 0.2
_SHARE_OF_SAMPLES = 0.1


def out_of_range(
    model: ir.Model,
    statistics: Mapping[str, TensorStatistics],
    samples: Sequence[tuple[str, Sample]],
    scratch: Path,
) -> list[DataFault]:
    """Return a fault if many samples drive many inner tensors beyond what calibration saw."""
    limits = {}
    for value in (value for node in model.graph for value in node.outputs):
        seen = statistics.get(str(value.name))
        reader = sole_reader(value)
        if seen is None or (reader is not None and clipping_bounds(reader)):
            continue
        margin = _MARGIN * (seen.high - seen.low)
        if 0 < margin < 1e3:  # A wider range is that of a mask.
            limits[value] = seen.low - margin, seen.high + margin

    def is_outside(number: int, tensors: Sample) -> bool:
        count = 0
        for value, (low, high) in limits.items():
            array = tensors[str(value.name)]
            count += bool(array.size and (array.min() < low or array.max() > high))
        return count > _SHARE_OF_TENSORS * len(limits)

    flags = observe(model, limits, samples, is_outside, scratch)
    names = [Path(name).name for (name, _), flag in zip(samples, flags, strict=True) if flag]
    if len(names) <= _SHARE_OF_SAMPLES * len(samples):
        return []
    text = (
        f"{len(names)} of {len(samples)} evaluation samples take the model outside its calibrated "
        f"ranges: {listed(names, 3)}. Add data like them to the calibration set."
    )
    return [DataFault("mismatch", text)]


def better_preprocessing(
    best_class: Callable[[Sample], int], samples: Sequence[Sample], labels: Sequence[int]
) -> list[DataFault]:
    """Return a fault if undoing a common mistake makes the float model clearly more accurate.

    A mistake that is in both the calibration and the evaluation set shows in no other way.
    """
    (name, first), *other_inputs = samples[0].items()
    if other_inputs or first.ndim != 4 or first.dtype.kind != "f":
        return []
    images = [sample[name] for sample in samples]

    def hits(change: Callable[[Array], Array]) -> Array:
        return np.equal([best_class({name: change(image)}) for image in images], labels)

    before = hits(np.asarray)
    if before.mean() >= 0.95:
        return []
    improvements = []
    for words, change in _corrections(images).items():
        after = hits(change)
        won, lost = int((after & ~before).sum()), int((before & ~after).sum())
        if won - lost > 2.5 * np.sqrt(won + lost):  # This is McNemar's test.
            text = (
                f'Input "{name}": the float model gets {before.mean():.0%} right, but '
                f"{after.mean():.0%} with {words}. Check preprocess against training."
            )
            improvements.append((won - lost, text))
    return [DataFault("preprocessing", max(improvements)[1])] if improvements else []


def _corrections(images: Sequence[Array]) -> dict[str, Callable[[Array], Array]]:
    channel_axis = 1 if images[0].shape[1] == 3 else 3
    changes: dict[str, Callable[[Array], Array]] = {}
    if images[0].shape[channel_axis] == 3:
        changes["its channels swapped"] = lambda x: np.flip(x, channel_axis).copy()
    if max(image.max() for image in images) > 20:
        changes["it divided by 255"] = lambda x: x / 255
        changes["it from -1 to 1"] = lambda x: x / 128 - 1
    else:
        changes["it times 255"] = lambda x: x * 255
        changes["it doubled, less 1"] = lambda x: 2 * x - 1
    return changes
