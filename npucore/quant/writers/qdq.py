"""Write a plan into a graph as QuantizeLinear and DequantizeLinear (QDQ) nodes."""

import numpy as np
import onnx_ir as ir

from npucore.contracts.plan import Encoding, Plan
from npucore.contracts.tensors import Array
from npucore.graph.editing import Editor, constant
from npucore.quant import block_grid
from npucore.quant.operands import data_inputs, float_outputs


def required_opset(plan: Plan) -> int:
    """Return the least opset for the plan. ONNX has 4-bit and 16-bit integers from opset 21."""
    encodings = (*plan.activations.values(), *plan.conversions.values(), *plan.constants.values())
    return 21 if plan.blocks or any(encoding.bits in {4, 16} for encoding in encodings) else 13


def write_qdq(editor: Editor, plan: Plan) -> None:
    """Insert the QDQ nodes. A tensor's name goes to its dequantized value, so taps see rounding."""
    nodes = {node.name: node for node in editor.graph}
    for follower, layer in plan.fused.items():
        editor.absorb(nodes.pop(follower), into=nodes[layer])
    writer = _Writer(editor, plan)
    for name, node in nodes.items():
        precision = plan.precisions.get(str(name))
        if precision and precision.is_integer:
            writer.wrap(node, precision.activation_bits)
    editor.drop_unused_constants()


class _Writer:
    def __init__(self, editor: Editor, plan: Plan) -> None:
        self._editor = editor
        self._plan = plan
        self._rounded: dict[tuple[str, int], ir.Value] = {}

    def wrap(self, node: ir.Node, bits: int) -> None:
        for index, value in list(data_inputs(node)):
            if value.const_value is not None:
                node.replace_input_with(index, self._stored(value, node))
            else:
                width = 8 if (node.name, index) in self._plan.narrowed else bits
                read = self._at_width(value, width, node)
                signed = self._plan.symmetric_reads.get(str(node.name), {}).get(index)
                if signed is not None:
                    pair = self._round_trip(read, signed, f"{value.name}/signed")
                    self._editor.graph.insert_before(node, pair)
                    read = pair[1].outputs[0]
                node.replace_input_with(index, read)
        for value in () if self._plan.has_float_outputs else float_outputs(node):
            name = str(value.name)
            pair = self._round_trip(value, self._plan.activations[name], name)
            self._editor.graph.insert_after(node, pair)
            self._editor.hand_over(value, pair[1].outputs[0], sparing=pair[0])
            self._rounded[name, bits] = pair[1].outputs[0]

    def _at_width(self, value: ir.Value, bits: int, reader: ir.Node) -> ir.Value:
        name = str(value.name)
        if (name, bits) not in self._rounded:
            encoding = self._plan.activations[name]
            if encoding.bits != bits:
                value = self._at_width(value, encoding.bits, reader)
                encoding = self._plan.conversions[name]
            pair = self._round_trip(value, encoding, name)
            self._editor.graph.insert_before(reader, pair)
            self._rounded[name, bits] = pair[1].outputs[0]
        return self._rounded[name, bits]

    def _round_trip(self, value: ir.Value, encoding: Encoding, name: str) -> list[ir.Node]:
        operands, dtype = self._operands(encoding, name), _integer_type(encoding)
        quantize = self._editor.make_node(
            "QuantizeLinear", [value, *operands], f"{name}/quantize", dtype, value.shape
        )
        return [quantize, self._dequantize(quantize.outputs[0], operands, encoding, name)]

    def _stored(self, value: ir.Value, reader: ir.Node) -> ir.Value:
        name, content = str(value.name), constant(value)
        assert content is not None
        encoding = self._plan.constants[name]
        if encoding.bits == 64:  # DequantizeLinear takes no such integers.
            rounded = encoding.quantize(content) * np.array(encoding.scale)
            return self._editor.add_constant(f"{name}/rounded", rounded.astype(np.float32))
        if name in self._plan.blocks:
            node = self._in_blocks(content, encoding, name)
        else:
            integers = encoding.quantize(content).astype(_integer_type(encoding).numpy())
            stored = self._editor.add_constant(f"{name}/quantized", integers)
            node = self._dequantize(stored, self._operands(encoding, name), encoding, name)
        self._editor.graph.insert_before(reader, node)
        return node.outputs[0]

    def _in_blocks(self, weights: Array, encoding: Encoding, name: str) -> ir.Node:
        """Return the node that restores the weights from 4 bits."""
        integers, scales = block_grid.split(weights, encoding, self._plan.block_multipliers(name))
        size, int4 = self._plan.blocks[name], ir.DataType.INT4.numpy()
        contents = {
            "quantized": integers.astype(int4),
            "scale": scales,
            "zero_point": np.zeros(scales.shape, int4),
        }
        inputs = [self._editor.add_constant(f"{name}/{k}", v) for k, v in contents.items()]
        result = ir.DataType.FLOAT, inputs[0].shape
        return self._editor.make_node(
            "DequantizeLinear", inputs, f"{name}/dequantize", *result, axis=0, block_size=size
        )

    def _operands(self, encoding: Encoding, name: str) -> list[ir.Value]:
        """Return the encoding's scale and zero point as constants."""
        shape = () if encoding.axis is None else (-1,)
        scale = np.array(encoding.scale, np.float32).reshape(shape)
        zero_point = np.array(encoding.zero_point).astype(_integer_type(encoding).numpy())
        return [
            self._editor.add_constant(f"{name}/scale", scale),
            self._editor.add_constant(f"{name}/zero_point", zero_point.reshape(shape)),
        ]

    def _dequantize(
        self, integers: ir.Value, operands: list[ir.Value], encoding: Encoding, name: str
    ) -> ir.Node:
        inputs, name = [integers, *operands], f"{name}/dequantize"
        return self._editor.make_node(
            "DequantizeLinear", inputs, name, ir.DataType.FLOAT, integers.shape, axis=encoding.axis
        )


def _integer_type(encoding: Encoding) -> ir.DataType:
    return ir.DataType[encoding.dtype.upper()]
