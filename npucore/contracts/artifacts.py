"""What the stages hand to each other. Artifacts are frozen, and their bulk is in files."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from npucore.contracts.operators import Fusion
from npucore.contracts.plan import Imported, Plan
from npucore.contracts.records import Record
from npucore.contracts.tensors import TensorSpec

ExecutedOn: TypeAlias = Literal["device", "host", "vendor_simulator", "emulator"]
Processor: TypeAlias = Literal["npu", "dsp", "gpu", "cpu"]


class Model(Record):
    """An ONNX file with static input shapes and unique node names. `save_model` makes one."""

    path: Path
    digest: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    nodes: dict[str, str]
    """The operator of each node, by node name, in execution order."""
    imported: Imported | None = None
    """The encodings that came with the model, or from the recipe's file."""


class Normalised(Record):
    model: Model
    reference: Path | None
    """The user's model with its node names repaired, if it cannot run as it is."""
    is_runnable: bool
    """False if it has operators of the user's own that ONNX Runtime cannot compute."""
    absorbed: dict[str, str]
    """Each node that was merged away, and the node that does its work now."""
    notes: tuple[str, ...]


class Quantized(Record):
    """A model at the precision that its row asked for, which may be float."""

    source: Model
    """The float model that `plan` speaks of. It has the user's node names."""

    model: Model
    """Standard ONNX at the planned precision, with QuantizeLinear and DequantizeLinear nodes."""

    simulation: Model | None
    """ONNX that models the target's arithmetic when it runs unoptimised. Often `model` itself.

    None with `quantizer: vendor`: the compiler then quantizes `source` with the vendor's tool.
    """

    unrounded: Model | None = None
    """`source` before any algorithm adjusted its weights to their grids. Made for diagnosis."""

    samples: tuple[Path, ...] = ()
    """Calibration samples for the vendor's tools, each an `.npz` file with an array per input."""

    plan: Plan
    encodings: Path | None = None
    """The plan in AIMET's format, if anything is quantized."""

    fusion: Fusion | None = None
    """Pipeline steps that all three models hold, as nodes under preprocess/ and postprocess/."""

    origins: dict[str, str] = {}
    """For each node that quantization added to `model`, the node of `source` that it serves."""

    warnings: tuple[str, ...] = ()

    def user_nodes(self, names: Iterable[str]) -> tuple[str, ...]:
        """The nodes of `source` behind names that a runtime reports for `model`, without repeats.

        Runtimes add suffixes as they copy and fuse nodes. A name with no such stem is kept.
        """
        return tuple(dict.fromkeys(map(self._user_node, names)))

    def _user_node(self, name: str) -> str:
        for end in range(len(name), 0, -1):
            stem, is_whole = name[:end], name[end : end + 1] in "_/"
            if is_whole and (stem in self.source.nodes or stem in self.origins):
                return self.origins.get(stem, stem)
        return name


class Verdict(Record):
    """Whether a target takes one node."""

    node: str
    op_type: str
    status: Literal["supported", "unsupported", "unknown"]
    source: str
    """Who said so: a library and its version, or a table."""
    reason: str = ""
    remedy: str = ""


class Review(Record):
    """A verdict for each node, and warnings about what is legal but unwise."""

    verdicts: tuple[Verdict, ...]
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, quantized: Quantized, source: str, refused: Mapping[str, str]) -> Self:
        """All is supported but `refused`, which has reasons by a runtime's own node names."""
        reasons = {quantized.user_nodes([name])[0]: reason for name, reason in refused.items()}
        reasons |= {
            n: reasons[layer] for n, layer in quantized.plan.fused.items() if layer in reasons
        }
        nodes = quantized.source.nodes
        verdicts = [
            Verdict(node=node, op_type=nodes[node], status="unsupported", source=source, reason=why)
            for node, why in reasons.items()
            if node in nodes
        ]
        return cls.completing(quantized.source, verdicts, status="supported", source=source)

    @classmethod
    def completing(
        cls,
        model: Model,
        verdicts: Iterable[Verdict],
        *,
        status: Literal["supported", "unknown"],
        source: str,
        reason: str = "",
        warnings: Iterable[str] = (),
    ) -> Self:
        """Return a review of `model` in which each node that `verdicts` omits has `status`.

        If a node has several verdicts, the last one counts.
        """
        known = {verdict.node: verdict for verdict in verdicts}
        return cls(
            verdicts=tuple(
                known.get(node)
                or Verdict(node=node, op_type=op_type, status=status, source=source, reason=reason)
                for node, op_type in model.nodes.items()
            ),
            warnings=tuple(warnings),
        )

    @property
    def refused(self) -> tuple[Verdict, ...]:
        return tuple(verdict for verdict in self.verdicts if verdict.status == "unsupported")


class Placement(Record):
    """Where the nodes of the float model run."""

    accelerator_nodes: int
    cpu_nodes: int
    fallback: tuple[str, ...] = ()
    """The nodes that an accelerator left to the CPU."""
    parts: int = 1
    crossing_bytes: int = 0
    """What one inference passes between the accelerator and the CPU inside the model."""

    @classmethod
    def all_on(cls, processor: Processor, model: Model) -> Self:
        on_cpu = len(model.nodes) if processor == "cpu" else 0
        return cls(accelerator_nodes=len(model.nodes) - on_cpu, cpu_nodes=on_cpu)


class Latency(Record):
    """The time of one inference, and where the figure came from."""

    source: Literal["measured", "vendor_estimate", "roofline"]
    p50_ms: float
    is_mean: bool = False
    """The vendor's profiler gives only an average, which `p50_ms` then holds."""
    is_partial: bool = False
    """It covers only the accelerator's parts of a split model."""
    p90_ms: float | None = None
    p99_ms: float | None = None
    runs: int | None = None
    warmup_runs: int | None = None
    estimated_for: str | None = None
    """The chip that an estimate was made for, which need not be the row's target."""
    low_ms: float | None = None
    high_ms: float | None = None
    warnings: tuple[str, ...] = ()

    @classmethod
    def from_runs(cls, milliseconds: Sequence[float], warmup: int) -> Self:
        """The measured latency of these runs, of which the first `warmup` do not count."""
        p50, p90, p99 = np.percentile(milliseconds[warmup:], [50, 90, 99]).tolist()
        runs = len(milliseconds) - warmup
        return cls(
            source="measured", p50_ms=p50, p90_ms=p90, p99_ms=p99, runs=runs, warmup_runs=warmup
        )


class LayerTime(Record):
    node: str
    value: float
    unit: Literal["us", "cycles"]
    on_cpu: bool = False
    """The vendor's runtime moved the node to a CPU."""


class Profile(Record):
    latency: Latency
    layers: tuple[LayerTime, ...] = ()


class Compiled(Record):
    """What a compiler made."""

    files: tuple[str, ...]
    """The files that ship to the target, relative to the bundle. Empty if it is unfinished."""

    processor: Processor
    placement: Placement | None
    """None only for a file that someone else compiled."""

    details: dict[str, Any] = {}
    """JSON for the backend's own runtime, such as the vendor's names for inputs and outputs."""

    costs: dict[str, int] = {}
    """The compiler's own figures for the real target, each with its unit in its name."""

    warnings: tuple[str, ...] = ()


class Execution(Record):
    """A session's account of itself."""

    executed_on: ExecutedOn
    processor: Processor
    description: str
    batch_size: int = 1
    """How many samples the session likes to get in one call."""
    warnings: tuple[str, ...] = ()

    @property
    def is_real(self) -> bool:
        """False for a simulator or an emulator, whose wall time says nothing about the target."""
        return self.executed_on in {"device", "host"}
