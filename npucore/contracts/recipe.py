"""Define what the user asks of quantization, and what a target allows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from npucore.contracts.faults import Fault, GraphFacts
from npucore.contracts.precision import Precision
from npucore.contracts.schemes import Constraint, Scheme
from npucore.contracts.settings import ConfigPath, Settings

if TYPE_CHECKING:
    import onnx_ir as ir


ALGORITHMS = ("rotation", "output_fit", "cle", "adaptive_rounding", "bias_correction")
"""The algorithms in the order in which they run, however a recipe lists them."""
COSTLY_ALGORITHMS = ("output_fit",)
"""Those that a recipe has only if it names them, or if a search adds them."""


class Recipe(Settings):
    """Says how to quantize a row. It has the keys of the config's `quantization`."""

    precision: Precision = Precision.W8A8
    quantizer: Literal["npucore", "vendor"] = "npucore"
    method: str = "mse"
    per_channel: bool | None = None
    algorithms: tuple[str, ...] = tuple(a for a in ALGORITHMS if a not in COSTLY_ALGORITHMS)
    overrides: dict[str, Precision] = {}

    block_size: Literal[16, 32, 64, 128, 256] | None = None
    eight_bit_share: Annotated[float, Field(ge=0, le=1)] = 0.25

    encodings: ConfigPath | None = None

    @property
    def precisions(self) -> frozenset[Precision]:
        """Return every precision that the recipe names."""
        return frozenset({self.precision, *self.overrides.values()})

    @property
    def has_integers(self) -> bool:
        """Return True if the recipe quantizes any node."""
        return any(precision.is_integer for precision in self.precisions)

    def overlaid(self, top: Self) -> Self:
        """Return this recipe with the keys that `top` sets laid over it. Overrides add up."""
        changes = {key: getattr(top, key) for key in top.model_fields_set}
        kept = {node: p for node, p in self.overrides.items() if node not in top.overrides}
        return self.model_copy(update=changes | {"overrides": kept | top.overrides})


# fmt: off
_MOVES_DATA = frozenset({
    "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity",
    "MaxPool", "Pad", "Reshape", "Resize", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile",
    "TopK", "Transpose", "Unsqueeze",
})
# fmt: on


@dataclass(frozen=True, kw_only=True)
class TargetRules:
    """A target's arithmetic, as data for npucore's quantizer."""

    precisions: frozenset[Precision] = frozenset(Precision)
    """The precisions that a recipe may ask for."""

    schemes: Mapping[int, Scheme] = field(default_factory=dict)
    """The integers that go with 8-bit and with 16-bit activations, if not the default ones."""

    float32_runs_as_float16: bool = False
    """Whether the target takes float32 nodes and computes them in float16."""

    signed_weights: bool = True
    """Whether weights are signed and symmetric. If not, they are encoded like activations."""

    least_range: float = 0.0
    """The narrowest range that an asymmetric encoding may have."""

    per_channel_ops: frozenset[str] = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
    """Operators whose weights may have one scale for each output channel."""

    float_ops: frozenset[str] = frozenset({"GRU", "LSTM", "RNN"})
    """Operators that stay in float whatever the recipe says."""

    integer_layers: Callable[["ir.Node"], bool] | None = None
    """A test for the layers that have integer inputs and weights, and float outputs.

    If it is set, every other node has the precision `other_nodes`.
    """
    other_nodes: Precision = Precision.FP16
    """The float type of all that is not among the `integer_layers`."""

    find_faults: Callable[["ir.Node", GraphFacts], Iterable[Fault]] | None = None
    """A function that yields what the target would get wrong about a node, the first to fix first.

    Unlike a converter's `check`, it sees calibrated ranges, and the precisions that they lead to.
    """

    custom_ops: frozenset[str] = frozenset()
    """The user's own operators, which stay whole even if the model defines them as functions."""

    fuses_activation: frozenset[str] = frozenset({"Add", "Conv", "ConvTranspose", "Gemm", "MatMul"})
    """Operators that run as one with a following Relu or Clip, without rounding in between."""

    shares_encoding: frozenset[str] = _MOVES_DATA
    """Operators whose outputs keep the encoding of their first input."""

    narrow_inputs: frozenset[tuple[str, int]] = frozenset()
    """Each (operator, input index) that takes an activation in 8 bits at any precision."""

    symmetric_inputs: frozenset[tuple[str, int]] = frozenset()
    """Each (operator, input index) that takes a 16-bit activation only as signed and symmetric."""

    pinned: Mapping[tuple[str, int], tuple[float, int]] = field(default_factory=dict)
    """The (scale, zero point) that an (operator, activation bits) must give its output.

    The zero point is in the scheme's own integers, which are unsigned by default.
    """

    constraints: Callable[["ir.Node", int], Constraint | None] | None = None
    """A function from a node and its activation bits to any further limits on its encodings."""

    per_tensor_4bit_convs: bool = False
    """Whether a convolution with a single scale gets 4-bit weights when the recipe asks for them.

    By default it keeps 8 bits, because 15 levels for all channels round the weak ones to zero.
    """

    block_sizes: frozenset[int] = frozenset()
    """The sizes of the blocks in which a MatMul at w4a16 takes its weights. See `Plan.blocks`.

    By default there are none, and a recipe with a `block_size` is refused.
    """

    vendor_methods: tuple[str, ...] = ()
    """The methods of `quantizer: vendor`, with the min-max one first. Empty if there is none."""

    vendor_algorithms: tuple[str, ...] = ()
    """The algorithms of `quantizer: vendor`."""

    max_binary_mb: float | None = None
    """The largest compiled file that the target loads. A larger model is cut into several."""

    wants_samples: bool = False
    """Whether the compiler needs some calibration samples even when the plan is npucore's."""

    def __post_init__(self) -> None:
        # Plugins may give precisions by name.
        object.__setattr__(self, "precisions", frozenset(map(Precision, self.precisions)))

    def scheme(self, bits: int) -> Scheme:
        """Return the scheme of the nodes with activations of this width."""
        return self.schemes.get(bits, Scheme())

    def constraint(self, node: "ir.Node | None", bits: int) -> Constraint:
        """Return the limits on a node's encodings."""
        return (node and self.constraints and self.constraints(node, bits)) or Constraint()

    def finer_precisions(self, precision: Precision) -> list[Precision]:
        """Return the target's precisions that improve on `precision`, the cheapest first."""
        finer = [
            other
            for other in Precision
            if other in self.precisions and other != precision and other.is_at_least(precision)
        ]
        if self.float32_runs_as_float16:
            return [other for other in finer if other != Precision.FP32]
        return finer
