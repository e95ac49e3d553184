"""Define what the stages hand to each other: frozen records that point to files."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from npucore.contracts.errors import BackendError
from npucore.contracts.operators import Fusion
from npucore.contracts.plan import Imported, Plan
from npucore.contracts.records import Record
from npucore.contracts.tensors import TensorSpec

ExecutedOn: TypeAlias = Literal[
    "device", "host", "vendor_simulator", "reference_kernels", "emulator"
]
"""The kind of machine that runs a model: the target hardware (`device`), this machine as the
backend intends (`host`), the vendor's x86 library (`vendor_simulator`), the kernels that define the
target's results, on its compiler's input (`reference_kernels`), or npucore's model of the target's
arithmetic (`emulator`).
"""
SIMULATORS: tuple[ExecutedOn, ...] = ("vendor_simulator", "reference_kernels")
"""The machines that are someone else's model of the target: slow, and on one core."""
Processor: TypeAlias = Literal["npu", "dsp", "gpu", "cpu"]
"""The unit that runs a model, or that a simulator or an emulator models."""


class Model(Record):
    """An ONNX file with static input shapes and unique node names.

    `load_model` reads one, and `save_model` writes one.
    """

    path: Path
    """The ONNX file. Large weights are in files beside it, which `weight_files` lists."""
    digest: str
    """A hash of the graph and its weights, for use in cache keys."""
    inputs: tuple[TensorSpec, ...]
    """The inputs that a caller must feed."""
    outputs: tuple[TensorSpec, ...]
    """The outputs, in the model's order."""
    nodes: dict[str, str]
    """The operator of each node, by node name, in execution order."""
    imported: Imported | None = None
    """The encodings that came with the model, or from the recipe's `encodings` file."""
    state: dict[str, str] = {}
    """The output that feeds each state input on the next step, by the input's name."""

    def operators_of(self, nodes: Iterable[str]) -> tuple[str, ...]:
        """Return the operators of these nodes in alphabetical order, without repeats."""
        return tuple(sorted({self.nodes[name] for name in nodes}))


class Rewritten(Record):
    """Says that one node was replaced by others, which compute the same."""

    node: str
    op_type: str
    into: tuple[str, ...]
    """The operators that took its place, without repeats."""
    reason: str
    """The cause, such as the target's refusal."""


class Repair(Record):
    """Nodes that the target got wrong in verification, and the form in which it gets them right."""

    nodes: tuple[str, ...]
    fault: str
    remedy: str


OutputContent: TypeAlias = Literal[
    "embedding", "distribution", "log_distribution", "decision", "mask", "indices", "whole_numbers"
]
"""A distribution adds up to 1, and a decision is the probability of a yes."""


class OutputKind(Record):
    """What the graph shows about one output."""

    content: OutputContent | None = None
    score_axis: int | None = None
    scores: tuple[int, ...] = ()
    """The indices on that axis that hold probabilities, where they are joined to other values."""


class Normalised(Record):
    """Holds the user's model after the rewrites that every row shares."""

    model: Model
    reference: Path | None
    """A copy of the user's model with the config's edits and repaired names, if it needs any."""
    is_runnable: bool
    """False if the model has custom operators that ONNX Runtime cannot compute."""
    absorbed: dict[str, str]
    """The node that now does the work of each node that was merged away, by the latter's name."""
    expanded: dict[str, tuple[str, ...]]
    """The nodes that now do the work of each node that was spelled out."""
    rewrites: tuple[Rewritten, ...]
    output_kinds: dict[str, OutputKind]
    notes: tuple[str, ...]


class Quantized(Record):
    """Holds a model at the precision that its row asked for, which may be float."""

    source: Model
    """The float model that `plan` refers to. It has the user's node names."""

    model: Model
    """Standard ONNX at the planned precision, with QuantizeLinear and DequantizeLinear nodes."""

    simulation: Model | None
    """The ONNX that models the target's arithmetic when it runs unoptimised, often `model` itself.

    With `quantizer: vendor` it is None, and the compiler quantizes `source` with the vendor's tool.
    """

    unrounded: Model | None = None
    """A copy of `source` from before any algorithm adjusted its weights to their encodings.

    Only `diagnose` asks for it.
    """

    unmatched: Model | None = None
    """The same from before its biases were matched to the rounded activations, if they were."""

    samples: tuple[Path, ...] = ()
    """Calibration samples for the vendor's tools, each an `.npz` file with an array per input."""

    plan: Plan
    """The precision of each node and the encoding of each tensor."""
    encodings: Path | None = None
    """A file with the plan in AIMET's format, if anything is quantized."""

    fusion: Fusion | None = None
    """The pipeline steps that the models contain, as nodes under preprocess/ and postprocess/."""

    crossings: tuple[str, ...] = ()
    """The inputs and outputs that pass between binaries. A compiler should keep them integers."""

    origins: dict[str, str] = {}
    """The node of `source` that each added node of `model` serves, by the added node's name."""

    warnings: tuple[str, ...] = ()
    """Sentences to show on the row."""

    def user_nodes(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return the nodes of `source` behind `names`, which a runtime reported for `model`.

        Runtimes add suffixes as they copy and fuse nodes, so a name matches the longest node name
        that it starts with. A name that matches none is kept. The result has no repeats.
        """
        return tuple(dict.fromkeys(map(self._user_node, names)))

    def _user_node(self, name: str) -> str:
        for end in range(len(name), 0, -1):
            stem = name[:end]
            ends_a_word = end == len(name) or name[end] in "_/"
            if ends_a_word and (stem in self.source.nodes or stem in self.origins):
                return self.origins.get(stem, stem)
        return name


class Verdict(Record):
    """Says whether a target supports one node."""

    node: str
    """The node's name in `Quantized.source`."""
    op_type: str
    status: Literal["supported", "unsupported", "unknown"]
    """The answer. Only an `unsupported` node fails the row or moves to the CPU."""
    source: str
    """The origin of the answer: a library and its version, or a table."""
    reason: str = ""
    """The cause of a refusal, or of not knowing."""
    remedy: str = ""
    """The change that would make the node supported."""
    has_cpu_kernel: bool = False
    """True if the compiler can leave the node to a CPU itself, so that no split is needed."""

    @classmethod
    def refusal(cls, node: str, op_type: str, *, source: str, reason: str, remedy: str) -> Self:
        """Return the verdict that a node is unsupported."""
        facts = {"source": source, "reason": reason, "remedy": remedy}
        return cls(node=node, op_type=op_type, status="unsupported", **facts)


class Review(Record):
    """Holds a verdict for each node, and warnings about what is legal but unwise."""

    verdicts: tuple[Verdict, ...]
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        quantized: Quantized,
        source: str,
        refused: Mapping[str, str],
        with_cpu_kernel: Iterable[str] = (),
    ) -> Self:
        """Return a review in which every node is supported, except those in `refused`.

        `refused` maps a runtime's names for nodes of `quantized.model` to reasons. An activation
        that is fused into a refused layer is refused with it. `source` becomes each
        `Verdict.source`. Those of the names `with_cpu_kernel` get `Verdict.has_cpu_kernel`.
        """
        reasons = {quantized.user_nodes([name])[0]: reason for name, reason in refused.items()}
        for activation, layer in quantized.plan.fused.items():
            if layer in reasons:
                reasons[activation] = reasons[layer]
        nodes, on_cpu = quantized.source.nodes, quantized.user_nodes(with_cpu_kernel)
        verdicts = [
            Verdict(
                node=node,
                op_type=nodes[node],
                status="unsupported",
                source=source,
                reason=why,
                has_cpu_kernel=quantized.plan.fused.get(node, node) in on_cpu,
            )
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
        """Return the verdicts of the unsupported nodes."""
        return tuple(verdict for verdict in self.verdicts if verdict.status == "unsupported")


class Placement(Record):
    """Counts the float model's nodes by where they run."""

    accelerator_nodes: int
    cpu_nodes: int
    fallback: tuple[str, ...] = ()
    """The names of the nodes that an accelerator left to the CPU."""
    parts: int = 1
    """The number of parts that the model is split into."""
    crossing_bytes: int = 0
    """The bytes that one inference passes between the accelerator's parts and the CPU's."""

    @classmethod
    def all_on(cls, processor: Processor, model: Model) -> Self:
        """Return the placement of `model` when all its nodes run on `processor`."""
        on_cpu = len(model.nodes) if processor == "cpu" else 0
        return cls(accelerator_nodes=len(model.nodes) - on_cpu, cpu_nodes=on_cpu)

    @classmethod
    def leaving(cls, on_cpu: Mapping[str, str], model: Model, *, is_allowed: bool) -> Self:
        """Return the placement of `model` when a compiler leaves some nodes to a CPU.

        `on_cpu` has the reason for each. Raise BackendError unless the row allows that fallback.
        """
        for node, reason in () if is_allowed else on_cpu.items():
            raise BackendError(
                f'with its real ranges and bits, "{node}" does not run on the accelerator. '
                f"{reason.rstrip('.')}. Override its precision, or set allow_cpu_fallback."
            )
        taken = len(model.nodes.keys() - on_cpu.keys())
        return cls(accelerator_nodes=taken, cpu_nodes=len(on_cpu), fallback=tuple(on_cpu))


class Latency(Record):
    """Gives the time of one inference, and says where the figure came from."""

    source: Literal["measured", "predicted", "vendor_estimate", "roofline"]
    """The origin: timed on a device or the host, predicted from published timings of other models,
    estimated by the vendor's compiler, or npucore's lower bound from published peak figures.
    """
    p50_ms: float
    """The median, or the estimate, in milliseconds."""
    is_mean: bool = False
    """True if the vendor's profiler gives only an average, which `p50_ms` then holds."""
    is_partial: bool = False
    """True if the figure covers only the accelerator's parts of a split model."""
    p90_ms: float | None = None
    p99_ms: float | None = None
    runs: int | None = None
    """The number of timed runs, without those that warmed up."""
    warmup_runs: int | None = None
    estimated_for: str | None = None
    """The chip that an estimate was made for, which need not be the row's target."""
    low_ms: float | None = None
    """The lower bound of a prediction's 80% interval, or of an estimate that has a range."""
    high_ms: float | None = None
    """The upper bound of that range."""
    warnings: tuple[str, ...] = ()

    @classmethod
    def from_runs(cls, milliseconds: Sequence[float], warmup: int) -> Self:
        """Return the measured latency of these runs, of which the first `warmup` do not count."""
        p50, p90, p99 = np.percentile(milliseconds[warmup:], [50, 90, 99]).tolist()
        runs = len(milliseconds) - warmup
        return cls(
            source="measured", p50_ms=p50, p90_ms=p90, p99_ms=p99, runs=runs, warmup_runs=warmup
        )


class LayerTime(Record):
    """What a vendor's profiler measured for one node."""

    node: str
    value: float
    unit: Literal["us", "cycles"]
    on_cpu: bool = False
    """True if the vendor's runtime moved the node to a CPU."""


class Profile(Record):
    """Holds a model's latency and, if the profiler gives them, its layers' times."""

    latency: Latency
    layers: tuple[LayerTime, ...] = ()


class Compiled(Record):
    """Describes the files that a compiler wrote into a bundle."""

    files: tuple[str, ...]
    """The files that ship to the target, relative to the bundle.

    There are none if the user must finish the build elsewhere.
    """

    processor: Processor
    """The unit that the files were compiled for."""
    placement: Placement | None
    """The count of nodes on the accelerator and on the CPU. Only a precompiled file has None."""

    details: dict[str, Any] = {}
    """JSON for the backend's own runtime, such as the vendor's names for inputs and outputs."""

    costs: dict[str, int] = {}
    """The compiler's own figures for the real target. Each name ends in its unit, such as `bytes`.

    One that starts with `peak_` is the most in use at one time, and is not summed over parts.
    Together, the peaks in bytes are the working memory that `max_memory_kb` limits.
    """
    layer_costs: dict[str, dict[str, int]] = {}
    """The same for each node, with the figure that ranks them first."""
    estimate: Latency | None = None
    """The latency that the compiler found on the way, which spares it `CostEstimator`."""

    warnings: tuple[str, ...] = ()
    """Sentences to show on the row."""


class Execution(Record):
    """Says what runs a session's model."""

    executed_on: ExecutedOn
    processor: Processor
    description: str
    """The library, its version and the device, in words for the report."""
    batch_size: int = 1
    """The number of samples that the session prefers in one call of `run`."""
    takes_integer_state: bool = False
    """True if `run` also takes the state as integers, in the manifest's `state_encodings`.

    It then returns those outputs as integers too, so that no step converts them.
    """
    warnings: tuple[str, ...] = ()

    @property
    def is_real(self) -> bool:
        """Return True for a device or the host.

        The wall time of a simulator or an emulator says nothing about the target.
        """
        return self.executed_on in {"device", "host"}
