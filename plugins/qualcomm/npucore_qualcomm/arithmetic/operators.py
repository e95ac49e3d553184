"""Choose the rule for each operator."""

from dataclasses import replace

import onnx_ir as ir

from npucore.sdk import Arithmetic, Computed, IntegerTensor, Operation, Tape
from npucore_qualcomm.arithmetic.conversions import convert, requantized
from npucore_qualcomm.arithmetic.elementwise import product, sum_of_two
from npucore_qualcomm.arithmetic.fixed_point import Operands, note_origin, origin_of
from npucore_qualcomm.arithmetic.layers import layer
from npucore_qualcomm.arithmetic.moves import MOVES, move
from npucore_qualcomm.arithmetic.pools import global_average, window_average
from npucore_qualcomm.arithmetic.tables import FUNCTIONS, from_table, with_number

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_MERGED_WITH = {
    "Concat": ("Gather", "Slice", "Transpose"),
    "Convert": ("Convert",),
    "HardSwish": _LAYERS,
}
# A Concat's encoding reaches through these moves, to the operation ahead of them.
_PASS_ENCODINGS_BACK = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


def compute(tape: Tape, operation: Operation, operands: Operands) -> Computed | None:
    """Return the operation's results as HTP rounds them, or None if no rule is known."""
    rule = _RULES.get(operation.op_type)
    computed = rule and rule(tape, operation, operands)
    if computed is not None and (_is_wide(operation) or _is_merged(operation, operands)):
        computed = replace(computed, is_exact=False)
    for result in computed.results if computed else ():
        if result not in operands:
            note_origin(result, operation, operands)
    return computed


def _is_wide(operation: Operation) -> bool:
    """Return True if it computes in 16 bits, where the rules leave a few values a step off."""
    is_move = operation.op_type in {*MOVES, "Concat", "Convert"}
    return not is_move and operation.outputs[0].dtype == "uint16"


def _is_merged(operation: Operation, operands: Operands) -> bool:
    """Return True where HTP may merge the operation with an earlier one, by an unknown rule."""
    makers = {origin[0].op_type for origin in map(origin_of, operands) if origin}
    return not makers.isdisjoint(_MERGED_WITH.get(operation.op_type, ()))


def _binary(tape: Tape, operation: Operation, operands: Operands) -> Computed | None:
    rule = {"Add": sum_of_two, "Sub": sum_of_two, "Mul": product}.get(operation.op_type)
    return with_number(tape, operation, operands) or (rule and rule(tape, operation, operands))


def _concat(tape: Tape, operation: Operation, operands: Operands) -> Computed | None:
    pairs, (result,) = zip(operands, operation.inputs, strict=True), operation.outputs
    parts = [part and _in_encoding_of(result, tape, steps, part) for steps, part in pairs]
    return Computed([tape("Concat", *parts, **operation.attributes)]) if all(parts) else None


def _in_encoding_of(
    joined: IntegerTensor, tape: Tape, steps: ir.Value | None, part: IntegerTensor
) -> ir.Value | None:
    """Return a Concat's input. Where it can, HTP computes that anew, and so rounds only once."""
    origin = origin_of(steps)
    if origin is None or part.encoding == joined.encoding or part.dtype != joined.dtype:
        return requantized(tape, steps, part, joined)
    (made, operands), result = origin, replace(part, encoding=joined.encoding)
    if made.op_type in _PASS_ENCODINGS_BACK and (source := made.inputs[0]):
        operands = [_in_encoding_of(joined, tape, operands[0], source), *operands[1:]]
        made = replace(made, inputs=(replace(source, encoding=joined.encoding), *made.inputs[1:]))
    elif made.op_type in {*MOVES, "Convert"}:
        return requantized(tape, steps, part, joined)
    computed = compute(tape, replace(made, outputs=(result,)), operands)
    return computed.results[0] if computed else None


_RULES: dict[str, Arithmetic] = {
    **dict.fromkeys(_LAYERS, layer),
    **dict.fromkeys(("Add", "Div", "Mul", "Sub"), _binary),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), global_average),
    **dict.fromkeys(FUNCTIONS, from_table),
    **dict.fromkeys(MOVES, move),
    "AveragePool": window_average,
    "Concat": _concat,
    "Convert": convert,
}
