"""Which ONNX operators each SNPE runtime has, according to the documentation of SDK 2.25."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from npucore.sdk import Quantized, Verdict
from npucore_qualcomm.target.options import QualcommRow, runtime_of

if TYPE_CHECKING:
    import onnx_ir as ir

_SOURCE = "SNPE 2.25's operator table"
_OPERATORS = {
    "cpu gpu htp dsp aip": """
        Abs Add ArgMax ArgMin AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose
        DepthToSpace DequantizeLinear Div Elu Equal Exp Flatten Floor Gather Gemm GlobalAveragePool
        GlobalMaxPool Greater GreaterOrEqual HardSwish InstanceNormalization LeakyRelu Less
        LessOrEqual Log LpNormalization LRN LSTM MatMul Max MaxPool Min Mul Neg Pad Pow PRelu
        Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize RoiAlign Round
        Sigmoid Slice Softmax SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Unsqueeze
        Where""",
    "cpu htp dsp aip": "AveragePool/3D Ceil Conv/3D QuantizeLinear",
    "cpu gpu htp": "And Cos LayerNormalization LogSoftmax Not Sin TopK",
    "cpu htp": """
        Atan ConvTranspose/3D CumSum GatherElements GatherND Gelu GridSample NonMaxSuppression
        NonZero OneHot Resize/general Scatter ScatterElements ScatterND Sign""",
    "cpu gpu": "LpPool Or ReduceProd Xor",
    "cpu dsp aip": "MaxPool/3D MaxRoiPool",
    "cpu": "Asin Softplus",
}
_RUNTIMES = {op: runtimes.split() for runtimes, ops in _OPERATORS.items() for op in ops.split()}

# The one value that the converter takes for an attribute.
_LIMITS: dict[str, dict[str, object]] = {
    "ArgMax": {"select_last_index": 0},
    "ArgMin": {"select_last_index": 0},
    "LpNormalization": {"p": 2},
    "Pad": {"mode": "constant"},
    "Reshape": {"allowzero": 0},
}


def ask_table(quantized: Quantized, row: QualcommRow) -> Mapping[str, Verdict]:
    """Operators that the table does not list get no verdict."""
    from npucore.sdk import load_model  # ONNX is slow to import.

    runtime, verdicts = runtime_of(row), {}
    for node in load_model(quantized.source).graph:
        kind = _kind(node)
        if node.domain == "" and (runtimes := _RUNTIMES.get(kind)):
            reason, remedy = _limit_passed(node), "Replace it in the model."
            if runtime not in runtimes:
                reason = f"The {runtime.upper()} runtime has no {kind}."
                remedy = f"Replace it, or use one of these runtimes: {', '.join(runtimes)}."
            verdicts[str(node.name)] = Verdict(
                node=str(node.name),
                op_type=node.op_type,
                status="unsupported" if reason else "supported",
                source=_SOURCE,
                reason=reason,
                remedy=remedy if reason else "",
            )
    return verdicts


def _kind(node: "ir.Node") -> str:
    rank = len(node.outputs[0].shape or ())
    if node.op_type == "Resize":
        is_plain = rank == 4 and node.attributes.get_string("mode") != "cubic"
        return "Resize" if is_plain else "Resize/general"
    return f"{node.op_type}/3D" if rank == 5 and f"{node.op_type}/3D" in _RUNTIMES else node.op_type


def _limit_passed(node: "ir.Node") -> str:
    for name, allowed in _LIMITS.get(node.op_type, {}).items():
        if name in node.attributes and node.attributes[name].value != allowed:
            return f"SNPE takes only {name} = {allowed}."
    if node.op_type == "MaxPool" and max(node.attributes.get_ints("dilations") or [1]) > 1:
        return "SNPE takes no dilation in MaxPool."
    if node.op_type == "PRelu" and (slope := node.inputs[1]) and slope.const_value is None:
        return "SNPE takes only a constant slope."
    return ""
