"""Move integers without computing new ones, unless their encodings differ."""

import numpy as np

from npucore.sdk import Computed, Operation, Tape, TargetRules
from npucore_qualcomm.arithmetic.fixed_point import Operands, shape_of

MOVES = TargetRules().shares_encoding - {"TopK"}
_EVEN = ("asymmetric", "half_pixel", "pytorch_half_pixel")


def move(tape: Tape, operation: Operation, operands: Operands) -> Computed | None:
    """Return the results of an operator that picks among its first input's values."""
    source, result, attributes = operation.inputs[0], operation.outputs[0], operation.attributes
    if source is None or any(each.encoding != source.encoding for each in operation.outputs):
        return None
    results = tape.multiple(len(operation.outputs), operation.op_type, *operands, **attributes)
    if operation.op_type == "Resize" and attributes.get("mode", "nearest") != "nearest":
        # The weights are then short binary fractions, which HTP holds exactly.
        mapping = attributes.get("coordinate_transformation_mode", "half_pixel")
        factors = {*np.divide(shape_of(result), shape_of(source))}
        is_exact = attributes["mode"] == "linear" and mapping in _EVEN and factors <= {1, 2, 4}
        return Computed([tape("Floor", tape("Add", results[0], 0.5))], is_exact)
    return Computed(results)
