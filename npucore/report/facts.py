"""Put a comparison into words, so that the terminal and the page say the same."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

from npucore.contracts.artifacts import Latency, Repair, Rewritten
from npucore.contracts.assessment import Fitness, OutputFidelity
from npucore.contracts.errors import counted, listed
from npucore.metrics import (
    FIGURES,
    KL_DIVERGENCE,
    METRIC_TITLES,
)
from npucore.metrics.fidelity import SQNR_LIMIT_DB
from npucore.results.comparison import Change, ComparedRow, Reference, Report, StepReport
from npucore.results.generation import TokenSpeed
from npucore.results.rows import AutoChoice, BuiltRow, Outcome

NOTHING = "-"
SPEED_SOURCES = {
    "measured": "measured",
    "predicted": "predicted",
    "vendor_estimate": "estimate",
    "roofline": "best case",
}
VERDICT_TITLES = {"fit": "Fit to ship", "doubtful": "Doubtful", "unfit": "Not fit to ship"}


def size(count: float) -> str:
    """Return a number of bytes with three digits and a unit."""
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


def milliseconds(value: float) -> str:
    """Return a time with three digits, and never with an exponent."""
    if value >= 999.5:
        return f"{value:.0f}"
    return f"{Decimal(f'{value:.3g}'):f}"


def decibels(value: float) -> str:
    """Return an SQNR with one decimal, or "exact" if there is no noise."""
    return "exact" if value >= SQNR_LIMIT_DB else f"{value:z.1f}"


def cosine(value: float) -> str:
    """Return a cosine similarity with five decimals."""
    return f"{value:.5f}"


def metric_title(name: str) -> str:
    """Return the name under which a metric is shown."""
    return FIGURES[name].title if name in FIGURES else METRIC_TITLES.get(name, name)


def metric_figure(name: str, value: float) -> str:
    """Return an SQNR, an agreement or a task's metric, most of which are percentages."""
    if name == "sqnr_db":
        return decibels(value)
    if name in FIGURES:
        return f"{value:z.{FIGURES[name].decimals}f}"
    if name == KL_DIVERGENCE:
        return f"{value:.4f}"
    return f"{value:.4g}" if name == "perplexity" else f"{value:.1f}%"


def token_speed(speed: TokenSpeed) -> str:
    """Return the time to the first token, the rate after it, and their source."""
    text = f"first token after {milliseconds(speed.first_token_ms)} ms"
    text += f" for a prompt of {speed.prompt_tokens}"
    if speed.tokens_per_second is not None:
        text += f", then {milliseconds(speed.tokens_per_second)} tokens a second"
    return f"{text} ({speed.source})"


def ran_on(row: BuiltRow) -> str:
    """Return what ran the row: a device, the host, a vendor's simulator or our emulator."""
    return row.executed_on.replace("_", " ") if row.executed_on else NOTHING


def latency_source(latency: Latency) -> str:
    """Return where a latency came from, and what it leaves out."""
    chip = f" for {latency.estimated_for}" if latency.estimated_for else ""
    if latency.source == "predicted":
        return "predicted"
    kinds = {"measured": "measured", "vendor_estimate": "estimate", "roofline": "lower bound"}
    mean = ", mean" if latency.is_mean else ""
    part = ", accelerator only" if latency.is_partial else ""
    return kinds[latency.source] + chip + mean + part


def interval(latency: Latency) -> str:
    """Return the two ends of a latency's interval, in milliseconds."""
    ends = (latency.low_ms or latency.p50_ms, latency.high_ms or latency.p50_ms)
    return "-".join(f"{end:.2g}" if end < 10 else f"{end:.0f}" for end in ends)


def precision(row: BuiltRow) -> str:
    """Return the row's precision, and how many nodes have each other one."""
    others = [f"{n} in {name}" for name, n in row.precisions.items() if name != row.precision]
    return ", ".join([row.precision or NOTHING, *others])


def placement(row: BuiltRow) -> str:
    """Return the number of nodes on the accelerator, and on the CPU."""
    if row.placement is None:
        return NOTHING
    return f"{row.placement.accelerator_nodes} / {row.placement.cpu_nodes}"


def failure(row: Outcome) -> str:
    """Return the stage at which a row failed, its error and its log."""
    lead = "unavailable" if row.status == "unavailable" else f"failed in {row.stage}"
    return f"{lead}: {row.error}" + (f"\nLog: {row.log}" if row.log else "")


def headline(report: Report) -> str:
    """Return how many rows are fit to ship."""
    total = len(report.results) + len(report.unfinished)
    verdicts = [row.fitness.verdict for row in report.results if row.fitness]
    if report.unfinished:
        return f"Stopped ahead of {listed(report.unfinished)}"
    if total == 1 and verdicts:
        return VERDICT_TITLES[verdicts[0]]
    return f"{verdicts.count('fit')} of {total} rows are fit to ship"


def verdict(fitness: Fitness) -> str:
    """Return a verdict and its reason."""
    return f"{VERDICT_TITLES[fitness.verdict]}. {fitness.reason}"


def verdict_groups(rows: Sequence[BuiltRow]) -> list[tuple[str, Fitness]]:
    """Return each verdict once, with the names of the rows that ran and share it."""
    groups: dict[tuple[str, str], list[BuiltRow]] = {}
    for row in rows:
        if row.status == "ok" and row.fitness is not None:
            groups.setdefault((row.fitness.verdict, row.fitness.reason), []).append(row)
    return [
        (", ".join(row.name for row in group), group[0].fitness)
        for group in groups.values()
        if group[0].fitness is not None
    ]


def next_steps(rows: Sequence[BuiltRow]) -> dict[str, str]:
    """Return each next step once, with the names of the rows that it is for."""
    steps = [(r.fitness.next_step, r.name) for r in rows if r.status == "ok" and r.fitness]
    return {step: ", ".join(name for own, name in steps if own == step) for step, _ in steps}


def output_figure(output: OutputFidelity) -> str:
    """Return the figure by which an output is judged."""
    if output.equal_values is not None:
        return f"{int(10 * output.equal_values) / 10:g}% equal"
    return "exact" if output.sqnr_db >= SQNR_LIMIT_DB else f"{decibels(output.sqnr_db)} dB"


def repair(one: Repair) -> str:
    """Return what the target got wrong, and what put it right."""
    others = f" The same went for {listed(one.nodes)}." if len(one.nodes) > 1 else ""
    return f"{one.fault} It was repaired with {one.remedy}.{others}"


def auto_choice(choice: AutoChoice) -> str:
    """Return what `precision: auto` chose."""
    if not choice.passed:
        return f"auto found no recipe that passes. The bundle has the best one: {choice.recipe}."
    return f"auto chose {choice.recipe}."


def rewrites(rewritten: Sequence[Rewritten]) -> str:
    """Return how many nodes of each operator were replaced by exact equivalents."""
    counts = Counter(rewrite.op_type for rewrite in rewritten)
    return f"Rewritten exactly: {', '.join(f'{n} {op}' for op, n in counts.most_common())}."


def change(item: Change) -> str:
    """Return one difference from the baseline."""

    def shown(value: float | str | None) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if value.is_integer() else f"{value:.5g}"
        return value or "none"

    text = f"{item.what}: {shown(item.before)} -> {shown(item.after)}"
    if isinstance(item.before, float) and isinstance(item.after, float):
        difference = item.after - item.before
        text += f" ({difference:+,.0f})" if difference.is_integer() else f" ({difference:+.3g})"
    return text


def reference_summary(report: Report) -> str:
    """Return each reference's model, samples and scores in one line."""
    return "; ".join(map(_of_reference, report.references.values() or [report.reference]))


def _of_reference(reference: Reference) -> str:
    metrics = reference.metrics.items()
    scores = "".join(f", {metric_title(n)} {metric_figure(n, value)}" for n, value in metrics)
    return f"{reference.model} in float, {counted(reference.samples, 'sample')}{scores}"


def fusing_effect(row: ComparedRow) -> str | None:
    """Return how fusing steps into the model changed the row's figures, if it has any."""
    if row.unfused is None:
        return None
    changes = [
        f"{name} {row.unfused.metrics[name]:.1f} -> {value:.1f}"
        for name, value in row.metrics.items()
        if name in row.unfused.metrics and name not in {"cosine", "worst_slice_sqnr_db"}
    ]
    moved = next((step.bytes for step in row.pipeline if step.step == "network"), None)
    if moved and row.unfused.network_bytes:
        changes.append(f"data in and out {size(row.unfused.network_bytes)} -> {size(moved)}")
    return f"From host steps to fused: {'; '.join(changes)}."


STEP_HEADINGS = ("Step, for each sample", "Runs on", "Time, ms", "Bytes")


def step_lines(steps: Sequence[StepReport]) -> Iterator[list[str]]:
    """Yield the cells for each step of a pipeline, in the order of `STEP_HEADINGS`."""
    for step in steps:
        where = "host" if step.runs_on == "host" else step.runs_on.upper()
        time = "in the latency" if step.ms is None else milliseconds(step.ms)
        data = size(step.bytes) if step.bytes else NOTHING
        yield [step.step, f"{where}, fused" if step.is_fused else where, time, data]


def percentiles(latency: Latency) -> str:
    """Return a latency's median, its 99th percentile and its source."""
    tail = "" if latency.p99_ms is None else f", p99 {milliseconds(latency.p99_ms)} ms"
    if latency.source == "predicted":
        tail = f", 80% interval {interval(latency)} ms"
    return f"p50 {milliseconds(latency.p50_ms)} ms{tail} ({latency_source(latency)})"


def slowest_layers(row: ComparedRow, count: int = 10) -> list[tuple[str, str, float]]:
    """Return the name, the time and the percentage of each of the slowest layers."""
    total = sum(layer.value for layer in row.layers) or 1
    slowest = sorted(row.layers, key=lambda layer: -layer.value)[:count]
    return [(s.node, f"{s.value:,.0f} {s.unit}", 100 * s.value / total) for s in slowest]
