"""Turn a quantized model into LiteRT's operators, or say why a node has no form in them."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from npucore import sdk
from npucore_litert.rules import FLOAT_ONLY
from npucore_litert.writer import dense, elementwise, movement, reductions, windows
from npucore_litert.writer.emitter import Emitter, UnsupportedError, operands, require
from npucore_litert.writer.subgraph import Operator, Subgraph, Tensor

# A result may differ from the planned one in its shape and its encoding, which are then put right.
_Lowering = Callable[[Emitter, sdk.Operation], Tensor | list[Tensor]]
_BY_OPERATORS: list[tuple[str, _Lowering]] = [
    (" ".join(elementwise.PLAIN), elementwise.plain),
    ("Convert Flatten Identity Reshape Squeeze Unsqueeze", elementwise.same_values),
    ("Max Min", elementwise.extreme),
    ("Where", elementwise.where),
    ("Clip Relu", elementwise.clip),
    ("HardSigmoid", elementwise.hard_sigmoid),
    ("HardSwish", elementwise.hard_swish),
    ("LeakyRelu", elementwise.leaky_relu),
    ("Elu", elementwise.elu),
    ("Gelu", elementwise.gelu),
    ("Neg", elementwise.negation),
    ("Reciprocal", elementwise.reciprocal),
    ("Pow", elementwise.power),
    ("Conv", windows.conv),
    ("ConvTranspose", windows.conv_transpose),
    ("AveragePool MaxPool", windows.pool),
    ("Gemm", dense.gemm),
    ("MatMul", dense.matmul),
    ("Transpose", movement.transpose),
    ("Concat", movement.concat),
    ("Split", movement.split),
    ("Slice", movement.strided_slice),
    ("Gather", movement.gather),
    ("GatherND", movement.gather_nd),
    ("Pad", movement.pad),
    ("Expand Tile", movement.repeat),
    ("DepthToSpace SpaceToDepth", movement.blocks),
    ("Resize", movement.resize),
    (" ".join(reductions.REDUCERS), reductions.reduction),
    ("ArgMax ArgMin", reductions.arg_extreme),
    ("TopK", reductions.top_k),
    ("CumSum", reductions.running_sum),
    ("LogSoftmax Softmax", reductions.softmax),
    ("LayerNormalization RMSNormalization", reductions.norm),
]
_LOWERINGS = {name: lowering for names, lowering in _BY_OPERATORS for name in names.split()}
_TYPES = "bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32"


def lower(quantized: sdk.Quantized) -> Subgraph:
    """Return the model with its channels last, and with integers at the ends of integer layers."""
    graph = sdk.channels_last(sdk.integer_graph(quantized, integer_ports=True), ports_too=True)
    source, emit = quantized.source, Emitter()
    reads = Counter(tensor for operation in graph.operations for tensor in operation.inputs)
    reads.update(graph.outputs)
    owners = _owners(graph.operations, source.nodes)
    inputs, lowered, emit.node = {}, {}, next(iter(owners), "")
    for spec, port in zip(source.inputs, graph.inputs, strict=True):
        inputs[spec.name] = replace(port, shape=port.shape or (1,))  # Vela takes no scalar input.
        lowered[port] = emit.reshape(inputs[spec.name], port.shape)
    loose_ends, refused = [], {}
    for planned, node in zip(graph.operations, owners, strict=True):
        operation = replace(planned, inputs=tuple(t and lowered.get(t, t) for t in planned.inputs))
        emit.node, emit.stores_halves = node, operation.precision == "fp16"
        before = len(emit.operators)
        try:
            results = _results(emit, operation)
        except UnsupportedError as reason:
            del emit.operators[before:]
            refused[node], results = str(reason), operation.outputs
            inputs |= {tensor.name: tensor for tensor in results if _is_plain(tensor)}
            loose_ends += [t for t in operands(operation) if t.content is None and _is_plain(t)]
        lowered |= zip(planned.outputs, results, strict=True)
        emit.shared.update(lowered[tensor] for tensor in planned.outputs if reads[tensor] > 1)
    outputs = {tensor.name: tensor for tensor in loose_ends}
    ports = {spec.name: tensor for spec, tensor in zip(source.outputs, graph.outputs, strict=True)}
    for name, port in ports.items():
        result = lowered.get(port, port)
        if _is_plain(result):
            is_taken = result.content is not None or result in {*inputs.values(), *outputs.values()}
            outputs[name] = emit.reshape(result, port.shape, copy=is_taken)
    transposed = {name for name, port in ports.items() if port.is_transposed}
    return Subgraph(inputs, outputs, _needed(emit.operators, outputs.values()), refused, transposed)


def _results(emit: Emitter, operation: sdk.Operation) -> Sequence[Tensor]:
    op_type, computed = operation.op_type, [t for t in operands(operation) if t.content is None]
    require(op_type in _LOWERINGS, op_type)
    for tensor in (*computed, *operation.outputs):
        require(tensor.dtype in _TYPES.split(), f"tensors of {tensor.dtype}")
        require(all(tensor.shape), "tensor that is empty, or whose shape the data decides")
    is_quantized = any(tensor.encoding for tensor in operands(operation))
    require(not (is_quantized and op_type in FLOAT_ONLY), f"{op_type} in integers")
    found = _LOWERINGS[op_type](emit, operation)
    pairs = zip(found if isinstance(found, list) else [found], operation.outputs, strict=True)
    return [emit.reshape(emit.convert(result, like), like.shape) for result, like in pairs]


def _is_plain(tensor: Tensor) -> bool:
    return tensor.dtype in _TYPES.split() and all(tensor.shape)


def _owners(operations: Sequence[sdk.Operation], nodes: Collection[str]) -> list[str]:
    """Return each operation's node. A conversion or a transpose counts to the next node."""
    names = [operation.name if operation.name in nodes else "" for operation in operations]
    owner = next(filter(None, reversed(names)), next(iter(nodes), ""))
    return [(owner := name or owner) for name in reversed(names)][::-1]


def _needed(operators: Sequence[Operator], outputs: Collection[Tensor]) -> list[Operator]:
    wanted, kept = set(outputs), []
    for operator in reversed(operators):
        if not wanted.isdisjoint(operator.outputs):
            wanted.update(operator.inputs)
            kept.append(operator)
    return kept[::-1]
