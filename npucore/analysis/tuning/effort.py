"""This module says how hard a search tries, and which samples it uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from npucore.data.dataset import spread
from npucore.evaluation.reference import ReferenceData
from npucore.project.project import Project

# A count of hits needs many more samples to settle than a ratio of noise does.
_SEARCH_SAMPLES_FOR_HITS = 500
_MOST_SAMPLES = 1000


@dataclass(frozen=True)
class Effort:
    """An effort sets what a search spends. `tune` and `precision: auto` differ only in this."""

    most_samples: int
    search_samples: int
    attribution_samples: int
    simulator_samples: int
    methods: tuple[str, ...]
    """The range methods to try before spending bits."""
    resolution: float
    """The bisection stops at this share of all promotions."""
    margin_db: float
    """A trial must beat a gate on SQNR by this much, to make up for few samples."""


THOROUGH = Effort(_MOST_SAMPLES, 64, 8, 16, ("mse", "minmax", "percentile"), 0.04, margin_db=0)
QUICK = Effort(48, 24, 2, 4, (), 0.25, margin_db=1)


@dataclass(frozen=True)
class TuningData:
    """The search sees the even evaluation samples, and the odd ones confirm its choice."""

    reference: ReferenceData
    search: Sequence[int]
    held_out: Sequence[int]
    effort: Effort

    @classmethod
    def of(cls, project: Project, effort: Effort) -> Self:
        """Return the project's evaluation set, split in two. The reference has not run yet."""
        dataset = project.evaluation()
        most, wanted = effort.most_samples, effort.search_samples
        if project.config.gates.counts_hits:
            most, wanted = _MOST_SAMPLES, _SEARCH_SAMPLES_FOR_HITS
        dataset = dataset.pick(spread(len(dataset), most))
        even = [2 * at for at in spread((len(dataset) + 1) // 2, wanted)]
        odd = list(range(1, len(dataset), 2))
        return cls(ReferenceData(project, dataset), even, odd or even, effort)
