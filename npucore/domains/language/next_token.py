"""Score a language model by its predictions of each next token."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from npucore.contracts.assessment import Drop
from npucore.contracts.tensors import Array, Sample
from npucore.data.inputs import PreparedInput
from npucore.domains.domain import Task, TaskResults
from npucore.domains.language.interface import LOGITS
from npucore.metrics import KL_DIVERGENCE
from npucore.metrics.language import kl_divergences, log_probabilities, perplexity, surprises


class NextToken(Task):
    """Takes each window a step at a time. Every token but the last predicts one."""

    def __init__(self, windows: Sequence[Sequence[int]]) -> None:
        self._windows = windows
        self._divergences: list[float] = []
        self._agreements: list[bool] = []
        self._reference_surprises: dict[int, list[float]] = defaultdict(list)
        self._row_surprises: dict[int, list[float]] = defaultdict(list)

    def add(self, position: int, input: PreparedInput, expected: Sample, actual: Sample) -> None:
        """Count the next step of the window at `position`."""
        start = len(self._row_surprises[position]) + 1
        rows = expected[LOGITS].shape[1]
        following = np.array(self._windows[position][start : start + rows], np.int64)
        wanted = log_probabilities(expected[LOGITS][0, : len(following)])
        got = log_probabilities(actual[LOGITS][0, : len(following)])
        self._divergences += kl_divergences(wanted, got).tolist()
        self._agreements += (wanted.argmax(axis=1) == got.argmax(axis=1)).tolist()
        self._reference_surprises[position] += surprises(wanted, following).tolist()
        self._row_surprises[position] += surprises(got, following).tolist()

    def results(self) -> TaskResults:
        """Return the perplexity, the mean KL divergence and the share of equal best tokens."""
        reference = np.array([*self._reference_surprises.values()])
        row = np.array([*self._row_surprises.values()])
        metrics = {
            "perplexity": perplexity(row),
            KL_DIVERGENCE: float(np.mean(self._divergences)),
            "next_token_agreement": 100 * float(np.mean(self._agreements)),
        }
        return metrics, {"perplexity": _rise(reference, row)}

    @property
    def trials(self) -> int:
        """Return the number of tokens."""
        return len(self._agreements)


def _rise(reference: Array, row: Array) -> Drop:
    """Return the rise in perplexity, given surprises as [windows, tokens].

    The tokens of one window are not independent, so the interval is Student's over windows.
    """
    from scipy.special import stdtrit  # SciPy is slow to import.

    before = perplexity(reference)
    low = high = None
    if len(row) > 1:
        differences = (row - reference).mean(axis=1)
        margin = stdtrit(len(row) - 1, 0.975) * differences.std(ddof=1) / np.sqrt(len(row))
        low, high = perplexity(row - margin) - before, perplexity(row + margin) - before
    return Drop(reference=before, drop=perplexity(row) - before, low=low, high=high)
