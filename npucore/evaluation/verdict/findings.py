"""Define what one limit says about a row's scores."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from npucore.contracts.assessment import SimulatorScores
from npucore.evaluation.scoring import Scores
from npucore.metrics.intervals import chance_db, share_interval

GOOD_AGREEMENT = 95.0
"""The percentage of a row's classes, boxes, indices and so on that must equal the reference's."""
AMPLE_TRIALS = 1000
"""With this many, a share decides as it stands. Else none that is near its limit ever would."""

# With twice the emulator's noise, the chip would not give the emulator's answers.
MOST_SIMULATOR_LOSS_DB = 3.0
# Two sound implementations differ by this much on a few samples, however many values those have.
_LEAST_LOSS_DB = 1.0


@dataclass(frozen=True)
class Finding:
    """The result of holding scores to one limit."""

    verdict: Literal["fit", "doubtful", "unfit"]
    clause: str
    """The words that follow "On 50 samples,"."""
    remedy: Literal["bits", "samples", "either"] | None = None
    """What would make the verdict "fit": a finer recipe, more samples, or either."""
    next_step: str = ""

    @classmethod
    def met(cls, clause: str) -> Self:
        """Return a limit that the scores are shown to meet."""
        return cls("fit", clause)

    @classmethod
    def missed(cls, clause: str, next_step: str = "") -> Self:
        """Return a limit that the scores are shown to miss."""
        return cls("unfit", clause, "bits", next_step)

    @classmethod
    def unsettled(
        cls, clause: str, samples: int, remedy: Literal["bits", "samples", "either"]
    ) -> Self:
        """Return a limit that it would take this many samples to settle."""
        clause += f", but it would take {samples:,} samples to be sure"
        return cls("doubtful", clause, remedy, f"Give evaluation {samples:,} samples or more.")


@dataclass(frozen=True)
class Evidence:
    """What is known about a row's accuracy."""

    scores: Scores
    simulator: SimulatorScores | None = None
    margin_db: float = 0.0
    """By how much the scores must beat each limit on SQNR."""

    def simulator_loss_db(self, output: str) -> float:
        """Return what the vendor's simulator loses against the emulator, if that is no chance."""
        if self.simulator is None or output not in self.simulator.outputs:
            return 0.0
        theirs, ours = self.simulator.outputs[output], self.simulator.emulator_outputs[output]
        loss = ours.sqnr_db - theirs.sqnr_db
        return loss if loss > max(_LEAST_LOSS_DB, chance_db(theirs.values)) else 0.0


def is_shown(percent: float, trials: int) -> bool:
    """Return True if this share of `trials` shows an agreement of `GOOD_AGREEMENT` or more."""
    if trials >= AMPLE_TRIALS:
        return percent >= GOOD_AGREEMENT
    return trials > 0 and share_interval(percent, trials)[0] >= GOOD_AGREEMENT


def is_refuted(percent: float, trials: int) -> bool:
    """Return True if this share of `trials` shows an agreement under `GOOD_AGREEMENT`."""
    if trials >= AMPLE_TRIALS:
        return percent < GOOD_AGREEMENT
    return trials > 0 and share_interval(percent, trials)[1] < GOOD_AGREEMENT


def samples_to_settle_share(percent: float, trials: int, samples: int) -> int:
    """Return how many samples would settle an agreement that `samples` leave open."""
    needed = next(
        count
        for count in range(trials + 1, AMPLE_TRIALS + 1)
        if is_shown(percent, count) or is_refuted(percent, count)
    )
    return math.ceil(needed * samples / max(trials, 1))


def samples_to_settle(samples: int, margin: float, gap: float, ample: int) -> int:
    """Return how many samples would narrow an interval's `margin` to `gap`, and `ample` at most."""
    needed = samples * (margin / gap) ** 2 if gap else ample
    return max(math.ceil(min(needed, ample)), samples + 1)
