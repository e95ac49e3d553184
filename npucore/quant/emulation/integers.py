"""Rewrite a QDQ model so that it computes each integer by a target's own arithmetic."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from npucore.contracts.plan import Encoding
from npucore.graph.editing import (
    Editor,
    constant,
    is_op,
    operand,
    sole_reader,
    static_shape,
    subgraphs,
)
from npucore.graph.tape import Tape
from npucore.quant.emulation.arithmetic import Arithmetic, Computed
from npucore.quant.integer_view.graph import CONVERT, IntegerTensor, Operation, unquantized
from npucore.quant.operands import is_float

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"


def apply_arithmetic(model: ir.Model, arithmetic: Arithmetic) -> list[str] | None:
    """Rewrite the model in place, and return the nodes that may still differ from the target.

    Return None, and leave the model half done, if an early node has no rule. One step of
    difference there changes how all later ones round, so their rules would only cost time.
    """
    rewriter, nodes = _Rewriter(Editor(model), arithmetic), list(model.graph)
    for position, node in enumerate(nodes):
        rewriter.visit(node)
        if rewriter.lacks_a_rule and position < len(nodes) / 2:
            return None
    RemoveUnusedNodesPass()(model)
    return rewriter.inexact


class _Rewriter:
    """Leaves every node in place, so that one without a rule still finds its real inputs."""

    def __init__(self, editor: Editor, arithmetic: Arithmetic) -> None:
        self._editor = editor
        self._arithmetic = arithmetic
        self._steps: dict[ir.Value, ir.Value] = {}
        """For integers, and the reals that they stand for, the steps from the zero point."""
        self._tensors: dict[ir.Value, IntegerTensor] = {}
        self._rounded: set[ir.Node] = set()
        """The QuantizeLinear nodes that belong to the operation ahead of them."""
        self.inexact: list[str] = []
        self.lacks_a_rule = False

    def visit(self, node: ir.Node) -> None:
        if is_op(node, _DEQUANTIZE):
            self._dequantize(node)
        elif is_op(node, _QUANTIZE):
            if node not in self._rounded:
                self._compute(node, CONVERT, node.inputs[:1], [node])
        elif self._is_integer_operation(node):
            roundings = [reader for value in node.outputs if (reader := sole_reader(value))]
            self._rounded.update(roundings)
            self._compute(node, node.op_type, node.inputs, roundings)
        elif subgraphs(node) or any(v.dtype is None or is_float(v) for v in node.outputs):
            self._note(node, None)

    def _note(self, node: ir.Node, computed: Computed | None) -> None:
        self.lacks_a_rule |= computed is None
        if computed is None or not computed.is_exact:
            self.inexact.append(str(node.name))

    def _is_integer_operation(self, node: ir.Node) -> bool:
        activations = [v for v in node.inputs if v and is_float(v) and v.const_value is None]
        reads_integers = all(value in self._tensors for value in activations)
        writes_integers = all(is_op(sole_reader(value), _QUANTIZE) for value in node.outputs)
        return node.domain == "" and bool(activations) and reads_integers and writes_integers

    def _compute(
        self,
        node: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        roundings: Sequence[ir.Node],
    ) -> None:
        outputs = [_integers_of(rounding, rounding.outputs[0]) for rounding in roundings]
        computed = self._ask(node, op_type, inputs, outputs) if all(outputs) else None
        self._note(node, computed)
        for rounding, steps in zip(roundings, computed.results if computed else (), strict=False):
            steps.dtype, steps.shape = ir.DataType.FLOAT, rounding.outputs[0].shape
            self._steps[rounding.outputs[0]] = steps
            rounding.replace_input_with(0, steps)
            rounding.replace_input_with(1, self._ones_like(rounding.inputs[1]))

    def _dequantize(self, node: ir.Node) -> None:
        integers, reals = node.inputs[0], node.outputs[0]
        tensor = _integers_of(node, integers) if integers else None
        if integers is None or tensor is None:
            return
        tape = Tape(self._editor, str(node.name), infers_shapes=False)
        if integers not in self._steps:
            operands = integers, self._ones_like(node.inputs[1]), operand(node, 2)
            self._steps[integers] = tape(_DEQUANTIZE, *operands, **_attributes(node))
        self._editor.graph.insert_before(node, tape.nodes)
        self._steps[reals], self._tensors[reals] = self._steps[integers], tensor
        if reals.is_graph_output():
            self._give_out(node, reals)

    def _give_out(self, node: ir.Node, reals: ir.Value) -> None:
        computed = self._ask(node, CONVERT, [reals], [unquantized(reals)])
        self._note(node, computed)
        for result in computed.results if computed else ():
            outputs = self._editor.graph.outputs
            outputs[outputs.index(reals)] = result
            result.type, result.shape = reals.type, reals.shape
            reals.name, result.name = result.name, reals.name

    def _ask(
        self,
        node: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        outputs: Sequence[IntegerTensor | None],
    ) -> Computed | None:
        """Insert and return what the arithmetic makes of one operation."""
        tensors = tuple(self._tensors.get(v) or unquantized(v) if v else None for v in inputs)
        attributes = {} if op_type == CONVERT else _attributes(node)
        results = tuple(filter(None, outputs))
        operation = Operation(str(node.name), op_type, tensors, results, attributes)
        tape = Tape(self._editor, operation.name, infers_shapes=False)
        if any(static_shape(value) is None for value in filter(None, (*inputs, *node.outputs))):
            return None
        computed = self._arithmetic(tape, operation, [v and self._steps.get(v, v) for v in inputs])
        if computed is None:
            tape.discard()
        else:
            self._editor.graph.insert_before(node, tape.nodes)
        return computed

    def _ones_like(self, scale: ir.Value | None) -> ir.Value:
        return self._editor.add_constant("one", np.ones_like(constant(scale)))


def _attributes(node: ir.Node) -> dict[str, object]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def _integers_of(conversion: ir.Node, integers: ir.Value) -> IntegerTensor | None:
    """Return the integer side of a conversion, unless its scales are in blocks or not constant."""
    scale, zero_point, dtype = (
        constant(conversion.inputs[1]),
        operand(conversion, 2),
        integers.dtype,
    )
    if scale is None or dtype is None or conversion.attributes.get_int("block_size"):
        return None
    zero_points = np.zeros(scale.shape) if zero_point is None else constant(zero_point)
    if zero_points is None or scale.dtype != np.float32:
        return None
    encoding = Encoding(
        bits=dtype.bitwidth,
        signed=dtype.is_signed(),
        scale=scale.ravel().tolist(),
        zero_point=zero_points.astype(np.int64).ravel().tolist(),
        axis=conversion.attributes.get_int("axis", 1) if scale.size > 1 else None,
    )
    return replace(unquantized(integers), dtype=encoding.dtype, encoding=encoding)
