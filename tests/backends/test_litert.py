"""The `litert` backend, held to the real LiteRT and to LiteRT for Microcontrollers."""

import json
import math
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npucore
from npucore import sdk
from npucore.quant.engine import Engine
from support.models import detector_head, parse, rows_of, run_onnx, small_cnn, sqnr
from support.random_graphs import random_graph
from support.sweep import BRANCHES, RANGES, sweep_model, sweep_samples
from support.tflite import operators_in, read_tflite, require_litert

NO_FORM = {"Atan", "GridSample"}


@pytest.fixture(autouse=True)
def _litert():
    require_litert()


def built(workspace, precision, *, verify=True, **keys):
    recipe = {"precision": precision}
    config = workspace.config({"backend": "litert", **keys}, quantization=recipe, verify=verify)
    (row,) = npucore.build(config, workspace.out).results
    assert (row.error, row.repairs) == (None, ())
    return row, workspace.out / "litert"


def in_float(model, folder, sample):
    """Lower a float model in this process, and return its results and its operators."""
    import onnx_ir as ir

    from npucore_litert.interpreter import LiteRtSession, details_of
    from npucore_litert.writer import SIGNATURE, lower, serialised

    graph = ir.from_proto(model)
    ir.passes.common.ShapeInferencePass(data_prop=True)(graph)
    for number, node in enumerate(graph.graph):
        node.name = f"n{number}"
    saved = sdk.save_model(graph, folder / "model.onnx")
    subgraph = lower(Engine(sdk.Recipe(precision="fp32"), sdk.TargetRules()).sketch(saved, folder))
    assert not subgraph.refused
    (folder / "model.tflite").write_bytes(serialised({SIGNATURE: subgraph}))
    where = sdk.Execution(executed_on="host", processor="cpu", description="")
    details = details_of(subgraph, SIGNATURE)
    session = LiteRtSession(folder / "model.tflite", details, where, "builtin")
    return session.run([sample])[0], [operator.code for operator in subgraph.operators]


@st.composite
def shuffles(draw):  # noqa: C901
    """A convolution, and then steps that move, join and reduce axes in any order."""
    shape, lines, constants = [1, 4, 6, 2], ["t0 = Conv (x, w)"], {"w": (4, 3, 1, 1)}
    for at in range(1, draw(st.integers(2, 7))):
        axis, last, name = draw(st.integers(0, len(shape) - 1)), f"t{at - 1}", f"c{at}"
        kinds = ["turn", "regroup", "softmax", "add", "join", "cut", "mean", "pad", "dense", "pick"]
        kind = draw(st.sampled_from(kinds))
        if kind == "turn":
            order = draw(st.permutations(range(len(shape))))
            step, shape = f"Transpose <perm = {order}> ({last})", [shape[a] for a in order]
        elif kind == "regroup":
            rest, shape = math.prod(shape), []
            for _ in range(draw(st.integers(0, 3))):
                shape.append(draw(st.sampled_from([n for n in range(1, 7) if rest % n == 0])))
                rest //= shape[-1]
            shape.append(rest)
            step, constants[name] = f"Reshape ({last}, {name})", np.int64(shape)
        elif kind == "softmax":
            step = f"Softmax <axis = {axis - len(shape)}> ({last})"
        elif kind == "add":
            step, constants[name] = f"Add ({last}, {name})", tuple(shape[axis:])
        elif kind == "join":
            step, shape[axis] = f"Concat <axis = {axis}> ({last}, {last})", 2 * shape[axis]
        elif kind == "cut":
            stride = draw(st.sampled_from([1, 2, -1]))
            bounds = [-1, -99] if stride < 0 else [shape[axis] // 2, 99]
            for index, value in enumerate([*bounds, axis, stride]):
                constants[f"{name}_{index}"] = np.int64([value])
            step = f"Slice ({last}, {name}_0, {name}_1, {name}_2, {name}_3)"
            shape[axis] = len(range(shape[axis])[slice(*bounds, stride)])
        elif kind == "mean":
            keeps = int(len(shape) == 1 or draw(st.booleans()))
            step = f"ReduceMean <axes = [{axis}], keepdims = {keeps}> ({last})"
            shape[axis : axis + 1] = [1] * keeps
        elif kind == "pad":
            constants[name] = np.int64([a == axis for a in range(2 * len(shape))])
            step, shape[axis] = f"Pad ({last}, {name})", shape[axis] + 1
        elif kind == "dense":
            step, constants[name], shape[-1] = f"MatMul ({last}, {name})", (shape[-1], 3), 3
        else:
            step, constants[name] = f"Gather <axis = {axis}> ({last}, {name})", np.int64([-1, 0])
            shape[axis] = 2
        lines.append(f"t{at} = {step}")
    text = f"(float[1,3,6,2] x) => (float{shape} t{at}) {{ {' '.join(lines)} }}"
    return parse(text, **constants)


@pytest.mark.slow
@settings(max_examples=300)
@given(shuffles())
def test_values_end_in_their_places_whatever_the_order_of_the_axes(tmp_path_factory, model):
    sample = {"x": np.random.default_rng(0).normal(size=(1, 3, 6, 2)).astype(np.float32)}
    actual, _ = in_float(model, tmp_path_factory.mktemp("shuffle"), sample)
    for name, expected in run_onnx(model, [sample]).items():
        np.testing.assert_allclose(actual[name], expected[0], atol=1e-5)


@st.composite
def windows(draw):
    rank = draw(st.integers(1, 2))
    sides, kernel, strides = (
        draw(st.lists(st.integers(*span), min_size=rank, max_size=rank))
        for span in ((5, 8), (1, 4), (1, 3))
    )
    pads = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    op_type = draw(st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]))
    paddings = [f"pads = {pads}"] + ['auto_pad = "SAME_LOWER"'] * (op_type == "Conv")
    extra = {
        "Conv": f"group = {draw(st.sampled_from([1, 2, 4]))}",
        "ConvTranspose": f"output_padding = {[draw(st.integers(0, s - 1)) for s in strides]}",
        "MaxPool": f"ceil_mode = {draw(st.integers(0, 1)) * (not any(pads))}",
        "AveragePool": "count_include_pad = 1",
    }[op_type]
    weights = {"w": (4, 4 // int(extra[-1]) if op_type == "Conv" else 4, *kernel)}
    given = f"kernel_shape = {kernel}, strides = {strides}, {draw(st.sampled_from(paddings))}"
    node = f"{op_type} <{given}, {extra}> ({'x, w' if 'Conv' in op_type else 'x'})"
    text = f"(float{[1, 4, *sides]} x) => (float[] y) {{ y = {node} }}"
    return parse(text, opset=22, **weights), [1, 4, *sides]


@pytest.mark.slow
@settings(max_examples=300)
@given(windows())
def test_windows_lie_where_onnx_has_them(tmp_path_factory, case):
    model, shape = case
    sample = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
    model.graph.output[0].type.tensor_type.ClearField("shape")
    actual, _ = in_float(model, tmp_path_factory.mktemp("window"), sample)
    np.testing.assert_allclose(actual["y"], run_onnx(model, [sample])["y"][0], atol=1e-5)


@pytest.mark.parametrize("model", [small_cnn(), detector_head()], ids=["classifier", "detector"])
def test_no_transpose_is_left_in_a_convolutional_network(model, tmp_path):
    shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
    sample = {"image": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
    actual, codes = in_float(model, tmp_path, sample)
    assert not {"TRANSPOSE", "RELU"} & set(codes)
    for name, expected in run_onnx(model, [sample]).items():
        np.testing.assert_allclose(actual[name], expected[0], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "kernels", "span"),
    [
        ("fp32", "xnnpack", "unit"),
        ("w8a8", "xnnpack", "unit"),
        ("w8a8", "reference", "positive"),
        ("w8a16", "builtin", "negative"),
    ],
)
def test_each_operator_is_as_near_to_float_as_our_simulation(precision, kernels, span, workspace):
    workspace.use(sweep_model(sorted(BRANCHES.keys() - NO_FORM), RANGES[span]))
    samples = sweep_samples(RANGES[span], 4, seed=0)
    for name in ("calibration", "evaluation"):
        np.savez(workspace.path / f"{name}.npz", **samples)
    options = {"kernels": kernels, "micro": False}
    _, bundle = built(workspace, precision, verify=False, options=options)
    actual = npucore.run(bundle, workspace.path / "evaluation.npz").arrays
    exact, simulated = (
        run_onnx(m, rows_of(samples)) for m in (workspace.model, bundle / "model.onnx")
    )
    closest = 100 if precision == "fp32" else 40  # Curves in 16 bits come from a table of 512.
    figures = {
        name: (round(sqnr(exact[name], actual[name])), round(sqnr(exact[name], simulated[name])))
        for name in exact
        if not np.allclose(exact[name], actual[name], atol=1e-6)
    }
    assert {n: pair for n, pair in figures.items() if pair[0] < min(pair[1] - 6, closest)} == {}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_are_verified_at_mixed_widths(seed, workspace):
    model, names = random_graph(seed, length=12)
    recipe = {"precision": "w8a8", "overrides": {"n": "w8a16", names[-1]: "fp32"}}
    config = workspace.use(model).config("litert", quantization=recipe)
    (row,) = npucore.build(config, workspace.out).results
    assert (row.error, row.repairs, row.verified_on) == (None, (), "host")
    assert row.metrics["sqnr_db"] > 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "dtype", "least_db"),
    [
        ("fp32", "float32", 100),
        ("fp16", "float32", 60),
        ("w8a16", "int16", 43),
        ("w8a8", "int8", 35),
    ],
)
def test_litert_opens_the_file_with_no_help(precision, dtype, least_db, workspace):
    from ai_edge_litert.interpreter import Interpreter

    row, bundle = built(workspace, precision)
    (file,) = bundle.glob("*.tflite")
    interpreter = Interpreter(str(file))
    (image,), (logits,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert (image["name"], image["shape"].tolist()) == ("image", [1, 8, 8, 3])
    assert image["dtype"] == logits["dtype"] == np.dtype(dtype)
    pixels = workspace.evaluation["image"][0].transpose(0, 2, 3, 1)
    scale, zero_point = image["quantization"]
    fed = np.rint(pixels / scale + zero_point) if scale else pixels
    given = interpreter.get_signature_runner()(image=fed.astype(dtype))["logits"].astype(float)
    scale, zero_point = logits["quantization"]
    assert sqnr(workspace.expected()["logits"][0], (given - zero_point) * (scale or 1)) > least_db
    weights = max(len(b.data) for b in read_tflite(file).buffers if b.data is not None)
    assert weights == 1280 * sdk.Precision(precision).weight_bits // 8
    assert (row.executed_on, row.artifact_bytes) == ("host", file.stat().st_size)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="tflite-micro exists only for Linux")
def test_the_microcontrollers_runtime_gives_its_arena_or_what_it_lacks(workspace):
    require_litert("tflite_micro")
    row, _ = built(workspace, "w8a8")
    assert 8 * 8 * 8 < row.costs["peak_micro_arena_bytes"] < 8000
    workspace.use(parse("(float[1,8] x) => (float[1,8] y) { y = Gelu (x) }", opset=20))
    row, _ = built(workspace, "w8a8")
    assert row.costs == {}
    assert any("Microcontrollers cannot" in text and "GELU" in text for text in row.warnings)


@pytest.mark.slow
def test_variants_are_signatures_of_one_file_that_holds_the_weights_once(workspace):
    text = "(float[1,16,4,W] x) => (float[1,64,4,W] y) { y = Conv <pads = [1,1,1,1]> (x, w) }"
    workspace.use(parse(text, w=(64, 16, 3, 3)))
    variants = {"narrow": {"x": [1, 16, 4, 1]}, "wide": {"x": [1, 16, 4, 3]}}
    config = workspace.config("litert", variants=variants, quantization={"precision": "fp32"})
    assert npucore.build(config, workspace.out).exit_code == 0
    exported = npucore.export(workspace.out / "litert", workspace.path / "app")
    for folder in (workspace.out / "litert", exported.folder):
        (file,) = folder.rglob("*.tflite")
        assert [s.signatureKey for s in read_tflite(file).signatureDefs] == [b"narrow", b"wide"]
        assert file.stat().st_size < 1.2 * 4 * 64 * 16 * 9


@pytest.mark.slow
def test_an_export_states_the_files_own_types_and_layouts(workspace):
    _, bundle = built(workspace.use(detector_head()), "w8a8")
    assert "TRANSPOSE" not in operators_in(bundle / "model.tflite")
    result = npucore.export(bundle, workspace.path / "app", force=True)
    description = json.loads((result.folder / "model/runtime.json").read_bytes())
    (part,) = (p for p in description["builds"][0]["stages"][0]["parts"] if p["vendor_runtime"])
    ports = [(p["dtype"], p["shape"], p["is_transposed"]) for p in part["inputs"] + part["outputs"]]
    assert ports == [("int8", [1, 16, 16, 3], True), ("int8", [1, 80, 6], True)]
    assert "get_signature_runner" in (result.folder / "README.md").read_text()


@pytest.mark.slow
def test_check_names_what_has_no_form_and_the_cpu_takes_it(workspace):
    text = "(float[1,8] x) => (float[1,8] y) { a = MatMul (x, w) [odd] y = Atan (a) }"
    workspace.use(parse(text, w=(8, 8)))
    (row,) = npucore.check(workspace.config("litert")).results
    assert '"odd" (Atan): LiteRT has no Atan.' in row.error
    row, _ = built(workspace, "w8a8", allow_cpu_fallback=True)
    assert row.placement.fallback == ("odd",)
