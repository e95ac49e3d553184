"""State the arithmetic of LiteRT's integer kernels, which Arm's NPUs follow too."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from npucore import sdk

if TYPE_CHECKING:
    import onnx_ir as ir

_FLOAT_ONLY = """
    Ceil Cos CumSum Div Equal Floor Greater GreaterOrEqual LayerNormalization Less LessOrEqual
    LogSoftmax Reciprocal ReduceProd RMSNormalization Round Sign Sin Sqrt
"""
FLOAT_ONLY = frozenset(_FLOAT_ONLY.split())
"""The operators whose integer kernels are missing, or too coarse to use."""

_DEFAULT = sdk.TargetRules()
_FULL_SCALE = {"Sigmoid": (1 / 256, -128), "Softmax": (1 / 256, -128), "Tanh": (1 / 128, 0)}


def _faults(node: "ir.Node", facts: sdk.GraphFacts) -> Iterator[sdk.Fault]:
    if node.op_type == "PRelu" and facts.precision_of(node) == sdk.Precision.W8A16:
        yield sdk.Fault("LiteRT's 16-bit PRelu takes only 8-bit slopes.", sdk.REWRITES["PRelu"][-1])


INTEGER_RULES = replace(
    _DEFAULT,
    precisions=frozenset({sdk.Precision.W8A8, sdk.Precision.W8A16}),
    schemes={
        8: sdk.Scheme(activations="signed"),
        16: sdk.Scheme(activations="symmetric", bias_bits=64),
    },
    pinned={(op_type, 8): encoding for op_type, encoding in _FULL_SCALE.items()}
    | {(op_type, 16): (2.0**-15, 0) for op_type in _FULL_SCALE},
    find_faults=_faults,
    shares_encoding=_DEFAULT.shares_encoding | {"AveragePool"},
    constraints=lambda node, bits: sdk.Constraint(inputs_like_output=node.op_type == "Concat"),
)


def multiply_by_reciprocals(model: "ir.Model") -> bool:
    """Turn each Div by a constant into a Mul, which has an integer kernel."""
    import numpy as np

    editor, is_changed = sdk.Editor(model), False
    for node in model.graph:
        divisor = node.inputs[1] if node.op_type == "Div" and not node.domain else None
        if divisor is not None and divisor.const_value is not None:
            content = divisor.const_value.numpy()
            if content.dtype == np.float32 and np.abs(content).min(initial=1) > 1e-30:
                node.op_type, is_changed = "Mul", True
                editor.set_constant(node, 1, np.asarray(1 / content))
    return is_changed
