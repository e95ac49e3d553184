"""Convert TensorFlow's formats with tf2onnx. Tensors stay channels-last."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from npucore.contracts.errors import BackendError, listed
from npucore.contracts.tensors import Array, Sample
from npucore.importers.extras import require

_Shapes: TypeAlias = Mapping[str, Sequence[int]]
_Model: TypeAlias = Callable[[Sample], Sequence[Array]]
OPSET = 17
_NEVER_OUTPUTS = {"Assert", "Const", "NoOp", "Placeholder"}


def _from_function(
    function: Callable[..., Any], specs: Sequence[Any], shapes: _Shapes, onnx: Path
) -> _Model:
    """Trace `function` and write it to `onnx`. Return a function that runs it in TensorFlow."""
    tf, tf2onnx = require("tensorflow", "tensorflow", "tf2onnx")
    signature = [tf.TensorSpec(shapes.get(s.name, s.shape), s.dtype, s.name) for s in specs]
    traced = tf.function(function, autograph=False)
    tf2onnx.convert.from_function(traced, signature, opset=OPSET, output_path=str(onnx))

    def run(sample: Sample) -> Sequence[Array]:
        results = traced(*[tf.constant(sample[spec.name]) for spec in specs])
        return [result.numpy() for result in tf.nest.flatten(results)]

    return run


class SavedModel:
    """Reads a SavedModel's only signature, or else its serving_default."""

    def takes(self, path: Path) -> bool:
        """Return whether `path` is a folder that holds a SavedModel."""
        return (path / "saved_model.pb").is_file()

    def convert(self, path: Path, shapes: _Shapes, onnx: Path) -> _Model:
        """Write `onnx`, and return a function that runs the signature in TensorFlow."""
        (tf,) = require("tensorflow", "tensorflow")
        loaded = tf.saved_model.load(str(path))
        names = list(loaded.signatures)
        key = names[0] if len(names) == 1 else "serving_default"
        if key not in names:
            found = listed(names) or "none"
            raise BackendError(f"its signatures are {found}. Save one that is named {key}.")
        inputs = loaded.signatures[key].structured_input_signature[1]
        specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in inputs.items()]

        def call(*tensors: Any) -> Any:
            return loaded.signatures[key](**dict(zip(inputs, tensors, strict=True)))

        return _from_function(call, specs, shapes, onnx)


class FrozenGraph:
    """Reads a GraphDef. Placeholders are its inputs, and unread nodes its outputs."""

    def takes(self, path: Path) -> bool:
        """Return whether `path` is a .pb file."""
        return path.suffix.lower() == ".pb" and path.is_file()

    def convert(self, path: Path, shapes: _Shapes, onnx: Path) -> _Model:
        """Write `onnx`, and return a function that runs the graph in TensorFlow."""
        (tf,) = require("tensorflow", "tensorflow")
        if path.name == "saved_model.pb":
            return SavedModel().convert(path.parent, shapes, onnx)
        graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
        read = {name.lstrip("^").partition(":")[0] for node in graph.node for name in node.input}
        outputs = [n.name for n in graph.node if n.name not in read and n.op not in _NEVER_OUTPUTS]
        specs = [
            tf.TensorSpec(node.attr["shape"].shape, node.attr["dtype"].type, node.name)
            for node in graph.node
            if node.op == "Placeholder" and node.name in read
        ]

        def call(*tensors: Any) -> Any:
            feeds = {f"{spec.name}:0": tensor for spec, tensor in zip(specs, tensors, strict=True)}
            results = tf.graph_util.import_graph_def(graph, feeds, [f"{n}:0" for n in outputs])
            return dict(zip(outputs, results, strict=True))

        return _from_function(call, specs, shapes, onnx)


class Keras:
    """Reads a whole saved Keras model."""

    def takes(self, path: Path) -> bool:
        """Return whether `path` is a .keras or .h5 file."""
        return path.suffix.lower() in {".h5", ".keras"}

    def convert(self, path: Path, shapes: _Shapes, onnx: Path) -> _Model:
        """Write `onnx`, and return a function that runs the model in Keras."""
        tf, keras = require("tensorflow", "tensorflow", "keras")
        model = keras.saving.load_model(path, compile=False)
        specs = [tf.TensorSpec(value.shape, value.dtype, value.name) for value in model.inputs]

        def call(*tensors: Any) -> Any:
            if len(tensors) == 1:
                return model(tensors[0], training=False)
            return model(keras.tree.pack_sequence_as(model.input, tensors), training=False)

        return _from_function(call, specs, shapes, onnx)
