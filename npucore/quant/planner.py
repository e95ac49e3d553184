"""Chooses an encoding for every tensor that an integer node touches."""

from collections.abc import Mapping

import onnx_ir as ir

from npucore.contracts.plan import Encoding, Plan, RangeMethod
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import INTEGER_BITS, Recipe, TargetRules
from npucore.contracts.tensors import Array
from npucore.graph.editing import Editor, constant, is_op, sole_reader
from npucore.quant import grids
from npucore.quant.operands import (
    LAYERS,
    bias_of,
    clipping_bounds,
    data_inputs,
    float_outputs,
    scale_axis,
    weight_of,
)
from npucore.quant.ranges import Ranges


def separate_shared_constants(editor: Editor, precisions: Mapping[str, Precision]) -> None:
    """Give each integer node its own copy of a constant, since each needs its own scale."""
    for node in editor.graph:
        if precisions.get(str(node.name)) in INTEGER_BITS:
            for index, value in data_inputs(node):
                if (content := constant(value)) is not None and sole_reader(value) is None:
                    editor.set_constant(node, index, content)


def make_plan(
    graph: ir.Graph,
    precisions: Mapping[str, Precision],
    ranges: Mapping[int, Ranges],
    recipe: Recipe,
    rules: TargetRules,
    given: Mapping[str, Encoding],
    method: RangeMethod,
) -> Plan:
    """`ranges` are by activation bits. `given` holds imported encodings, used as they are."""
    widened = {bits: _widened(graph, precisions, own, rules) for bits, own in ranges.items()}
    planner = _Planner(precisions, widened, recipe, rules, given, method)
    for node in graph:
        if precisions.get(str(node.name)) in INTEGER_BITS and node.name not in planner.fused:
            planner.visit(node)
    return Plan(
        precisions=dict(precisions),
        activations=planner.activations,
        conversions=planner.conversions,
        constants=planner.constants,
        fused=planner.fused,
        has_float_outputs=rules.integer_layers is not None,
        narrowed=frozenset(planner.narrowed),
    )


def _widened(
    graph: ir.Graph, precisions: Mapping[str, Precision], ranges: Ranges, rules: TargetRules
) -> Ranges:
    """Stretch the source of a shared encoding over its outputs, since Pad adds a value."""
    widened = dict(ranges)
    for node in reversed(graph):
        shares = node.op_type in rules.shares_encoding
        if shares and precisions.get(str(node.name)) in INTEGER_BITS and (source := node.inputs[0]):
            names = [str(value.name) for value in (source, *float_outputs(node))]
            if all(name in widened for name in names):
                lows, highs = zip(*(widened[name] for name in names), strict=True)
                widened[names[0]] = min(lows), max(highs)
        elif clipping_bounds(node) and (source := node.inputs[0]) and source.name in widened:
            # On a float tensor, a grid that did all the clipping would not last: HTP drops the
            # idle Relu, and then the rounding to and fro around it.
            producer, (low, high) = source.producer(), widened[str(source.name)]
            if producer is None or precisions.get(str(producer.name)) not in INTEGER_BITS:
                widened[str(source.name)] = low - (high - low) / 16, high + (high - low) / 16
    return widened


class _Planner:
    """Visits integer nodes in execution order, so a node's inputs are settled before it."""

    def __init__(
        self,
        precisions: Mapping[str, Precision],
        ranges: Mapping[int, Ranges],
        recipe: Recipe,
        rules: TargetRules,
        given: Mapping[str, Encoding],
        method: RangeMethod,
    ) -> None:
        self._method = method
        self._given = given
        self._precisions = precisions
        self._ranges = ranges
        self._recipe = recipe
        self._rules = rules
        self.activations: dict[str, Encoding] = {}
        self.conversions: dict[str, Encoding] = {}
        self.constants: dict[str, Encoding] = {}
        self.fused: dict[str, str] = {}
        self.narrowed: set[tuple[str, int]] = set()

    def visit(self, node: ir.Node) -> None:
        weight_bits, bits = INTEGER_BITS[self._precisions[str(node.name)]]
        weight, bias = weight_of(node), bias_of(node)
        inputs: dict[int, Encoding] = {}
        for index, value in data_inputs(node):
            if (content := constant(value)) is None:
                if is_narrow := (node.op_type, index) in self._rules.narrow_inputs:
                    self.narrowed.add((str(node.name), index))
                inputs[index] = self._read(value, 8 if is_narrow else bits)
                continue
            if value is not bias and value.name in self._given:
                encoding = self._given[str(value.name)]
            elif value is weight:
                encoding = self._for_weight(node, content, weight_bits, inputs[0])
            elif value is bias:
                encoding = grids.for_bias(inputs[0], inputs[1])
            elif is_op(node, "Min") and index and 0 in inputs:
                encoding = inputs[0]  # A limit beyond the grid of what it limits changes nothing.
            else:
                encoding = grids.for_constant(content, bits)
            inputs[index] = self.constants[str(value.name)] = encoding
        if self._rules.integer_layers is None and not self._fuse_activation(node, bits):
            for value in float_outputs(node):
                self.activations[str(value.name)] = self._written(node, value, inputs.get(0), bits)

    def _for_weight(self, node: ir.Node, weight: Array, bits: int, data: Encoding) -> Encoding:
        least = grids.least_weight_scale(constant(bias_of(node)), data)
        if not (is_op(node, *LAYERS) and self._rules.signed_weights):
            return grids.unsigned_weight(weight, least, self._rules.least_range)
        axis = scale_axis(node, self._recipe, self._rules)
        # A depthwise kernel is too few weights to hide 4-bit errors among, or to save much. And
        # HTP takes a 4-bit convolution only with a scale for each channel.
        is_depthwise = node.attributes.get_int("group", 1) > 1 and weight.shape[1] == 1
        if is_depthwise or (axis is None and node.op_type.startswith("Conv")):
            bits = 8
        return grids.symmetric(weight, bits, axis, least, self._method)

    def _own(self, value: ir.Value, bits: int) -> Encoding:
        given = self._given.get(str(value.name))
        if given is not None and given.bits == bits:
            return given
        return grids.asymmetric(*self._ranges[bits][str(value.name)], bits, self._rules.least_range)

    def _read(self, value: ir.Value, bits: int) -> Encoding:
        """The encoding in which a node of this width reads an activation."""
        name = str(value.name)
        if name not in self.activations:
            # It comes from an input or a float node: encode it for its most exacting reader.
            readers = (
                self._precisions.get(str(node.name), Precision.FP32) for node in value.consumers()
            )
            widest = max(INTEGER_BITS[p][1] for p in readers if p in INTEGER_BITS)
            self.activations[name] = self._own(value, widest)
        if self.activations[name].bits == bits:
            return self.activations[name]
        return self.conversions.setdefault(name, self._own(value, bits))

    def _written(
        self, node: ir.Node, value: ir.Value, first: Encoding | None, bits: int
    ) -> Encoding:
        if pinned := self._rules.pinned.get((node.op_type, bits)):
            return Encoding(bits=bits, signed=False, scale=(pinned[0],), zero_point=(pinned[1],))
        shares = node.op_type in self._rules.shares_encoding and value.name not in self._given
        # A pinned or constant input was not widened, and may fall short.
        if (
            shares
            and first is not None
            and grids.covers(first, *self._ranges[bits][str(value.name)])
        ):
            return first
        return self._own(value, bits)

    def _fuse_activation(self, node: ir.Node, bits: int) -> bool:
        """Let the output's encoding do the work of a Relu or Clip, if its limits are within."""
        if node.op_type not in self._rules.fuses_activation:
            return False
        follower = sole_reader(node.outputs[0])
        if follower is None or (bounds := clipping_bounds(follower)) is None:
            return False
        if INTEGER_BITS.get(self._precisions[str(follower.name)], (0, 0))[1] != bits:
            return False
        encoding = self._own(follower.outputs[0], bits)
        least, greatest = grids.span(encoding)
        slack = encoding.scale[0] * 0.51
        if least < bounds[0] - slack or greatest > bounds[1] + slack:
            return False
        self.activations[str(follower.outputs[0].name)] = encoding
        self.fused[str(follower.name)] = str(node.name)
        return True
