"""Read a row's measurements, and say what is wrong, the likeliest cause first."""

import math
from collections.abc import Iterator, Mapping, Sequence

from npucore.config.gates import COST_GATES, Gates
from npucore.contracts.errors import counted
from npucore.contracts.records import updated
from npucore.evaluation.checks.inputs import DataFault
from npucore.metrics.fidelity import SQNR_LIMIT_DB
from npucore.results.diagnosis import Alarm, Culprit, DiagnosedRow, StageName

_HEALTHY_DB = 20.0
_ONE_TENSOR_DB = 30.0  # Below this, one tensor with most of the noise is a fault of its own.
_EXACT_DB = 60.0  # Float rewrites reorder sums, and stay far above this.
_FUSED_DB = 35.0  # A fused resize may round a pixel the other way.
_BACKEND_LOSS_DB = 3.0
_GOOD_BACKEND_DB = 40.0  # Above this, a backend may fall any distance short of our simulation.


def with_summary(row: DiagnosedRow, data_faults: Sequence[DataFault], gates: Gates) -> DiagnosedRow:
    """Return the row with its alarms, and with the sentences that open its diagnosis."""
    stages = {result.stage: result.sqnr_db for result in row.stages}
    missed = [gate for gate in row.gates if not gate.passed]
    causes = list(_stage_alarms(row, stages))
    is_unfit = row.fitness is not None and row.fitness.verdict == "unfit"
    misses_a_limit = is_unfit and not missed and not any(f.spoils_reference for f in data_faults)
    min_sqnr_db = None if isinstance(gates.min_sqnr_db, dict) else gates.min_sqnr_db
    # If no stage is faulty, rounding is what makes a row miss a limit on its accuracy.
    if not causes and (misses_a_limit or any(gate.gate not in COST_GATES for gate in missed)):
        min_sqnr_db = math.inf
    # Badly prepared data explains a noisy layer, but a small or overlapping set may not.
    causes += [Alarm(cause="data", text=f.text) for f in data_faults if f.kind != "sampling"]
    causes += _noise_alarms(row, stages, min_sqnr_db)
    causes += [Alarm(cause="data", text=f.text) for f in data_faults if f.kind == "sampling"]
    misses = [Alarm(cause="gate", text=f"The {gate.describe_miss()}") for gate in missed]

    summary = [alarm.text for alarm in (*misses, *causes)]
    if row.fitness is not None and misses_a_limit:
        summary.insert(0, f"It is not fit to ship. {row.fitness.reason}")
    if row.status == "ok":
        opening = "The" if summary else "No fault found: the"
        reached = _shown(stages["backend"])
        samples = counted(row.samples, "sample")
        summary.insert(0, f"{opening} backend reaches {reached} on {samples}.")
    if row.layers_tapped and row.divergence is None:
        summary.append(f"All {row.layers_tapped} tapped layers match our simulation.")
    # A missed gate is a symptom, so it comes after the causes.
    return updated(row, alarms=(*causes, *misses), summary=summary)


def _shown(decibels: float) -> str:
    return f"{decibels:.1f} dB" if decibels < SQNR_LIMIT_DB else "the exact result"


def _stage_alarms(row: DiagnosedRow, stages: Mapping[StageName, float]) -> Iterator[Alarm]:
    # An error far below the rounding noise costs nothing. A float16 source is itself that noisy.
    harmless = min(_EXACT_DB, stages.get("activations_quantized", _EXACT_DB) + 6)
    rewritten = stages.get("graph_rewrites", math.inf)
    fused = stages.get("fused_preprocessing", math.inf)
    if rewritten < harmless:
        text = (
            f"Converting the model changes it before any rounding, to {_shown(rewritten)}. "
            "That is a bug in the converter or in a rewrite: please report it."
        )
        yield Alarm(cause="graph_rewrites", text=text)
    elif fused < min(_FUSED_DB, harmless):
        text = f"The fused preprocess steps alone bring it to {_shown(fused)}. Fuse fewer of them."
        yield Alarm(cause="fused_preprocessing", text=text)

    simulated = stages.get("partitioning", stages.get("activations_quantized"))
    if simulated is None:
        least, comparison = _HEALTHY_DB, ""
    else:
        least = min(simulated - _BACKEND_LOSS_DB, _GOOD_BACKEND_DB)
        comparison = f", where our simulation has {_shown(simulated)}"
    layer = row.divergence
    if layer is not None:
        text = (
            f'The backend leaves our simulation at "{layer.node}" ({layer.op_type}): on the same '
            f"inputs they agree to only {_shown(layer.sqnr_db)}. Give that node another precision, "
            f"and send {layer.reproducer}/ to the vendor."
        )
        yield Alarm(cause="backend", text=text, node=layer.node)
    elif stages.get("backend", math.inf) < least:
        text = f"Accuracy is lost on the backend itself{comparison}. No single layer shows why."
        yield Alarm(cause="backend", text=text)


def _noise_alarms(
    row: DiagnosedRow, stages: Mapping[StageName, float], least: float | None
) -> Iterator[Alarm]:
    if not row.culprits:
        return
    worst = row.culprits[0]
    weights, both = stages["weights_quantized"], stages["activations_quantized"]
    if least is None:
        least = _ONE_TENSOR_DB if worst.share > 0.5 else _HEALTHY_DB
    # Noise that came in ahead of the rounding is not the culprits', so it is left out here.
    rounding_alone = worst.sqnr_db + 10 * math.log10(worst.share)
    if both < least and rounding_alone < least + 3:
        text = (
            f"Rounded weights give {_shown(weights)}; with the activations, {_shown(both)}. "
            f"{_source_of_noise(worst)} {worst.remedy}"
        )
        yield Alarm(cause=worst.kind, text=text, node=worst.node)


def _source_of_noise(culprit: Culprit) -> str:
    what = "weights" if culprit.kind == "weight" else f'tensor "{culprit.tensor}"'
    how = "clipping" if culprit.clipping > 0.5 else "rounding"
    return f'{culprit.share:.0%} of the noise is from {how} the {what} at "{culprit.node}".'
