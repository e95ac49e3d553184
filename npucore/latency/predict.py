"""This module predicts a latency with its 80% interval, and says what widens that."""

import math
from collections.abc import Mapping, Sequence

from npucore.contracts.artifacts import Latency
from npucore.contracts.errors import counted, listed
from npucore.contracts.latency import Costs, LatencyModel, Predictor, Workload
from npucore.contracts.precision import Precision
from npucore.latency.fitting import time_of
from npucore.latency.refining import Measurement, refine

# No timings tell how far each of these can be off. The factors are our judgement.
_FEW_TIMINGS_DOUBT = 1.25
_NO_TIMINGS_DOUBT = 1.6
_UNLIKE_DOUBT = 1.5
_CPU_DOUBT = 3.0
_FEW_MODELS = 10
_LARGE_SHARE_OF_NODES = 0.1
_TIMED_IN_PLACE_OF = {Precision.W4A8: Precision.W8A8, Precision.W4A16: Precision.W8A16}
# These are round figures for ONNX Runtime in float32 on one server core.
_CPU_MS_PER_UNIT = {"layers": 2e-3, "macs": 2.5e-8, "norm_elements": 2e-6, "other_bytes": 2e-7}


class UnpredictableError(Exception):
    """This error says, in a sentence for the report, why no timings support a prediction."""


def costs_at(predictor: Predictor, precision: Precision) -> Costs:
    """Return the chip's costs for a precision, or raise UnpredictableError."""
    of_chip = predictor.model.chips[predictor.chip]
    costs = of_chip.get(precision) or of_chip.get(_TIMED_IN_PLACE_OF.get(precision, precision))
    if costs is None:
        raise UnpredictableError(f"No latency is predicted: nothing was timed in {precision}.")
    return costs


def predict(
    workload: Workload,
    predictor: Predictor,
    target: str | None,
    estimate: Latency | None = None,
    measurements: Sequence[Measurement] = (),
) -> Latency:
    """Return the predicted latency, or raise UnpredictableError.

    `estimate` is the backend's own, and `measurements` are the user's on this target.
    """
    if workload.unsized:
        raise UnpredictableError(
            f"No latency is predicted: the work of {listed(workload.unsized)} cannot be counted."
        )
    times = _times(workload, predictor)
    ms = sum(times.values())
    costs = {precision: costs_at(predictor, precision) for precision in times}
    # These are the logarithms of the interval's ends, relative to the prediction.
    low, high = (
        sum(math.log(costs[p].interval[end]) * time / ms for p, time in times.items())
        for end in (0, 1)
    )
    doubts = {**predictor.doubts, **_thin_timings(times, predictor)}
    doubts |= _unlike_the_timings(workload, predictor.model)
    extra = [math.log(factor) for factor in doubts.values()]
    low, high = -math.hypot(low, *extra), math.hypot(high, *extra)
    remarks = [f"The predicted interval is widened: {doubt}" for doubt in doubts]

    if measurements:
        predicted = [sum(_times(m.workload, predictor).values()) for m in measurements]
        predicted = [t + _cpu_ms(m.workload) for t, m in zip(predicted, measurements, strict=True)]
        shift, half_width = refine(workload, (high - low) / 2, measurements, predicted)
        whole = (ms + _cpu_ms(workload)) * math.exp(shift)
        remarks = [f"The prediction is refined by {counted(len(measurements), 'timing')} of yours."]
        cpu_doubt = _cpu_ms(workload) * (_CPU_DOUBT - 1) * half_width / high
        bounds = whole / math.exp(half_width), whole * math.exp(half_width) + cpu_doubt
        return _latency(whole, bounds, target, remarks)

    low_ms, high_ms = ms * math.exp(low), ms * math.exp(high)
    excess = _excess(estimate, workload, predictor)
    if excess > math.exp(high):
        assert estimate is not None
        ms, high_ms = ms * excess, high_ms * excess
        remarks.append(
            f"The prediction is raised {excess:.1f} times: the backend's own figure for "
            f"{estimate.estimated_for} shows a slow path that the graph does not."
        )
    cpu_ms = _cpu_ms(workload)
    if cpu_ms:
        remarks.append(
            f"The predicted latency has {cpu_ms:.2g} ms for the CPU's parts. That is a rough "
            f"figure for one core, which may be off {_CPU_DOUBT:g} times either way."
        )
    bounds = low_ms + cpu_ms / _CPU_DOUBT, high_ms + cpu_ms * _CPU_DOUBT
    return _latency(ms + cpu_ms, bounds, target, remarks)


def _latency(
    ms: float, bounds: tuple[float, float], target: str | None, remarks: Sequence[str]
) -> Latency:
    p50_ms, low_ms, high_ms = (float(f"{figure:.4g}") for figure in (ms, *bounds))
    return Latency(
        source="predicted",
        p50_ms=p50_ms,
        low_ms=low_ms,
        high_ms=high_ms,
        estimated_for=target,
        warnings=tuple(remarks),
    )


def _times(workload: Workload, predictor: Predictor) -> dict[Precision, float]:
    """Return the accelerator's milliseconds at each precision."""
    return {
        precision: time_of(work, costs_at(predictor, precision).ms_per_unit)
        for precision, work in workload.work.items()
        if work
    }


def _cpu_ms(workload: Workload) -> float:
    return time_of(workload.cpu_work, _CPU_MS_PER_UNIT)


def _excess(estimate: Latency | None, workload: Workload, predictor: Predictor) -> float:
    """Return how many times the backend's own figure is our prediction for the same chip."""
    chip = estimate and predictor.estimated_chips.get(estimate.estimated_for or "")
    if estimate is None or not chip:
        return 0
    return estimate.p50_ms / sum(_times(workload, Predictor(predictor.model, chip)).values())


def _thin_timings(times: Mapping[Precision, float], predictor: Predictor) -> dict[str, float]:
    doubts = {}
    chip = predictor.chip
    for precision, time in times.items():
        costs = predictor.model.chips[chip].get(precision)
        if time < _LARGE_SHARE_OF_NODES * sum(times.values()):
            continue
        if costs is None or not costs.models:
            doubts[f"nothing was timed on {chip} in {precision}."] = _NO_TIMINGS_DOUBT
        elif costs.models < _FEW_MODELS:
            remark = f"{chip} has timings of only {counted(costs.models, 'model')} in {precision}."
            doubts[remark] = _FEW_TIMINGS_DOUBT
    return doubts


def _unlike_the_timings(workload: Workload, model: LatencyModel) -> dict[str, float]:
    remarks = []
    macs, (fewest, most) = workload.total("macs"), model.macs
    if macs < fewest / 2 or macs > 2 * most:
        remarks.append(
            f"the model is {'smaller' if macs < fewest else 'larger'} than any timed one."
        )
    if workload.batch > model.largest_batch:
        remarks.append(f"no batch above {model.largest_batch} was timed.")
    untimed = {op: n for op, n in workload.operators.items() if op not in model.operators}
    if sum(untimed.values()) > _LARGE_SHARE_OF_NODES * sum(workload.operators.values()):
        remarks.append(f"no timed model has {listed(sorted(untimed))}.")
    return dict.fromkeys(remarks, _UNLIKE_DOUBT)
