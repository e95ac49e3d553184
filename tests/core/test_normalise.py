import numpy as np
import onnx
import onnx_ir as ir
import pytest

import npucore
from npucore.graph import files, normalise
from npucore_qualcomm.target.passes import widen_byte_casts
from support.models import parse, rows_of, run_onnx, samples_for, small_cnn
from support.stages import normalised

POSITIVE = np.linspace(0.5, 2, 4, dtype=np.float32)


def operators_after(model, tmp_path):
    """The normalised operators, once the outputs are known to be the original's."""
    result = normalised(model, tmp_path).model
    onnx.checker.check_model(result.path, full_check=True)
    samples = rows_of(samples_for(model, 3, seed=5))
    actual = run_onnx(result.path, samples)
    for name, expected in run_onnx(model, samples).items():
        np.testing.assert_allclose(actual[name], expected, rtol=1e-4, atol=1e-5)
    return list(result.nodes.values())


@pytest.mark.parametrize(
    ("layer", "weight", "shape"),
    [
        ("Conv (x, w)", (4, 4, 1, 1), "1,4,3,3"),
        ("Conv <group = 2> (x, w, b)", (4, 2, 1, 1), "1,4,3,3"),
        ("ConvTranspose <group = 2> (x, w, b)", (4, 2, 1, 1), "1,4,3,3"),
        ("Gemm <alpha = 2.0, beta = 0.5> (x, w, b)", (4, 4), "2,4"),
        ("Gemm <transB = 1> (x, w)", (4, 4), "2,4"),
    ],
)
def test_batch_norm_folds_into_the_layer(layer, weight, shape, tmp_path):
    model = parse(
        f"""(float[{shape}] x) => (float[{shape}] y) {{
            a = {layer}
            y = BatchNormalization (a, gamma, b, mean, variance) }}""",
        w=weight,
        b=(4,),
        gamma=(4,),
        mean=(4,),
        variance=POSITIVE,
    )
    assert operators_after(model, tmp_path) == [layer.split()[0]]


def test_batch_norm_does_not_change_a_tensor_that_others_read(tmp_path):
    model = parse(
        """(float[1,4,3,3] x) => (float[1,4,3,3] y, float[1,4,3,3] a) {
            a = Conv (x, w)
            y = BatchNormalization (a, p, p, p, p) }""",
        w=(4, 4, 1, 1),
        p=POSITIVE,
    )
    assert operators_after(model, tmp_path) == ["Conv", "Mul", "Add"]


@pytest.mark.parametrize(
    ("pad", "left"),
    [
        ("Pad (x, pads)", []),
        ('Pad <mode = "reflect"> (x, pads)', ["Pad"]),
        ("Pad (x, pads, one)", ["Pad"]),
    ],
)
def test_only_zero_padding_folds_into_a_conv(pad, left, tmp_path):
    model = parse(
        f"""(float[1,2,5,5] x) => (float[?,?,?,?] y) {{
            a = {pad}  y = Conv <pads = [1,0,0,0]> (a, w) }}""",
        w=(2, 2, 3, 3),
        pads=np.array([0, 0, 1, 2, 0, 0, 0, 1]),
        one=np.float32(1),
    )
    assert operators_after(model, tmp_path) == [*left, "Conv"]


@pytest.mark.parametrize("bias", [(), (1,), (5,), (1, 5), (2, 1), (2, 5)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_every_legal_gemm_bias_is_kept(bias, transposed, tmp_path):
    model = parse(
        f"""(float[{"8,2" if transposed else "2,8"}] x) => (float[2,5] y) {{
            y = Gemm <transA = {transposed}, alpha = 0.5, beta = 3.0> (x, w, b) }}""",
        w=(8, 5),
        b=bias,
    )
    assert "Gemm" in operators_after(model, tmp_path)


def test_shape_arithmetic_folds_once_the_batch_is_fixed(tmp_path):
    model = parse(
        """(float[N,4,2] x) => (float[N,8] y) {
            s = Shape (x)  n = Gather (s, zero)  rest = Constant <value = int64[1] {-1}> ()
            t = Concat <axis = 0> (n, rest)  r = Reshape (x, t)  i = Identity (r)
            d = Dropout (i)  y = Softmax (d) }""",
        opset=11,
        zero=np.array([0]),
    )
    assert operators_after(model, tmp_path) == ["Reshape", "Softmax"]
    assert "fixed to 1" in normalised(model, tmp_path).notes[0]


def test_a_decided_branch_is_inlined(tmp_path):
    model = parse(
        """(float[1,4] x) => (float[1,4] y) { r = Relu (x)
            y = If (flag) <
                then_branch = t () => (float[1,4] a) { a = Neg (r) },
                else_branch = e () => (float[1,4] b) <float[1] k = {2}> { b = Mul (r, k) }> }""",
        flag=np.array(False),
    )
    assert operators_after(model, tmp_path) == ["Relu", "Mul"]


def test_outputs_that_are_inputs_constants_or_repeats_keep_their_names(tmp_path):
    model = parse(
        """(float[2] x) => (float[2] same, float[2] fixed, float[2] a, float[2] b) {
            same = Identity (x)  fixed = Neg (k)  a = Relu (x)  b = Identity (a) }""",
        k=(2,),
    )
    assert len(operators_after(model, tmp_path)) == 4


def test_other_dynamic_axes_ask_for_shapes_and_named_ones_follow_each_other(tmp_path):
    model = parse("(float[B,T] a, float[B,T] b) => (float[B,T] y) { y = Add (a, b) }")
    with pytest.raises(npucore.InputError, match=r'shapes: \{"a": \[\?, \?\]\}'):
        normalised(model, tmp_path)
    with pytest.raises(npucore.InputError, match="does not fit"):
        normalised(model, tmp_path, {"a": [1, 2, 3]})
    assert normalised(model, tmp_path, {"a": [2, 7]}).model.outputs[0].shape == (2, 7)


def test_clashing_node_names_are_repaired_for_the_reference_too(workspace):
    model = small_cnn()
    for node in model.graph.node[:3]:
        node.name = "same"
    model.graph.node[3].name = ""
    report = npucore.compare(workspace.use(model).config(), workspace.out)
    assert report.results[0].metrics["sqnr_db"] > 25
    assert "Renamed 2 nodes" in report.notes[0]


def test_a_rewrite_that_changes_the_output_is_caught(tmp_path, monkeypatch):
    def spoil(editor):
        editor.set_constant(editor.graph[0], 2, np.ones(8, np.float32))

    monkeypatch.setattr(normalise, "fold_pads", spoil)
    with pytest.raises(npucore.InputError, match='changed output "logits"'):
        normalised(small_cnn(), tmp_path)


@pytest.mark.slow
def test_external_weights_travel_with_the_bundle_and_count_in_the_key(workspace, monkeypatch):
    monkeypatch.setattr(files, "_EMBED_LIMIT", 0)
    path, weights = workspace.path / "model.onnx", workspace.path / "weights.bin"
    expected = workspace.expected()["logits"]
    onnx.save(small_cnn(), path, save_as_external_data=True, location=weights.name)
    config = workspace.config(quantization={"precision": "fp32"})
    npucore.build(config, workspace.out)
    assert (workspace.out / "ort" / "model.onnx.data").is_file()
    actual = npucore.run(workspace.out / "ort", workspace.path / "evaluation.npz").arrays["logits"]
    np.testing.assert_allclose(actual, expected, atol=1e-5)

    weights.write_bytes(bytes(4) + weights.read_bytes()[4:])
    assert not npucore.build(config, workspace.out).results[0].cached
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(npucore.InputError, match=r"weights\.bin are missing or cut short"):
        npucore.build(config, workspace.out)


@pytest.mark.parametrize("opset", [11, 17])
def test_external_tensors_of_any_size_survive_a_change_of_opset(opset, workspace):
    model = parse(
        """(float[1,16] x) => (float[4,8] y) {
            a = MatMul (x, edge)  b = MatMul (a, large)  y = Reshape (b, shape) }""",
        opset=opset,
        edge=(16, 16),
        large=(16, 32),
        shape=np.array([4, 8]),
    )
    config = workspace.use(model).config(quantization={"precision": "w8a16"})
    onnx.save(model, workspace.path / "model.onnx", save_as_external_data=True, size_threshold=99)
    (row,) = npucore.compare(config, workspace.out).results
    assert row.error is None
    assert row.metrics["sqnr_db"] > 35


BYTES = """(uint8[4] x) => (float[4] y) { [cast] y = Cast <to = 1> (x) }"""


def test_a_byte_cast_goes_through_int32_for_qualcomm():
    model = ir.from_proto(parse(BYTES))
    assert widen_byte_casts(model)
    assert [node.name for node in model.graph] == ["cast/widen", "cast"]
    outputs = run_onnx(ir.to_proto(model), [{"x": np.uint8([0, 1, 2, 255])}])
    assert outputs["y"].tolist() == [[0, 1, 2, 255]]
    assert not widen_byte_casts(model)
