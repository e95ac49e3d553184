"""Range methods, algorithms and transformer repairs: each keeps the float result, and helps."""

from collections import Counter

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npucore.quant.layers import Layer
from npucore.quant.methods import METHODS
from npucore.sdk import TargetRules
from support.models import parse, rows_of, run_onnx, samples_for, sqnr
from support.stages import normalised, quantized, statistics_of, worst_sqnr
from support.transformers import GELUS, NUMBERS, transformer

PER_TENSOR = TargetRules(signed_weights=False, per_channel_ops=frozenset())


def float_sqnr(model, result, stretch=5):
    """On data well beyond the calibrated range, where a ReLU6 saturates."""
    samples = rows_of({name: stretch * x for name, x in samples_for(model, 4, seed=2).items()})
    expected, actual = run_onnx(model, samples), run_onnx(result.source.path, samples)
    return min(sqnr(expected[name], actual[name]) for name in expected)


def rounded(values, low, high):
    step = (high - min(low, 0)) / 255
    return np.rint(values.clip(low, high) / step) * step


def test_percentile_is_numpys():
    values = np.random.default_rng(0).standard_t(3, 2_000_000).astype(np.float32)
    found = METHODS["percentile"].activation_range(statistics_of(values), 8)
    assert found == pytest.approx(np.percentile(values, [0.001, 99.999]), rel=0.02)


@pytest.mark.parametrize("method", ["mse", "percentile", "entropy"])
def test_a_long_tail_is_cut_and_an_even_spread_is_not(method):
    random, choose = np.random.default_rng(0), METHODS[method].activation_range
    tailed = np.abs(random.laplace(size=1_000_000)).astype(np.float32)
    tailed[0] = 40
    low, high = choose(statistics_of(tailed), 8)
    assert np.percentile(tailed, 99.98) < high < 36
    assert sqnr(tailed[1:], rounded(tailed[1:], low, high)) > sqnr(tailed, rounded(tailed, 0, 40))
    even = random.uniform(-1, 3, 100_000)
    assert choose(statistics_of(even), 8) == pytest.approx((-1, 3), rel=0.02)


@given(
    st.lists(st.floats(-6e4, 6e4, width=32), min_size=1, max_size=30),
    st.sampled_from(["mse", "percentile", "entropy"]),
    st.sampled_from([8, 16]),
)
def test_a_range_is_ordered_and_within_what_was_seen(values, method, bits):
    low, high = METHODS[method].activation_range(statistics_of(values), bits)
    assert min(*values, 0) <= low <= high <= max(*values, 0)


@pytest.mark.parametrize(
    ("call", "weight"),
    [
        ("Conv <strides = [2,1], pads = [1,0,2,1], dilations = [1,2]> (x, w)", (3, 4, 3, 2)),
        ('Conv <group = 2, strides = [2,2], auto_pad = "SAME_LOWER"> (x, w)', (6, 2, 2, 4)),
        ('Conv <group = 4, strides = [3,3], auto_pad = "SAME_UPPER"> (x, w)', (4, 1, 4, 4)),
        ("ConvTranspose <group = 2, strides = [2,3], pads = [1,0,0,1]> (x, w)", (4, 3, 3, 2)),
        ("MatMul (x, w)", (5, 3)),
    ],
)
def test_matrices_times_patches_are_onnx_runtimes_layer(call, weight, tmp_path):
    model = parse(f"(float[2,4,7,5] x) => (float[?,?,?,?] y) {{ y = {call} }}", w=weight)
    layer = Layer.of(ir.load(normalised(model, tmp_path).model.path).graph[0])
    (sample,) = rows_of(samples_for(model, 1))
    matrices = layer.as_matrices(layer.weight)
    product = matrices @ layer.patches(sample["x"], np.arange(layer.positions))
    expected = np.moveaxis(run_onnx(model, [sample])["y"][0], 1 if layer.is_convolution else -1, 0)
    np.testing.assert_allclose(product.reshape(expected.shape), expected, atol=1e-5)
    np.testing.assert_array_equal(layer.as_weight(matrices), layer.weight)


@pytest.mark.parametrize("activation", ["Relu (a)", "Clip (a, zero, six)", "LeakyRelu (a)"])
def test_equalization_keeps_the_float_result_and_rescues_one_scale(activation, tmp_path):
    random, spread = np.random.default_rng(0), np.geomspace(0.02, 3, 8, dtype=np.float32)
    first, second = random.normal(size=(2, 8, 8, 1, 1)).astype(np.float32)
    model = parse(
        f"""(float[1,8,6,6] x) => (float[1,8,6,6] y) {{
            a = Conv (x, first, bias) b = {activation} y = Conv (b, second) }}""",
        first=first * spread[:, None, None, None],
        bias=spread,
        second=second / spread[:, None, None],
        zero=np.float32(0),
        six=np.float32(6),
    )
    plain, even = (quantized(model, tmp_path, PER_TENSOR, algorithms=a) for a in ([], ["cle"]))
    assert float_sqnr(model, even) > 110
    assert worst_sqnr(model, even) > max(worst_sqnr(model, plain) + 8, 30)
    assert ("Min" in even.source.nodes.values()) == ("Clip" in activation)


def _correlated_layer(offset):
    """Its 64 inputs are mixtures of 8 sources, around `offset`."""
    text = """(float[16,8] x) => (float[16,16] y) {
        [mix] m = MatMul (x, mixing) [move] a = Sub (m, offset) [layer] y = Gemm (a, w) }"""
    return parse(text, mixing=(8, 64), w=(64, 16), offset=np.float32(-offset))


@pytest.mark.parametrize(
    ("algorithm", "offset"), [("bias_correction", 3), ("adaptive_rounding", 0)]
)
def test_rounding_errors_are_made_up_for(algorithm, offset, tmp_path):
    model, recipe = (
        _correlated_layer(offset),
        {"precision": "fp32", "overrides": {"layer": "w4a16"}},
    )
    plain, better = (quantized(model, tmp_path, algorithms=a, **recipe) for a in ([], [algorithm]))
    assert worst_sqnr(model, better) > worst_sqnr(model, plain) + 8


@pytest.mark.parametrize("form", GELUS)
def test_each_spelling_of_gelu_becomes_one_node(form, tmp_path):
    model = parse(f"(float[2,8] in) => (float[2,8] out) {{ {GELUS[form]} }}", 11, **NUMBERS)
    assert list(normalised(model, tmp_path).model.nodes.values()) == ["Gelu"]
    model = parse(
        f"(float[2,8] in) => (float[2,8] out) {{ {GELUS[form]} }}",
        **NUMBERS | {"half": np.float32(0.6)},
    )
    assert "Gelu" not in normalised(model, tmp_path).model.nodes.values()


def test_a_transformer_is_repaired_and_its_old_names_still_serve(tmp_path):
    result = normalised(transformer(norm_first=True, outlier=1.0), tmp_path)
    kinds = Counter(result.model.nodes.values())
    assert (kinds["LayerNormalization"], kinds["Gelu"], kinds["Gemm"]) == (3, 1, 6)
    assert result.absorbed["down_bias"] == "down_layer"
    assert set(result.absorbed.values()) <= result.model.nodes.keys()


@pytest.mark.slow
@pytest.mark.parametrize(("norm_first", "added"), [(True, 2), (False, 3)])
def test_rotation_keeps_the_float_result_and_tames_an_outlier(norm_first, added, tmp_path):
    model = transformer(norm_first=norm_first, outlier=40)
    plain, turned = (
        quantized(model, tmp_path, method="minmax", algorithms=a)
        for a in (["bias_correction"], ["bias_correction", "rotation"])
    )
    assert float_sqnr(model, quantized(model, tmp_path, algorithms=["rotation"]), stretch=1) > 70
    assert worst_sqnr(model, turned) > worst_sqnr(model, plain) + 1
    assert turned.plan.activations["sum1"].scale[0] < plain.plan.activations["sum1"].scale[0] / 2
    assert f"added {added} layer" in turned.warnings[0]
    assert "rotated" not in " ".join(
        quantized(transformer(norm_first=norm_first), tmp_path).warnings
    )


MASKS = {
    "added": "[masked] a = Add (s, mask)",
    "chosen": "[masked] a = Where (kept, s, huge)",
    "multiplied": """f = Cast <to = 1> (kept_now) g = Sub (one, f) [masked] m = Mul (g, huge)
        a = Add (m, s)""",
    "subtracted": """f = Cast <to = 1> (kept_now) g = Sub (one, f) [masked] m = Mul (g, positive)
        a = Sub (s, m)""",
}


@pytest.mark.parametrize("precision", ["w8a8", "w8a16", "fp16"])
@pytest.mark.parametrize(
    ("form", "huge"),
    [(form, huge) for form in MASKS for huge in (-3.4e38, -2e4)]
    + [("added", -np.inf), ("chosen", -np.inf)],
)
def test_a_mask_is_shrunk_and_still_masks(form, huge, precision, tmp_path):
    kept = np.arange(16) % 4 < 3
    model = parse(
        f"""(float[4,16] x) => (float[4,16] y) {{
            s = Mul (x, three) kept_now = Less (x, two) kept_now2 = And (kept_now, kept)
            {MASKS[form].replace("kept_now", "kept_now2")} y = Softmax (a) }}""",
        **NUMBERS,
        kept=kept,
        mask=np.where(kept, 0, huge).astype(np.float32),
        huge=np.float32(huge),
        positive=np.float32(-huge),
    )
    result = quantized(model, tmp_path, precision=precision)
    (warning,) = result.warnings
    assert "in masked" in warning
    assert set(result.plan.precisions.values()) == {precision}
    samples = rows_of(samples_for(model, 8, seed=1))
    assert sqnr(run_onnx(model, samples)["y"], run_onnx(result.source.path, samples)["y"]) > 120
    assert worst_sqnr(model, result) > 28


@pytest.mark.parametrize("join", ["Concat <axis = 1> (boxes, scores)", "Mul (both, sizes)"])
def test_scores_survive_beside_boxes(join, tmp_path):
    model = parse(
        f"""(float[1,4,8,8] x) => (float[1,8,64] y) {{
            scores = Sigmoid (x) boxes = Mul (scores, size)
            both = Concat <axis = 1> (scores, scores)
            [join] joined = {join} y = Reshape (joined, shape) }}""",
        size=np.float32(640),
        sizes=np.float32([640] * 4 + [1] * 4).reshape(8, 1, 1),
        shape=np.array([1, 8, 64]),
    )
    result, samples = quantized(model, tmp_path), rows_of(samples_for(model, 4, seed=1))
    expected, actual = (run_onnx(m, samples)["y"][:, :, 4:] for m in (model, result.model.path))
    assert sqnr(expected, actual) > 35
    assert "16-bit activations: join" in result.warnings[0]
    only_8_bits = TargetRules(precisions=frozenset({"w8a8"}))
    assert "has no w8a16, so expect a loss" in quantized(model, tmp_path, only_8_bits).warnings[0]
