import json
import os

import numpy as np
import onnx
import pytest

from npucore.quant.statistics.calibrating import calibrate
from npucore.sdk import TargetRules
from support.models import parse, rows_of, samples_for, small_cnn
from support.operators import operator_zoo
from support.random_graphs import random_graph
from support.stages import normalised, quantized, worst_sqnr

HEALTHY_DB = 25
CONV = "(float[1,4,8,8] x) => (float[1,4,8,8] y)"


def stored_types(result):
    tensors = onnx.load(result.model.path).graph.initializer
    return {t.name: onnx.helper.tensor_dtype_to_np_dtype(t.data_type).name for t in tensors}


@pytest.mark.parametrize(
    ("precision", "least"), [("fp32", 100), ("fp16", 55), ("w8a16", 40), ("w8a8", 33), ("w4a8", 15)]
)
def test_every_operator_at_every_precision(precision, least, tmp_path):
    model = operator_zoo()
    assert worst_sqnr(model, quantized(model, tmp_path, precision=precision)) > least


def test_float32_that_runs_as_float16_ships_as_float32_and_simulates_the_rounding(tmp_path):
    model = small_cnn()
    result = quantized(model, tmp_path, TargetRules(float32_runs_as_float16=True), precision="fp16")
    assert "Cast" not in result.model.nodes.values()
    assert 55 < worst_sqnr(model, result) < 80


@pytest.mark.parametrize(("classes", "spread"), [(1000, 3), (100, 0.3)])
def test_a_softmax_whose_pinned_steps_are_too_coarse_gets_16_bits(classes, spread, tmp_path):
    model = parse(
        f"(float[1,{classes}] x) => (float[] y) {{ s = Mul (x, k) [soft] y = Softmax (s) }}",
        k=np.float32(spread),
    )
    free = quantized(model, tmp_path, precision="w8a8")
    rules = TargetRules(pinned={("Softmax", 8): (1 / 256, 0)})
    pinned = quantized(model, tmp_path, rules, precision="w8a8")
    assert (free.plan.precisions["soft"], pinned.plan.precisions["soft"]) == ("w8a8", "w8a16")
    assert worst_sqnr(model, pinned) > HEALTHY_DB


def test_per_channel_saves_weak_channels(tmp_path):
    gains = np.float32([1, 1e-3]).reshape(2, 1, 1, 1)
    model = parse(
        "(float[1,2,8,8] x) => (float[1,2,8,8] y) { y = Conv <group = 2> (x, w) }", w=gains
    )
    assert quantized(model, tmp_path).plan.constants["w"].scale == pytest.approx(
        gains.ravel() / 127
    )
    assert len(quantized(model, tmp_path, per_channel=False).plan.constants["w"].scale) == 1


def test_relu_fuses_into_the_encoding_and_pooling_shares_it(tmp_path):
    plan = quantized(small_cnn(), tmp_path).plan
    assert plan.fused == {"/stem/Relu": "/stem/Conv"}
    assert "a" not in plan.activations
    assert plan.activations["b"] == plan.activations["c"] == plan.activations["d"]
    assert plan.activations["b"].zero_point == (0,)


def test_a_clip_that_the_encoding_cannot_do_stays(tmp_path):
    model = parse(
        f"{CONV} {{ a = Conv (x, w) y = Clip (a, low, high) }}",
        w=(4, 4, 1, 1),
        low=np.float32(0.3),
        high=np.float32(0.6),
    )
    result = quantized(model, tmp_path)
    assert "Clip" in result.model.nodes.values()
    assert worst_sqnr(model, result) > HEALTHY_DB


def test_an_override_converts_at_its_borders_and_covers_the_fused_activation(tmp_path):
    model = small_cnn()
    result = quantized(model, tmp_path, overrides={"/stem/Conv": "w8a16", "/head/Gemm": "fp16"})
    assert result.plan.activations["b"].bits == 16
    assert result.plan.conversions["b"].bits == 8
    assert stored_types(result)["w2"] == "float16"
    assert worst_sqnr(model, result) > HEALTHY_DB


@pytest.mark.parametrize("precision", ["w8a8", "w8a16"])
@pytest.mark.parametrize("channel", [0.0, 1e-12])
def test_a_degenerate_channel_keeps_its_bias(channel, precision, tmp_path):
    weight = np.random.default_rng(0).normal(size=(4, 4, 1, 1)).astype(np.float32)
    weight[0] = channel
    model = parse(f"{CONV} {{ y = Conv (x, w, b) }}", w=weight, b=np.float32([5, 0.1, 0, -0.2]))
    assert worst_sqnr(model, quantized(model, tmp_path, precision=precision)) > 40


def test_a_shared_bias_gets_a_copy_at_each_layers_own_scale(tmp_path):
    model = parse(
        f"{CONV} {{ c = Conv (x, w, b) m = Mul (x, k) d = Conv (m, w, b) y = Add (c, d) }}",
        w=(4, 4, 1, 1),
        b=(4,),
        k=np.float32(0.05),
    )
    result = quantized(model, tmp_path)
    plan = result.plan
    for conv in (n for n in onnx.load(result.source.path).graph.node if n.op_type == "Conv"):
        data, weight, bias = conv.input
        product = plan.activations[data].scale[0] * np.array(plan.constants[weight].scale)
        assert plan.constants[bias].scale == pytest.approx(product)
    assert worst_sqnr(model, result) > HEALTHY_DB


def test_computed_weights_really_become_int8(tmp_path):
    model = parse(
        f"{CONV} {{ t = Transpose (k) w = Identity (t) y = Conv (x, w) }}", k=(1, 1, 4, 4)
    )
    assert stored_types(quantized(model, tmp_path))["w/quantized"] == "int8"


def test_a_float16_model_keeps_its_boundary(tmp_path):
    model = parse(
        "(float16[1,4,8,8] x) => (float16[1,4,8,8] y) { y = Conv (x, w) }",
        w=np.random.default_rng(0).normal(size=(4, 4, 1, 1)).astype(np.float16),
    )
    result = quantized(model, tmp_path)
    assert stored_types(result)["w/quantized"] == "int8"
    assert worst_sqnr(model, result) > HEALTHY_DB


def test_an_undecided_branch_is_reported_as_left_in_float(tmp_path):
    model = parse(
        f"""{CONV} {{ r = Conv (x, w) m = ReduceMax <keepdims = 0> (x) flag = Greater (m, k)
            [choice] y = If (flag) <
                then_branch = t () => (float[1,4,8,8] a) {{ a = Conv (r, w) }},
                else_branch = e () => (float[1,4,8,8] b) {{ b = Neg (r) }}> }}""",
        w=(4, 4, 1, 1),
        k=np.float32(0.5),
    )
    result = quantized(model, tmp_path)
    assert result.warnings == ("Left in float (control flow hides the layers inside): choice.",)
    assert worst_sqnr(model, result) > HEALTHY_DB


def test_encodings_follow_aimets_conventions(tmp_path):
    result = quantized(small_cnn(), tmp_path, overrides={"/head/Gemm": "fp16"})
    content = json.loads(result.encodings.read_text())
    (image,) = content["activation_encodings"]["image"]
    assert image["offset"] == -result.plan.activations["image"].zero_point[0] < 0
    assert image["min"] == pytest.approx(image["offset"] * image["scale"])
    assert image["max"] == pytest.approx(1, abs=0.01)
    channels = content["param_encodings"]["w1"]
    assert [(c["offset"], c["is_symmetric"]) for c in channels] == [(-128, "True")] * 8
    assert content["activation_encodings"]["logits"] == [{"bitwidth": 16, "dtype": "float"}]


RULES = [
    TargetRules(),
    TargetRules(float32_runs_as_float16=True),
    TargetRules(signed_weights=False, per_channel_ops=frozenset(), least_range=0.01),
    TargetRules(integer_layers=lambda node: node.op_type in {"Conv", "MatMul"}),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("NPUCORE_TEST_SEEDS", 40))))
def test_random_graphs_with_random_recipes_stay_healthy(seed, tmp_path):
    (model, names), random = random_graph(seed), np.random.default_rng(seed)
    precisions = ["w8a8", "w8a8", "w8a16", "fp16", "fp32"]
    result = quantized(
        model,
        tmp_path,
        RULES[seed % len(RULES)],
        overrides={name: str(random.choice(precisions)) for name in names[: seed % 3 * 4]},
        method=str(random.choice(["minmax", "percentile", "mse", "entropy"])),
    )
    plan = result.plan
    for encoding in (*plan.activations.values(), *plan.constants.values()):
        assert all(0 < scale < np.inf for scale in encoding.scale)
    assert worst_sqnr(model, result) > HEALTHY_DB


def test_the_statistics_are_the_same_with_and_without_moments(tmp_path):
    model = operator_zoo()
    samples = [("sample", sample) for sample in rows_of(samples_for(model, 8))]
    plain = normalised(model, tmp_path).model
    alone, beside = (
        calibrate(plain, samples, 8, folder, None).statistics for folder in (None, tmp_path)
    )
    assert alone.keys() == beside.keys()
    for name, seen in alone.items():
        np.testing.assert_equal(vars(seen), vars(beside[name]))
