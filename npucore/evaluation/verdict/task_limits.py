"""Hold a row to its task: to the labels, or to the float model's own answers."""

from npucore.contracts.assessment import Drop
from npucore.evaluation.verdict.figure_limits import judge_figure_drops, judge_figures
from npucore.evaluation.verdict.findings import (
    AMPLE_TRIALS,
    GOOD_AGREEMENT,
    MOST_SIMULATOR_LOSS_DB,
    Evidence,
    Finding,
    is_refuted,
    is_shown,
    samples_to_settle,
    samples_to_settle_share,
)
from npucore.metrics import (
    AGREEMENT_SUBJECTS,
    DECODE_KL_DIVERGENCE,
    FIGURES,
    GOOD_KL_DIVERGENCE,
    KL_DIVERGENCE,
    METRIC_TITLES,
)

_GOOD_DROP = 1.0
_LEAST_LABELS = 100  # Among fewer, one near tie is already over a point.
_MAIN_METRICS = ("top1", "map", "miou", "cer")
# The KL divergence of a few dozen tokens differs this much between two sound runs.
_KL_BY_CHANCE = 1.5


def judge_task(evidence: Evidence, *, has_good_outputs: bool) -> Finding | None:
    """Return the verdict of the labels or the agreement, or None to leave it to the outputs.

    `has_good_outputs` says that the outputs which the task reads meet their own limits.
    """
    scores = evidence.scores
    if KL_DIVERGENCE in scores.metrics:
        return _judge_language(evidence)
    name = next((name for name in AGREEMENT_SUBJECTS if name in scores.metrics), None)
    share = scores.metrics[name] if name else 0.0
    is_supported = has_good_outputs or share >= GOOD_AGREEMENT
    finding = None
    for metric in filter(scores.drops.__contains__, _MAIN_METRICS):
        finding = _judge_drop(metric, scores.drops[metric], scores.samples, is_supported)
    if finding is None and name is not None:
        finding = _judge_agreement(name, share, evidence)
    if labelled := {figure: drop for figure, drop in scores.drops.items() if figure in FIGURES}:
        finding = judge_figure_drops(labelled, scores.samples)
    elif scores.task_figures and (finding is None or finding.verdict != "unfit"):
        of_boxes = judge_figures("the matched boxes", scores.task_figures, scores.samples)
        finding = of_boxes if of_boxes.verdict == "unfit" else finding
    losses = map(evidence.simulator_loss_db, scores.task_outputs)
    if finding and finding.verdict != "unfit" and max(losses, default=0) > MOST_SIMULATOR_LOSS_DB:
        return None
    return finding


def _judge_drop(metric: str, drop: Drop, samples: int, is_supported: bool) -> Finding | None:
    points, title = round(drop.drop, 2), METRIC_TITLES[metric]
    gap = "1 point" if abs(points) == 1 else f"{abs(points):g} points"
    loses = f"its {title} is {gap} {'worse' if points > 0 else 'better'} than float's"
    if not points:
        loses = f"its {title} equals float's"
    over = f"{loses}, and the limit is {_GOOD_DROP:g}"
    step = "If that will do for your task, set the gate max_drop."
    if drop.low is not None and drop.low > _GOOD_DROP:
        return Finding.missed(over, step)
    if samples < _LEAST_LABELS:
        return None
    if drop.low is None or drop.high is None:
        return Finding.met(loses) if drop.drop <= _GOOD_DROP else Finding.missed(over, step)
    is_settled = samples >= AMPLE_TRIALS or drop.high <= _GOOD_DROP
    if drop.drop <= _GOOD_DROP and (is_settled or is_supported):
        return Finding.met(loses)
    if drop.drop > _GOOD_DROP and (is_settled or not is_supported):
        return Finding.missed(over, step)
    margin = (drop.high - drop.low) / 2
    needed = samples_to_settle(samples, margin, drop.drop - _GOOD_DROP, AMPLE_TRIALS)
    return Finding.unsettled(over, needed, "either" if drop.drop <= _GOOD_DROP else "bits")


def _judge_agreement(name: str, share: float, evidence: Evidence) -> Finding | None:
    scores = evidence.scores
    agree = f"{share:.1f}% of its {AGREEMENT_SUBJECTS[name]} are as in float"
    if is_refuted(share, scores.task_trials):
        step = f"If that will do for your task, set the gate min_{name}."
        return Finding.missed(f"{agree}, against a limit of {GOOD_AGREEMENT:g}%", step)
    if is_shown(share, scores.task_trials) and scores.samples > 1:
        return Finding.met(agree)
    if scores.task_outputs or is_shown(share, scores.task_trials):
        return None
    needed = samples_to_settle_share(share, scores.task_trials, scores.samples)
    return Finding.unsettled(agree, needed, "samples" if share >= GOOD_AGREEMENT else "bits")


def _judge_language(evidence: Evidence) -> Finding:
    """Judge by the predictions. SQNR is misled by a shift of all logits, which changes none."""
    finding = judge_kl_divergence(evidence, GOOD_KL_DIVERGENCE)
    return finding or Finding.met(f"its KL divergence is {GOOD_KL_DIVERGENCE:g} or less")


def judge_kl_divergence(evidence: Evidence, limit: float) -> Finding | None:
    """Return how prefill, decode or the vendor's simulator misses the limit, if one does."""
    scores, simulator = evidence.scores, evidence.simulator
    divergence = scores.metrics[KL_DIVERGENCE]
    found = {"": divergence}
    # The other two have few tokens, so each is held to the emulator's prefill on the same ones.
    if scores.decode is not None:
        pair = scores.metrics[DECODE_KL_DIVERGENCE], scores.decode.prefill_kl_divergence
        found[" in decode steps"] = _scaled(divergence, *pair)
    if simulator is not None:
        pair = simulator.metrics[KL_DIVERGENCE], simulator.emulator_metrics[KL_DIVERGENCE]
        found[" on the vendor's simulator"] = _scaled(divergence, *pair)
    for where, value in found.items():
        if value > limit:
            about = "about " if where else ""
            return Finding.missed(
                f"its KL divergence{where} is {about}{value:.3g}, against a limit of {limit:g}",
                f"If that will do for your task, set the gate max_{KL_DIVERGENCE}.",
            )
    return None


def _scaled(whole: float, other: float, same_tokens: float) -> float:
    """Return the KL divergence on all tokens, with what `other` adds to it on a few."""
    return whole + other - same_tokens if other > _KL_BY_CHANCE * same_tokens else whole
