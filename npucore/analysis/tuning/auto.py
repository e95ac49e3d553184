"""Implement `precision: auto`, which is a quick form of `tune`'s search."""

import math
from dataclasses import replace
from pathlib import Path

from npucore.analysis.tuning.effort import QUICK, TuningData
from npucore.analysis.tuning.raising import raised
from npucore.building.builder import Builder
from npucore.config.rows.failures import RowError
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.recipe import Recipe
from npucore.contracts.records import Record
from npucore.evaluation.assessing import Assessor
from npucore.metrics import KL_DIVERGENCE
from npucore.project.project import Project
from npucore.results.rows import AutoChoice
from npucore.results.tuning import Trial, TunedRow


class _Chosen(Record):
    recipe: Recipe
    choice: AutoChoice


class RecipeChooser:
    """Gives each `auto` row the cheapest recipe that is fit to ship."""

    def __init__(self, project: Project, assessor: Assessor | None) -> None:
        """Without an assessor, a row gets the first recipe that its target takes."""
        self._project = project
        self._assessor = assessor

    def resolve_auto(self, row: ResolvedRow) -> tuple[ResolvedRow, bool]:
        """Return the row with its final recipe, and whether that was known without a search."""
        project, assessor = self._project, self._assessor
        if not row.is_auto:
            return row, True
        # Imported encodings have fixed each node's precision already.
        if assessor is None or row.recipe.encodings or project.model.imported:
            return at_first_accepted_precision(project, row), True
        how_it_runs = row.execute_on, row.samples, row.timeout
        inputs = row, assessor, Builder(project, row), project.forecaster(row), how_it_runs
        if project.config.gates.max_latency_ms is None:
            chosen, entry = project.cache.step("auto", self._search, *inputs)
            was_known = entry.was_cached
        else:  # A timing may decide, and those are never kept.
            chosen, was_known = self._search(project.scratch, *inputs), False
        return replace(row, recipe=chosen.recipe, choice=chosen.choice), was_known

    @property
    def digest(self) -> str:
        """Return a digest of the model that recipes are chosen for."""
        return self._project.digest

    def _search(self, folder: Path, row: ResolvedRow, assessor: Assessor, *_: object) -> _Chosen:
        # These load ONNX, which a cached build does without.
        from npucore.analysis.tuning.search import Search
        from npucore.analysis.tuning.trials import TrialRunner

        row = at_first_accepted_precision(self._project, row)
        data = TuningData(assessor.reference, QUICK)
        data.reference.run()
        tuned = Search(TrialRunner(self._project, row, data, assessor, math.inf)).run()
        assert tuned.chosen is not None
        assert tuned.confirmed is not None
        choice = AutoChoice(
            recipe=tuned.chosen.title,
            passed=tuned.passed,
            confirmed_on=tuned.confirmed.executed_on,
            tried={trial.title: _describe_trial(trial, tuned) for trial in tuned.trials},
        )
        return _Chosen(recipe=tuned.chosen.recipe, choice=choice)


def at_first_accepted_precision(project: Project, row: ResolvedRow) -> ResolvedRow:
    """Return an `auto` row at the cheapest precision in which the target takes every node.

    If there is none, or the row has a precision of its own, return it as it is.
    """
    start = row.recipe.precision
    for precision in [start, *row.rules.finer_precisions(start)] if row.is_auto else []:
        candidate = row
        if precision != start:
            candidate = replace(
                row, recipe=raised(row.recipe, precision, row.rules, keeps_overrides=True)
            )
        try:
            Builder(project, candidate).convert()
        except RowError as error:
            if error.is_unavailable:
                raise
        else:
            return candidate
    return row


def _describe_trial(trial: Trial, tuned: TunedRow) -> str:
    figures = []
    if KL_DIVERGENCE in trial.metrics:
        figures.append(f"a KL divergence of {trial.metrics[KL_DIVERGENCE]:.3g} in simulation")
    elif "sqnr_db" in trial.metrics:
        figures.append(f"{trial.metrics['sqnr_db']:.1f} dB in simulation")
    if trial.estimate is not None and trial.estimate.source != "roofline":
        kind = "a predicted" if trial.estimate.source == "predicted" else "an estimated"
        chip = trial.estimate.estimated_for
        elsewhere = "" if chip in {None, tuned.target} else f" on {chip}"
        figures.append(f"{kind} {trial.estimate.p50_ms:.3g} ms{elsewhere}")
    if tuned.chosen is not None and trial.title == tuned.chosen.title:
        ending = "chosen"
    else:
        ending = trial.rejected or (
            "another was faster or more accurate" if trial.passed else "too inaccurate"
        )
    return ", ".join([*figures, ending])
