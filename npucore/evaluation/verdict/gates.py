"""Hold a row to the config's gates. A gate that has no figure to test has failed."""

from collections.abc import Iterator
from dataclasses import replace

from npucore.config.gates import COST_GATES, LATENCY_GATE, MEMORY_GATE, SIZE_GATE, Gates
from npucore.contracts.artifacts import Latency
from npucore.contracts.assessment import GateResult, OutputFidelity
from npucore.contracts.costs import memory_bytes
from npucore.evaluation.scoring import Scores
from npucore.evaluation.verdict.findings import AMPLE_TRIALS, Evidence, Finding, samples_to_settle
from npucore.evaluation.verdict.output_limits import AMPLE_SAMPLES, judge_sqnr
from npucore.evaluation.verdict.task_limits import judge_kl_divergence
from npucore.metrics import FIGURES
from npucore.results.rows import BuiltRow


def accuracy_gates(gates: Gates, scores: Scores) -> list[GateResult]:
    """Return the result of each gate but those on latency, memory and size."""
    results = []
    for gate, limit in gates:
        metric, test = gate[len("min_") :], _at_least if gate.startswith("min_") else _at_most
        if gate in gates.by_output:
            figures = {name: _figure(scores.outputs.get(name), metric) for name in limit}
            results += [test(f"{gate}.{name}", own, figures[name]) for name, own in limit.items()]
        elif metric == "function":
            results += [test(f"{gate}.{n}", own, scores.metrics.get(n)) for n, own in limit.items()]
        elif isinstance(limit, int | float) and gate not in COST_GATES:
            results.append(test(gate, limit, scores.metrics.get(metric)))
    for metric, limit in gates.max_drop.items():
        drop = scores.drops.get(metric)
        results.append(_at_most(f"max_drop.{metric}", limit, drop.drop if drop else None))
    return results


def cost_gates(gates: Gates, row: BuiltRow, latency: Latency | None) -> list[GateResult]:
    """Return the results of the gates on latency, memory and size that the config sets."""
    milliseconds, memory = None, memory_bytes(row.costs)
    # A lower bound, or the time of one part, can never show that a limit is met.
    if latency and latency.source != "roofline" and not latency.is_partial:
        milliseconds = latency.high_ms if latency.source == "predicted" else latency.p50_ms
    figures = {
        LATENCY_GATE: milliseconds,
        MEMORY_GATE: memory and memory / 1e3,
        SIZE_GATE: row.artifact_bytes and row.artifact_bytes / 1e6,
    }
    limits = {gate: limit for gate, limit in gates if gate in figures and limit is not None}
    return [_at_most(gate, limit, figures[gate]) for gate, limit in limits.items()]


def judge_gates(gates: Gates, evidence: Evidence) -> list[Finding]:
    """Return each miss of a gate on accuracy, or else what speaks against a pass."""
    results = accuracy_gates(gates, evidence.scores)
    misses = [Finding.missed(f"the {r.describe_miss()[:-1]}") for r in results if not r.passed]
    if misses or not results:
        return misses
    return [Finding.met("it passes the gates"), *_reservations(gates, evidence)]


def _reservations(gates: Gates, evidence: Evidence) -> Iterator[Finding]:
    scores = evidence.scores
    if scores.samples == 1:
        yield Finding.unsettled("it passes the gates", AMPLE_SAMPLES, "samples")
    for name, output in scores.outputs.items():
        limit = gates.sqnr_limit(name)
        if limit is not None and output.equal_values is None:
            finding = judge_sqnr(name, evidence, limit)
            if finding.verdict != "fit":  # The user's own limit needs no margin from a search.
                remedy = "samples" if finding.remedy == "either" else finding.remedy
                step = finding.next_step if finding.verdict == "doubtful" else ""
                yield replace(finding, remedy=remedy, next_step=step)
    for metric, limit in gates.max_drop.items():
        drop = scores.drops[metric]
        if drop.high is not None and drop.high > limit and scores.samples < AMPLE_TRIALS:
            margin, gap = drop.high - drop.drop, limit - drop.drop
            needed = samples_to_settle(scores.samples, margin, gap, AMPLE_TRIALS)
            yield Finding.unsettled(f"it passes the gate max_drop.{metric}", needed, "samples")
    if gates.max_kl_divergence is not None:
        yield from filter(None, [judge_kl_divergence(evidence, gates.max_kl_divergence)])


def _figure(output: OutputFidelity | None, metric: str) -> float | None:
    if output is not None and metric in FIGURES:
        return output.figures.get(metric)
    if output is None or (output.equal_values is not None and metric != "equal_values"):
        return None
    if metric == "worst_slice_sqnr_db":
        return output.worst_slice.sqnr_db if output.worst_slice else None
    figure: float | None = getattr(output, metric)
    return figure


def _at_least(gate: str, limit: float, value: float | None) -> GateResult:
    passed = value is not None and value >= limit
    return GateResult(gate=gate, limit=limit, value=value, passed=passed)


def _at_most(gate: str, limit: float, value: float | None) -> GateResult:
    passed = value is not None and value <= limit
    return GateResult(gate=gate, limit=limit, value=value, passed=passed)
