"""Read a plan and its float model as a graph of integer tensors."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from npucore.contracts.artifacts import Quantized
from npucore.contracts.plan import Encoding, Plan
from npucore.contracts.precision import Precision
from npucore.contracts.shipping import Port
from npucore.contracts.tensors import Array
from npucore.graph.editing import Editor, constant
from npucore.graph.files import load_model, true_inputs
from npucore.quant import block_grid
from npucore.quant.operands import data_inputs, float_outputs

CONVERT = "Convert"


@dataclass(frozen=True, eq=False)
class IntegerTensor:
    """An activation or a constant, in the type that the target holds it in."""

    name: str
    shape: tuple[int | None, ...]
    dtype: str
    """NumPy's name for the type, or "int4" for values that `content` holds as int8."""
    encoding: Encoding | None = None
    """How the integers map to reals. Floats, indices and weights in blocks have none."""
    content: Array | None = None
    """The values of a constant."""
    block_scales: Array | None = None
    """For a weight in blocks, the scales as [blocks, channels]."""
    is_transposed: bool = False
    """True for an input or an output of the graph that has the model's axis 1 at the end."""

    def as_port(self, name: str) -> Port:
        """Return this input or output of the graph as the port for the bundle's tensor `name`."""
        return Port(
            name=name,
            name_in_file=name,
            dtype=self.dtype,
            shape=self.shape,
            encoding=self.encoding,
            is_transposed=self.is_transposed,
        )


@dataclass(frozen=True, eq=False)
class Operation:
    """An ONNX operator, or a "Convert" of one tensor to the type and the encoding of another."""

    name: str
    op_type: str
    inputs: tuple[IntegerTensor | None, ...]
    outputs: tuple[IntegerTensor, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    precision: Precision | None = None


@dataclass(frozen=True)
class IntegerGraph:
    """A model's operations in their order, with its inputs and outputs in the model's."""

    inputs: tuple[IntegerTensor, ...]
    outputs: tuple[IntegerTensor, ...]
    operations: tuple[Operation, ...]


def integer_graph(quantized: Quantized, *, integer_ports: bool = False) -> IntegerGraph:
    """Return the very integers that the emulator computes with.

    A Relu or Clip behind a layer is gone where the limits of the output's type carry it out. With
    `integer_ports`, the conversions from and to float at the graph's ends are left to the caller.
    """
    model, plan = load_model(quantized.source), quantized.plan
    editor, nodes = Editor(model), {node.name: node for node in model.graph}
    for follower, layer in plan.fused.items():
        editor.absorb(nodes[follower], into=nodes[layer])
    reader = _Reader(plan)
    inputs = tuple(reader.in_float(value) for value in true_inputs(model))
    for node in model.graph:
        reader.add(node)
    outputs = tuple(reader.in_float(value) for value in model.graph.outputs)
    graph = IntegerGraph(inputs, outputs, tuple(reader.operations))
    return _with_integer_ports(graph) if integer_ports else graph


def _with_integer_ports(graph: IntegerGraph) -> IntegerGraph:
    reads = Counter(tensor for operation in graph.operations for tensor in operation.inputs)
    reads.update(graph.outputs)
    integers, kept = {}, []
    for operation in graph.operations:
        source, result = next(iter(operation.inputs), None), operation.outputs[0]
        if operation.op_type != CONVERT or source is None:
            kept.append(operation)
        elif source.encoding is None and reads[source] == 1 and source in graph.inputs:
            integers[source] = result
        elif result.encoding is None and reads[result] == 1 and result in graph.outputs:
            integers[result] = source
        else:
            kept.append(operation)
    inputs, outputs = ([integers.get(t, t) for t in side] for side in (graph.inputs, graph.outputs))
    return IntegerGraph(tuple(inputs), tuple(outputs), tuple(kept))


class _Reader:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._forms: dict[str, dict[Encoding | None, IntegerTensor]] = {}
        """Each form in which a tensor exists so far. The first is the one that was written."""
        self.operations: list[Operation] = []

    def add(self, node: ir.Node) -> None:
        plan, name = self._plan, str(node.name)
        precision = plan.precisions.get(name)
        bits = precision.activation_bits if precision and precision.is_integer else 0
        rounded = dict(data_inputs(node)) if bits else {}
        inputs = tuple(
            None if value is None else self._input(name, at, value, bits if at in rounded else 0)
            for at, value in enumerate(node.inputs)
        )
        written = float_outputs(node) if bits and not plan.has_float_outputs else []
        outputs = tuple(
            self._new_form(value, plan.activations[str(value.name)] if value in written else None)
            for value in node.outputs
        )
        attributes = {key: attribute.value for key, attribute in node.attributes.items()}
        self.operations.append(
            Operation(name, node.op_type, inputs, outputs, attributes, precision)
        )

    def in_float(self, value: ir.Value) -> IntegerTensor:
        return self._converted(value, None, next(iter(self._forms.get(str(value.name), [None]))))

    def _input(self, node: str, index: int, value: ir.Value, bits: int) -> IntegerTensor:
        """Return a tensor as a node reads it. With no `bits`, that is as the float model has it."""
        if not bits:
            return self.in_float(value)
        plan, name, content = self._plan, str(value.name), constant(value)
        if content is not None:
            return self._stored(value, content)
        encodings = [plan.activations[name]]
        if encodings[0].bits != (8 if (node, index) in plan.narrowed else bits):
            encodings.append(plan.conversions[name])
        encodings += filter(None, [plan.symmetric_reads.get(node, {}).get(index)])
        for source, encoding in zip([None, *encodings], encodings, strict=False):
            tensor = self._converted(value, encoding, source)
        return tensor

    def _converted(
        self, value: ir.Value, encoding: Encoding | None, source: Encoding | None
    ) -> IntegerTensor:
        name = str(value.name)
        if name not in self._forms:
            self._new_form(value, None)
        forms = self._forms[name]
        if encoding not in forms:
            result = self._new_form(value, encoding)
            self.operations.append(Operation(result.name, CONVERT, (forms[source],), (result,)))
        return forms[encoding]

    def _new_form(self, value: ir.Value, encoding: Encoding | None) -> IntegerTensor:
        tensor, forms = unquantized(value), self._forms.setdefault(str(value.name), {})
        if encoding is not None:
            name = f"{tensor.name}/{encoding.dtype}.{len(forms)}"
            tensor = replace(tensor, name=name, dtype=encoding.dtype, encoding=encoding)
        return forms.setdefault(encoding, tensor)

    def _stored(self, value: ir.Value, content: Array) -> IntegerTensor:
        tensor, plan = unquantized(value), self._plan
        encoding = plan.constants[tensor.name]
        if tensor.name in plan.blocks:
            integers, scales = block_grid.split(
                content, encoding, plan.block_multipliers(tensor.name)
            )
            return replace(tensor, dtype="int4", content=integers, block_scales=scales)
        integers = encoding.quantize(content).astype(
            np.int8 if encoding.bits < 8 else encoding.dtype
        )
        return replace(tensor, dtype=encoding.dtype, encoding=encoding, content=integers)


def unquantized(value: ir.Value) -> IntegerTensor:
    """Return a value as it is, with no encoding."""
    shape = tuple(size if isinstance(size, int) else None for size in value.shape or ())
    dtype = (value.dtype or ir.DataType.FLOAT).numpy().name
    return IntegerTensor(str(value.name), shape, dtype, content=constant(value))
