"""This module applies the rewrites that only some targets need, as their rules ask."""

import onnx_ir as ir

from npucore.contracts.recipe import TargetRules
from npucore.graph.editing import Editor
from npucore.graph.passes.byte_casts import widen_byte_casts


def legalise(model: ir.Model, rules: TargetRules) -> bool:
    """Rewrite `model` in place as the target needs it, and return True if it changed."""
    return rules.casts_uint8_via_int32 and widen_byte_casts(Editor(model))
