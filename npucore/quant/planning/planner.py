"""Choose an encoding for every tensor that an integer node touches."""

from collections.abc import Mapping

import onnx_ir as ir

from npucore.contracts.plan import Encoding, Plan, RangeMethod
from npucore.contracts.precision import Precision
from npucore.contracts.tensors import Array
from npucore.graph.editing import constant, is_op, operand, sole_reader
from npucore.graph.patterns import SELECTIONS
from npucore.quant import affine, block_grid
from npucore.quant.context import QuantizerContext
from npucore.quant.operands import (
    LAYERS,
    ROW_NORMS,
    bias_of,
    clipping_bounds,
    data_inputs,
    float_outputs,
    scale_axis,
    weight_of,
)
from npucore.quant.ranges import Ranges

_IN_BLOCKS = RangeMethod(weight_scale=block_grid.channel_scales)


def separate_shared_constants(context: QuantizerContext) -> None:
    """Give each integer node its own copy of a constant, since each needs its own scale.

    So do float layers of different kinds, because a compiler reorders weights for each kind.
    """
    for node in context.editor.graph:
        for index, value in data_inputs(node):
            if value.const_value is None or sole_reader(value) is not None:
                continue
            kinds = {reader.op_type for reader in value.consumers()}
            is_reordered = value is weight_of(node) and len(kinds) > 1
            if is_reordered or context.integer_precision(node):
                context.editor.set_constant(node, index, value.const_value.numpy())


def make_plan(
    context: QuantizerContext,
    ranges: Mapping[int, Ranges],
    given: Mapping[str, Encoding],
    method: RangeMethod,
) -> Plan:
    """Return the plan. `ranges` are by activation bits, and `given` encodings are used as is."""
    widened = {bits: _widened(context, own) for bits, own in ranges.items()}
    planner = _Planner(context, widened, given, method)
    for node in context.editor.graph:
        precision = context.integer_precision(node)
        if precision and node.name not in planner.fused:
            planner.visit(node, precision)
    return Plan(
        precisions=dict(context.precisions),
        activations=planner.activations,
        conversions=planner.conversions,
        constants=planner.constants,
        blocks=planner.blocks,
        fused=planner.fused,
        has_float_outputs=context.rules.integer_layers is not None,
        narrowed=frozenset(planner.narrowed),
        symmetric_reads=planner.symmetric_reads,
    )


def _widened(context: QuantizerContext, ranges: Ranges) -> Ranges:
    """Return the ranges, stretched where tensors share an encoding or the target asks for it."""
    widened, rules = dict(ranges), context.rules
    for node in reversed(context.editor.graph):
        precision, source = context.integer_precision(node), operand(node, 0)
        constraint = rules.constraint(node, precision.activation_bits if precision else 0)
        sharing = [source] if node.op_type in rules.shares_encoding else []
        if constraint.inputs_like_output:
            sharing = [value for _, value in data_inputs(node) if value.const_value is None]
        for name in (str(value.name) for value in sharing if value and precision):
            # An output can exceed its input, as when Pad adds a value.
            names = [name, *(str(value.name) for value in float_outputs(node))]
            if all(other in widened for other in names):
                lows, highs = zip(*(widened[other] for other in names), strict=True)
                widened[name] = min(lows), max(highs)
        comes_in_float = source is not None and not context.integer_precision(source.producer())
        if constraint.input_range and source and comes_in_float and source.name in widened:
            widened[str(source.name)] = constraint.input_range(*widened[str(source.name)])
    return widened


class _Planner:
    """Visits integer nodes in execution order, so that inputs are settled first."""

    def __init__(
        self,
        context: QuantizerContext,
        ranges: Mapping[int, Ranges],
        given: Mapping[str, Encoding],
        method: RangeMethod,
    ) -> None:
        self._method = method
        self._given = given
        self._context = context
        self._ranges = ranges
        self._rules = context.rules
        self._sharing_inputs = {(op_type, 0) for op_type in context.rules.shares_encoding}
        self.activations: dict[str, Encoding] = {}
        self.conversions: dict[str, Encoding] = {}
        self.constants: dict[str, Encoding] = {}
        self.blocks: dict[str, int] = {}
        self.fused: dict[str, str] = {}
        self.narrowed: set[tuple[str, int]] = set()
        self.symmetric_reads: dict[str, dict[int, Encoding]] = {}

    def visit(self, node: ir.Node, precision: Precision) -> None:
        bits, like_output = precision.activation_bits, None
        if self._rules.constraint(node, bits).inputs_like_output:
            like_output = self._written(node, node.outputs[0], None, bits)
        if (weight := weight_of(node)) is not None and self._context.block_size(node):
            self.blocks[str(weight.name)] = self._context.block_size(node)
        inputs: dict[int, Encoding] = {}
        for index, value in data_inputs(node):
            if value.const_value is not None:
                encoding = like_output or self._for_constant(node, value, precision, inputs)
                inputs[index] = self.constants[str(value.name)] = encoding
                continue
            inputs[index] = self._for_activation(node, index, value, bits)
            if like_output is not None and like_output != inputs[index]:
                self.symmetric_reads.setdefault(str(node.name), {})[index] = like_output
        if self._rules.integer_layers is None and not self._fuse_activation(node, bits):
            for value in float_outputs(node):
                self.activations[str(value.name)] = self._written(node, value, inputs.get(0), bits)

    def _for_constant(
        self, node: ir.Node, value: ir.Value, precision: Precision, earlier: Mapping[int, Encoding]
    ) -> Encoding:
        """Return a constant's encoding, given those of the node's inputs ahead of it."""
        scheme, given = (
            self._rules.scheme(precision.activation_bits),
            self._given.get(str(value.name)),
        )
        if value is bias_of(node):
            return affine.for_bias(earlier[0], earlier[1], scheme.bias_bits)
        if given is not None and value is weight_of(node):
            # Blocks may have been given for a Gemm's transpose.
            return given.model_copy(update={"axis": 1}) if value.name in self.blocks else given
        if given is not None:
            return affine.in_scheme(given, scheme)
        content = constant(value)
        assert content is not None
        if value is weight_of(node):
            return self._for_weight(node, content, precision, earlier[0])
        if is_op(node, "Min") and 0 in earlier:
            return earlier[0]  # A limit beyond the range of what it limits changes nothing.
        return affine.in_scheme(affine.for_constant(content, precision.activation_bits), scheme)

    def _for_activation(self, node: ir.Node, index: int, value: ir.Value, bits: int) -> Encoding:
        name, role = str(node.name), (node.op_type, index)
        is_symmetric = role in self._rules.symmetric_inputs and bits == 16
        # Eight bits are faster, and will do for a tensor that has no more than that to begin with.
        known = self.activations.get(str(value.name))
        if is_symmetric and (known is None or known.bits == 16):
            signed = affine.signed_cover(self._read(value, bits))
            self.symmetric_reads.setdefault(name, {})[index] = signed
            return signed
        if role in self._rules.narrow_inputs:
            self.narrowed.add((name, index))
            return self._read(value, 8)
        given = self._given.get(str(node.outputs[0].name))
        is_converted = known is not None and known.bits != bits
        if is_converted and given and given.bits == bits and role in self._sharing_inputs:
            self.conversions.setdefault(str(value.name), given)
        return self._read(value, bits)

    def _for_weight(
        self, node: ir.Node, weight: Array, precision: Precision, data: Encoding
    ) -> Encoding:
        bits = precision.weight_bits
        scheme, constraint = self._rules.scheme(data.bits), self._rules.constraint(node, data.bits)
        least = affine.least_weight_scale(constant(bias_of(node)), data, scheme.bias_bits)
        is_layer = is_op(node, *LAYERS)
        if constraint.gain_bits == 16 and is_op(node, *ROW_NORMS):
            return affine.in_scheme(affine.symmetric(weight, 16, None, least), scheme)
        if not (is_layer and self._rules.signed_weights):
            return affine.in_scheme(
                affine.unsigned_weight(weight, least, self._rules.least_range), scheme
            )
        if self._context.block_size(node):
            return affine.symmetric(weight, 8, 1, least, _IN_BLOCKS, constraint.weight_scales)
        axis = scale_axis(node, self._context.recipe, self._rules)
        # A depthwise kernel is too few weights to hide 4-bit errors among, or to save much.
        is_depthwise = node.attributes.get_int("group", 1) > 1 and weight.shape[1] == 1
        is_per_tensor_conv = axis is None and node.op_type.startswith("Conv")
        if is_depthwise or (is_per_tensor_conv and not self._rules.per_tensor_4bit_convs):
            bits = 8
        return affine.symmetric(weight, bits, axis, least, self._method, constraint.weight_scales)

    def _own(self, value: ir.Value, bits: int) -> Encoding:
        encoding = self._given.get(str(value.name))
        if encoding is None or encoding.bits != bits:
            low, high = self._ranges[bits][str(value.name)]
            if imposed := self._rules.constraint(value.producer(), bits).output_range:
                low, high = imposed(low, high)
            if value.name in self._context.whole_numbers and affine.holds_exactly(low, high, bits):
                encoding = affine.for_whole_numbers(low, high, bits)
            else:
                encoding = affine.asymmetric(low, high, bits, self._rules.least_range)
        return affine.in_scheme(encoding, self._rules.scheme(bits))

    def _read(self, value: ir.Value, bits: int) -> Encoding:
        """Return the encoding in which a node of this width reads an activation."""
        name = str(value.name)
        if name not in self.activations:
            # It comes from an input or a float node: encode it for its most exacting reader.
            readers = map(self._context.integer_precision, value.consumers())
            widest = max(precision.activation_bits for precision in readers if precision)
            self.activations[name] = self._own(value, widest)
        if self.activations[name].bits == bits:
            return self.activations[name]
        return self.conversions.setdefault(name, self._own(value, bits))

    def _written(
        self, node: ir.Node, value: ir.Value, first: Encoding | None, bits: int
    ) -> Encoding:
        pinned = self._rules.pinned.get((node.op_type, bits))
        if pinned:
            is_signed = self._rules.scheme(bits).activations != "unsigned"
            return Encoding(
                bits=bits, signed=is_signed, scale=(pinned[0],), zero_point=(pinned[1],)
            )
        shares = node.op_type in self._rules.shares_encoding and value.name not in self._given
        if not (shares and first):
            return self._own(value, bits)
        # A pinned, given or constant input was not widened. It may fall short of the output's
        # range, but that only matters if the node makes values of its own.
        is_covered = affine.covers(first, *self._ranges[bits][str(value.name)])
        return first if is_covered or is_op(node, *SELECTIONS) else self._own(value, bits)

    def _fuse_activation(self, node: ir.Node, bits: int) -> bool:
        """Let the output's encoding do the work of a Relu or Clip, if its limits are within."""
        if node.op_type not in self._rules.fuses_activation:
            return False
        follower = sole_reader(node.outputs[0])
        bounds = clipping_bounds(follower) if follower else None
        precision = self._context.integer_precision(follower)
        if not (follower and bounds and precision and precision.activation_bits == bits):
            return False
        encoding = self._own(follower.outputs[0], bits)
        least, greatest = affine.span(encoding)
        slack = encoding.scale[0] * 0.51
        if least < bounds[0] - slack or greatest > bounds[1] + slack:
            return False
        self.activations[str(follower.outputs[0].name)] = encoding
        self.fused[str(follower.name)] = str(node.name)
        return True
