"""The geometry of the page's charts, as percentages of the plot's width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from npucore.contracts.results import ComparedRow, Report
from npucore.metrics.fidelity import SQNR_LIMIT_DB
from npucore.report import facts


@dataclass(frozen=True)
class Mark:
    """A bar from zero, or a point with an interval if `interval` is set."""

    row: str
    value: float
    text: str
    source: str
    is_real: bool
    """Solid if it was run or timed on real hardware; hatched if it was modelled."""
    interval: tuple[float, float] | None = None
    tick: float | None = None


class Chart:
    def __init__(self, title: str, caption: str, marks: Sequence[Mark], gate: float | None) -> None:
        self.title, self.caption, self.marks, self.gate = title, caption, marks, gate
        values = [0.0, gate or 0.0]
        for mark in marks:
            values += [mark.value, mark.tick or 0.0, *(mark.interval or ())]
        # An exact row runs off the scale, which would otherwise flatten the others.
        values = [
            value for value in values if not title.startswith("SQNR") or value < SQNR_LIMIT_DB
        ]
        step = _round_step((max(values) - min(values)) or 1.0)
        first, last = math.floor(min(values) / step), math.ceil(max(values) / step)
        self.ticks = [index * step for index in range(first, max(last, first + 1) + 1)]

    def at(self, value: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        return round(100 * (min(max(value, low), high) - low) / (high - low), 2)


def _round_step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(step * power for step in (1, 2, 5, 10) if span / (step * power) <= 5.001)


def charts_of(report: Report) -> list[Chart]:
    rows = [row for row in report.results if row.status == "ok"]
    gates = {gate.gate: gate.limit for row in rows for gate in row.gates}
    metric = next((name for row in rows for name in row.drops), "top1")
    charts = [
        Chart(
            "SQNR, dB",
            "Closeness to the float model; higher is better. The tick is the worst slice.",
            [_fidelity(row) for row in rows if "sqnr_db" in row.metrics],
            gates.get("min_sqnr_db"),
        ),
        Chart(
            f"{facts.metric_title(metric)} drop, points",
            "With its paired 95% interval. One that spans 0 shows no clear loss."
            if metric == "top1"
            else "Against the reference on the same samples.",
            [_drop(row, metric) for row in rows if metric in row.drops],
            gates.get(f"max_drop.{metric}"),
        ),
        Chart(
            "Latency, ms",
            "Hatched bars are not measurements. Compare only bars with the same source.",
            [mark for row in rows if (mark := _latency(row))],
            gates.get("max_latency_ms"),
        ),
        Chart(
            "Artifact size, MB",
            "The files that ship to the target.",
            [_size(row) for row in rows if row.artifact_bytes],
            None,
        ),
    ]
    return [chart for chart in charts if chart.marks]


def _provenance(row: ComparedRow) -> tuple[str, bool]:
    return f"{facts.ran_on(row)}, {row.samples} samples", row.executed_on in {"device", "host"}


def _fidelity(row: ComparedRow) -> Mark:
    sqnr, worst = row.metrics["sqnr_db"], row.metrics.get("worst_slice_sqnr_db")
    return Mark(row.name, sqnr, facts.decibels(sqnr), *_provenance(row), tick=worst)


def _drop(row: ComparedRow, metric: str) -> Mark:
    drop = row.drops[metric]
    interval = None if drop.low is None or drop.high is None else (drop.low, drop.high)
    return Mark(row.name, drop.drop, f"{drop.drop:.1f}", *_provenance(row), interval=interval)


def _latency(row: ComparedRow) -> Mark | None:
    if (latency := row.latency) is None:
        return None
    is_measured = latency.source == "measured"
    source = facts.latency_source(latency) + (f" on {facts.ran_on(row)}" if is_measured else "")
    return Mark(row.name, latency.p50_ms, facts.milliseconds(latency.p50_ms), source, is_measured)


def _size(row: ComparedRow) -> Mark:
    count = row.artifact_bytes or 0
    return Mark(row.name, count / 1e6, facts.size(count), facts.precision(row), is_real=True)
