"""Reach the one verdict on a row, which `build`, `compare`, `auto`, `tune` and `export` read."""

from collections.abc import Sequence

from npucore.config.gates import LATENCY_GATE, MEMORY_GATE, SIZE_GATE, Gates
from npucore.contracts.artifacts import SIMULATORS, Latency
from npucore.contracts.assessment import Fitness, GateResult
from npucore.contracts.errors import counted, listed
from npucore.evaluation.checks.inputs import DataFault
from npucore.evaluation.verdict.findings import Evidence, Finding
from npucore.evaluation.verdict.gates import judge_gates
from npucore.evaluation.verdict.output_limits import (
    is_judged_by_figures,
    judge_output,
    judge_variants,
)
from npucore.evaluation.verdict.task_limits import judge_task
from npucore.metrics import GOOD_SQNR_DB
from npucore.results.comparison import ComparedRow
from npucore.results.rows import Outcome

_SEARCH = "Set precision: auto, or run `npucore diagnose`."
_DIAGNOSE = "Run `npucore diagnose` to see where the accuracy goes."
_CHEAPER = {
    LATENCY_GATE: "Try fewer bits, a smaller input or another target, or time it on a device.",
    MEMORY_GATE: "Try 8-bit activations or a smaller input.",
    SIZE_GATE: "Try fewer bits for the weights, or a smaller model.",
}


def judge(evidence: Evidence, gates: Gates) -> list[Finding]:
    """Return a finding for the gates, for the task, and for each output that neither covers."""
    scores = evidence.scores
    findings = judge_gates(gates, evidence)
    by_output = {
        name: judge_output(name, evidence)
        for name, output in sorted(scores.outputs.items(), key=lambda pair: pair[1].sqnr_db)
        if not gates.covers(name, is_counted=output.equal_values is not None)
    }
    if not any(gates.covers(name, is_counted=False) for name in scores.task_outputs or [""]):
        own = [by_output[name] for name in scores.task_outputs]
        is_good = bool(own) and all(finding.verdict == "fit" for finding in own)
        if task := judge_task(evidence, has_good_outputs=is_good):
            findings.append(task)
            by_output = {n: f for n, f in by_output.items() if n not in scores.task_outputs}
    plain = (name for name in by_output if not is_judged_by_figures(name, evidence))
    real = [name for name in plain if scores.outputs[name].equal_values is None]
    if real and all(by_output[name].verdict == "fit" for name in real):
        other = "other " if len(real) < len(scores.outputs) else ""
        by_output = {name: by_output[name] for name in by_output if name not in real}
        by_output[real[0]] = Finding.met(f"every {other}output has {GOOD_SQNR_DB:g} dB or more")
    findings += by_output.values()
    if len(real) == sum(output.equal_values is None for output in scores.outputs.values()):
        findings += judge_variants(evidence)
    no_figure = Finding(
        "doubtful", "no figure shows its accuracy", None, "Add labels, or fuse less."
    )
    return findings or [no_figure]


def fitness_of(
    row: ComparedRow,
    findings: Sequence[Finding],
    data_faults: Sequence[DataFault],
    *,
    is_auto: bool,
) -> Fitness:
    """Return the verdict on a row that ran, in one sentence, and what to do next."""
    for fault in data_faults:
        if fault.spoils_reference:
            reason = "Its data, labels or steps look wrong, and the float model shares that fault."
            return Fitness(verdict="unfit", reason=reason, next_step=fault.text)
    on_samples = f"On {counted(row.samples, 'sample')}"
    for finding in findings:
        if finding.verdict == "unfit":
            causes = [fault.text for fault in data_faults if fault.kind == "mismatch"]
            # Moving the limit is no advice for a row that has not tried more bits.
            steps = (
                [_SEARCH] if _may_search(row) and not is_auto else [_DIAGNOSE, finding.next_step]
            )
            reason = f"{on_samples}, {finding.clause}."
            return Fitness(
                verdict="unfit", reason=reason, next_step=" ".join(causes[:1] or steps).strip()
            )
    if too_costly := unfit_by_cost(row.gates, row.latency):
        return too_costly
    for finding in findings:
        if finding.verdict == "doubtful":
            reason = f"{on_samples}, {finding.clause}."
            return Fitness(verdict="doubtful", reason=reason, next_step=finding.next_step)
    if unscored := [name for name, variant in row.variants.items() if not variant.samples]:
        reason = f"No sample has the shapes of {listed(unscored)}, so nothing shows its accuracy."
        return Fitness(verdict="doubtful", reason=reason, next_step="Add samples of each size.")
    clauses = [finding.clause for finding in findings]
    if row.placement and row.placement.fallback:
        clauses.append(f"it leaves {counted(len(row.placement.fallback), 'node')} to the CPU")
    reason = f"{on_samples}, {', and '.join(clauses)}."
    return Fitness(verdict="fit", reason=reason, next_step=_step_when_fit(row))


def unfit_by_cost(gates: Sequence[GateResult], latency: Latency | None) -> Fitness | None:
    """Return the verdict on a row that misses a gate on latency, memory or size, if it does."""
    for gate in gates:
        if gate.gate in _CHEAPER and not gate.passed:
            reason, step = f"The {gate.describe_miss()}", _CHEAPER[gate.gate]
            if gate.gate == LATENCY_GATE and latency and latency.source == "predicted":
                reason = f"{reason[:-1]}, at the top of its predicted interval."
            if gate.gate != LATENCY_GATE and gate.value is None:
                step = "Its compiler gives none, so build this row from a config without that gate."
            return Fitness(verdict="unfit", reason=reason, next_step=step)
    return None


def failed_fitness(row: Outcome) -> Fitness:
    """Return the verdict on a row that did not get to the end."""
    reason = "It cannot run here." if row.status == "unavailable" else "It failed."
    return Fitness(verdict="unfit", reason=reason, next_step="Its error says what to change.")


def _step_when_fit(row: ComparedRow) -> str:
    if not row.artifact_bytes:
        return "Compile it where the vendor's tools are, and confirm it on a device."
    if row.executed_on in {"emulator", *SIMULATORS}:
        return "Confirm it on a device, as none has run it."
    return "Use the bundle."


def _may_search(row: ComparedRow) -> bool:
    is_integer = row.precision is not None and row.precision.is_integer
    return is_integer and row.quantizer == "npucore"
