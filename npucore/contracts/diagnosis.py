"""What `diagnose` finds."""

from typing import ClassVar, Literal, TypeAlias

from npucore.contracts.artifacts import ExecutedOn
from npucore.contracts.precision import Precision
from npucore.contracts.records import Document, Record
from npucore.contracts.results import Outcome, backend_exit_code

StageName: TypeAlias = Literal[
    "original",
    "graph_rewrites",
    "fused_preprocessing",
    "weights_quantized",
    "activations_quantized",
    "partitioning",
    "backend",
]


class StageResult(Record):
    """The worst output against the user's float model, with all the stages before it applied."""

    stage: StageName
    sqnr_db: float
    executed_on: ExecutedOn


class Histogram(Record):
    """Even bins from `low` to `high`, and the range that the encoding covers."""

    low: float
    high: float
    counts: tuple[int, ...]
    encoded: tuple[float, float] | None


class Culprit(Record):
    node: str
    tensor: str
    kind: Literal["weight", "activation"]
    share: float
    """Of the sum of the output noise that each tensor causes when it alone is rounded."""
    sqnr_db: float
    """The output's, when this tensor alone is rounded."""
    clipping: float
    """The part of its noise that comes from values outside its range, not from rounding."""
    remedy: str
    overrides: dict[str, Precision] = {}
    """The precisions that would take its noise away."""
    histogram: Histogram | None = None


class DepthPoint(Record):
    """How close a tensor of the simulation is to the float model's."""

    node: str
    sqnr_db: float


class Divergence(Record):
    """A layer whose result on the backend is not what we simulate from the same inputs."""

    node: str
    op_type: str
    tensor: str
    sqnr_db: float
    reproducer: str
    """A folder with the layer alone and its tensors, relative to the output folder."""


class Alarm(Record):
    cause: Literal[
        "data", "graph_rewrites", "fused_preprocessing", "backend", "weight", "activation"
    ]
    text: str
    node: str | None = None


class Loss(Record):
    """A sample, or a class of them."""

    name: str
    sqnr_db: float
    samples: int = 1


class DiagnosedRow(Outcome):
    summary: tuple[str, ...] = ()
    alarms: tuple[Alarm, ...] = ()
    """The likeliest cause first. A healthy row has none."""
    samples: int = 0
    stages: tuple[StageResult, ...] = ()
    culprits: tuple[Culprit, ...] = ()
    depth: tuple[DepthPoint, ...] = ()
    layers_tapped: int = 0
    divergence: Divergence | None = None
    worst_samples: tuple[Loss, ...] = ()
    worst_classes: tuple[Loss, ...] = ()


class Diagnosis(Document):
    kind: ClassVar[str] = "diagnosis"

    created: str
    model: str
    notes: tuple[str, ...]
    results: tuple[DiagnosedRow, ...]

    @property
    def exit_code(self) -> int:
        return backend_exit_code(self.results)
