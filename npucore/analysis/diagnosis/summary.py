"""Reads a row's measurements, and says in sentences what is wrong, the likeliest cause first."""

import math
from collections.abc import Iterator, Sequence

from npucore.contracts.diagnosis import Alarm, Culprit, DiagnosedRow

_HEALTHY_DB = 20.0
_ONE_TENSOR_DB = 30.0  # Below this, one tensor with most of the noise is a fault of its own.
_EXACT_DB = 60.0  # Float rewrites reorder sums, and stay far above this.
_FUSED_DB = 35.0  # A fused resize may round a pixel the other way.
_BACKEND_LOSS_DB = 3.0


def with_verdict(row: DiagnosedRow, data_faults: Sequence[str], gate: float | None) -> DiagnosedRow:
    stages: dict[str, float] = {result.stage: result.sqnr_db for result in row.stages}
    last = row.stages[-1].sqnr_db if row.stages else 0
    # A mismatch between the sets explains a noisy layer. A small or overlapping set may not.
    is_mismatch = [fault.startswith("Input") or "outside" in fault for fault in data_faults]
    first, later = (
        [
            Alarm(cause="data", text=f)
            for f, own in zip(data_faults, is_mismatch, strict=True)
            if own == kind
        ]
        for kind in (True, False)
    )
    alarms = [*_stage_alarms(row, stages), *first, *_noise_alarms(row, stages, gate), *later]
    summary = [alarm.text for alarm in alarms]
    if row.status == "ok":
        opening = "No fault found: the" if not alarms else "The"
        summary.insert(0, f"{opening} backend reaches {_shown(last)} on {row.samples} samples.")
    if row.layers_tapped and row.divergence is None:
        summary.append(
            f"All {row.layers_tapped} layers tapped on the backend match our simulation."
        )
    return row.model_copy(update={"alarms": tuple(alarms), "summary": tuple(summary)})


def _shown(decibels: float) -> str:
    return f"{decibels:.1f} dB" if decibels < 200 else "the exact result"


def _stage_alarms(row: DiagnosedRow, stages: dict[str, float]) -> Iterator[Alarm]:
    simulated = stages.get("partitioning", stages.get("activations_quantized"))
    # What is far below the rounding noise costs nothing. A float16 source is itself that noisy.
    audible = min(_EXACT_DB, stages.get("activations_quantized", _EXACT_DB) + 6)
    if (rewritten := stages.get("graph_rewrites", _EXACT_DB)) < audible:
        text = (
            f"Converting the model changes it before any rounding, to {_shown(rewritten)}. "
            "That is a bug in the converter or in a rewrite: please report it."
        )
        yield Alarm(cause="graph_rewrites", text=text)
    elif (fused := stages.get("fused_preprocessing", _FUSED_DB)) < min(_FUSED_DB, audible):
        text = f"The fused preprocess steps alone bring it to {_shown(fused)}. Fuse fewer of them."
        yield Alarm(cause="fused_preprocessing", text=text)
    if found := row.divergence:
        text = (
            f'The backend leaves our simulation at "{found.node}" ({found.op_type}): on the same '
            f"inputs they agree to only {_shown(found.sqnr_db)}. Give that node another precision, "
            f"and send {found.reproducer}/ to the vendor."
        )
        yield Alarm(cause="backend", text=text, node=found.node)
    elif "backend" in stages:
        promised = _HEALTHY_DB if simulated is None else min(simulated - _BACKEND_LOSS_DB, 40)
        if stages["backend"] < promised:
            before = "" if simulated is None else f", where our simulation has {_shown(simulated)}"
            text = f"Accuracy is lost on the backend itself{before}. No single layer shows why."
            yield Alarm(cause="backend", text=text)


def _noise_alarms(
    row: DiagnosedRow, stages: dict[str, float], gate: float | None
) -> Iterator[Alarm]:
    if not row.culprits:
        return
    worst, weights, both = (
        row.culprits[0],
        stages["weights_quantized"],
        stages["activations_quantized"],
    )
    least = gate if gate is not None else _ONE_TENSOR_DB if worst.share > 0.5 else _HEALTHY_DB
    # Noise that came in before the rounding is not the culprits'.
    if both < least and worst.sqnr_db + 10 * math.log10(worst.share) < least + 3:
        text = (
            f"Rounded weights give {_shown(weights)}; with the activations, {_shown(both)}. "
            f"{_accusation(worst)} {worst.remedy}"
        )
        yield Alarm(cause=worst.kind, text=text, node=worst.node)


def _accusation(culprit: Culprit) -> str:
    what = "weights" if culprit.kind == "weight" else f'tensor "{culprit.tensor}"'
    how = "clipping" if culprit.clipping > 0.5 else "rounding"
    return f'{culprit.share:.0%} of the noise is from {how} the {what} at "{culprit.node}".'
