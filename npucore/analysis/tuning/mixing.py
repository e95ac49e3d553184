"""Find the fewest nodes that need a finer precision for a recipe to pass."""

import math
from collections.abc import Callable

from npucore.analysis.tuning.raising import at_least
from npucore.analysis.tuning.trials import TrialRunner
from npucore.contracts.errors import counted
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import Recipe
from npucore.results.tuning import Trial, TrialKind

_AIMED_TRIALS = 2
_AIM_ABOVE_DB = 1.0
_SURELY_SHORT_DB = 3.0
_RUNG_DB = 3.0


class Mixer:
    """Raises the first few promotions of a failing trial to a finer precision."""

    def __init__(
        self,
        runner: TrialRunner,
        attempt: Callable[[str, TrialKind, Recipe], Trial],
        base: Trial,
        finer: Precision,
        title: str,
    ) -> None:
        self._runner = runner
        self._attempt = attempt
        self._base = base
        self._title = title
        self._finer = at_least(finer, base.recipe.precision, runner.row.rules)
        self._promotions = runner.promotions(base.recipe, self._finer)
        self._last = len(self._promotions) - 1
        # The prediction adds up all outputs' noise, where a gate takes only the worst one's.
        self._offset_db = max(self._error_db(base, 0), 0)

    def mixes(self) -> list[Trial]:
        """Return the smallest mix that passes, or nothing if none can."""
        effort, wanted = self._runner.effort, self._runner.wanted_sqnr_db
        if self._runner.is_judged_by_task(self._base):
            return self._climbed()
        bounds = (0, self._last) if wanted is None else self._aimed(wanted)
        if bounds is None or not self._last:
            return []
        failing, passing = bounds
        while passing - failing > max(1, effort.resolution * self._last):
            # Most of the noise is in the first few groups, so the middle is a geometric one.
            middle = min(max(round(math.sqrt((failing + 1) * passing)), failing + 1), passing - 1)
            if self._mix(middle).passed:
                passing = middle
            else:
                failing = middle
        # Without a margin, the backend may need a larger mix than our simulation does.
        larger = passing if effort.margin_db else min(math.ceil(1.5 * passing), self._last)
        return [self._mix(count) for count in sorted({passing, larger})]

    def _climbed(self) -> list[Trial]:
        """Halve the noise until a mix passes. Finer steps would fit the samples' own luck."""
        count = 0
        while count < self._last:
            count = self._rung_above(count)
            if (trial := self._mix(count)).passed:
                # The search takes the next one, which has a margin, if it costs hardly more.
                above = [self._rung_above(count)] if count < self._last else []
                return [trial, *map(self._mix, above)]
        return []

    def _rung_above(self, count: int) -> int:
        return max(self._first_to_reach(self._predicted_db(count) + _RUNG_DB), count + 1)

    def _aimed(self, wanted_db: float) -> tuple[int, int] | None:
        """Try the mixes that are predicted to pass. Return a count that fails, and one to try."""
        failing = 0
        for _ in range(_AIMED_TRIALS):
            if self._predicted_db(self._last) < wanted_db or failing == self._last:
                return None
            count = max(self._first_to_reach(wanted_db + _AIM_ABOVE_DB), failing + 1)
            trial = self._mix(count)
            self._offset_db = self._error_db(trial, count)
            if trial.passed:
                short = self._first_to_reach(wanted_db - _SURELY_SHORT_DB) - 1
                return max(failing, min(short, count - 1)), count
            failing = count
        return (failing, self._last) if self._predicted_db(self._last) >= wanted_db else None

    def _predicted_db(self, count: int) -> float:
        return self._promotions[count].sqnr_db + self._offset_db

    def _first_to_reach(self, decibels: float) -> int:
        counts = (count for count in range(self._last) if self._predicted_db(count) >= decibels)
        return next(counts, self._last)

    def _error_db(self, trial: Trial, count: int) -> float:
        predicted = self._promotions[count].sqnr_db
        return trial.metrics.get("sqnr_db", predicted) - predicted

    def _mix(self, count: int) -> Trial:
        base, finer, rules = self._base.recipe, self._finer, self._runner.row.rules
        nodes = [node for promotion in self._promotions[: count + 1] for node in promotion.nodes]
        if self._runner.effort.keeps_overrides:
            nodes = [node for node in nodes if node not in base.overrides]
        promoted = {node: at_least(base.overrides.get(node, finer), finer, rules) for node in nodes}
        recipe = base.model_copy(update={"overrides": base.overrides | promoted})
        title = f"{self._title}, {counted(len(promoted), 'node')} in {finer}"
        return self._attempt(title, "mix", recipe)
