"""The search for one row: free remedies, then more bits for the fewest and cheapest layers."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from npucore.analysis.tuning.trials import Bench, OutOfTimeError
from npucore.config.rows.failures import RowError
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import ALGORITHMS, INTEGER_BITS, Recipe
from npucore.contracts.results import ComparedRow
from npucore.contracts.tuning import Trial, TunedRow

_LADDER: tuple[Precision, ...] = (
    Precision.W4A8,
    Precision.W4A16,
    Precision.W8A8,
    Precision.W8A16,
    Precision.FP16,
    Precision.FP32,
)
_METHODS = ("mse", "minmax", "percentile")
_CLOSE_ENOUGH = 0.04  # Of all promotions. A finer search would only fit the samples.


class Search:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._trials: dict[str, Trial] = {}
        self._out_of_time = False

    def run(self) -> TunedRow:
        """Each round of proposals is tried only if the real backend turned the last one down."""
        closest: tuple[Trial, ComparedRow] | None = None
        for proposals in self._rounds():
            for trial in self._by_cost([t for t in proposals if t.passed and not t.rejected]):
                row = self._confirm(trial)
                if row is not None and all(gate.passed for gate in row.gates):
                    return self._result(trial, row, passed=True)
                if row is not None and (closest is None or _merit(row) > _merit(closest[1])):
                    closest = trial, row
        best = max(self._trials.values(), key=_merit)
        return self._result(*closest or (best, self._bench.confirm(best)), passed=False)

    def _rounds(self) -> Iterator[list[Trial]]:
        start = self._try("as configured", "start", self._bench.job.row.recipe)
        yield [start]
        try:
            free = list(self._free_remedies(start.recipe))
            yield free
            yield from self._more_bits(max([start, *free], key=_merit))
        except OutOfTimeError:
            self._out_of_time = True
            yield list(self._trials.values())

    def _free_remedies(self, start: Recipe) -> Iterator[Trial]:
        for method in _METHODS if start.has_integers else ():
            changes = {"method": method, "algorithms": ALGORITHMS, "per_channel": None}
            if (recipe := start.model_copy(update=changes)).model_dump() != start.model_dump():
                yield self._try(f"{method}, all algorithms", "free", recipe)

    def _more_bits(self, base: Trial) -> Iterator[list[Trial]]:
        job, uniform, mixes = self._bench.job, [], list[Trial]()
        rules = job.plugins.backend.rules(job.row)
        allowed = rules.precisions - ({Precision.FP32} if rules.float32_runs_as_float16 else set())
        above = _LADDER[_LADDER.index(base.recipe.precision) + 1 :]
        coarse = base
        for precision in (precision for precision in above if precision in allowed):
            uniform.append(
                trial := self._try(precision, "uniform", _raised(base.recipe, precision))
            )
            if not any(own.passed for own in uniform):
                coarse = trial
            elif precision not in INTEGER_BITS:
                break  # Float32 is never cheaper than a float16 that passes.
        if finer := next((trial.recipe.precision for trial in uniform if trial.passed), None):
            mixes = self._mixes(coarse.recipe, finer)
        yield mixes + uniform

    def _mixes(self, base: Recipe, finer: Precision) -> list[Trial]:
        """The smallest that passes, and a larger one in case the real backend needs a margin."""
        steps = self._bench.promotions(base, finer)

        def mix(count: int) -> Trial:
            raised = {node: finer for step in steps[:count] for node in step}
            kept = {
                n: p for n, p in base.overrides.items() if _LADDER.index(p) > _LADDER.index(finer)
            }
            recipe = base.model_copy(update={"overrides": base.overrides | raised | kept})
            nodes = "node" if len(raised) == 1 else "nodes"
            return self._try(f"{base.precision}, {len(raised)} {nodes} in {finer}", "mix", recipe)

        failing, passing = 0, len(steps)
        while passing - failing > max(1, _CLOSE_ENOUGH * len(steps)):
            # Most of the noise is in the first few, so the middle is a geometric one.
            middle = min(max(round(math.sqrt((failing + 1) * passing)), failing + 1), passing - 1)
            failing, passing = (failing, middle) if mix(middle).passed else (middle, passing)
        counts = {min(count, len(steps)) for count in (passing, math.ceil(1.5 * passing))}
        return [mix(count) for count in sorted(counts) if count]

    def _try(self, title: str, kind: Any, recipe: Recipe) -> Trial:
        if title not in self._trials:
            self._trials[title] = self._bench.trial(title, kind, recipe)
        return self._trials[title]

    def _by_cost(self, trials: list[Trial]) -> list[Trial]:
        """By the backend's figure if it has one for all. A uniform precision wins a tie."""
        if len(trials) > 1 and not self._out_of_time:
            for trial in trials:
                with suppress(RowError):
                    self._trials[trial.title] = self._bench.priced(trial)
        trials = [self._trials[trial.title] for trial in trials]
        # A lower bound is blind to conversions, which are what makes a mix slow.
        has_figures = all(t.estimate and t.estimate.source != "roofline" for t in trials)

        def rank(trial: Trial) -> tuple[float, bool, float]:
            cost = trial.estimate.p50_ms if has_figures and trial.estimate else trial.bit_operations
            return cost, trial.kind == "mix", -_merit(trial)

        return sorted(trials, key=rank)

    def _confirm(self, trial: Trial) -> ComparedRow | None:
        row, reason = None, "it misses a gate on the held-out samples"
        if self._bench.holds_up(trial):
            try:
                row = self._bench.confirm(trial)
                missed = [gate.describe_miss() for gate in row.gates if not gate.passed]
                reason = f"on the backend, {missed[0].removesuffix('.')}" if missed else ""
            except RowError as error:
                if error.is_unavailable:
                    raise
                reason = f"the backend fails: {error}"
        self._trials[trial.title] = trial.model_copy(update={"rejected": reason or None})
        return row

    def _result(self, trial: Trial, row: ComparedRow, *, passed: bool) -> TunedRow:
        if row.latency is not None and row.latency.source != "measured":
            trial = self._trials[trial.title].model_copy(update={"estimate": row.latency})
            self._trials[trial.title] = trial
        return TunedRow(
            **self._bench.job.identity,
            passed=passed,
            chosen=trial,
            confirmed=row,
            trials=tuple(self._trials.values()),
            out_of_time=self._out_of_time,
            warnings=row.warnings,
        )


def _raised(recipe: Recipe, precision: Precision) -> Recipe:
    """Overrides stay only where they are finer still."""
    rank = _LADDER.index(precision)
    kept = {node: own for node, own in recipe.overrides.items() if _LADDER.index(own) > rank}
    return recipe.model_copy(update={"precision": precision, "overrides": kept})


def _merit(scored: Trial | ComparedRow) -> float:
    return scored.metrics.get("sqnr_db", scored.metrics.get("detection_agreement", -math.inf))
