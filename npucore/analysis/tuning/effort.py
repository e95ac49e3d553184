"""Say how hard a search tries, and which samples it uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from npucore.data.source import spread
from npucore.evaluation.reference import ReferenceData

# A count of hits needs many more samples to settle than a ratio of noise does.
_SEARCH_SAMPLES_FOR_HITS = 500
_MOST_HELD_OUT = 500


@dataclass(frozen=True)
class Effort:
    """What a search spends. `tune` and `precision: auto` differ only in this."""

    search_samples: int
    attribution_samples: int
    methods: tuple[str, ...]
    """The range methods to try before spending bits."""
    resolution: float
    """The bisection stops at this share of all promotions."""
    margin_db: float
    """A trial must beat a limit on SQNR by this much, to make up for few samples."""
    holds_out: bool
    """Whether a recipe must also pass by itself on the samples that the search never saw."""
    keeps_overrides: bool
    """Whether the precisions that the user gave to single nodes stay as they are."""


THOROUGH = Effort(64, 8, ("mse", "minmax", "percentile"), 0.04, 0, True, keeps_overrides=False)
QUICK = Effort(24, 2, (), 0.25, margin_db=1, holds_out=False, keeps_overrides=True)


@dataclass(frozen=True)
class TuningData:
    """The search sees some of the even evaluation samples. All of them confirm its choice."""

    reference: ReferenceData
    effort: Effort

    @cached_property
    def search(self) -> Sequence[int]:
        """Return the positions of the samples that the search sees, once the reference has run."""
        reference, effort, count = self.reference, self.effort, len(self.reference.dataset)
        wanted = _SEARCH_SAMPLES_FOR_HITS if reference.gates.counts_hits else effort.search_samples
        if count <= wanted and not effort.holds_out:
            return list(range(count))
        # An image in which a detector finds nothing says little about its boxes.
        even = range(0, count, 2)
        telling = [position for position in even if reference.task_trials[position]]
        others = [position for position in even if not reference.task_trials[position]]
        chosen = [telling[at] for at in spread(len(telling), wanted)]
        return sorted(chosen + [others[at] for at in spread(len(others), wanted - len(chosen))])

    @cached_property
    def held_out(self) -> Sequence[int]:
        """Return the positions of odd samples, or the search's own if there is only one sample."""
        odd = spread(len(self.reference.dataset) // 2, _MOST_HELD_OUT)
        return [2 * at + 1 for at in odd] or self.search
