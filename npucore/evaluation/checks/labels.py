"""Find out whether the float model is already wrong, and if so, why.

A row cannot lose what the reference never had, so every drop would then look harmless.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import NormalDist

import numpy as np

from npucore.contracts.tensors import Array, Sample, looks_channels_last
from npucore.domains.dataset import Dataset
from npucore.evaluation.checks.inputs import DataFault

_LEAST_SAMPLES_OF_A_CLASS = 3
# No trained model scores this badly. A character error rate is the better the lower it is.
_HOPELESS = {"map50": (0.0, 1.0), "miou": (0.0, 5.0), "cer": (85.0, math.inf)}
_NO_GAUGE = "A drop from such a score means nothing, so max_drop cannot pass on it."


def hopeless_scores(metrics: Mapping[str, float], vocabulary: int = 0) -> list[DataFault]:
    """Return a fault if a model that is no classifier gets next to nothing right."""
    if metrics.get("perplexity", 0) > vocabulary:
        text = (
            f"The float model has a perplexity of {metrics['perplexity']:.4g}, which is worse than "
            f"guessing among its {vocabulary:,} tokens. Check that the weights are trained, and "
            "that the tokenizer and the text's language are theirs."
        )
        return [DataFault("labels", text)]
    return [
        DataFault(
            "labels",
            f"The float model has a {name} of {metrics[name]:.1f}, which is no better than chance. "
            f"Check the labels, and the steps against training. {_NO_GAUGE}",
        )
        for name, (low, high) in _HOPELESS.items()
        if name in metrics and low <= metrics[name] <= high
    ]


def is_near_chance(share: float, count: int, chance: float) -> bool:
    """Return True if guessing, which is right by `chance`, may explain `share` of `count` hits."""
    if chance >= 1:
        return True
    kappa = (share - chance) / (1 - chance)
    p_value = 1 - NormalDist(chance, math.sqrt(chance * (1 - chance) / count)).cdf(share)
    return kappa < 0.1 or (kappa < 0.4 and p_value >= 0.1)


def chance_fault(share: float, count: int, classes: int) -> DataFault | None:
    """Return a fault if a classifier that gets `share` of `count` samples right may be guessing."""
    if not is_near_chance(share, count, 1 / classes):
        return None
    return DataFault(
        "labels",
        f"The float model gets {share:.1%} right, which is near chance for {classes} classes. "
        "Check the order and the numbering of the labels, and preprocess against training. "
        + _NO_GAUGE,
    )


def better_labels(
    predicted: Sequence[int], labels: Sequence[int], names: Sequence[str], classes: int
) -> DataFault | None:
    """Return a fault if undoing a common mistake in the labels makes them fit clearly better."""
    best = before = np.equal(predicted, labels)
    cause = None
    for words, corrected in _label_corrections(predicted, labels, names, classes):
        after = np.equal(predicted, corrected)
        if _is_clearly_better(after, best):  # Of two that fit alike, the earlier is the simpler.
            best, cause = after, words
    if cause is None:
        return None
    return DataFault(
        "labels",
        f"The labels do not fit: the float model gets {before.mean():.0%} right, where "
        f"chance is {1 / classes:.1%}, but {best.mean():.0%} {cause} {_NO_GAUGE}",
    )


def _label_corrections(
    predicted: Sequence[int], labels: Sequence[int], names: Sequence[str], classes: int
) -> Iterator[tuple[str, Sequence[int]]]:
    yield "if the labels count from 1. Subtract 1 from them.", [label - 1 for label in labels]
    yield "if its class 0 is a background. Add 1 to the labels.", [label + 1 for label in labels]
    as_text = {label: rank for rank, label in enumerate(sorted(range(classes), key=str))}
    yield (
        "with the classes sorted as text (0, 1, 10, 2), as torchvision sorts folders. Give a "
        "table with the model's own class indices.",
        [as_text[label] for label in labels],
    )
    by_name = dict(zip(sorted(names), labels, strict=True))
    yield (
        "if the labels follow the files sorted as text (img10 before img2). npucore reads img2 "
        "first: give a table of files and labels.",
        [by_name[name] for name in names],
    )
    answers: dict[int, Counter[int]] = defaultdict(Counter)
    for label, answer in zip(labels, predicted, strict=True):
        answers[label][answer] += 1
    usual = {
        label: counts.most_common(1)[0][0] if counts.total() >= _LEAST_SAMPLES_OF_A_CLASS else label
        for label, counts in answers.items()
    }
    moved = [f"{label} as {answer}" for label, answer in sorted(usual.items()) if label != answer]
    # A model that merges two classes is only weak. One that swaps them counts in another order.
    if len(set(usual.values())) == len(usual):
        yield (
            f"with the classes renumbered ({', '.join(moved[:4])}). Give the model's own class "
            "indices: names are numbered in sorted order.",
            [usual[label] for label in labels],
        )


def better_preprocessing(
    best_class: Callable[[Sample], int],
    dataset: Dataset,
    predicted: Sequence[int],
    labels: Sequence[int],
) -> DataFault | None:
    """Return a fault if undoing a common mistake makes the float model clearly more accurate.

    A mistake that is in both the calibration and the evaluation set shows in no other way.
    """
    (name, first), *other_inputs = next(iter(dataset)).items()
    if other_inputs or dataset.preparer.state or first.ndim != 4 or first.dtype.kind != "f":
        return None
    before = np.equal(predicted, labels)
    changes = _corrections(dataset, first)
    after = {words: before.copy() for words in changes}
    # The misses go first. From then on a change can only lose, so most are soon given up.
    for hits_are_next in (False, True):
        positions = np.flatnonzero(before == hits_are_next).tolist()
        for at, sample in zip(positions, dataset.pick(positions), strict=True):
            if hits_are_next:
                after = {w: hits for w, hits in after.items() if _is_clearly_better(hits, before)}
            if not after:
                return None
            for words, hits in after.items():
                hits[at] = best_class({name: changes[words](at, sample[name])}) == labels[at]
    # Under wrong labels a model scores below chance, so that spoiling its input seems to help.
    chance = 1 / max(len(set(labels)), 2)
    improvements = [
        (hits.mean(), words)
        for words, hits in after.items()
        if _is_clearly_better(hits, before) and not is_near_chance(hits.mean(), len(hits), chance)
    ]
    if not improvements:
        return None
    share, words = max(improvements)
    return DataFault(
        "preprocessing",
        f'Input "{name}": the float model gets {before.mean():.0%} right, but {share:.0%} with '
        f"{words}. Check preprocess against training.",
    )


def _is_clearly_better(after: Array, before: Array) -> bool:
    """Apply McNemar's test to two lists of hits."""
    won, lost = int((after & ~before).sum()), int((before & ~after).sum())
    return won - lost > 2.5 * math.sqrt(won + lost)


def _corrections(dataset: Dataset, image: Array) -> dict[str, Callable[[int, Array], Array]]:
    """Return ways to prepare a sample anew, given its position and its present array."""
    channel_axis = 3 if looks_channels_last(image.shape) else 1
    changes: dict[str, Callable[[int, Array], Array]] = {}

    def swapped(position: int, array: Array) -> Array:
        if not dataset.has_pictures:
            return np.flip(array, channel_axis).copy()
        # Each channel has a mean of its own, so the swap must come ahead of the steps.
        pipeline = dataset.preparer.pipeline.with_colours_swapped()
        (sample,) = dataset.pick([position]).feeding(pipeline, dataset.preparer.inputs)
        return next(iter(sample.values()))

    if image.shape[channel_axis] == 3:
        changes["its channels swapped (RGB for BGR)"] = swapped
    if image.max() > 20:
        changes["it divided by 255"] = lambda _, array: array / 255
        changes["it from -1 to 1"] = lambda _, array: array / 128 - 1
    else:
        changes["it times 255"] = lambda _, array: array * 255
        changes["it doubled, less 1"] = lambda _, array: 2 * array - 1
    return changes
