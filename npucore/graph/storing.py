"""Put a graph into the cache's store. Each form that a model takes costs only its new weights."""

from pathlib import Path

import onnx
import onnx_ir as ir

from npucore.contracts.artifacts import Model
from npucore.graph.files import NEWEST_IR_VERSION, model_at
from npucore.graph.weights import MappedWeights
from npucore.host.store import Store, open_store

_LEAST_BYTES_FOR_A_FILE = 16 << 10


def store_onnx(graph: ir.Model) -> Path:
    """Return the graph's file in the store. From then on, `graph` reads its weights from there."""
    store = open_store()
    graph.ir_version = min(graph.ir_version, NEWEST_IR_VERSION)
    for value in (value for inner in graph.graphs() for value in inner.initializers.values()):
        if value.const_value is not None:
            value.const_value = _stored(value.const_value, store, str(value.name))
    return store.add("graph", ir.to_proto(graph).SerializeToString())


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
        elif isinstance(tensor, ir.ExternalTensor):
            value.const_value = ir.tensor(tensor.numpy().copy(), name=value.name)
    path = open_store().add("graph", ir.to_proto(outline).SerializeToString())
    return model_at(path, outline, path.stem)


def _stored(tensor: ir.TensorProtocol, store: Store, name: str) -> ir.TensorProtocol:
    is_external = isinstance(tensor, ir.ExternalTensor)
    if tensor.dtype == ir.DataType.STRING or tensor.nbytes < _LEAST_BYTES_FOR_A_FILE:
        return ir.tensor(tensor.numpy().copy(), name=name) if is_external else tensor
    if isinstance(tensor, ir.ExternalTensor) and Path(tensor.base_dir) == store.path:
        file = str(tensor.location)
    else:
        file = store.add("weights", tensor.tobytes()).name
        if isinstance(tensor, ir.ExternalTensor):
            tensor.release()
    shape = ir.Shape(tensor.shape.numpy())
    place = file, 0, tensor.nbytes
    return MappedWeights(*place, tensor.dtype, shape=shape, name=name, base_dir=store.path)
