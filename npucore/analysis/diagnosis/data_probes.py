"""What running the float model on evaluation samples says about the data."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from npucore.contracts.errors import listed
from npucore.contracts.plan import TensorStatistics
from npucore.contracts.tensors import Array, Sample
from npucore.graph.editing import sole_reader
from npucore.quant.observing import observe
from npucore.quant.operands import clipping_bounds

_BEYOND = 0.25  # Of the calibrated range.
_TENSORS, _SAMPLES = 0.2, 0.1


def out_of_range(
    model: ir.Model,
    statistics: Mapping[str, TensorStatistics],
    samples: Sequence[tuple[str, Sample]],
    scratch: Path,
) -> list[str]:
    """Samples that drive a fifth of the inner tensors well beyond what calibration saw."""
    limits = {
        value: (seen.low - margin, seen.high + margin)
        for node in model.graph
        for value in node.outputs
        if (seen := statistics.get(str(value.name)))
        and 0 < (margin := _BEYOND * (seen.high - seen.low)) < 1e3
        and not ((reader := sole_reader(value)) and clipping_bounds(reader))
    }

    def is_outside(number: int, tensors: Sample) -> bool:
        arrays = ((tensors[str(value.name)], own) for value, own in limits.items())
        beyond = [a.size and (a.min() < low or a.max() > high) for a, (low, high) in arrays]
        return sum(beyond) > _TENSORS * len(beyond)

    verdicts = observe(model, limits, samples, is_outside, scratch)
    names = [Path(name).name for (name, _), bad in zip(samples, verdicts, strict=True) if bad]
    if len(names) <= _SAMPLES * len(samples):
        return []
    return [
        f"{len(names)} of {len(samples)} evaluation samples take the model outside its calibrated "
        f"ranges: {listed(names, 3)}. Add data like them to the calibration set."
    ]


def better_preprocessing(
    best_class: Callable[[Sample], int], samples: Sequence[Sample], labels: Sequence[int]
) -> list[str]:
    """Tries the usual slips on the float model. A slip in both sets shows in no other way."""
    (name, first), *others = samples[0].items()
    if others or first.ndim != 4 or first.dtype.kind != "f":
        return []
    axis, is_raw = 1 if first.shape[1] == 3 else 3, max(s[name].max() for s in samples) > 20
    changes: dict[str, Callable[[Array], Array]] = {}
    if first.shape[axis] == 3:
        changes["its channels swapped"] = lambda x: np.flip(x, axis).copy()
    if is_raw:
        changes |= {
            "it divided by 255": lambda x: x / 255,
            "it from -1 to 1": lambda x: x / 128 - 1,
        }
    else:
        changes |= {"it times 255": lambda x: x * 255, "it doubled, less 1": lambda x: 2 * x - 1}

    def hits(change: Callable[[Array], Array]) -> Array:
        return np.equal([best_class({name: change(s[name])}) for s in samples], labels)

    now, faults = hits(np.asarray), []
    for words, change in changes.items() if now.mean() < 0.95 else ():
        then = hits(change)
        won, lost = int((then & ~now).sum()), int((now & ~then).sum())
        if won - lost > 2.5 * np.sqrt(won + lost):
            text = (
                f"The float model gets {now.mean():.0%} right, but {then.mean():.0%} with {words}. "
                "Check preprocess against training."
            )
            faults.append((won - lost, f'Input "{name}": {text[0].lower()}{text[1:]}'))
    return [text for _, text in sorted(faults)[-1:]]
