"""Give a model the forms that the toolkit keeps on the NPU."""

import onnx_ir as ir

from npucore import sdk


def pool_for_means(model: ir.Model) -> bool:
    """Turn each mean over an image's sides into a GlobalAveragePool.

    The toolkit makes a matrix product of the mean, between moves that some chips do on the CPU.
    """
    editor, is_changed = sdk.Editor(model), False
    for node in model.graph:
        if node.op_type == "ReduceMean" and _is_over_the_sides(node):
            keeps_axes, result = node.attributes.get_int("keepdims", 1), node.outputs[0]
            node.op_type, is_changed = "GlobalAveragePool", True
            node.attributes.clear()
            node.resize_inputs(1)
            if not keeps_axes and result.shape is not None:
                editor.append(node, "Flatten", None, f"{node.name}/flat").resize_inputs(1)
                result.shape = ir.Shape([*result.shape, 1, 1])
    editor.drop_unused_constants()
    return is_changed


def _is_over_the_sides(node: ir.Node) -> bool:
    data, listed = [*node.inputs, None][:2]
    stated = node.attributes.get_ints("axes", [])
    axes = listed.const_value.numpy().tolist() if listed and listed.const_value else stated
    is_image = data is not None and len(data.shape or ()) == 4 and data.dtype == ir.DataType.FLOAT
    return is_image and sorted(axis % 4 for axis in axes) == [2, 3]
