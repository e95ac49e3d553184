"""Hold the figures of an output's task, such as PSNR, to their default limits."""

from collections.abc import Mapping

from npucore.contracts.assessment import Drop
from npucore.evaluation.verdict.findings import Finding
from npucore.metrics import FIGURES

_FEWEST_SAMPLES = 8


def judge_figures(subject: str, figures: Mapping[str, float], samples: int) -> Finding:
    """Return the first of these figures against float that misses its limit, or that all pass."""
    clauses = []
    for name, value in figures.items():
        figure = FIGURES[name]
        clauses.append(f"the {figure.title} of {subject} is {value:.{figure.decimals}f}")
        if value > figure.limit if figure.is_error else value < figure.limit:
            gate = f"{'max' if figure.is_error else 'min'}_{name}"
            return Finding.missed(
                f"{clauses[-1]}, against a limit of {figure.limit:g}",
                f"If that will do for your task, set the gate {gate}.",
            )
    return _met(clauses[0], samples)


def judge_figure_drops(drops: Mapping[str, Drop], samples: int) -> Finding:
    """Do the same for what the figures against labels lose to the float model's."""
    clauses = []
    for name, drop in drops.items():
        figure, side = FIGURES[name], "worse" if drop.drop > 0 else "better"
        clauses.append(f"its {figure.title} is {abs(drop.drop):.2g} {side} than float's")
        if drop.drop > figure.most_drop:
            return Finding.missed(
                f"{clauses[-1]}, and the limit is {figure.most_drop:g}",
                "If that will do for your task, set the gate max_drop.",
            )
    return _met(clauses[0], samples)


def _met(clause: str, samples: int) -> Finding:
    if samples < _FEWEST_SAMPLES:
        return Finding.unsettled(clause, _FEWEST_SAMPLES, "samples")
    return Finding.met(clause)
