"""Several shapes in one bundle, against the dynamic model on ONNX Runtime."""

import json
import re

import numpy as np
import onnx
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import npucore
from npucore.contracts.plan import LayerMoments
from npucore.data.closed_loop import ClosedLoop, cache_axes
from npucore.data.sequences import StepLayout
from npucore.data.variants import Variants
from npucore.host.bundles import read_bundle
from npucore.project.opening import open_project
from npucore.quant import refinement
from npucore.quant.statistics.merging import pooled
from npucore.report.terminal import Terminal
from npucore.sdk import TensorSpec
from support.models import parse, run_onnx, small_cnn, sqnr
from support.variants import (
    attention_by_hand,
    attention_config,
    line_config,
    line_model,
    line_of,
    prefill_then_decode,
)


def built(config, out):
    (row,) = npucore.build(config, out).results
    assert row.status == "ok", row.error
    return out / row.name


def in_float(line, width):
    padded = np.pad(line, [(0, 0)] * 3 + [(0, width - line.shape[-1])])
    return run_onnx(line_model(), [{"x": padded}])["y"][0]


def constants_of(path):
    return {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


@pytest.mark.slow
def test_variants_have_the_same_weights_and_encodings_and_store_them_once(tmp_path, monkeypatch):
    rounded, round_adaptively = [], refinement.round_adaptively
    monkeypatch.setattr(
        refinement,
        "round_adaptively",
        lambda *given, **named: rounded.append(1) or round_adaptively(*given, **named),
    )
    algorithms = ["cle", "adaptive_rounding", "bias_correction"]
    config = line_config(tmp_path, quantization={"algorithms": algorithms})
    folder = built(config, tmp_path / "out")
    assert len(rounded) == 3  # Once for each layer.
    manifest = read_bundle(folder).manifest
    assert list(manifest.variants) == ["narrow", "middle", "wide"]
    assert manifest.inputs[0].shape == (1, 3, 8, 64)
    assert manifest.verified_on == "host"
    assert {*manifest.compiled.files} == {"narrow.onnx", "middle.onnx", "wide.onnx", "weights.data"}
    assert manifest.files["weights.data"].size < 1.01 * (64 * 16 * 12 + 64 * 24)
    narrow, wide = (constants_of(folder / f"{name}.onnx") for name in ("narrow", "wide"))
    quantized = [name for name in wide if name.endswith(("quantized", "scale", "zero_point"))]
    assert len(quantized) > 30
    for name in quantized:
        np.testing.assert_array_equal(narrow[name], wide[name], err_msg=name)
    encodings = [json.loads(path.read_text()) for path in folder.glob("*.encodings.json")]
    assert len(encodings) == 3
    assert encodings[0] == encodings[1] == encodings[2]

    with npucore.open_bundle(folder) as model:
        for width, taken in ((1, 16), (16, 16), (17, 32), (64, 64)):
            y = model.run({"x": line_of(width)})["y"]
            assert y.shape == (1, taken // 2, 24)
            assert sqnr(in_float(line_of(width), taken), y) > 25
        with pytest.raises(
            npucore.InputError, match=r"x \[1, 3, 8, 65\].*wide takes x \[1, 3, 8, 64"
        ):
            model.run({"x": line_of(65)})
        with pytest.raises(npucore.InputError, match="no variant fits"):
            model.run({"x": line_of(16)[:, :, :7]})  # Only an axis that varies is padded.


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "rows", "least_db"), [("w8a16", 3, 30), ("fp32", 4, 100)])
def test_prefill_and_decode_keep_one_state(tmp_path, precision, rows, least_db):
    folder = built(attention_config(tmp_path, precision=precision, rows=rows), tmp_path / "out")
    tokens = np.random.default_rng(5).normal(size=(12, 32)).astype(np.float32)
    with npucore.open_bundle(folder) as model:
        outputs = prefill_then_decode(model, tokens, 5, rows)
        assert min(map(sqnr, attention_by_hand(tokens), outputs)) > least_db
        with pytest.raises(npucore.InputError, match="Padding would enter the state"):
            model.step({"x": tokens[None, :2], "mask": np.zeros((1, 2, 6))})
        with pytest.raises(npucore.InputError, match="new_rows is 2, but the step adds 1"):
            model.step({"x": tokens[None, :1], "mask": np.zeros((1, 1, 5))}, new_rows=2)
    manifest = read_bundle(folder).manifest
    assert list(manifest.state_encodings) == (["past"] if precision == "w8a16" else [])


@pytest.mark.slow
def test_every_command_tells_the_variants_apart(tmp_path, capsys):
    config, out = line_config(tmp_path), tmp_path / "out"
    report = npucore.compare(config, out)
    (row,) = report.results
    counts = {name: (variant.samples, variant.padded) for name, variant in row.variants.items()}
    assert counts == {"narrow": (3, 2), "middle": (1, 0), "wide": (1, 0)}
    assert {variant.latency.source for variant in row.variants.values()} == {"measured"}
    assert "3 (2 padded)" in (out / "report.html").read_text(encoding="utf-8")

    ran = npucore.run(out / "ort", tmp_path / "evaluation")
    assert ran.variants == ("narrow", "narrow", "middle", "wide", "narrow")
    assert "2 of 5 samples had zeros added" in ran.warnings[-1]
    assert ran.arrays["y"].shape == (5, 1, 32, 24)
    assert np.isnan(ran.arrays["y"][1, :, 8:]).all()
    narrow = [in_float(line_of(width, at), 16) for at, width in ((0, 16), (1, 13), (4, 9))]
    measured = sqnr(narrow, ran.arrays["y"][[0, 1, 4], :, :8])
    assert measured == pytest.approx(row.variants["narrow"].sqnr_db, abs=0.01)
    in_memory = npucore.run(out / "ort", [{"x": line_of(width)} for width in (13, 64)])
    assert in_memory.variants == ("narrow", "wide")

    timed = npucore.bench(out / "ort", tmp_path / "evaluation", runs=5, warmup=0)
    assert [variant.latency.runs for variant in timed.variants.values()] == [5, 5, 5]
    estimates = npucore.estimate(config | {"backends": ["ascend"]})
    times = [variant.latency.p50_ms for variant in estimates.results[0].variants.values()]
    assert times[0] < times[1] < times[2] == estimates.results[0].latency.p50_ms
    for result in (report, timed, estimates, npucore.inspect(out / "ort")):
        Terminal(verbose=True).show(result, "")
        assert re.search(r"narrow +x \[1, 3, 8, 16\]", capsys.readouterr().out)

    diagnosis = npucore.diagnose(config, tmp_path / "diagnosis")
    assert 'variant "narrow", which takes 3 of 5' in diagnosis.notes[-1]
    stages = {stage.stage: stage.sqnr_db for stage in diagnosis.results[0].stages}
    assert stages["graph_rewrites"] > 90
    assert stages["backend"] == pytest.approx(measured, abs=0.01)
    assert stages["activations_quantized"] == pytest.approx(measured, abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("make_config", [line_config, attention_config])
def test_auto_raises_the_precision_of_all_variants(tmp_path, make_config):
    config = make_config(tmp_path, precision="auto", gates={"min_sqnr_db": 36})
    (row,) = npucore.compare(config, tmp_path / "out").results
    assert row.auto.passed
    assert set(row.precisions) != {"w8a8"}
    variants = read_bundle(tmp_path / "out" / "ort").manifest.variants.values()
    assert all(variant.manifest.precisions == row.precisions for variant in variants)


@pytest.mark.parametrize("calibrated", [4, 256])
def test_a_variant_without_samples_is_calibrated_too(tmp_path, calibrated):
    """A sum grows with the width and a Softmax shrinks, so neither width's ranges would do."""
    model = parse(
        """(float[1,W] x) => (float[1,1] total, float[1,W] shares) {
            total = ReduceSum (x) soft = Softmax (x) shares = Mul (soft, two) }""",
        two=np.float32(2),
    )
    onnx.save(model, tmp_path / "model.onnx")
    random = np.random.default_rng(0)
    np.save(tmp_path / "data.npy", random.uniform(0, 1, (40, calibrated)).astype(np.float32))
    config = {
        "model": tmp_path / "model.onnx",
        "variants": {4: {"x": [1, 4]}, 256: {"x": [1, 256]}},
        "calibration": tmp_path / "data.npy",
        "quantization": {"precision": "w8a16"},
        "backends": "ort",
        "verify": False,
    }
    with npucore.open_bundle(built(config, tmp_path / "out")) as opened:
        for width in (4, 256):
            sample = {"x": random.uniform(0.2, 0.8, (1, width)).astype(np.float32)}
            actual = opened.run(sample)
            for name, expected in run_onnx(model, [sample]).items():
                assert sqnr(expected[0], actual[name]) > 40


@pytest.mark.parametrize("scaling", ["g = Mul (n, gain)", "g = Identity (n)"])
def test_a_spelled_out_norm_has_the_same_gain_at_every_width(scaling, tmp_path):
    model = parse(
        f"""(float[1,3,8,W] x) => (float[1,W,3,8] y) {{
            t = Transpose <perm = [0,3,1,2]> (x)
            mean = ReduceMean <axes = [-1]> (t) d = Sub (t, mean) squares = Mul (d, d)
            variance = ReduceMean <axes = [-1]> (squares) e = Add (variance, epsilon) s = Sqrt (e)
            n = Div (d, s) {scaling} y = Add (g, bias) }}""",
        opset=13,
        gain=(8,),
        bias=(8,),
        epsilon=np.float32(1e-5),
    )
    config = line_config(tmp_path, precision="w8a16", model=tmp_path / "norm.onnx", verify=False)
    onnx.save(model, config["model"])
    folder = built(config, tmp_path / "out")
    nodes = onnx.load(folder / "wide.onnx").graph.node
    assert "LayerNormalization" in {node.op_type for node in nodes}
    assert read_bundle(folder).manifest.warnings == ()


@pytest.mark.slow
def test_a_row_is_doubtful_if_a_variant_took_no_sample(tmp_path):
    config = line_config(
        tmp_path, precision="fp32", evaluation=[{"x": line_of(16, seed)} for seed in range(2)]
    )
    (row,) = npucore.compare(config, tmp_path / "out").results
    assert row.fitness.verdict == "doubtful"
    assert row.fitness.reason.startswith("No sample has the shapes of middle, wide,")


@pytest.mark.slow
def test_graphs_that_differ_share_what_they_can_and_say_the_rest(tmp_path):
    """The Tile is gone from the narrow variant, and the table is cut to each width."""
    gains = np.float32(10) ** np.linspace(-1, 1, 16, dtype=np.float32)
    random = np.random.default_rng(1)
    model = parse(
        """(float[1,3,8,W] x) => (float[1,4,H,W] y, float[1,3,8,5] z) {
            width = Shape <start = 3> (x) times = Div (width, sixteen)
            repeats = Concat <axis = 0> (one, one, times, one)
            [first] a = Conv (x, w1) b = Relu (a) c = Tile (b, repeats) [second] y = Conv (c, w2)
            cut = Slice (table, zero, width, zero) [by_width] z = MatMul (x, cut) }""",
        w1=(random.normal(size=(16, 3, 1, 1)) * gains[:, None, None, None]).astype(np.float32),
        w2=(random.normal(size=(4, 16, 1, 1)) / gains[:, None, None]).astype(np.float32),
        table=(64, 5),
        **{name: np.array([n]) for name, n in {"zero": 0, "sixteen": 16, "one": 1}.items()},
    )
    config = line_config(tmp_path, precision="w8a16", model=tmp_path / "uneven.onnx", verify=False)
    onnx.save(model, config["model"])
    folder = built(config, tmp_path / "out")
    warnings = " ".join(read_bundle(folder).manifest.warnings)
    assert "cle was left out" in warnings
    assert "other weights in each variant: by_width." in warnings
    with npucore.open_bundle(folder) as opened:
        for sample in ({"x": line_of(16)}, {"x": line_of(64)}):
            actual = opened.run(sample)
            for name, expected in run_onnx(model, [sample]).items():
                assert sqnr(expected[0], actual[name]) > 20


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_plugins")
def test_a_node_that_only_a_smaller_variant_has_can_fail_the_row(tmp_path):
    model = parse(
        """(float[1,N] x) => (float[1,8] y) {
            width = Shape <start = 1> (x) times = Div (eight, width)
            repeats = Concat <axis = 0> (one, times) [fill] filled = Tile (x, repeats)
            y = Softplus (filled) }""",
        eight=np.array([8]),
        one=np.array([1]),
    )
    onnx.save(model, tmp_path / "model.onnx")
    config = {
        "model": tmp_path / "model.onnx",
        "variants": {"short": {"x": [1, 2]}, "long": {"x": [1, 8]}},
        "backends": [{"backend": "picky", "options": {"refuses": ["Tile", "Gather"]}}],
    }
    (row,) = npucore.check(config).results
    assert row.status == "failed"
    assert '"fill" (Tile): In variant "short": No kernel.' in row.error
    assert [verdict.node for verdict in row.verdicts if verdict.status == "unsupported"] == ["fill"]


def prepared(config):
    with open_project(config, progress=False) as project:
        return list(project.evaluation().prepare())


def test_a_picture_keeps_its_aspect_ratio_and_gets_zeros_behind_it(tmp_path):
    config = line_config(tmp_path, "ort", "fp32", calibration=None, evaluation=tmp_path / "crops")
    (tmp_path / "crops").mkdir()
    for number, (height, width) in enumerate([(16, 20), (4, 9), (30, 9), (16, 128)]):
        Image.new("RGB", (width, height), "white").save(tmp_path / "crops" / f"{number}.png")
    scale = {"normalize": {"mean": 127.5, "std": 127.5}}
    lines = prepared(config | {"preprocess": [{"resize": {"height": 8}}, scale]})
    rows = [line.inputs["x"][0, 0, 0].tolist() for line in lines]
    assert rows == [[1] * 10 + [0] * 6, [1] * 18 + [0] * 14, [1] * 3 + [0] * 13, [1] * 64]
    assert (lines[0].scene.geometry.size, lines[0].scene.geometry.scale) == ((8, 16), (0.5, 0.5))
    boxed = prepared(config | {"preprocess": [{"letterbox": [8, 64]}]})
    assert [line.inputs["x"].shape[-1] for line in boxed] == [16, 32, 16, 64]
    assert [(line.inputs["x"][0, 0, 0] == 255).sum() for line in boxed] == [10, 18, 2, 64]
    Image.new("RGB", (130, 16)).save(tmp_path / "crops" / "long.png")
    with pytest.raises(npucore.InputError, match=r"long.png: no variant fits x \[1, 3, 8, 65\]"):
        prepared(config | {"preprocess": [{"resize": {"height": 8}}, scale]})


def test_every_form_of_data_finds_its_variant(tmp_path):
    config = line_config(tmp_path, "ort", "fp32", calibration=None)
    np.save(tmp_path / "stacked.npy", np.concatenate([line_of(20), line_of(20)]))
    np.save(tmp_path / "one.npy", line_of(40))
    np.save(tmp_path / "last.npy", line_of(9)[0].transpose(1, 2, 0))
    line_of(32).tofile(tmp_path / "exact.raw")
    line_of(30).tofile(tmp_path / "short.raw")
    for source, widths in [
        (tmp_path / "stacked.npy", [32, 32]),
        (tmp_path / "one.npy", [64]),
        ({"path": tmp_path / "last.npy", "layout": "nhwc"}, [16]),
        (tmp_path / "exact.raw", [32]),
        ([{"x": line_of(33)}, {"any": line_of(2)[0]}], [64, 16]),
    ]:
        lines = prepared(config | {"evaluation": source})
        assert [line.inputs["x"].shape for line in lines] == [(1, 3, 8, w) for w in widths]
    with pytest.raises(npucore.InputError, match="bytes do not tell the shape"):
        prepared(config | {"evaluation": tmp_path / "short.raw"})

    onnx.save(parse("(float[1,N] x) => (float[1,N] y) { y = Abs (x) }"), tmp_path / "sound.onnx")
    soundfile.write(tmp_path / "short.wav", np.full(300, 0.5), 8000)
    lengths = {"short": {"x": [1, 200]}, "fits": {"x": [1, 400]}, "long": {"x": [1, 800]}}
    keys = {"model": tmp_path / "sound.onnx", "variants": lengths, "audio": 8000}
    (sound,) = prepared(config | keys | {"evaluation": tmp_path / "short.wav"})
    assert sound.inputs["x"].tolist() == [[0.5] * 300 + [0] * 100]
    assert sound.is_padded


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"variants": {"a": {"y": [1]}}}, 'variants.a: .*input "y"'),
        ({"variants": {"a": {"x": [1, 3, 9, 16]}}}, "variants.a: .*Only dynamic axes"),
        ({"variants": {"a": {"x": [1, 3, 8, 0]}}}, "variants.a.x"),
        ({"variants": {"a": {}}}, '"a" has no shape'),
        ({"variants": [{"x": [1, 3, 8, 16]}]}, "variants"),
        ({"variants": {n: {"x": [1, 3, 8, 16]} for n in "ab"}}, '"a" and "b" have the same'),
        ({"variants": {"a": {"x": [1, 3, 8, 16]}, "A": {"x": [1, 3, 8, 8]}}}, "only in case"),
        *(({"variants": {n: {"x": [1]}}}, "cannot be that of a file") for n in ("../x", "nul", "")),
        ({"shapes": {"x": [1, 3, 8, 16]}}, '"x" is under shapes too'),
        ({"model": "fixed.onnx"}, "has a fixed shape. Export the model with dynamic axes"),
        ({"model": "baked.onnx"}, "variants.middle: .*ONNX Runtime cannot run"),
        ({"tiling": 8}, "tiles have one size"),
        ({"preprocess": [{"resize": [8, 20]}]}, r"takes \[8, 16\] or \[8, 32\] or \[8, 64\]"),
    ],
)
def test_a_mistake_is_named(tmp_path, monkeypatch, keys, message):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_cnn(), "fixed.onnx")
    text = "(float[1,3,8,W] x) => (float[1,384] y) { y = Reshape (x, shape) }"
    onnx.save(parse(text, shape=np.array([1, 384])), "baked.onnx")
    with pytest.raises(npucore.InputError, match=message):
        npucore.check(line_config(tmp_path) | keys)


def test_a_state_of_two_shapes_is_refused(tmp_path):
    text = "(float[1,N] x, float[1,N] h) => (float[1,N] next) { next = Add (x, h) }"
    onnx.save(parse(text), tmp_path / "model.onnx")
    variants = {"a": {"x": [1, 2]}, "b": {"x": [1, 3]}}
    config = {"model": tmp_path / "model.onnx", "variants": variants, "state": {"h": "next"}}
    with pytest.raises(npucore.InputError, match="All variants keep one state"):
        npucore.check(config | {"backends": "ort"})


def spec(name, *shape):
    return TensorSpec(name=name, dtype="float32", shape=shape)


SIZES = st.tuples(st.integers(1, 5), st.integers(1, 5))


@given(st.lists(SIZES, min_size=1, max_size=4, unique=True), SIZES)
def test_the_first_variant_that_holds_an_array_gets_it_with_zeros(sizes, size):
    sizes.sort(key=np.prod)
    variants = Variants({str(one): [spec("x", 2, *one)] for one in sizes})
    array = np.ones((2, *size), np.float32)
    is_fixed = [len(set(side)) == 1 for side in zip(*sizes, strict=True)]
    holding = [
        one
        for one in sizes
        if np.where(is_fixed, np.equal(one, size), np.greater_equal(one, size)).all()
    ]
    if not holding:
        with pytest.raises(npucore.InputError, match="no variant fits"):
            variants.fitting({"x": array}, "here", "model")
        return
    name, padded = variants.fitting({"x": array}, "here", "model")
    assert name == str(holding[0]) == variants.name_of(padded)
    assert padded["x"].sum() == padded["x"][:, : size[0], : size[1]].sum() == array.size


@given(st.integers(2, 5), st.booleans(), st.lists(SIZES, max_size=6))
def test_only_the_real_rows_enter_a_cache(length, repeats_old_rows, steps):
    def infer(sample):
        rows = [sample["past"], sample["x"]] if repeats_old_rows else [sample["x"]]
        return {"new": np.concatenate(rows, 1), "seen": sample["past"]}

    layout = StepLayout([spec("x", 2, 5), spec("past", 2, length)], {"past": "new"})
    outputs = [spec("new", 2, rows + length * repeats_old_rows) for rows in range(1, 6)]
    loop, history = ClosedLoop(infer, layout, None, cache_axes(layout, outputs)), [0] * length
    for real, rows in map(sorted, [*steps, (1, 1)]):
        values = [len(history) + at if at < real else -1 for at in range(rows)]
        seen = loop.step({"x": np.float32([values] * 2)}, real)["seen"]
        assert seen.tolist() == [history[-length:]] * 2
        history += values[:real]


@given(st.integers(2, 30), st.integers(2, 30))
def test_pooled_moments_are_those_of_all_the_patches(first, second):
    def moments(patches):
        covariance = np.cov(np.pad(patches, ((0, 0), (0, 1))).T, bias=True)
        blocks = np.stack([covariance[:3, :3], covariance[3:, 3:]])[None]
        return LayerMoments(count=len(patches), mean=patches.mean(0)[None], covariance=blocks)

    random = np.random.default_rng(first)
    parts = random.normal(0, 1, (first, 5)), random.normal(3, 2, (second, 5))
    actual = pooled([(len(part), moments(part)) for part in parts])
    expected = moments(np.concatenate(parts))
    assert actual.count == expected.count
    np.testing.assert_allclose(actual.mean, expected.mean, atol=1e-9)
    np.testing.assert_allclose(actual.covariance, expected.covariance, atol=1e-9)
