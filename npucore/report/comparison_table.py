"""Fill the table that has a line for each figure, and a column for each row of a comparison."""

from collections.abc import Callable, Sequence
from functools import partial

from npucore.contracts.assessment import Drop
from npucore.contracts.errors import counted
from npucore.metrics import (
    AGREEMENT_METRICS,
    DECODE_KL_DIVERGENCE,
    FIDELITY_METRICS,
    FIGURES,
    KL_DIVERGENCE,
    METRIC_TITLES,
    TASK_METRICS,
)
from npucore.report import costs
from npucore.report.facts import (
    NOTHING,
    SPEED_SOURCES,
    VERDICT_TITLES,
    cosine,
    decibels,
    interval,
    latency_source,
    metric_figure,
    metric_title,
    milliseconds,
    placement,
    precision,
    ran_on,
    size,
)
from npucore.results.comparison import ComparedRow
from npucore.results.generation import TokenSpeed


def _interval(row: ComparedRow) -> str | None:
    return interval(row.latency) if row.latency and row.latency.source == "predicted" else None


def _against_float(rows: Sequence[ComparedRow]) -> list[tuple[str, str, Callable[[float], str]]]:
    """Return the title, the name and the format of each agreement, and of the tasks' figures."""
    figures = (name for name in FIGURES if not any(name in row.drops for row in rows))
    return [
        *((f"{title} %", name, "{:.1f}".format) for name, title in AGREEMENT_METRICS.items()),
        *((metric_title(name), name, partial(metric_figure, name)) for name in figures),
    ]


def _speedup(rows: Sequence[ComparedRow], row: ComparedRow) -> str | None:
    """A prediction is held against our own for fp16, and a timing against that of an fp16 row."""
    speedup, own = row.fp16_speedup, row.latency
    for other in rows if own and own.source == "measured" and own.p50_ms else ():
        is_twin = other.target == row.target and other.executor == row.executor
        if own and other is not row and is_twin and other.precision == "fp16" and other.latency:
            speedup = other.latency.p50_ms / own.p50_ms
    return None if speedup is None else f"{speedup:.2f}"


def _estimate(source: str, row: ComparedRow) -> str | None:
    if row.estimate is None or row.estimate.source != source:
        return None
    is_other_chip = row.estimate.estimated_for != row.target
    chip = f" for {row.estimate.estimated_for}" if is_other_chip else ""
    part = ", accelerator only" if row.estimate.is_partial else ""
    return milliseconds(row.estimate.p50_ms) + chip + part


def comparison_lines(rows: Sequence[ComparedRow]) -> list[tuple[str, list[str]]]:
    """Return each line's title and its cell for each row. Empty lines are left out."""
    lines: list[tuple[str, list[str]]] = []

    def add(title: str, cell: Callable[[ComparedRow], str | None]) -> None:
        cells = [cell(row) or NOTHING for row in rows]
        if set(cells) != {NOTHING}:
            lines.append((title, cells))

    def add_metric(title: str, name: str, show: Callable[[float], str] = "{:.1f}".format) -> None:
        add(title, lambda row: show(row.metrics[name]) if name in row.metrics else None)

    def add_drop(name: str) -> None:
        is_share = name != "perplexity"
        show = partial(metric_figure, name) if name in FIGURES else "{:.1f}".format
        unit = " %" if is_share and name not in FIGURES else ""
        add_metric(metric_title(name) + unit, name, show)
        drops = {row.name: row.drops[name] for row in rows if name in row.drops}
        references = {row: show(drop.reference) for row, drop in drops.items()}
        add("  reference", lambda row: references.get(row.name))
        has_interval = any(drop.low is not None for drop in drops.values())
        title = "  drop" if is_share else "  rise"
        add(
            f"{title} [95%]" if has_interval else title,
            lambda row: _drop(name, drops.get(row.name)),
        )

    if any(row.status != "ok" for row in rows):
        add("Status", lambda row: row.status)
    add("Verdict", lambda row: VERDICT_TITLES[row.fitness.verdict] if row.fitness else None)
    add("Target", lambda row: row.target)
    add("Precision", precision)
    if any(row.quantizer not in {None, "npucore"} for row in rows):
        add("Quantizer", lambda row: row.quantizer)
    add("Ran on", ran_on)
    add("Processor", lambda row: row.processor and row.processor.upper())
    add("Samples", lambda row: str(row.samples or NOTHING))
    add_metric("SQNR dB", "sqnr_db", decibels)
    add_metric("  worst slice", "worst_slice_sqnr_db", decibels)
    add_metric("Cosine", "cosine", cosine)
    add_metric("  of embeddings", "embedding_cosine", cosine)
    add_metric(metric_title(KL_DIVERGENCE), KL_DIVERGENCE, partial(metric_figure, KL_DIVERGENCE))
    add_metric("  in decode", DECODE_KL_DIVERGENCE, partial(metric_figure, KL_DIVERGENCE))
    for title, name, show in _against_float(rows):
        add_metric(title, name, show)
    for name in dict.fromkeys(name for row in rows for name in row.drops):
        add_drop(name)
    known = {*FIDELITY_METRICS, *TASK_METRICS, *AGREEMENT_METRICS, *FIGURES}
    known |= {KL_DIVERGENCE, DECODE_KL_DIVERGENCE}
    for name in dict.fromkeys(name for row in rows for name in row.metrics if name not in known):
        add_metric(name, name, "{:.4g}".format)
    for title, cell in _FEWER_SAMPLES_CELLS:
        add(title, cell)
    add("Latency ms", lambda row: milliseconds(row.latency.p50_ms) if row.latency else None)
    add("  source", lambda row: latency_source(row.latency) if row.latency else None)
    add("  80% interval", _interval)
    add("  times FP16's speed", partial(_speedup, rows))
    add("  p90, p99", _tail_latency)
    add("  vendor's est.", partial(_estimate, "vendor_estimate"))
    add("  lower bound", partial(_estimate, "roofline"))
    for title, figure in _TOKEN_SPEED_CELLS.items():
        add(title, partial(_of_token_speed, figure))
    add("Artifact", lambda row: size(row.artifact_bytes) if row.artifact_bytes else None)
    add("Nodes acc./CPU", placement)
    add("  crossing", _crossing)
    lines += costs.lines([row.costs for row in rows])
    add("Host steps ms", _host_time)
    add("Fused steps", lambda row: ", ".join(step.step for step in row.pipeline if step.is_fused))
    add("Gates", _gates)
    return lines


_TOKEN_SPEED_CELLS: dict[str, Callable[[TokenSpeed], str]] = {
    "Tokens a second": lambda speed: milliseconds(speed.tokens_per_second or 0),
    "First token ms": lambda speed: milliseconds(speed.first_token_ms),
    "  prompt tokens": lambda speed: str(speed.prompt_tokens),
    "  source of both": lambda speed: (
        SPEED_SOURCES[speed.source] + (f" for {speed.estimated_for}" if speed.estimated_for else "")
    ),
}


def _of_token_speed(cell: Callable[[TokenSpeed], str], row: ComparedRow) -> str | None:
    return cell(row.token_speed) if row.token_speed else None


def _shared_figure(name: str, row: ComparedRow) -> str | None:
    if row.shared is None or name not in row.shared.metrics:
        return None
    return metric_figure(name, row.shared.metrics[name])


def _same_bits(row: ComparedRow) -> str | None:
    if row.simulator is None:
        return None
    return "yes, on all samples" if row.is_emulated_exactly else "not shown"


def _simulator_figure(name: str, row: ComparedRow) -> str | None:
    if row.simulator is None or name not in row.simulator.metrics or name in TASK_METRICS:
        return None
    both = row.simulator.metrics, row.simulator.emulator_metrics
    return "{} (emulator {})".format(*(metric_figure(name, side[name]) for side in both))


_SHORT_TITLES = {"sqnr_db": "SQNR dB", **AGREEMENT_METRICS, **METRIC_TITLES}


_FEWER_SAMPLES_CELLS: list[tuple[str, Callable[[ComparedRow], str | None]]] = [
    (
        "On the simulator",
        lambda row: counted(row.simulator.samples, "sample") if row.simulator else None,
    ),
    ("  Same bits as emulator", _same_bits),
    *((f"  {title}", partial(_simulator_figure, name)) for name, title in _SHORT_TITLES.items()),
    ("Shared samples", lambda row: str(row.shared.samples) if row.shared else None),
    *((f"  {title}", partial(_shared_figure, name)) for name, title in _SHORT_TITLES.items()),
]


def _drop(name: str, drop: Drop | None) -> str | None:
    if drop is None or name in FIGURES:
        return metric_figure(name, drop.drop) if drop else None
    interval = "" if drop.low is None else f" [{drop.low:z.1f}, {drop.high:z.1f}]"
    return f"{drop.drop:z.1f}{interval}"


def _tail_latency(row: ComparedRow) -> str | None:
    if row.latency is None or row.latency.p90_ms is None or row.latency.p99_ms is None:
        return None
    return f"{milliseconds(row.latency.p90_ms)}, {milliseconds(row.latency.p99_ms)}"


def _host_time(row: ComparedRow) -> str | None:
    return milliseconds(sum(step.ms or 0 for step in row.pipeline)) if row.pipeline else None


def _crossing(row: ComparedRow) -> str | None:
    if row.placement is None or row.placement.parts == 1:
        return None
    return f"{size(row.placement.crossing_bytes)}, {row.placement.parts} parts"


def _gates(row: ComparedRow) -> str | None:
    if not row.gates:
        return None
    return "passed" if all(gate.passed for gate in row.gates) else "FAILED"
