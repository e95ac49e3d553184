"""Small ONNX models from text, with seeded weights."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime


def parse(text, opset=17, **weights):
    """A weight is an array, or a shape to fill with seeded normal values."""
    imports = f'"" : {opset}' + (', "com.microsoft" : 1' if "com.microsoft" in text else "")
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> graph {text}")
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        if isinstance(weight, tuple):
            weight = (random.normal(size=weight) * 0.3).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight), name))
    return model


def small_cnn():
    return parse(
        """(float[1,3,8,8] image) => (float[1,10] logits) {
            ["/stem/Conv"] a = Conv <pads = [1,1,1,1]> (image, w1, b1)
            ["/stem/Relu"] b = Relu (a)
            ["/pool"] c = MaxPool <kernel_shape = [2,2], strides = [2,2]> (b)
            ["/flatten"] d = Flatten (c)
            ["/head/Gemm"] logits = Gemm <transB = 1> (d, w2, b2)
        }""",
        w1=(8, 3, 3, 3),
        b1=(8,),
        w2=(10, 128),
        b2=(10,),
    )


def samples_for(model, count, seed=0):
    """An array for each input, with the samples on the first axis."""
    random = np.random.default_rng(seed)
    weights = {tensor.name for tensor in model.graph.initializer}
    arrays = {}
    for value in model.graph.input:
        if value.name not in weights:
            tensor = value.type.tensor_type
            shape = (count, *(dim.dim_value or 1 for dim in tensor.shape.dim))
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            low, high = (-1, 1) if dtype.kind == "f" else (0, 4)
            arrays[value.name] = random.uniform(low, high, shape).astype(dtype)
    return arrays


def rows_of(arrays):
    return [
        dict(zip(arrays, map(np.asarray, row), strict=True))
        for row in zip(*arrays.values(), strict=True)
    ]


def run_onnx(model, samples):
    """Stacked outputs by name, from ONNX Runtime with nothing fused."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    results = [session.run(None, sample) for sample in samples]
    names = [output.name for output in session.get_outputs()]
    return {name: np.stack([r[position] for r in results]) for position, name in enumerate(names)}


def sqnr(expected, actual):
    expected, actual = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    return 10 * np.log10((expected**2).sum() / max(((expected - actual) ** 2).sum(), 1e-300))


def awkward_model():
    """Names that the vendor's tools rewrite or merge, and shapes that fit either layout."""
    return parse(
        """(float[1,3,3,3] "in put:0", float[1,2,4,5] "/side", int64[1,2] ids)
            => (float[1,3,3,3] "head:out", float[1,3,3,3] "head/out", float[1,2,4,5] "758") {
            "head:out" = Conv ("in put:0", w1)
            "head/out" = Conv ("in put:0", w2)
            row = Gather (table, ids)
            "758" = Add ("/side", row) }""",
        w1=(3, 3, 1, 1),
        w2=(3, 3, 1, 1),
        table=(4, 4, 5),
    )


def detector_head():
    """YOLOv8's shapes in small: two scales, their flat maps joined, and a softmax over bins."""
    return parse(
        """(float[1,3,16,16] image) => (float[1,6,80] found) {
            [stem] a = Conv <pads = [1,1,1,1], strides = [2,2]> (image, w1, b1)
            gate = Sigmoid (a) fine = Mul (a, gate)
            left, right = Split <axis = 1> (fine) mixed = Concat <axis = 1> (right, left)
            [down] coarse = Conv <pads = [1,1,1,1], strides = [2,2]> (mixed, w2)
            up = Resize <nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">
                (coarse, , twice)
            sum = Add (up, fine) p = Reshape (sum, flat) q = Reshape (coarse, flat)
            [join] both = Concat <axis = 2> (p, q) bins, logits = Split <axis = 1> (both, sizes)
            sides = Reshape (bins, by_side) turned = Transpose <perm = [0,2,1,3]> (sides)
            [odds] odds = Softmax <axis = 1> (turned) mean = Conv (odds, steps)
            boxes = Reshape (mean, four) scores = Sigmoid (logits)
            found = Concat <axis = 1> (boxes, scores) }""",
        w1=(18, 3, 3, 3),
        b1=(18,),
        w2=(18, 18, 3, 3),
        steps=np.arange(4, dtype=np.float32).reshape(1, 4, 1, 1) / 3,
        twice=np.float32([1, 1, 2, 2]),
        flat=np.int64([1, 18, -1]),
        sizes=np.int64([16, 2]),
        by_side=np.int64([1, 4, 4, 80]),
        four=np.int64([1, 4, 80]),
    )
