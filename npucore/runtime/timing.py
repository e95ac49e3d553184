"""From timed runs to a latency."""

import statistics
from collections.abc import Callable, Sequence

from npucore.contracts.artifacts import Latency
from npucore.contracts.errors import BackendError

_CALL_MS = 5000  # Long runs are asked for in pieces, so that each meets the deadline.


def measure(time_runs: Callable[[int], Sequence[float]], warmup: int, runs: int) -> Latency:
    times: list[float] = []
    while len(times) < warmup + runs:
        fitting = int(_CALL_MS / max(statistics.median(times), 1e-3)) if times else 1
        wanted = min(warmup + runs - len(times), max(fitting, 1))
        if len(more := time_runs(wanted)) != wanted:
            raise BackendError(f"the backend gave {len(more)} timings for {wanted} runs.")
        times += more
    return Latency.from_runs(times, warmup)


def sum_of_parts(parts: Sequence[Latency]) -> Latency:
    """The accelerator's share of a split model. Tails and bounds do not add up, so they go."""
    return parts[0].model_copy(
        update={
            **dict.fromkeys(("p90_ms", "p99_ms", "low_ms", "high_ms")),
            "p50_ms": sum(part.p50_ms for part in parts),
            "is_partial": True,
            "warnings": (
                *dict.fromkeys(warning for part in parts for warning in part.warnings),
                "The latency leaves out the CPU's parts of the model, and the transfers.",
            ),
        }
    )
