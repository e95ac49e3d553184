"""This module applies the passes that only some targets need, as their rules ask."""

import onnx_ir as ir

from npucore.contracts.recipe import TargetRules
from npucore.graph.editing import Editor
from npucore.graph.passes.byte_casts import widen_byte_casts
from npucore.graph.passes.concat_barriers import add_concat_barriers


def legalise(model: ir.Model, rules: TargetRules) -> bool:
    """Rewrite `model` in place as the target needs it, and return True if it changed."""
    editor = Editor(model)
    has_casts = rules.casts_uint8_via_int32 and widen_byte_casts(editor)
    return (
        add_concat_barriers(editor, rules.kept_apart_from_concat, rules.shares_encoding)
        or has_casts
    )
