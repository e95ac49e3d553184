"""Define what the quantizer decides, which is all that its writers need."""

from dataclasses import dataclass

from npucore.contracts.artifacts import Model
from npucore.contracts.plan import Plan


@dataclass(frozen=True)
class Decisions:
    """A plan, and a float model whose weights give the chosen integers by plain rounding."""

    source: Model
    plan: Plan
    warnings: tuple[str, ...]
    unrounded: Model | None = None
    unmatched: Model | None = None
