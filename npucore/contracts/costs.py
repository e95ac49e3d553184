"""Read the figures that a compiler gives about a model. A figure's name says what it is.

A name ends in its unit, such as `bytes` or `cycles`. One that starts with `peak_` is the most that
is in use at one time, and those in bytes add up to the model's working memory.
"""

from collections.abc import Iterable, Mapping

_PEAK = "peak_"


def joined_costs(parts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Return the costs of parts that run one after the other."""
    whole: dict[str, int] = {}
    for name, value in (cost for part in parts for cost in part.items()):
        earlier = whole.get(name, 0)
        whole[name] = max(earlier, value) if name.startswith(_PEAK) else earlier + value
    return whole


def peaks_of(variants: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Return the highest of each peak."""
    return {n: value for n, value in joined_costs(variants).items() if n.startswith(_PEAK)}


def memory_bytes(costs: Mapping[str, int]) -> int | None:
    """Return the working memory, or None if the compiler gives no figure for it."""
    peaks = [value for name, value in peaks_of([costs]).items() if name.endswith("_bytes")]
    return sum(peaks) if peaks else None
