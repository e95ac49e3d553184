"""Lay out the rows of `build` and `compare` as one short table, with a line for each runner."""

from collections.abc import Mapping, Sequence

from npucore.metrics import AGREEMENT_METRICS, KL_DIVERGENCE, TASK_METRICS
from npucore.report import facts
from npucore.results.comparison import ComparedRow
from npucore.results.rows import BuiltRow

_MOST_OUTPUTS = 12
_LATENCY_SOURCES = {
    "measured": "measured",
    "predicted": "predicted",
    "vendor_estimate": "estimate",
    "roofline": "at least",
}


def overview_table(rows: Sequence[BuiltRow]) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the lines. A column that no row fills is left out."""
    metrics = _main_metrics(rows)
    headings = ["Row", "Precision", "Ran on", "Samples", *map(_heading, metrics)]
    headings += ["Latency ms", "Size"]
    lines = []
    for row in rows:
        name = (
            f"{row.name}\n{row.target}" if row.target and row.target not in row.name else row.name
        )
        if row.status != "ok":
            lines.append([row.name, row.status, *[""] * (len(headings) - 2)])
            continue
        runs = [_figures(facts.ran_on(row), row.samples, row.metrics, metrics)]
        if row.simulator is not None:
            theirs = {n: v for n, v in row.simulator.metrics.items() if n not in TASK_METRICS}
            runs.append(_figures("simulator", row.simulator.samples, theirs, metrics))
        if row.is_emulated_exactly and row.executed_on == "emulator":
            runs[0][0] = "exact emulator"
        size = facts.size(row.artifact_bytes) if row.artifact_bytes else ""
        precision = facts.precision(row).replace(", ", "\n")
        figures = ["\n".join(column) for column in zip(*runs, strict=True)]
        lines.append([name, precision, *figures, _latency(row), size])
    filled = [at for at in range(len(headings)) if any(line[at].strip() for line in lines)]
    return [headings[at] for at in filled], [[line[at] for at in filled] for line in lines]


def output_table(rows: Sequence[BuiltRow]) -> tuple[list[str], list[list[str]]] | None:
    """Return the figure of each output in each row, or None if the overview shows it already."""
    scored = [row for row in rows if row.outputs]
    tasks = {name: output.task for row in scored for name, output in row.outputs.items()}
    if len(tasks) < 2:
        return None

    def least_db(name: str) -> float:
        return min(row.outputs[name].sqnr_db for row in scored if name in row.outputs)

    shown = sorted(tasks, key=least_db)[:_MOST_OUTPUTS]
    lines = [
        [name, tasks[name].replace("_", " ")]
        + [facts.output_figure(r.outputs[name]) if name in r.outputs else "" for r in scored]
        for name in tasks
        if name in shown
    ]
    title = "Output" if len(shown) == len(tasks) else f"Worst of {len(tasks)} outputs"
    return [title, "Judged as", *(row.name for row in scored)], lines


def _main_metrics(rows: Sequence[BuiltRow]) -> list[str]:
    """Return the figure of the outputs, and then the one that says most about the task."""
    known = {name for row in rows for name in row.metrics}
    first = [KL_DIVERGENCE] if KL_DIVERGENCE in known else ["sqnr_db"]
    task = [name for name in (*TASK_METRICS, *AGREEMENT_METRICS) if name in known]
    return [name for name in first if name in known] + task[:1]


def _heading(metric: str) -> str:
    return {"sqnr_db": "SQNR dB", **AGREEMENT_METRICS}.get(metric) or facts.metric_title(metric)


def _figures(
    where: str, samples: int, values: Mapping[str, float], metrics: Sequence[str]
) -> list[str]:
    figures = [facts.metric_figure(n, values[n]) if n in values else "" for n in metrics]
    return [
        where.removeprefix("vendor ").replace("reference", "ref."),
        str(samples or ""),
        *figures,
    ]


def _latency(row: BuiltRow) -> str:
    if not isinstance(row, ComparedRow) or row.latency is None:
        return ""
    latency = row.latency
    source = _LATENCY_SOURCES[latency.source]
    if latency.is_partial or (latency.estimated_for not in {None, row.target}):
        source = facts.latency_source(latency)
    return f"{facts.milliseconds(latency.p50_ms)}\n{source}"
