"""Make the kit's small models, each with seeded samples."""

from typing import TypeAlias

import numpy as np
import onnx

from npucore.contracts.tensors import Array, Sample

Specimen: TypeAlias = tuple[onnx.ModelProto, list[Sample]]

OPERATORS = {
    "Conv": "Conv <pads = [1,1,1,1]> (x, kernel, bias)",
    "Conv depthwise": "Conv <group = 4, strides = [2,2]> (x, depthwise, bias)",
    "ConvTranspose": "ConvTranspose <strides = [2,2]> (x, kernel, bias)",
    "MatMul": "MatMul (x, matrix)",
    "Add": "Add (x, bias_map)",
    "Mul": "Mul (x, x)",
    "Relu": "Relu (x)",
    "Sigmoid": "Sigmoid (x)",
    "Softmax": "Softmax (x)",
    "MaxPool": "MaxPool <kernel_shape = [2,2], strides = [2,2]> (x)",
    "AveragePool": "AveragePool <kernel_shape = [2,2]> (x)",
    "Concat": "Concat <axis = 1> (x, x)",
    "Transpose": "Transpose <perm = [0,2,3,1]> (x)",
    "Resize": 'Resize <mode = "linear"> (x, , scales)',
    "LayerNormalization": "LayerNormalization (x, gain)",
}
# Few NPUs have these, so they show whether a backend's check knows its limits.
RARE_OPERATORS = {
    "Erf": "Erf (x)",
    "Sinh": "Sinh (x)",
    "CumSum": "CumSum (x, one)",
    "Det": "Det (x)",
    "Hardmax": "Hardmax (x)",
    "Reshape to rank 6": "Reshape (x, six_axes)",
}
_CONSTANTS: dict[str, tuple[int, ...] | Array] = {
    "kernel": (4, 4, 3, 3),
    "depthwise": (4, 1, 3, 3),
    "bias": (4,),
    "bias_map": (4, 1, 1),
    "matrix": (8, 8),
    "first": (3, 3, 1, 1),
    "second": (3, 3, 1, 1),
    "table": (4, 8),
    "gain": np.linspace(0.5, 2, 8, dtype=np.float32),
    "scales": np.array([1, 1, 2, 2], np.float32),
    "one": np.array(1),
    "six_axes": np.array([1, 2, 2, 8, 2, 4]),
}


def specimen(text: str) -> Specimen:
    """Return the model that ONNX's text syntax describes, with its constants and 16 samples."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17]> kit {text}')
    random = np.random.default_rng(0)
    read = {name for node in model.graph.node for name in node.input}
    for name in sorted(read & _CONSTANTS.keys()):
        content = _CONSTANTS[name]
        if isinstance(content, tuple):
            content = random.normal(0, 0.3, content).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(content, name))

    def draw(tensor: onnx.TypeProto.Tensor) -> Array:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        ends = (-1, 1) if dtype.kind == "f" else (0, 4)
        return np.asarray(random.uniform(*ends, [d.dim_value for d in tensor.shape.dim]), dtype)

    inputs = model.graph.input
    return model, [{v.name: draw(v.type.tensor_type) for v in inputs} for _ in range(16)]


def of_operator(name: str) -> Specimen:
    """Return a model of one node, from `OPERATORS` or `RARE_OPERATORS`."""
    call = (OPERATORS | RARE_OPERATORS)[name]
    return specimen(f"(float[1,4,8,8] x) => (float[] y) {{ [node] y = {call} }}")


def awkward() -> Specimen:
    """Return a model with names that tools rewrite or sort, and shapes that fit any layout."""
    return specimen(
        """(float[1,3,3,3] "z:0", float[1,3,3,3] "/a", float[1,4,5,6] "b c")
            => (float[1,3,3,3] "out:z", float[1,3,3,3] "out/a", float[1,4,5,6] "758") {
            "out:z" = Conv ("z:0", first) "out/a" = Conv ("/a", second)
            "758" = Conv <pads = [1,1,1,1]> ("b c", kernel) }"""
    )


def typed() -> Specimen:
    """Return a model whose inputs and output are int64 and float16."""
    return specimen(
        """(int64[1,3] ids, float16[1,3,8] x) => (float16[1,3,8] y) {
            rows = Gather (table, ids) wide = Cast <to = 1> (x) sum = Add (rows, wide)
            y = Cast <to = 10> (sum) }"""
    )


def deep() -> Specimen:
    """Return a model with enough arithmetic that no two implementations agree in every bit."""
    return specimen(
        """(float[1,4,8,8] x) => (float[1,4,8,8] y) {
            a = Conv <pads = [1,1,1,1]> (x, kernel, bias) b = Sigmoid (a)
            y = MatMul (b, matrix) }"""
    )


def of_any_width() -> Specimen:
    """Return a convolution whose last axis is open. Its samples are 8 wide."""
    model, samples = of_operator("Conv")
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "width"
    return model, samples


def recurrent() -> Specimen:
    """Return a model whose output "next" is to feed its input "h", with sequences of 4 steps."""
    model, steps = specimen(
        """(float[1,8] x, float[1,8] h) => (float[1,8] y, float[1,8] next) {
            a = MatMul (h, matrix) y = Add (a, x) next = Tanh (y) }"""
    )
    return model, [{"x": np.stack([step["x"] for step in steps[at::4]])} for at in range(4)]
