"""Holds a row to the config's gates. A gate with no figure to judge has failed."""

from npucore.config.single import Gates
from npucore.contracts.results import ComparedRow, GateResult


def apply_gates(gates: Gates, row: ComparedRow) -> tuple[GateResult, ...]:
    results = [
        _judge(name, limit, row.metrics.get(name.removeprefix("min_")))
        for name, limit in gates
        if name.startswith("min_") and limit is not None
    ]
    for metric, limit in gates.max_drop.items():
        drop = row.drops.get(metric)
        results.append(_judge(f"max_drop.{metric}", limit, drop.drop if drop else None))
    if gates.max_latency_ms is not None:
        # A lower bound or a part can show that a limit is missed, but never that it is met.
        latency = row.latency
        if latency and (latency.source == "roofline" or latency.is_partial):
            latency = None
        results.append(
            _judge("max_latency_ms", gates.max_latency_ms, latency.p50_ms if latency else None)
        )
    return tuple(results)


def doubts(gates: Gates, row: ComparedRow) -> list[str]:
    """A gate is judged on the drop itself, so say when the interval leaves that verdict open."""
    return [
        f"{row.samples} samples cannot settle the gate on {metric}: its limit of {limit:g} lies "
        "within the 95% interval of the drop."
        for metric, limit in gates.max_drop.items()
        if (drop := row.drops.get(metric))
        and drop.low is not None
        and drop.high is not None
        and drop.low < limit < drop.high
    ]


def _judge(gate: str, limit: float, value: float | None) -> GateResult:
    passed = value is not None and (value >= limit if gate.startswith("min_") else value <= limit)
    return GateResult(gate=gate, limit=limit, value=value, passed=passed)
