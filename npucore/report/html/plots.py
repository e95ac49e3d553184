"""The geometry of the diagnosis's and the tuning's plots. Positions are percentages."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from npucore.contracts.diagnosis import DiagnosedRow, Histogram
from npucore.contracts.tuning import Trial, TunedRow
from npucore.metrics.fidelity import SQNR_LIMIT_DB
from npucore.report import facts, findings


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]

    @classmethod
    def around(cls, values: Iterable[float]) -> "Axis":
        low, *_, high = sorted([*values] * 2) or (0, 1)
        rough = (high - low or abs(high) or 1) / 5
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * n for n in (1, 2, 5, 10) if power * n >= rough)
        first, last = math.floor(low / step), math.floor(high / step) + 1
        return cls(first * step, last * step, [round(n * step, 9) for n in range(first, last + 1)])

    def at(self, value: float) -> float:
        return round(
            100 * (min(max(value, self.low), self.high) - self.low) / (self.high - self.low), 2
        )


def waterfall(row: DiagnosedRow) -> tuple[Axis, list[tuple[Any, float]]]:
    """Each stage with the figure of the one before it. What is near exact runs off the axis."""
    figures = [stage.sqnr_db for stage in row.stages]
    shown = [min(figure, min(figures) + 40) for figure in figures if figure < SQNR_LIMIT_DB]
    return Axis.around([0, *(shown or [60])]), list(
        zip(row.stages, [figures[0], *figures], strict=False)
    )


def depth_axis(row: DiagnosedRow) -> Axis:
    return Axis.around([0, *(min(point.sqnr_db, 100) for point in row.depth)])


def bar_heights(histogram: Histogram) -> list[float]:
    """Logarithmic, since the tails decide a range."""
    most = math.log1p(max(histogram.counts)) or 1
    return [round(100 * math.log1p(count) / most, 1) for count in histogram.counts]


@dataclass(frozen=True)
class Scatter:
    cost_title: str
    metric: str
    gate: float | None
    across: Axis
    up: Axis
    points: list[tuple[Trial, float, float]]


def scatters(row: TunedRow, gates: Mapping[str, Any]) -> list[Scatter]:
    """All trials by our cost, and those that the backend priced by its own."""
    known = row.trials[0].metrics if row.trials else {}
    metric = next((m for m in known if gates.get(f"min_{m}") is not None), "sqnr_db")
    gate, plots = gates.get(f"min_{metric}"), []
    trials = [t for t in row.trials if t.metrics.get(metric, SQNR_LIMIT_DB) < SQNR_LIMIT_DB]
    costs = {"bit operations, relative": [(t, findings.relative_cost(t, row)) for t in trials]}
    if len(priced := [(t, t.estimate) for t in trials if t.estimate]) > 1:
        costs[f"ms, {facts.latency_source(priced[0][1])}"] = [(t, e.p50_ms) for t, e in priced]
    for title, pairs in costs.items():
        points = [(trial, cost, trial.metrics[metric]) for trial, cost in pairs]
        up = Axis.around([point[2] for point in points] + ([] if gate is None else [gate]))
        plots.append(Scatter(title, metric, gate, Axis.around(p[1] for p in points), up, points))
    return plots
