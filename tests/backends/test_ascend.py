"""Ascend without CANN: the deploy model, the emulator and the checks."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import npucore
from npucore.domains.vision.fusing import fusion_of
from npucore.domains.vision.pipeline import OPERATORS, Pipeline
from npucore.graph.old_opsets import lower_opset
from npucore.host.stopwatch import Stopwatch
from npucore.sdk import TensorSpec
from npucore_ascend import aipp
from npucore_ascend.lowering import lower
from npucore_ascend.methods import arq, ifmr
from npucore_ascend.socs import FAMILIES
from support.models import awkward_model, parse, rows_of, run_onnx, samples_for, sqnr
from support.operators import operator_zoo
from support.pictures import noise
from support.stages import statistics_of
from support.stand_ins.ascend_model import read_aipp, run_aipp, run_deploy

LAYERS = {
    "padded": "Conv <pads = [1,1,1,1]> (x, kernel, bias)",
    "depthwise": "Conv <group = 4, strides = [2,2]> (x, depthwise_w, bias)",
    "transposed": "ConvTranspose <strides = [2,2]> (x, kernel, bias)",
    "matmul": "MatMul (x, matrix)",
    "gemm": "Gemm <transB = 1> (flat, dense, bias)",
}


def test_without_cann_the_bundle_holds_the_command_and_no_om(workspace):
    (row,) = npucore.compare(workspace.config("ascend"), workspace.out).results
    assert (row.latency.source, row.estimate.source) == ("predicted", "roofline")
    assert row.executed_on == "emulator"
    assert row.metrics["sqnr_db"] > 30
    bundle = workspace.out / "ascend"
    assert not list(bundle.glob("*.om"))
    assert "--soc_version=Ascend310P3" in (bundle / "build.sh").read_text()
    assert "build.sh" in " ".join(row.warnings)
    assert npucore.inspect(bundle / "deploy.onnx").operators["AscendQuant"] == 2


@pytest.mark.slow
def test_each_emulated_layer_is_integer_numpy(workspace):
    outputs = ", ".join(f"float[{'?,?' if n == 'gemm' else '?,?,?,?'}] {n}" for n in LAYERS)
    nodes = "\n".join(f"{name} = {call}" for name, call in LAYERS.items())
    weights = {"kernel": (4, 4, 3, 3), "depthwise_w": (4, 1, 3, 3), "bias": (4,)}
    weights |= {"matrix": (6, 5), "dense": (4, 144)}
    text = f"(float[1,4,6,6] in) => ({outputs}) {{ x = Relu (in) flat = Flatten (x) {nodes} }}"
    workspace.use(parse(text, **weights))
    npucore.build(workspace.config("ascend"), workspace.out)
    emulated = npucore.run(workspace.out / "ascend", workspace.path / "evaluation.npz").arrays
    deploy = onnx.load(workspace.out / "ascend/deploy.onnx")
    exact = [run_deploy(deploy, sample) for sample in rows_of(workspace.evaluation)]
    for at, name in enumerate(LAYERS):
        wanted = np.stack([results[at] for results in exact])
        # Scaling in float32 may land on the other side of a float16 tie.
        np.testing.assert_allclose(emulated[name], wanted, rtol=2**-10, atol=1e-6)
        assert (emulated[name] == wanted).mean() > 0.99
        assert sqnr(workspace.expected()[name], wanted) > 33
    assert sum(node.op_type == "AscendDequant" for node in deploy.graph.node) == len(LAYERS)


@pytest.mark.parametrize("make", [operator_zoo, awkward_model])
@pytest.mark.slow
def test_operators_and_names_survive(make, workspace):
    rows = ["ascend", {"backend": "ascend", "quantization": {"precision": "fp16"}}]
    int8, half = npucore.compare(workspace.use(make()).config(*rows), workspace.out).results
    assert 30 < int8.metrics["sqnr_db"] < 55 < half.metrics["sqnr_db"] < 90


@pytest.mark.slow
def test_a_float32_override_and_an_output_beyond_float16_keep_their_type(workspace):
    text = """(float[1,8] x) => (float[1,8] y) {
        [up] big = Mul (x, k) [bend] bent = Abs (big) [further] y = Mul (bent, k) }"""
    workspace.use(parse(text, k=np.float32(1000)))
    recipe = {"precision": "fp16", "overrides": {"up": "fp32"}}
    (row,) = npucore.compare(workspace.config("ascend", quantization=recipe), workspace.out).results
    assert row.metrics["sqnr_db"] > 55
    first, last = (workspace.out / "ascend/keep_dtype.cfg").read_text().split()
    assert first == "up"
    assert last.startswith("further")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"quantization": {"precision": "w8a16"}}, "cannot run w8a16"),
        ({"options": {"batch_gears": [1, 2]}}, "no gears for int8"),
        ({"options": {"precision_mode": "origin"}}, "precision mode origin"),
        ({"options": {"precision_mode": "mixed_bfloat16"}}, "has no bfloat16"),
        ({"target": "Ascend310P9"}, "Ascend310P"),
    ],
)
def test_what_atc_would_refuse_is_refused_at_once(row, message, workspace):
    with pytest.raises(npucore.InputError, match=message):
        npucore.check(workspace.config({"backend": "ascend", **row}))


def test_check_names_the_node_and_a_remedy(workspace):
    text = """(float[1,1,8,8] x, float[4] scales) => (float[] y) {
        [shrink] y = Resize <antialias = 1, mode = "linear"> (x, , scales) }"""
    workspace.use(parse(text, 18))
    np.savez(
        workspace.path / "calibration.npz", x=np.ones((1, 1, 1, 8, 8)), scales=[[1, 1, 0.5, 0.5]]
    )
    (verdict,) = npucore.check(workspace.config("ascend")).results[0].verdicts
    assert (verdict.node, verdict.status) == ("shrink", "unsupported")
    assert "antialias" in verdict.reason
    assert verdict.remedy


@pytest.mark.slow
def test_a_chip_without_published_peaks_has_no_latency(workspace):
    rows = [{"backend": "ascend", "target": "Ascend910B1", "name": name} for name in "ab"]
    rows[1]["options"] = {"peak": {"int8_tops": 1e-6}}
    unknown, given = npucore.compare(workspace.config(*rows), workspace.out).results
    macs = 8 * 27 * 64 + 1280
    assert (unknown.latency, given.latency.p50_ms) == (None, pytest.approx(2 * macs / 1000))


@pytest.mark.parametrize(
    "body",
    [
        "y = LayerNormalization <axis = 1> (x, gain, gain)",
        'y = Gelu <approximate = "tanh"> (x)',
        "y = Gelu (x)",
        "y = Mish (x)",
        "m = ReduceMax (x, axes) y = Sub (x, m)",
        "a, b = Split <axis = 2, num_outputs = 2> (x) y = Concat <axis = 2> (b, a)",
    ],
)
def test_new_operators_are_spelled_for_opset_16(body):
    text = f"(float[1,4,6] x) => (float[1,4,6] y) {{ {body} }}"
    source = onnx.shape_inference.infer_shapes(parse(text, 21, gain=(4, 6), axes=np.array([1])))
    model = ir.from_proto(source)
    assert lower_opset(model, 16) == {}
    onnx.checker.check_model(lowered := ir.to_proto(model), full_check=True)
    samples = rows_of(samples_for(source, 2))
    assert sqnr(run_onnx(source, samples)["y"], run_onnx(lowered, samples)["y"]) > 100


def test_anti_quant_undoes_quant():
    text = """(float[1,64] x) => (float[1,64] y) {
        q = AscendQuant <scale = 100.0, offset = -3.0> (x)
        y = AscendAntiQuant <scale = 0.01, offset = -3.0> (q) }"""
    lower(model := ir.from_proto(parse(text, 13)), ())
    x = np.linspace(-2, 2, 64, dtype=np.float32)[None]
    y = run_onnx(ir.to_proto(model), [{"x": x}])["y"][0]
    np.testing.assert_allclose(y, x.clip(-1.25, 1.3), atol=0.007)


def test_ifmr_trades_an_outlier_for_finer_steps_and_arq_uses_minus_128():
    values = np.random.default_rng(0).laplace(size=8000).astype(np.float32).clip(0)
    low, high = ifmr(statistics_of(values), 8)
    assert low == 0
    assert 0.7 * values.max() <= high <= 1.01 * values.max()
    assert arq(np.array([[-2.0, 1.0], [-1.0, 3.0]]), 8).tolist() == [2 / 128, 3 / 127]


NORMALIZE = {"normalize": {"mean": [123.675, 116.28, 103.53], "std": [58.4, 57.1, 57.4]}}


def _aipp_for(steps, size, family="310P"):
    pipeline = Pipeline.parse({"preprocess": steps}, OPERATORS, None)
    network = TensorSpec(name="x", dtype="float32", shape=(1, 3, *size))
    fusion = fusion_of(pipeline.fusing(list(pipeline.preprocess)), [network])
    return pipeline, aipp.as_text(aipp.settings_for(fusion, FAMILIES[family]))


@pytest.mark.parametrize(
    "steps",
    [
        [{"frame_size": [8, 12]}, {"color_order": "bgr"}, NORMALIZE],
        [{"frame_size": [8, 12]}, NORMALIZE, {"color_order": "bgr"}, {"center_crop": 5}],
        [
            {"nv12": {"size": [8, 12], "matrix": "bt601"}},
            {"crop": {"size": 4, "top": 2, "left": 6}},
            NORMALIZE,
        ],
        [
            {"nv12": {"size": [8, 12], "matrix": "bt601"}},
            {"crop": {"size": 4, "top": 1, "left": 3}},
            NORMALIZE,
        ],
        [{"nv21": {"size": [8, 12], "matrix": "bt709"}}, {"color_order": "bgr"}, NORMALIZE],
        [{"nv12": {"size": [8, 12], "matrix": "jpeg"}}, NORMALIZE, {"pad": [1, 2, 3, 32]}],
        [{"frame_size": [8, 12]}, {"pad": {"sides": 2, "value": 114}}, {"normalize": {"std": 255}}],
    ],
)
def test_aipp_does_what_the_host_does_in_huaweis_arithmetic(steps):
    frame = noise(8, 12) if "frame_size" in steps[0] else noise(8, 12).reshape(-1)[:144]
    host = next(Pipeline.parse({"preprocess": steps}, OPERATORS, None).prepare(frame, Stopwatch()))
    _, config = _aipp_for(steps, host[0].shape[:2], "310B")
    emulated = aipp.emulate(config, frame)
    np.testing.assert_array_equal(emulated, run_aipp(read_aipp(config), frame))
    np.testing.assert_allclose(emulated[0].transpose(1, 2, 0), host[0], atol=4e-3)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"pad": 33}, "pad: AIPP pads 32 pixels at most"),
        ({"pad": {"sides": 1, "mode": "reflect"}}, "pad: AIPP pads once, with a constant"),
        ({"resize": [4, 4]}, "resize: AIPP cannot resize"),
        ({"crop": {"size": 4, "top": 1}}, "crop: AIPP crops a YUV frame only at even"),
        ({"normalize": {"mean": -1}}, "normalize: AIPP takes a mean from 0"),
    ],
)
def test_aipp_refuses_by_name(step, message):
    with pytest.raises(ValueError, match=message):
        _aipp_for([{"nv12": {"size": [8, 12], "matrix": "bt601"}}, step], (4, 4))
