"""Describe the arithmetic of each Qualcomm runtime to the core's quantizer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from npucore.sdk import Fault, GraphFacts, Precision, TargetRules
from npucore_qualcomm.target.constraints import constraint_of
from npucore_qualcomm.target.options import QualcommRow, runtime_of, soc_of

if TYPE_CHECKING:
    import onnx_ir as ir

_INTEGER = frozenset({Precision.W8A16, Precision.W8A8, Precision.W4A16, Precision.W4A8})
_FLOAT = frozenset({Precision.FP32, Precision.FP16})
_FIRST_16_BIT_PRODUCTS = 73
_BLOCK_SIZES = frozenset({16, 32, 64, 128})
_METHODS = ("tf", "enhanced", "adjusted", "symmetric", "sqnr", "entropy", "mse", "percentile")


def _htp_faults(node: "ir.Node", facts: GraphFacts) -> Iterator[Fault]:
    from npucore_qualcomm.target.faults import faults_of  # ONNX is slow to import.

    return faults_of(node, facts)


_COMMON = TargetRules(
    constraints=partial(constraint_of, is_htp=False, has_wide_gains=False),
    vendor_methods=_METHODS,
    vendor_algorithms=("cle", "bc", "bias_correction"),
)
_HTP = replace(
    _COMMON,
    precisions=_INTEGER,
    float32_runs_as_float16=True,
    max_binary_mb=2000,  # The compiler refuses a graph that needs more than 2 GiB.
    find_faults=_htp_faults,
    # The library imposes both of these. They are in the plan so that the emulator has them too.
    narrow_inputs=frozenset({("MatMul", 1)}),
    constraints=partial(constraint_of, is_htp=True, has_wide_gains=False),
    pinned={("Sigmoid", 16): (2.0**-16, 0), ("Tanh", 16): (2.0**-15, 32768)},
)
_LEGACY_DSP = replace(
    _COMMON,
    precisions=frozenset({Precision.W8A8}),
    signed_weights=False,
    per_channel_ops=frozenset(),
    least_range=0.01,
)
_RULES = {
    "htp": _HTP,
    "dsp": _LEGACY_DSP,
    "aip": _LEGACY_DSP,
    "gpu": replace(_COMMON, precisions=_FLOAT),
    "cpu": replace(_COMMON, precisions=frozenset({Precision.FP32})),
}


def rules_of(row: QualcommRow, *, by_wheel: bool) -> TargetRules:
    """Return the rules for the row's runtime, chip and operator packages."""
    rules = _RULES[runtime_of(row)]
    if rules is _HTP and soc_of(row).fp16:
        rules = replace(rules, precisions=_INTEGER | _FLOAT)
    # The SDK's converters choose these two types themselves.
    if runtime_of(row) == "htp" and soc_of(row).arch >= _FIRST_16_BIT_PRODUCTS and by_wheel:
        constraints = partial(constraint_of, is_htp=True, has_wide_gains=True)
        rules = replace(rules, symmetric_inputs=rules.narrow_inputs, constraints=constraints)
    if runtime_of(row) == "htp" and soc_of(row).has_integer_blocks and by_wheel:
        rules = replace(rules, block_sizes=_BLOCK_SIZES)
    return replace(rules, custom_ops=frozenset(row.options.custom_ops), wants_samples=not by_wheel)
