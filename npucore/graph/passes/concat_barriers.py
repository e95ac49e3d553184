"""This pass multiplies by 1 ahead of a Concat, for targets that would skip a requantization."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from npucore.graph.editing import Editor, is_op
from npucore.graph.patterns import made_by


def add_concat_barriers(editor: Editor, op_types: Collection[str], movers: Collection[str]) -> bool:
    """Separate each Concat from these operators, even behind `movers`. Return True if any was."""
    changed = False
    for concat in [node for node in editor.graph if is_op(node, "Concat")]:
        for index, value in enumerate(concat.inputs):
            source = made_by(value, *op_types, *movers)
            while source is not None and source.op_type not in op_types:
                source = made_by(source.inputs[0], *op_types, *movers)
            if source is not None and value is not None and value.dtype == ir.DataType.FLOAT:
                name = f"{concat.name}/requantize"
                one = editor.add_constant(f"{name}_one", np.ones((), np.float32))
                barrier = editor.make_node("Mul", [value, one], name, value.dtype, value.shape)
                editor.graph.insert_before(concat, barrier)
                concat.replace_input_with(index, barrier.outputs[0])
                changed = True
    return changed
