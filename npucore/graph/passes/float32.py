"""Turn a float16 model into float32 inside. Its inputs and outputs stay float16."""

import onnx_ir as ir

from npucore.graph.editing import Editor, is_op

_HALF, _SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT


def widen_float16(editor: Editor) -> bool:
    """Retype every inner float16 tensor, and return True if there were any."""
    graph = editor.graph
    inputs = [value for value in graph.inputs if value.dtype == _HALF]
    outputs = [v for v in dict.fromkeys(graph.outputs) if v.dtype == _HALF and v not in inputs]
    inner = [value for sub in editor.model.graphs() for value in sub.initializers.values()]
    inner += [value for sub in graph.subgraphs() for value in sub.inputs]
    inner += [value for node in graph.all_nodes() for value in node.outputs]
    halves = [value for value in inner if value.dtype == _HALF]
    if not inputs and not halves:
        return False
    for value in halves:
        value.dtype = _SINGLE
        if value.const_value is not None:
            value.const_value = editor.tensor_of(_widened(value.const_value).numpy(), value.name)
    for node in graph.all_nodes():
        _widen_attributes(node)
    for value in inputs:
        readers = list(value.uses())
        cast = _cast(editor, value, _SINGLE)
        for node, index in readers:
            node.replace_input_with(index, cast.outputs[0])
    for value in outputs:
        result = _cast(editor, value, _HALF).outputs[0]
        graph.outputs[:] = [result if output is value else output for output in graph.outputs]
        value.name, result.name = result.name, value.name
    return True


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.tensor(tensor.numpy().astype("float32"), name=tensor.name)


def _widen_attributes(node: ir.Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == _HALF:
            node.attributes.add(ir.AttrTensor(name, _widened(attribute.value)))
        elif name == ("to" if is_op(node, "Cast") else "dtype") and attribute.value == _HALF:
            node.attributes.add(ir.AttrInt64(name, _SINGLE))


def _cast(editor: Editor, value: ir.Value, to: ir.DataType) -> ir.Node:
    node = editor.make_cast(value, to, f"{value.name}/cast")
    editor.place_after(value, [node])
    return node
