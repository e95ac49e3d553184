"""Count how many of an output's indices, whole numbers or mask values equal the reference's."""

import numpy as np

from npucore.contracts.assessment import OutputTask
from npucore.contracts.tensors import Array
from npucore.metrics.masks import classes_in, threshold_for

COUNTED_TASKS: frozenset[OutputTask] = frozenset({"indices", "mask", "whole_numbers"})
"""The outputs that are judged by how many of their values are equal, and never in decibels."""


class Equality:
    """Accumulates the share of equal values in one output."""

    def __init__(self, task: OutputTask, *, is_whole: bool, is_probability: bool) -> None:
        """A mask that is not `is_whole` holds scores, from which its classes are taken."""
        self._is_mask = task == "mask"
        self._is_whole = is_whole
        self._is_probability = is_probability
        self._equal = 0
        self.compared = 0

    def add(self, expected: Array, actual: Array) -> None:
        """Count one inference."""
        if self._is_mask and not self._is_whole:
            threshold = 0.5 if self._is_probability else threshold_for(expected)
            expected, actual = classes_in(expected, threshold), classes_in(actual, threshold)
        if self._is_mask:  # The background would let an empty mask pass.
            is_set = (expected != 0) | (actual != 0)
            expected, actual = expected[is_set], actual[is_set]
        self._equal += int(np.count_nonzero(expected == actual))
        self.compared += expected.size

    @property
    def percent(self) -> float:
        """Return the share of equal values. Two empty masks are equal."""
        return 100 * self._equal / self.compared if self.compared else 100.0
