"""Define the results of `tune`: what it tried, and what it chose."""

from typing import ClassVar, Literal, TypeAlias

from npucore.contracts.artifacts import Latency
from npucore.contracts.recipe import Recipe
from npucore.contracts.records import Document, Record
from npucore.results.comparison import ComparedRow
from npucore.results.rows import Outcome, backend_exit_code

TrialKind: TypeAlias = Literal["start", "free", "mix", "uniform"]


class Trial(Record):
    """One recipe, scored in our simulation on the samples of the search."""

    title: str
    kind: TrialKind
    recipe: Recipe
    metrics: dict[str, float]
    passed: bool
    bit_operations: float
    """Our own measure of cost, for backends that have none."""
    estimate: Latency | None = None
    costs: dict[str, int] = {}
    """The compiler's own figures, if the recipe was priced and the compiler gives any."""
    rejected: str | None = None
    """The reason why it was not chosen although it passed."""


class TunedRow(Outcome):
    """Holds the recipes that were tried for one row, and the chosen one."""

    passed: bool = False
    chosen: Trial | None = None
    confirmed: ComparedRow | None = None
    """The chosen recipe as `compare` measures it."""
    trials: tuple[Trial, ...] = ()
    out_of_time: bool = False


class Tuning(Document):
    """The result of `tune`, and the content of `tuning.json`."""

    kind: ClassVar[str] = "tuning report"

    created: str
    model: str
    search_samples: int
    notes: tuple[str, ...]
    results: tuple[TunedRow, ...]

    @property
    def exit_code(self) -> int:
        """Return 3 if a row failed, 1 if a row has no recipe that is fit, and otherwise 0."""
        is_unfit = any(row.confirmed is None or row.confirmed.is_unfit for row in self.results)
        return backend_exit_code(self.results) or int(is_unfit)
