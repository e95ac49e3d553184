"""The arithmetic of each Qualcomm runtime, for the core's quantizer."""

from dataclasses import replace

from npucore.sdk import Precision, TargetRules
from npucore_qualcomm.target.options import QualcommRow, runtime_of, soc_of

_INTEGER: frozenset[Precision] = frozenset(
    {Precision.W8A16, Precision.W8A8, Precision.W4A16, Precision.W4A8}
)

_HTP = TargetRules(
    precisions=_INTEGER,
    float32_runs_as_float16=True,
    # The library would impose both of these anyway, and our emulator could not know.
    narrow_inputs=frozenset({("MatMul", 1)}),
    pinned={("Sigmoid", 16): (2.0**-16, 0), ("Tanh", 16): (2.0**-15, 32768)},
)
_LEGACY_DSP = TargetRules(
    precisions=frozenset({Precision.W8A8}),
    signed_weights=False,
    per_channel_ops=frozenset(),
    least_range=0.01,
)
_RULES = {
    "htp": _HTP,
    "dsp": _LEGACY_DSP,
    "aip": _LEGACY_DSP,
    "gpu": TargetRules(precisions=frozenset({Precision.FP32, Precision.FP16})),
    "cpu": TargetRules(precisions=frozenset({Precision.FP32})),
}


def rules_of(row: QualcommRow, *, wants_samples: bool) -> TargetRules:
    rules = _RULES[runtime_of(row)]
    if rules is _HTP and soc_of(row).fp16:
        rules = replace(rules, precisions=_INTEGER | {Precision.FP32, Precision.FP16})
    return replace(
        rules,
        custom_ops=frozenset(op for package in row.options.op_packages for op in package.operators),
        vendor_methods=(
            "tf",
            "enhanced",
            "adjusted",
            "symmetric",
            "sqnr",
            "entropy",
            "mse",
            "percentile",
        ),
        vendor_algorithms=("cle", "bc", "bias_correction"),
        wants_samples=wants_samples,
    )
