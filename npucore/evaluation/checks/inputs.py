"""Find the faults that the data shows without running the model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np

from npucore.contracts.errors import counted
from npucore.contracts.records import Record, updated
from npucore.contracts.tensors import Array, Sample, looks_channels_last
from npucore.data.source import spread
from npucore.domains.dataset import Dataset
from npucore.evaluation.checks.scales import array_misfits, unit_mistakes
from npucore.host.digests import sample_digest
from npucore.project.project import Project

_FEWEST_SAMPLES = 20
_MOST_SUMMARISED, _MOST_DECODED = 1000, 32
_STANDARD_ERRORS = 5.0  # A difference must be this large, so that chance raises no alarm.
# An input that passes these limits is taken for an attention mask, and not for a signal.
_LARGEST_SIGNED, _LARGEST_UNSIGNED = 5e3, 1.05e5
_FEATURES = ("mean", "std", "low", "high", "tint", "black", "rough_down", "rough_across")


@dataclass(frozen=True)
class DataFault:
    """Something wrong with the samples, and not with the model or a backend."""

    kind: Literal["labels", "preprocessing", "padding", "mismatch", "sampling"]
    """The kinds are: the float model does not fit the labels; the samples are prepared wrongly;
    padding changes the results; the two sets differ; or the calibration samples are too few, are
    repeated, or are also evaluation samples."""
    text: str

    @property
    def spoils_reference(self) -> bool:
        """Return True if the float model shares the fault, so that no comparison shows it."""
        return self.kind in {"labels", "preprocessing"}


def faults_of_row(faults: Iterable[DataFault], *, is_quantized: bool) -> list[DataFault]:
    """Return the faults that touch a row. A float row reads no calibration data."""
    return [fault for fault in faults if is_quantized or fault.kind not in {"mismatch", "sampling"}]


class DataSummary(Record):
    """Holds a digest and a few statistics for each sample."""

    digests: list[str]
    features: dict[str, list[list[float]]]
    """For each input that holds a signal, the `_FEATURES` of each sample."""


def input_faults(project: Project, *, reads_evaluation: bool = True) -> list[DataFault]:
    """Return the faults that the project's inputs alone show. The summaries are cached."""

    calibration = project.calibration()
    datasets = [] if calibration is None else [calibration.dataset]
    reads_evaluation = reads_evaluation and project.has_evaluation
    if reads_evaluation:
        datasets.append(project.evaluation())
    faults = [DataFault("preprocessing", text) for text in unit_mistakes(project.pipeline)]
    for misfit in dict.fromkeys(chain.from_iterable(map(array_misfits, datasets))):
        faults.append(DataFault("mismatch" if misfit.is_slight else "preprocessing", misfit.text))
    if project.preparer.state and reads_evaluation and max(datasets[-1].lengths) == 1:
        text = (
            f"{datasets[-1].title}: every sequence has one step, so the state is never fed back "
            "and no figure shows its drift. Give each sample a first axis of steps."
        )
        faults.append(DataFault("preprocessing", text))
    if calibration is None or not any(row.recipe.has_integers for row in project.valid_rows):
        return faults
    # A few long sequences calibrate as well as many short ones.
    steps_each = sum(datasets[0].lengths) / len(datasets[0]) * project.domain.answers_per_step
    summaries = [project.cache.step("data", _summary_of, dataset).value for dataset in datasets]
    if project.domain.makes_every_input:
        summaries = [updated(summary, features={}) for summary in summaries]
    return faults + data_faults(*summaries, steps_each=steps_each)


def _summary_of(folder: Path, dataset: Dataset) -> DataSummary:
    some = dataset.pick(spread(len(dataset), _MOST_SUMMARISED))
    if not some.has_pictures:
        return summarise(some)
    # Decoding them all once more would take a fifth of a calibration.
    digests = [some.source.content_digest([index]) for index in some.indices]
    return updated(summarise(some.pick(spread(len(some), _MOST_DECODED))), digests=digests)


def summarise(samples: Iterable[Sample]) -> DataSummary:
    """Return the summary of a set of samples."""
    summary = DataSummary(digests=[], features={})
    for sample in samples:
        summary.digests.append(sample_digest(sample))
        for name, array in sample.items():
            if _is_signal(array):
                summary.features.setdefault(name, []).append(_features(array.astype(np.float32)))
    return summary


def _is_signal(array: Array) -> bool:
    # Integers are ids, unless they are pixels.
    if array.size <= 1 or not (array.dtype.kind == "f" or array.dtype == np.uint8):
        return False
    limit = _LARGEST_UNSIGNED if array.min() >= 0 else _LARGEST_SIGNED
    return bool(np.abs(array).max() < limit)


def _features(array: Array) -> list[float]:
    std = float(array.std())
    colours = roughness = [0.0, 0.0]
    if array.ndim == 4 and std > 0:
        image = array.transpose(0, 3, 1, 2) if looks_channels_last(array.shape) else array
        if image.shape[1] == 3:  # Normalising each channel hides the tint, but it moves black.
            first, third = image[:, 0], image[:, 2]
            colours = [float(first.mean() - third.mean()), float(first.min() - third.min())]
        if min(image.shape[2:]) > 3:
            steps = (np.abs(np.diff(image, axis=axis)).mean() for axis in (2, 3))
            roughness = [float(np.log(step / std + 1e-6)) for step in steps]
    return [float(array.mean()), std, float(array.min()), float(array.max()), *colours, *roughness]


def data_faults(
    calibration: DataSummary, evaluation: DataSummary | None = None, *, steps_each: float = 1
) -> list[DataFault]:
    """Return the likeliest mismatch of each input, and then the faults of the sampling."""
    evaluation = evaluation or DataSummary(digests=[], features={})
    faults = []
    for name in sorted(calibration.features.keys() & evaluation.features.keys()):
        mismatches = _mismatches(_columns(calibration, name), _columns(evaluation, name))
        likeliest = next(mismatches, None)
        if likeliest is not None:
            faults.append(DataFault("mismatch", f'Input "{name}": {likeliest}'))
    problems = _sampling_problems(calibration.digests, evaluation.digests, steps_each)
    return faults + [DataFault("sampling", text) for text in problems]


def _columns(summary: DataSummary, name: str) -> dict[str, Array]:
    return dict(zip(_FEATURES, np.array(summary.features[name]).T, strict=True))


def _sampling_problems(
    calibration: list[str], evaluation: list[str], steps_each: float
) -> Iterator[str]:
    distinct = set(calibration)
    if len(distinct) < 0.9 * len(calibration):
        repeats = len(calibration) - len(distinct)
        yield f"{repeats} of {len(calibration)} calibration samples are duplicates."
    if len(distinct) * steps_each < _FEWEST_SAMPLES:
        yield (
            f"Calibration has only {counted(len(distinct), 'different sample')}. "
            "Give it a hundred or more."
        )
    shared = sum(sample in distinct for sample in evaluation)
    if shared > 0.05 * len(evaluation):
        yield (
            f"{shared} of {len(evaluation)} evaluation samples are also calibration "
            "samples, which makes the result look too good. Keep the two sets apart."
        )


def _mismatches(calibration: dict[str, Array], evaluation: dict[str, Array]) -> Iterator[str]:
    """Yield the ways in which the sets differ, the most specific first."""

    def differs(feature: str, by: float) -> bool:
        return _means_differ(calibration[feature], evaluation[feature], by)

    low, high = calibration["low"].min(), calibration["high"].max()
    least, most = evaluation["low"].min(), evaluation["high"].max()
    spans = f"calibration spans {low:.3g} to {high:.3g}, and evaluation {least:.3g} to {most:.3g}"
    smaller_std, larger_std = sorted([calibration["std"].mean(), evaluation["std"].mean()])
    if larger_std > 20 * smaller_std:
        yield f"{spans}. One of them looks unnormalised: prepare both the same way."
    grain = calibration["rough_down"] - calibration["rough_across"]
    other_grain = evaluation["rough_down"] - evaluation["rough_across"]
    is_rotated = _means_differ(grain, other_grain, 0.1) and grain.mean() * other_grain.mean() < 0
    if is_rotated or differs("rough_down", 0.5) or differs("rough_across", 0.5):
        yield (
            "neighbouring values relate differently in calibration and evaluation. One of them "
            "looks transposed: check its layout."
        )
    for feature in ("tint", "black"):
        if differs(feature, 0.1 * larger_std) and not differs("mean", 0.25 * larger_std):
            yield (
                f"the first channel is {calibration[feature].mean():+.2g} from the third in "
                f"calibration, but {evaluation[feature].mean():+.2g} in evaluation. One of them "
                "looks channel-swapped: check RGB and BGR."
            )
    margin = 0.25 * (high - low)
    outside = (evaluation["low"] < low - margin) | (evaluation["high"] > high + margin)
    if outside.mean() > 0.1:
        yield (
            f"{outside.sum()} of {len(outside)} evaluation samples fall outside the calibrated "
            f"range: {spans}. Calibrate on data like them, prepared the same way."
        )
    if high - low > 1.9 * (most - least) and differs("std", 0.8 * smaller_std):
        yield f"{spans}, so many levels are wasted. Are both normalised the same way?"


def _means_differ(one: Array, other: Array, by: float) -> bool:
    """Return True if the means are more than `by` apart, and a t-test is sure of it."""
    if min(len(one), len(other)) < 4:
        return False
    gap = abs(one.mean() - other.mean())
    variance = (one.var() * len(one) + other.var() * len(other)) / (len(one) + len(other) - 2)
    standard_error = np.sqrt(variance * (1 / len(one) + 1 / len(other)))
    return bool(gap > by and gap > _STANDARD_ERRORS * standard_error)
