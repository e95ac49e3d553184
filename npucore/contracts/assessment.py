"""Define a bundle's verdict, and the figures on which it rests."""

from typing import Literal, TypeAlias

from npucore.contracts.artifacts import (
    ExecutedOn,
    Processor,
)
from npucore.contracts.records import Record

OutputTask: TypeAlias = Literal[
    "classes",
    "scores",
    "boxes",
    "keypoints",
    "mask",
    "indices",
    "whole_numbers",
    "image",
    "sound",
    "embedding",
    "values",
]


class Slice(Record):
    """One index along one axis of an output."""

    axis: int
    index: int
    sqnr_db: float


class OutputFidelity(Record):
    """How close one output is to the reference's."""

    task: OutputTask = "values"
    """What the output was judged as."""
    sqnr_db: float
    margin_db: float | None = None
    """Half the width of the SQNR's 95% interval. One sample gives none."""
    cosine: float
    worst_slice: Slice | None
    values: int = 0
    """The number of values that were compared. Of a mask, those that either side sets."""
    equal_values: float | None = None
    """The percentage of them that are equal, for indices, masks and whole numbers."""
    decision_agreement: float | None = None
    """The percentage of probabilities that lie on the reference's side of 0.5."""
    scores_sqnr_db: float | None = None
    """The SQNR of the probabilities alone, in an output that joins them to other values."""
    figures: dict[str, float] = {}
    """The figures against the reference, such as `psnr_db`, of a task that the config names."""


class Drop(Record):
    """The points of a task metric that a row lost, with a 95% interval for top-k."""

    reference: float
    """The reference's score on the row's own samples."""
    drop: float
    low: float | None = None
    high: float | None = None


class GateResult(Record):
    """Compares one of a row's figures with its limit."""

    gate: str
    limit: float
    value: float | None
    passed: bool

    def describe_miss(self) -> str:
        """Return a sentence that gives the limit and the row's figure."""
        if self.value is None:
            return f"gate {self.gate} is {self.limit:g}, but there is no figure for it."
        return f"gate {self.gate} is {self.limit:g}, but the row has {self.value:.5g}."


class Fitness(Record):
    """Whether a row is fit to ship, why, and what to do next."""

    verdict: Literal["fit", "doubtful", "unfit"]
    reason: str
    next_step: str


class SimulatorScores(Record):
    """The figures of the vendor's simulator on a few samples, beside the emulator's on the same."""

    executor: str
    samples: int
    metrics: dict[str, float]
    outputs: dict[str, OutputFidelity]
    emulator_metrics: dict[str, float]
    emulator_outputs: dict[str, OutputFidelity]


class Assessment(Record):
    """A bundle's verdict, and the figures against the float model on which it rests."""

    fitness: Fitness | None = None
    executed_on: ExecutedOn | None = None
    """What gave the figures, other than those in `simulator`."""
    processor: Processor | None = None
    executor: str | None = None
    samples: int = 0
    metrics: dict[str, float] = {}
    drops: dict[str, Drop] = {}
    outputs: dict[str, OutputFidelity] = {}
    simulator: SimulatorScores | None = None
    gates: tuple[GateResult, ...] = ()

    @property
    def is_unfit(self) -> bool:
        """Return True if the verdict is that the bundle must not ship."""
        return self.fitness is not None and self.fitness.verdict == "unfit"
