"""This module checks each node against the operators that CANN registers a parser for."""

from pathlib import Path

import onnx_ir as ir

from npucore.sdk import Model, Quantized, Review, Verdict, listed, lower_opset
from npucore_ascend.deploy import NMS, native_form, newest_opset
from npucore_ascend.options import AscendRow, family_of

_SOURCE = "CANN's list of ONNX parsers"
_PARSED = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
    Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip
    Compress Concat ConcatFromSequence ConstantOfShape Conv ConvTranspose Cos Cosh CumSum
    DepthToSpace Det Div Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather
    GatherElements GatherND Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater
    GreaterOrEqual GridSample HardSigmoid HardSwish Hardmax Identity If InstanceNormalization IsInf
    IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization
    LpPool MatMul Max MaxPool MaxRoiPool MaxUnpool Mean MeanVarianceNormalization Min Mish Mod Mul
    Multinomial Neg NonMaxSuppression NonZero Not OneHot Or PRelu Pad Pow RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign Round ScatterElements ScatterND
    Selu SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
    Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign
    SpaceToDepth Split SplitToSequence Sqrt Squeeze Sub Sum Tan Tanh TfIdfVectorizer
    ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Where Xor
"""
_INTEGER_OPS = """
    ConvInteger DequantizeLinear DynamicQuantizeLinear MatMulInteger QLinearConv QLinearMatMul
    QuantizeLinear
"""
_MATRIX_OPS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


class AscendConverter:
    """This Converter says which nodes atc can parse."""

    def __init__(self, row: AscendRow) -> None:
        self._row = row

    def convert(self, model: Model, folder: Path) -> Model:
        """Return the model as it is, so that all rows share one calibration.

        The opset is lowered later, as `deploy.onnx` is written.
        """
        return model

    def check(self, quantized: Quantized) -> Review:
        model, source = native_form(quantized), quantized.source
        has_nms = family_of(self._row).lists_nms
        too_new = lower_opset(model, newest_opset(quantized, self._row.options.custom_ops))
        verdicts = []
        for node in model.graph.all_nodes():
            name = quantized.user_nodes([str(node.name)])[0]
            if name not in source.nodes:
                continue
            reason, remedy = self._objection(node) or (too_new.get(name), "Replace it.")
            is_listed = node.op_type in _PARSED.split() or (node.op_type == NMS and has_nms)
            if reason or not is_listed:
                verdict = Verdict(
                    node=name,
                    op_type=source.nodes[name],
                    status="unsupported" if reason else "unknown",
                    source=_SOURCE,
                    reason=reason or "It is not on the list, which may be incomplete: atc decides.",
                    remedy=remedy if reason else "",
                )
                verdicts.append(verdict)
        warnings = self._warnings(model.graph, quantized)
        return Review.completing(
            source, verdicts, status="supported", source=_SOURCE, warnings=warnings
        )

    def _objection(self, node: ir.Node) -> tuple[str, str] | None:
        """Return the reason and the remedy if atc cannot take the node."""
        if node.op_type in self._row.options.custom_ops:
            return None
        attributes = node.attributes
        if node.domain != "":
            remedy = "Register it, and list it in options.custom_ops."
            return f"atc knows no domain {node.domain}.", remedy
        if node.op_type in _INTEGER_OPS.split():
            return "atc has no parser for ONNX's integer operators.", "Give the float model."
        values = (value for value in (*node.inputs, *node.outputs) if value is not None)
        if any(v.const_value is None and v.shape is not None and 0 in v.shape for v in values):
            return "atc takes no tensor without elements.", "Remove that branch."
        if node.op_type == "Resize":
            keeps_aspect = attributes.get_string("keep_aspect_ratio_policy", "stretch") != "stretch"
            if keeps_aspect or attributes.get_int("antialias") or "axes" in attributes:
                reason = "atc ignores antialias, axes and keep_aspect_ratio_policy."
                return reason, "Export without them."
        return None

    def _warnings(self, graph: ir.Graph, quantized: Quantized) -> tuple[str, ...]:
        family, precisions = family_of(self._row), quantized.plan.precisions
        warnings = []
        layers = [str(node.name) for node in graph if node.op_type in _MATRIX_OPS]
        wide = [name for name in layers if precisions.get(name) == "fp32"]
        if wide and not family.has_float32_matrices:
            warnings.append(
                f"{family.title} multiplies matrices in float16, so atc may refuse or round these "
                f"float32 layers, unlike the emulator: {listed(wide)}."
            )
        if not family.lists_nms and any(node.op_type == NMS for node in graph):
            warnings.append(f"Huawei does not list {NMS} for {family.title}: only atc can tell.")
        return tuple(warnings)
