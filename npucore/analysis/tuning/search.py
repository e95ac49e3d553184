"""Search for one row's recipe: free remedies first, then more bits for few layers."""

import math
from collections.abc import Iterator
from contextlib import suppress

from npucore.analysis.tuning.mixing import Mixer
from npucore.analysis.tuning.raising import raised, usable_precisions
from npucore.analysis.tuning.trials import OutOfTimeError, TrialRunner
from npucore.config.gates import SIZE_GATE
from npucore.config.rows.failures import RowError
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import ALGORITHMS, Recipe
from npucore.contracts.records import updated
from npucore.evaluation.evaluate import Evaluated
from npucore.metrics import KL_DIVERGENCE
from npucore.metrics.fidelity import sqnr_db
from npucore.results.comparison import ComparedRow
from npucore.results.tuning import Trial, TrialKind, TunedRow

# Recipes that cost at most this many times the cheapest are chosen by their accuracy.
_AS_CHEAP = 1.05
_SURELY_SLOWER = 1.2
_MOST_FALLBACKS = 2


class Search:
    """Proposes recipes in rounds, and takes the cheapest that the backend confirms."""

    def __init__(self, runner: TrialRunner) -> None:
        self._runner = runner
        self._rules = runner.row.rules
        self._trials: dict[str, Trial] = {}
        self._errors: dict[str, RowError] = {}
        self._out_of_time = False
        self._is_too_large = False

    def run(self) -> TunedRow:
        """Return the chosen recipe, or the most accurate one if none passes."""
        closest: tuple[Trial, Evaluated] | None = None
        for proposals in self._rounds():
            for trial in self._by_cost([t for t in proposals if t.passed and not t.rejected]):
                evaluated = self._confirm(trial)
                if evaluated is None:
                    continue
                if not self._trials[trial.title].rejected:
                    return self._result(trial, evaluated)
                if closest is None or _closeness(evaluated) > _closeness(closest[1]):
                    closest = trial, evaluated
        return self._result(*(closest or self._most_accurate_that_runs()))

    def _most_accurate_that_runs(self) -> tuple[Trial, Evaluated]:
        """Return it with its results on the backend, or raise the most accurate one's error."""
        best = sorted(self._trials.values(), key=_accuracy, reverse=True)[:_MOST_FALLBACKS]
        for trial in best:
            if evaluated := self._on_backend(trial):
                return trial, evaluated
        raise self._errors[best[0].title]

    def _on_backend(self, trial: Trial) -> Evaluated | None:
        """Return the trial's results, or reject it and return None if the backend fails."""
        if trial.title in self._errors:
            return None
        try:
            return self._runner.confirm(trial)
        except RowError as error:
            if error.is_unavailable:
                raise
            self._errors[trial.title] = error
            self._reject(trial, f"the backend fails: {error}")
            return None

    def _rounds(self) -> Iterator[list[Trial]]:
        """Yield rounds lazily, so that one is tried only if the backend rejected the last."""
        row = self._runner.row
        title = row.recipe.precision if row.is_auto else "as configured"
        start = self._try(title, "start", row.recipe)
        yield [start]
        try:
            if self._is_too_large:
                yield self._fewer_bits(start)
            free = list(self._free_remedies(start.recipe))
            yield free
            yield self._more_bits(max([start, *free], key=_accuracy))
        except OutOfTimeError:
            self._out_of_time = True
            yield list(self._trials.values())

    def _fewer_bits(self, start: Trial) -> list[Trial]:
        """Try each precision whose weights take less room."""
        lighter = (p for p in usable_precisions(self._rules) if p.weight_bits < 8)
        return [
            self._try(
                precision, "uniform", start.recipe.model_copy(update={"precision": precision})
            )
            for precision in lighter
            if start.recipe.precision.is_finer_for("weight", precision)
        ]

    def _free_remedies(self, start: Recipe) -> Iterator[Trial]:
        if not start.has_integers:
            return
        is_default = start.algorithms == Recipe().algorithms and start.precision == Precision.W8A8
        if is_default and not self._runner.effort.methods and not self._runner.fits_outputs_anyway:
            recipe = start.model_copy(update={"algorithms": ALGORITHMS})
            yield self._try(f"{start.precision} fitted to the outputs", "free", recipe)
        for method in self._runner.effort.methods:
            changes = {"method": method, "algorithms": ALGORITHMS, "per_channel": None}
            recipe = start.model_copy(update=changes)
            if recipe.model_dump() != start.model_dump():
                yield self._try(f"{method}, all algorithms", "free", recipe)

    def _more_bits(self, base: Trial) -> list[Trial]:
        """Try each costlier precision, and mix the first that passes into the last that fails."""
        by_cost = list(Precision)
        uniform = []
        failing = base
        passing: Trial | None = None
        for precision in by_cost[by_cost.index(base.recipe.precision) + 1 :]:
            # Blocks are for models whose activations need all their bits.
            is_coarser = base.recipe.block_size and not precision.is_at_least(base.recipe.precision)
            if is_coarser or precision not in usable_precisions(self._rules):
                continue
            keeps = self._runner.effort.keeps_overrides
            recipe = raised(base.recipe, precision, self._rules, keeps_overrides=keeps)
            if passing is not None and self._is_surely_slower(recipe, passing):
                continue
            trial = self._try(precision, "uniform", recipe)
            uniform.append(trial)
            if passing is None and trial.passed:
                passing = trial
            if passing is None:
                failing = trial
            elif not precision.is_integer:
                break  # Float32 is never cheaper than a float16 that passes.
        if passing is None or self._saves_little(failing, passing):
            return uniform
        return self._mixes(failing, passing.recipe.precision) + uniform

    def _is_surely_slower(self, recipe: Recipe, passing: Trial) -> bool:
        """Return True if `auto` can spare itself a recipe that it would not choose."""
        if self._runner.effort.holds_out:
            return False
        known, predicted = self._with_latency(passing), self._runner.predicted_ms(recipe)
        if predicted is None or known.estimate is None or known.estimate.source != "predicted":
            return False
        return predicted > _SURELY_SLOWER * known.estimate.p50_ms

    def _saves_little(self, failing: Trial, passing: Trial) -> bool:
        """Return True if no mix of the two could be clearly cheaper than the one that passes."""
        cheaper, costlier = _costs([self._with_latency(failing), self._with_latency(passing)])
        return costlier <= _AS_CHEAP * cheaper

    def _mixes(self, base: Trial, finer: Precision) -> list[Trial]:
        mixes = Mixer(self._runner, self._try, base, finer, base.recipe.precision).mixes()
        algorithms = base.recipe.algorithms
        is_rotated = "rotation" in algorithms and base.recipe.precision.activation_bits == 8
        if mixes or not (is_rotated and self._runner.has_layer_norms):
            return mixes
        # Rotated weights round worse, and no number of bits in the activations makes up for that.
        others = tuple(name for name in algorithms if name != "rotation")
        recipe = base.recipe.model_copy(update={"algorithms": others})
        unrotated = self._try(f"{recipe.precision} unrotated", "free", recipe)
        return Mixer(self._runner, self._try, unrotated, finer, unrotated.title).mixes()

    def _try(self, title: str, kind: TrialKind, recipe: Recipe) -> Trial:
        if title not in self._trials:
            self._trials[title] = self._runner.trial(title, kind, recipe)
        return self._trials[title]

    def _with_latency(self, trial: Trial) -> Trial:
        if not self._out_of_time:
            with suppress(RowError):
                self._trials[trial.title] = self._runner.with_latency(self._trials[trial.title])
        return self._trials[trial.title]

    def _by_cost(self, trials: list[Trial]) -> Iterator[Trial]:
        """Yield the cheapest first, or a more accurate one that costs hardly more."""
        if len(trials) > 1:
            trials = [self._with_latency(trial) for trial in trials]
        waiting = list(zip(_costs(trials), trials, strict=True))
        while waiting:
            limit = _AS_CHEAP * min(cost for cost, _ in waiting)
            affordable = [pair for pair in waiting if pair[0] <= limit]
            best = max(affordable, key=lambda pair: _preference(*pair))
            waiting.remove(best)
            yield best[1]

    def _confirm(self, trial: Trial) -> Evaluated | None:
        """Return the trial's results as a bundle, and note in it any reason to reject it."""
        if self._runner.effort.holds_out and not self._runner.passes_held_out(trial):
            self._reject(trial, "it misses a gate on the held-out samples")
            return None
        evaluated = self._on_backend(trial)
        if evaluated is not None:
            reasons = [f.clause for f in evaluated.findings if f.remedy in {"bits", "either"}]
            reasons += [
                f"the {g.describe_miss()[:-1]}" for g in evaluated.row.gates if not g.passed
            ]
            missed = {gate.gate for gate in evaluated.row.gates if not gate.passed}
            self._is_too_large |= SIZE_GATE in missed
            if reasons:
                self._reject(trial, f"as a bundle, {reasons[0]}")
        return evaluated

    def _reject(self, trial: Trial, reason: str) -> None:
        self._trials[trial.title] = updated(trial, rejected=reason)

    def _result(self, trial: Trial, evaluated: Evaluated) -> TunedRow:
        row = updated(evaluated.row, **self._runner.row.identity)
        is_accurate = all(finding.verdict != "unfit" for finding in evaluated.findings)
        if row.latency is not None and row.latency.source != "measured":
            trial = updated(self._trials[trial.title], estimate=row.latency)
            self._trials[trial.title] = trial
        return TunedRow(
            **self._runner.row.identity,
            passed=is_accurate and all(gate.passed for gate in row.gates),
            chosen=trial,
            confirmed=row,
            trials=tuple(self._trials.values()),
            out_of_time=self._out_of_time,
            warnings=row.warnings,
        )


def _closeness(evaluated: Evaluated) -> tuple[bool, float]:
    """Rank bundles that were rejected. Of those that only cost too much, the least is closest."""
    row = evaluated.row
    excess = [gate.value / gate.limit for gate in row.gates if gate.value and not gate.passed]
    if excess and all(finding.remedy in {None, "samples"} for finding in evaluated.findings):
        return True, -max(excess)
    return False, _accuracy(row)


def _preference(cost: float, trial: Trial) -> tuple[float, bool, float]:
    """Rank by accuracy. Among equals, one precision for all nodes is simpler than a mix."""
    return round(_accuracy(trial), 1), trial.kind != "mix", -cost


def _has_estimate(trial: Trial) -> bool:
    # A lower bound is blind to conversions, which are what makes a mix slow.
    return trial.estimate is not None and trial.estimate.source != "roofline"


def _costs(trials: list[Trial]) -> list[float]:
    """Return the predicted or estimated latencies if they compare, or else our own measure."""
    estimates = [trial.estimate for trial in trials if trial.estimate and _has_estimate(trial)]
    origins = {(estimate.source, estimate.estimated_for) for estimate in estimates}
    if len(estimates) == len(trials) and len(origins) == 1:
        return [estimate.p50_ms for estimate in estimates]
    if all("cycles" in trial.costs for trial in trials):
        return [trial.costs["cycles"] for trial in trials]
    return [trial.bit_operations for trial in trials]


def _accuracy(scored: Trial | ComparedRow) -> float:
    metrics = scored.metrics
    if KL_DIVERGENCE in metrics:  # It grows with the noise's power, so this is on SQNR's scale.
        return sqnr_db(1, metrics[KL_DIVERGENCE])
    for name in ("sqnr_db", "equal_values", "detection_agreement", "top1_agreement"):
        if name in metrics:
            return metrics[name]
    return -math.inf
