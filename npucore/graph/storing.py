"""Put a graph into the cache's store. Each form that a model takes costs only its new weights."""

from pathlib import Path

import onnx
import onnx_ir as ir

from npucore.contracts.artifacts import Model
from npucore.graph.files import NEWEST_IR_VERSION, model_at
from npucore.graph.packing import with_unpacking_nodes
from npucore.graph.stored_tensors import (
    LARGE_TENSOR_BYTES,
    PackedWeights,
    in_store,
    is_large,
    packed_in_store,
)
from npucore.host.progress import tracked
from npucore.host.store import Store, open_store

_LEAST_BYTES_FOR_A_FILE = 16 << 10


def store_onnx(graph: ir.Model) -> Path:
    """Return the graph's file in the store. From then on, `graph` reads its weights from there."""
    store = open_store()
    graph.ir_version = min(graph.ir_version, NEWEST_IR_VERSION)
    values = [value for inner in graph.graphs() for value in inner.initializers.values()]
    packs = is_large(graph.graph)
    for value in tracked("Storing the weights", values, len(values)):
        if value.const_value is not None:
            is_packed = packs and value.graph is graph.graph
            value.const_value = _stored(value.const_value, store, str(value.name), packs=is_packed)
    return store.add("graph", ir.to_proto(with_unpacking_nodes(graph)).SerializeToString())


def store_model(graph: ir.Model) -> Model:
    """Do as `store_onnx` does, and return the model's record."""
    path = store_onnx(graph)
    return model_at(path, graph, path.stem)


def store_outline(graph: ir.Model) -> Model:
    """Return the record of a copy whose large weights have only a shape. Nothing can run it."""
    outline = graph.clone()
    for value in (value for inner in outline.graphs() for value in inner.initializers.values()):
        tensor = value.const_value
        if tensor is not None and tensor.nbytes >= _LEAST_BYTES_FOR_A_FILE:
            shape = tensor.shape.numpy()
            empty = onnx.TensorProto(name=value.name, data_type=tensor.dtype, dims=shape)
            value.const_value = ir.serde.TensorProtoTensor(empty)
        elif isinstance(tensor, ir.ExternalTensor | PackedWeights):
            value.const_value = ir.tensor(tensor.numpy().copy(), name=value.name)
    path = open_store().add("graph", ir.to_proto(outline).SerializeToString())
    return model_at(path, outline, path.stem)


def _stored(
    tensor: ir.TensorProtocol, store: Store, name: str, *, packs: bool
) -> ir.TensorProtocol:
    if tensor.dtype == ir.DataType.STRING or tensor.nbytes < _LEAST_BYTES_FOR_A_FILE:
        is_elsewhere = isinstance(tensor, ir.ExternalTensor | PackedWeights)
        return ir.tensor(tensor.numpy().copy(), name=name) if is_elsewhere else tensor
    if isinstance(tensor, PackedWeights) and (
        packs or isinstance(tensor.packed, ir.ExternalTensor)
    ):
        return PackedWeights(in_store(tensor.packed, store, name), tensor.scales)
    if packs and tensor.nbytes >= LARGE_TENSOR_BYTES:
        return packed_in_store(tensor, store, name)
    return in_store(tensor, store, name)
