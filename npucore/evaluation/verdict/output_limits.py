"""Hold one output to the limit that suits it: an SQNR, or a share of equal values."""

from collections.abc import Iterator

from npucore.contracts.assessment import OutputFidelity
from npucore.evaluation.verdict.figure_limits import judge_figures
from npucore.evaluation.verdict.findings import (
    GOOD_AGREEMENT,
    MOST_SIMULATOR_LOSS_DB,
    Evidence,
    Finding,
    is_refuted,
    is_shown,
    samples_to_settle,
    samples_to_settle_share,
)
from npucore.metrics import GOOD_SQNR_DB
from npucore.metrics.intervals import chance_db
from npucore.metrics.scorecard import lost_slice

AMPLE_SAMPLES = 32
"""With this many, an SQNR decides as it stands."""

_HOPELESS_DB = 10.0  # An output that lacks this much is unfit, however few its numbers.


def judge_output(name: str, evidence: Evidence) -> Finding:
    """Return what the output's own limit says of it."""
    output = evidence.scores.outputs[name]
    if output.equal_values is not None:
        return _judge_equality(name, output.equal_values, evidence)
    if is_judged_by_figures(name, evidence):
        return judge_figures(f'output "{name}"', output.figures, evidence.scores.samples)
    finding = judge_sqnr(name, evidence, GOOD_SQNR_DB)
    if finding.verdict == "unfit":
        return finding
    return _judge_parts(name, output, evidence) or finding


def is_judged_by_figures(name: str, evidence: Evidence) -> bool:
    """Return True if the output has its task's figures, and the chip would give much the same."""
    is_faithful = evidence.simulator_loss_db(name) <= MOST_SIMULATOR_LOSS_DB
    return bool(evidence.scores.outputs[name].figures) and is_faithful


def judge_sqnr(name: str, evidence: Evidence, limit: float) -> Finding:
    """Return whether an output is shown to have `limit` decibels, on the vendor's simulator too."""
    output, samples = evidence.scores.outputs[name], evidence.scores.samples
    loss = evidence.simulator_loss_db(name)
    gap = output.sqnr_db - loss - limit - evidence.margin_db
    has = f'output "{name}" has {output.sqnr_db:.1f} dB'
    if loss:
        has += f" on the emulator and about {loss:.1f} dB less on the vendor's simulator"
    has += f", against a limit of {limit:g}"
    by_chance = chance_db(output.values)
    # An error that shows in many values is real, whatever other samples might give.
    if gap < 0 and (samples >= AMPLE_SAMPLES or -gap > min(by_chance, _HOPELESS_DB)):
        return Finding.missed(has, "If less will do for your task, say so in gates.")
    margin = max(output.margin_db or 0.0, by_chance)
    if gap >= 0 and samples > 1 and (gap >= margin or samples >= AMPLE_SAMPLES):
        return Finding.met(f'output "{name}" has {limit:g} dB or more')
    if samples == 1:
        return Finding.unsettled(has, AMPLE_SAMPLES, "samples" if gap >= 0 else "bits")
    needed = samples_to_settle(samples, margin, gap, AMPLE_SAMPLES)
    return Finding.unsettled(has, needed, "either" if gap >= 0 else "bits")


def judge_variants(evidence: Evidence) -> Iterator[Finding]:
    """Yield each variant that misses the limit, which its few samples may hide in the whole."""
    for name, variant in evidence.scores.variants.items():
        if variant.sqnr_db is not None and variant.sqnr_db < GOOD_SQNR_DB + evidence.margin_db:
            yield Finding.missed(
                f'the {variant.samples} of variant "{name}" have {variant.sqnr_db:.1f} dB, '
                f"against a limit of {GOOD_SQNR_DB:g}"
            )


def _judge_parts(name: str, output: OutputFidelity, evidence: Evidence) -> Finding | None:
    """Return what a good SQNR of the whole output hides, if anything."""
    scores, decisions = output.scores_sqnr_db, output.decision_agreement
    if scores is not None and scores < GOOD_SQNR_DB + evidence.margin_db:
        return Finding.missed(
            f'the scores in output "{name}" have {scores:.1f} dB, '
            f"against a limit of {GOOD_SQNR_DB:g}",
            "Add the postprocess steps that read it, so that their results are judged.",
        )
    if decisions is not None and is_refuted(decisions, output.values):
        return Finding.missed(f'only {decisions:.1f}% of the decisions in "{name}" are as in float')
    if worst := lost_slice(output):
        return Finding(
            "doubtful",
            f'output "{name}" has {output.sqnr_db:.1f} dB, but index {worst.index} of its axis '
            f"{worst.axis} has only {worst.sqnr_db:.1f} dB",
            "bits",
            "If you do not read that slice, set the gate min_sqnr_db.",
        )
    return None


def _judge_equality(name: str, percent: float, evidence: Evidence) -> Finding:
    output, samples = evidence.scores.outputs[name], evidence.scores.samples
    theirs = evidence.simulator.outputs.get(name) if evidence.simulator else None
    simulated = 100.0 if theirs is None or theirs.equal_values is None else theirs.equal_values
    are_equal = f'{_floored(percent)}% of the values in output "{name}" equal float\'s'
    there = f"on the vendor's simulator, {_floored(simulated)}% do"
    if output.task == "whole_numbers":
        if min(percent, simulated) == 100:
            return Finding.met(f'output "{name}" is exact')
        also = f" and {there}" if simulated < 100 else ""
        return Finding.missed(f"{are_equal}{also}, but arithmetic on whole numbers must be exact")
    limit = f"against a limit of {GOOD_AGREEMENT:g}%"
    step = "If fewer will do for your task, set the gate min_equal_values."
    if percent < GOOD_AGREEMENT:
        return Finding.missed(f"{are_equal}, {limit}", step)
    if theirs is not None and is_refuted(simulated, theirs.values):
        return Finding.missed(f"{are_equal}, but {there}, {limit}", step)
    if not output.values:
        clause = f'the mask "{name}" is always empty, which shows nothing'
        return Finding("doubtful", clause, "samples", "Evaluate on samples that set it.")
    if samples > 1 and is_shown(percent, output.values):
        return Finding.met(are_equal)
    needed = AMPLE_SAMPLES
    if not is_shown(percent, output.values):
        needed = samples_to_settle_share(percent, output.values, samples)
    return Finding.unsettled(are_equal, needed, "samples")


def _floored(percent: float) -> str:
    """Round down, so that a share with a miss never reads 100."""
    return f"{int(percent * 10) / 10:g}"
