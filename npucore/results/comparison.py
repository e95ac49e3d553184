"""Define the report of `compare`."""

from typing import ClassVar, Literal

from pydantic import Field

from npucore.contracts.artifacts import (
    Latency,
    LayerTime,
    Processor,
)
from npucore.contracts.assessment import Assessment
from npucore.contracts.errors import BackendError
from npucore.contracts.records import Document, Record
from npucore.contracts.tensors import TensorSpec
from npucore.results.generation import TokenSpeed
from npucore.results.rows import BuiltRow, verdict_exit_code


class StepReport(Record):
    """Holds one step's cost for one image. A fused step has no time of its own."""

    step: str
    runs_on: Processor | Literal["host"]
    is_fused: bool = False
    ms: float | None = None
    bytes: int | None = None
    """The size of the step's result. For the network, the size of its inputs and outputs."""


class Unfused(Record):
    """Scores the same row on the same samples, with every step on the host."""

    metrics: dict[str, float]
    network_bytes: int | None
    latency: Latency | None


class Disagreement(Record):
    """Lists the boxes in one image that only one side found.

    Each box is (left, top, right, bottom, score, class).
    """

    sample: str
    size: tuple[int, int]
    unmatched: int
    reference: list[list[float]]
    row: list[list[float]]
    picture: str = Field("", exclude=True, repr=False)


class Example(Record):
    """One of the samples on which an output is furthest from the reference's."""

    sample: str
    output: str
    sqnr_db: float
    pictures: tuple[str, ...] = Field((), exclude=True, repr=False)
    """The reference's output and the row's, as data URIs."""


class SharedScores(Record):
    """Holds a row's metrics on the samples that every row of the report ran."""

    samples: int
    metrics: dict[str, float]


class VariantResult(Record):
    """Holds the figures for one of a model's shapes."""

    inputs: tuple[TensorSpec, ...]
    """The inputs whose shapes differ between the variants."""
    samples: int = 0
    """The number of evaluation samples that the variant took."""
    padded: int = 0
    """How many of those were filled up with zeros, for the reference as for the row."""
    sqnr_db: float | None = None
    """The SQNR of the worst output on those samples."""
    latency: Latency | None = None


class ComparedRow(BuiltRow):
    """A built row with its latency, and with the details of its accuracy."""

    latency: Latency | None = None
    estimate: Latency | None = None
    """The compiler's estimate or our lower bound, if `latency` is something else."""
    fp16_speedup: float | None = None
    """How many times faster than in fp16 on the same chip a predicted latency is."""
    token_speed: TokenSpeed | None = None
    """A language model's speed, from the latencies of its variants."""
    variants: dict[str, VariantResult] = {}
    """The figures of each variant, the smallest first. `latency` is the largest's."""
    pipeline: tuple[StepReport, ...] = ()
    unfused: Unfused | None = None
    disagreements: tuple[Disagreement, ...] = ()
    examples: tuple[Example, ...] = ()
    layers: tuple[LayerTime, ...] = ()
    trace: str | None = None
    """The file that holds `layers` as a Chrome trace, relative to the output folder."""
    shared: SharedScores | None = None
    """The metrics on the samples that all rows ran, if they ran different numbers."""


class Reference(Record):
    """The user's float model on the evaluation set."""

    model: str
    model_sha256: str
    executor: str
    samples: int
    data_sha256: str
    metrics: dict[str, float]


class Change(Record):
    """One difference from the baseline report. `row` is None for the whole run."""

    row: str | None
    what: str
    before: float | str | None
    after: float | str | None


class Baseline(Record):
    """Lists what has changed since an earlier report."""

    created: str
    changes: tuple[Change, ...]


class Report(Document):
    """The result of `compare`, and the content of `report.json`."""

    kind: ClassVar[str] = "comparison report"

    created: str
    reference: Reference
    references: dict[str, Reference] = {}
    """The reference of each of several models, by its name. `reference` is then the first."""
    notes: tuple[str, ...]
    results: tuple[ComparedRow, ...]
    images: Assessment | None = None
    """The verdict on a diffusion pipeline as a whole."""
    baseline: Baseline | None = None
    unfinished: tuple[str, ...] = ()
    """The rows that an interrupted run did not reach."""

    @property
    def exit_code(self) -> int:
        """Return 3 if a row failed or has no result, 1 if one is unfit, and otherwise 0."""
        return (
            BackendError.exit_code
            if self.unfinished
            else verdict_exit_code(self.results, self.images)
        )
