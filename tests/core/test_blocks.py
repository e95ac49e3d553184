"""Weights in blocks: the grid, the rounding, the layers that are spared, and AIMET's files."""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npucore
from npucore.config.rows.recipes import checked_recipe
from npucore.graph.editing import constant
from npucore.graph.sessions import cpu_session, infer
from npucore.latency.layers import read_layers
from npucore.latency.planned import as_expected, as_quantized
from npucore.quant import block_grid
from npucore.quant.aimet_reader import read_aimet
from npucore.quant.algorithms.adaptive_rounding import plan_turns
from npucore.quant.algorithms.unseen_data import input_gains
from npucore.quant.blocks.rounding import round_in_blocks
from npucore.quant.engine import Engine
from npucore.quant.sensitivity.gradients import gradients
from npucore.sdk import Recipe, TargetRules, load_model
from support.decoders import decoder
from support.models import parse, rows_of, run_onnx, samples_for, sqnr
from support.moments import moments_of
from support.stages import normalised, quantized, worst_sqnr
from support.workspace import require_qualcomm

BLOCKS = TargetRules(block_sizes=frozenset({16, 32}))


def in_blocks(model, tmp_path, **recipe):
    recipe = {"precision": "w4a16", "block_size": 16, "eight_bit_share": 0} | recipe
    return quantized(model, tmp_path, BLOCKS, **recipe)


def steps_of(weights):
    return (weights / block_grid.channel_scales(weights.T, 8).clip(1e-18)).astype(np.float32)


@given(st.integers(0, 10**6), st.sampled_from([16, 32]), st.integers(1, 4), st.booleans())
def test_any_weights_land_on_the_grid_and_stay_there(seed, size, blocks, is_adaptive):
    random = np.random.default_rng(seed)
    sizes = random.choice([0, 1e-6, 0.1, 1, 50], (blocks, 1, 5))
    weights = (random.standard_t(2, (blocks, size, 5)) * sizes).reshape(-1, 5)
    steps, rows = steps_of(weights), random.standard_normal((40, len(weights))) + 1
    turns = plan_turns(
        moments_of(rows), 1e-3, input_gains(steps.T[None]), has_bias=False, together=size
    )
    before = steps.copy()
    round_in_blocks(steps, size, turns if is_adaptive else None, is_free=False)
    multipliers = block_grid.multipliers_of(steps, size, is_free=False)
    assert multipliers.all()
    assert (multipliers.max(0) == 16).all()
    assert set(np.unique(steps / multipliers.repeat(size, 0))) <= set(range(-8, 8))
    if not is_adaptive:  # The search must do at least as well as the scale that clips nothing.
        cover = np.ceil(block_grid.covering_scales(block_grid.in_blocks(before, size), 1)).clip(
            1, 16
        )
        plain = block_grid.snapped(before, cover.repeat(size, 0))
        assert np.square(steps - before).sum() <= np.square(plain - before).sum() * 1.0001


@given(st.lists(st.integers(-128, 127), min_size=2, max_size=2))
def test_the_multiplier_that_is_read_off_is_the_largest_that_fits(codes):
    fits = [k for k in range(1, 17) if all(c % k == 0 and -8 <= c // k <= 7 for c in codes)]
    assert block_grid.multipliers_of(np.float32(codes)[:, None], 2, is_free=False).item() == max(
        fits, default=0
    )


@pytest.mark.slow
def test_each_step_of_the_recipe_gains_and_the_file_holds_the_plan(tmp_path):
    model = decoder()
    by_channel = quantized(model, tmp_path, BLOCKS, precision="w4a16", algorithms=())
    plain, full = in_blocks(model, tmp_path, algorithms=()), in_blocks(model, tmp_path)
    assert not by_channel.plan.blocks
    scores = [worst_sqnr(model, result) for result in (by_channel, plain, full)]
    assert scores[0] + 1 < scores[1] < scores[2] - 5
    assert "no multiple of 16: start." in " ".join(full.warnings)
    assert len(full.plan.blocks) == 7
    assert [full.model.nodes[name] for name in ("up0", "up0/bias")] == ["MatMul", "Add"]
    source, deployed = load_model(full.source).graph, load_model(full.model).graph
    for name in full.plan.blocks:
        integers, scales = (
            constant(deployed.initializers[f"{name}/{part}"]) for part in ("quantized", "scale")
        )
        assert integers.dtype.name == "int4"
        assert scales / (scales.max(0) / 16) == pytest.approx(full.plan.block_multipliers(name))
        real = integers.astype(np.float32) * scales.repeat(16, 0)
        assert real == pytest.approx(constant(source.initializers[name]), rel=1e-6)


def test_a_wide_layer_whose_covariance_is_in_parts_is_rounded_in_whole_blocks(tmp_path):
    random = np.random.default_rng(0)
    model = parse(
        "(float[32,8] x) => (float[32,4] y) { h = MatMul (x, a) g = Gemm (h, b, c) y = Relu (g) }",
        a=random.standard_normal((8, 608), np.float32),
        b=random.standard_normal((608, 4), np.float32),
        c=np.array([-90, 0, 5, 90], np.float32),
    )
    result = in_blocks(model, tmp_path, block_size=32)
    assert result.plan.blocks == {"b": 32}
    assert worst_sqnr(model, result) > 35


@pytest.mark.slow
@pytest.mark.parametrize("output", ["y", "logits"])
def test_the_layer_that_is_spared_is_the_one_that_trying_each_would_pick(output, tmp_path):
    model, plain = decoder(fragile=8, output=output), {"algorithms": ()}
    spared = in_blocks(model, tmp_path, eight_bit_share=0.25, overrides={"head": "w8a16"}, **plain)
    layers = [f"{kind}{at}" for kind in ("gate", "up", "down") for at in range(2)]
    tried = {
        name: worst_sqnr(
            model, in_blocks(model, tmp_path, overrides={"head": "w8a16", name: "w8a16"}, **plain)
        )
        for name in layers
    }
    (chosen,) = [name for name in layers if spared.plan.precisions[name] == "w8a16"]
    assert tried[chosen] > max(tried.values()) - 0.1
    assert "1 sensitive layer, with 17% of the weights" in " ".join(spared.warnings)


@pytest.mark.parametrize("share", [0, 0.25, 0.5, 1])
def test_an_estimate_counts_the_weights_that_a_build_keeps_at_8_bits(share, tmp_path):
    recipe = Recipe(precision="w4a16", block_size=16, eight_bit_share=share)
    built = in_blocks(decoder(), tmp_path, eight_bit_share=share, algorithms=())
    networks = (
        as_expected(read_layers(built.source.path), recipe, BLOCKS),
        as_quantized(built, recipe, BLOCKS),
    )
    expected, real = (
        sum(work.get("weight_bytes", 0) for work in network.workload().work.values())
        for network in networks
    )
    assert expected == pytest.approx(real, rel=0.05)


def test_gradients_are_those_of_finite_differences():
    random = np.random.default_rng(0)
    model = parse(
        """(float[2,4,6] x) => (float[8,3] y) {
        n = RMSNormalization (x, gain) l = LayerNormalization (x, gain) d = Sub (n, l)
        t = Transpose <perm = [0,2,1]> (l) s = MatMul (n, t) h = Div (s, two) p = Softmax (h)
        m = MatMul (p, d) a = Slice (m, one, five, last, stride) c = Concat <axis = -1> (a, x)
        g = Sigmoid (c) q = Slice (x, one, stride, last) u = Mul (g, q) r = Reshape (u, flat)
        y = Gemm <transB = 1> (r, w) }""",
        opset=23,
        gain=random.uniform(0.5, 2, 6).astype(np.float32),
        w=random.standard_normal((3, 8), np.float32),
        two=np.float32(2),
        **{k: np.array([v]) for k, v in {"one": 1, "five": 5, "last": -1, "stride": 2}.items()},
        flat=np.array([8, 8]),
    )
    model = ir.from_proto(onnx.shape_inference.infer_shapes(model))
    graph, (y,) = model.graph, model.graph.outputs
    graph.outputs.extend(node.outputs[0] for node in graph[:-1])
    session = cpu_session(ir.to_proto(model).SerializeToString())
    x, nudge = random.standard_normal((2, 2, 4, 6), np.float32)
    seed = random.standard_normal((8, 3), np.float32)
    found = {y: seed}
    assert list(gradients(graph, {"x": x, **infer(session, {"x": x})}, found, random))
    above, below = (infer(session, {"x": x + step * nudge})["y"] for step in (0.005, -0.005))
    expected = ((above - below) * seed).sum() / 0.01
    assert (found[graph.inputs[0]] * nudge).sum() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("rules", "changes", "message"),
    [
        (TargetRules(), {}, "chip has no weights in blocks"),
        (BLOCKS, {"block_size": 64}, "Choose from: 16, 32"),
        (BLOCKS, {"per_channel": False}, "does not go with per_channel"),
    ],
)
def test_blocks_that_a_target_lacks_are_refused(rules, changes, message):
    recipe = Recipe(**{"precision": "w4a16", "block_size": 32} | changes)
    with pytest.raises(npucore.InputError, match=message):
        checked_recipe(recipe, rules, ["mse"], "chip")
    checked_recipe(recipe.model_copy(update={"precision": Recipe().precision}), rules, ["mse"], "")


def test_rotating_an_rms_stream_keeps_the_float_result_and_tames_its_outlier(tmp_path):
    model = decoder(outlier=60)
    rotated = quantized(model, tmp_path, precision="w8a8", algorithms=["rotation"])
    samples = rows_of(samples_for(model, 4))
    assert sqnr(run_onnx(model, samples)["y"], run_onnx(rotated.source.path, samples)["y"]) > 90
    assert list(rotated.model.nodes.values()).count("RMSNormalization") == 3
    plain = quantized(model, tmp_path, precision="w8a8", algorithms=())
    assert worst_sqnr(model, rotated) > worst_sqnr(model, plain) + 2


def from_encodings(model, path, tmp_path, rules=BLOCKS):
    imported = model.model_copy(update={"imported": read_aimet(path)})
    return Engine(Recipe(), rules).quantize(imported, None, Path(tempfile.mkdtemp(dir=tmp_path)))


@pytest.mark.slow
def test_blocks_come_back_exactly_from_our_encodings_and_from_our_onnx(tmp_path):
    model = decoder()
    first, samples = in_blocks(model, tmp_path), rows_of(samples_for(model, 2))
    lifted = normalised(onnx.load(first.model.path), tmp_path).model
    again = Engine(Recipe(), BLOCKS).quantize(lifted, None, tmp_path)
    expected = run_onnx(first.model.path, samples)["y"]
    for result in (from_encodings(first.source, first.encodings, tmp_path), again):
        assert list(result.plan.blocks.values()) == [16] * 7
        assert not result.warnings
        assert sqnr(expected, run_onnx(result.model.path, samples)["y"]) > 70


MULTIPLIERS, CHANNELS = np.array([[16, 3], [5, 16], [16, 1]]), np.array([[0.01], [0.02], [0.04]])
IN_BLOCKS = {"name": "w", "block_size": 16}
SECTIONS = {"1.0.0": "param_encodings", "2.0.0": "encodings"}
PER_BLOCK = {"dtype": "INT", "enc_type": "PER_BLOCK", "bw": 4, "offset": [-8] * 6}
ENTRIES = [
    ("1.0.0", PER_BLOCK | {"scale": (MULTIPLIERS * CHANNELS).ravel().tolist()}),
    (
        "1.0.0",
        {"dtype": "INT", "enc_type": "LPBQ", "bw": 8, "compressed_bw": 4, "offset": [-128] * 3}
        | {"scale": CHANNELS[:, 0].tolist(), "per_block_int_scale": MULTIPLIERS.ravel().tolist()},
    ),
    ("2.0.0", {"output_dtype": "int4", "axis": 0, "y_scale": (MULTIPLIERS * CHANNELS).T.tolist()}),
    (
        "2.0.0",
        {"output_dtype": "int4", "axis": 0, "per_block_int_scale": MULTIPLIERS.T.tolist()}
        | {"per_channel_float_scale": CHANNELS.T.tolist()},
    ),
]


def with_entry(version, entry, tmp_path, rules=BLOCKS, layer="MatMul"):
    """Return a layer's weights, and the layer as it is quantized with this entry for them."""
    wide = {"bw": 16, "dtype": "INT", "scale": [1e-3], "offset": [-32768]}
    wide |= {"output_dtype": "int16", "y_scale": 1e-3}
    content = {"version": version, "activation_encodings": []}
    content[SECTIONS[version]] = [IN_BLOCKS | entry, wide | {"name": "x"}, wide | {"name": "y"}]
    (tmp_path / "e.json").write_text(json.dumps(content))
    weights = np.random.default_rng(0).uniform(-7, 7, (32, 3)).astype(np.float32)
    weights *= (MULTIPLIERS * CHANNELS).T.repeat(16, 0)
    model = parse(f"(float[1,32] x) => (float[1,3] y) {{ y = {layer} (x, w) }}", w=weights)
    return weights, from_encodings(
        normalised(model, tmp_path).model, tmp_path / "e.json", tmp_path, rules
    )


@pytest.mark.parametrize(("version", "entry"), ENTRIES)
@pytest.mark.parametrize("layer", ["MatMul", "Gemm"])
def test_aimets_four_spellings_of_blocks_mean_the_same(version, entry, layer, tmp_path):
    weights, result = with_entry(version, entry, tmp_path, layer=layer)
    assert not result.warnings
    integers = constant(load_model(result.model).graph.initializers["w/quantized"])
    expected = np.rint(weights / (MULTIPLIERS * CHANNELS).T.repeat(16, 0))
    assert np.array_equal(integers.astype(int), expected)
    (written,) = json.loads(result.encodings.read_text())["param_encodings"]
    assert written.pop("scale") == pytest.approx(CHANNELS[:, 0])
    assert written | {"scale": 0} == IN_BLOCKS | ENTRIES[1][1] | {"is_sym": True, "scale": 0}


def test_imported_scales_off_the_grid_are_moved_onto_it_with_a_warning(tmp_path):
    scales = (MULTIPLIERS + 0.4) * CHANNELS
    weights, result = with_entry("1.0.0", PER_BLOCK | {"scale": scales.ravel().tolist()}, tmp_path)
    assert "get new scales: w." in result.warnings[0]
    assert sqnr(weights, constant(load_model(result.source).graph.initializers["w"])) > 20


@pytest.mark.parametrize(
    ("change", "rules", "message"),
    [
        ({"offset": [-7] * 6}, BLOCKS, "must be symmetric"),
        ({"scale": [0.0] * 6}, BLOCKS, "not a positive number"),
        ({"scale": [1.0] * 5}, BLOCKS, "do not tile its shape"),
    ],
)
def test_imported_blocks_that_cannot_be_used_are_named(change, rules, message, tmp_path):
    with pytest.raises(npucore.InputError, match=f'"w".*{message}'):
        with_entry("1.0.0", ENTRIES[0][1] | change, tmp_path, rules)


def test_blocks_that_one_target_cannot_use_are_no_fault_of_the_input(tmp_path):
    with pytest.raises(npucore.BackendError, match=r'"w".*this target cannot use'):
        with_entry("1.0.0", ENTRIES[0][1], tmp_path, TargetRules())


RECIPE = {"precision": "w4a16", "block_size": 16, "eight_bit_share": 0}


@pytest.mark.slow
def test_diagnose_blames_weights_in_blocks_and_tune_mends_them(workspace):
    recipe = RECIPE | {"algorithms": []}
    config = workspace.use(decoder()).config(quantization=recipe, gates={"min_sqnr_db": 22})
    (diagnosed,) = npucore.diagnose(config, workspace.out).results
    assert diagnosed.culprits[0].overrides == {"head": "w8a16"}
    (tuned,) = npucore.tune(config, workspace.out).results
    assert tuned.passed
    assert tuned.chosen.recipe.block_size == 16
    assert "adaptive_rounding" in tuned.chosen.recipe.algorithms


@pytest.mark.slow
def test_htps_simulator_computes_blocks_with_a_bias_as_the_emulator_does(workspace):
    require_qualcomm()
    row = {"backend": "qnn", "target": "sm8650", "options": {"estimate_for": "none"}}
    config = workspace.use(decoder()).config(row, quantization=RECIPE, verify=False)
    assert npucore.build(config, workspace.out).exit_code == 0
    bundle = workspace.out / "qnn"
    sample = rows_of(workspace.evaluation)[0]
    with npucore.open_bundle(bundle, execute_on="vendor_simulator") as simulator:
        actual = simulator.run(sample)["y"]
    emulated = run_onnx(bundle / "model.onnx", [sample])["y"]
    assert sqnr(emulated[0], actual) > 50  # Rounding the weights again would leave under 30 dB.
