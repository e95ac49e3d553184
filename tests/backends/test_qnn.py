"""Against Qualcomm's real compiler and simulator."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import npucore
from npucore_qualcomm.native import c_api, provider
from npucore_qualcomm.target.socs import SOCS
from support.models import parse, run_onnx, sqnr
from support.operators import BRANCHES, operator_zoo
from support.random_graphs import random_graph
from support.stages import normalised

pytestmark = pytest.mark.usefixtures("qualcomm")
WRITTEN_AT = re.compile(rb'"timestamp": "[^"]*"')  # Only DLCs have it.


def qnn(name, **keys):
    return {"backend": "qnn", "name": name, **keys}


def compiled_for(bundle):
    """The chip and the VTCM size that the library itself recorded."""
    properties = {p.key: p.value for p in onnx.load(bundle / "context.onnx").metadata_props}
    return tuple(map(int, properties["ep_compatibility_info.QNNExecutionProvider"].split(":")[5:7]))


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere the compiler makes an estimate")
def test_on_windows_a_row_that_asks_for_a_chips_estimate_hears_why_it_has_none(workspace):
    rows = qnn("plain"), qnn("asked", options={"estimate_for": "qcs9100"})
    plain, asked = npucore.build(workspace.config(*rows, verify=False), workspace.out).results
    assert "No latency estimate" not in " ".join(plain.warnings)
    assert "makes none on Windows" in " ".join(asked.warnings)


@pytest.mark.slow
def test_a_moved_binary_runs_on_the_simulator_with_a_labelled_estimate(workspace, tmp_path):
    config = workspace.config(
        qnn("htp", samples=12), qnn("ours", execute_on="emulator"), qnn("npu", execute_on="device")
    )
    htp, ours, npu = npucore.compare(config, workspace.out).results
    assert (htp.executed_on, htp.processor, htp.metrics) == ("emulator", "npu", ours.metrics)
    assert htp.verified_on == ours.verified_on == "vendor_simulator"
    assert "HTP v75 simulator" in htp.simulator.executor
    assert htp.simulator.metrics["sqnr_db"] == pytest.approx(ours.metrics["sqnr_db"], abs=2)
    assert (htp.latency.source, htp.latency.estimated_for) == ("predicted", "sm8650")
    if sys.platform != "win32":
        assert (htp.estimate.source, htp.estimate.estimated_for) == ("vendor_estimate", "qcs9100")
    assert (htp.placement.accelerator_nodes, htp.placement.cpu_nodes) == (5, 0)
    assert htp.costs["ddr_read_bytes"] > 0
    assert (npu.status, npu.stage) == ("unavailable", "run")

    bundle = (workspace.out / "htp").rename(tmp_path / "moved")
    assert compiled_for(bundle) == (57, 8)
    actual = npucore.run(bundle, workspace.path / "evaluation.npz").arrays["logits"]
    assert sqnr(workspace.expected()["logits"], actual) == pytest.approx(
        htp.simulator.metrics["sqnr_db"], abs=0.01
    )
    binary = bundle / "context_qnn.bin"
    binary.write_bytes(binary.read_bytes()[:-64] + b"\xff" * 64)
    with pytest.raises(npucore.InputError, match=r"context_qnn\.bin: does not match"):
        npucore.run(bundle, workspace.path / "evaluation.npz")


@pytest.mark.slow
def test_the_oldest_the_newest_and_a_users_own_chip(workspace):
    own = {"socs": {"SM8635": {"soc_model": 68, "arch": "v73", "vtcm_mb": 4, "fp16": False}}}
    rows = [
        qnn("old", target="sm7325", options={"estimate_for": "none"}),
        qnn("new", target="sm8850", options={"vtcm_mb": 4, "optimization_level": 3}),
        qnn("own", target="sm8635", options=own),
    ]
    old, new, own = npucore.compare(workspace.config(*rows), workspace.out).results
    assert min(row.metrics["sqnr_db"] for row in (old, new, own)) > 25
    assert [compiled_for(workspace.out / r["name"]) for r in rows] == [(35, 2), (87, 4), (68, 4)]
    assert (old.latency, new.estimate.estimated_for) == (None, "sa8797")
    assert any("borrows the costs of sm7750" in warning for warning in own.warnings)


@pytest.mark.slow
def test_the_binary_does_not_depend_on_where_it_was_built(workspace, tmp_path, monkeypatch):
    rows = [{"backend": name, "options": {"estimate_for": "none"}} for name in ("qnn", "snpe")]
    config = workspace.config(*rows, verify=False)
    for name in ("one", "another"):
        monkeypatch.setenv("NPUCORE_CACHE_DIR", str(tmp_path / f"cache-{name}"))
        npucore.build(config, tmp_path / name)
    for file in ("qnn/context_qnn.bin", "qnn/context.onnx", "snpe/model.dlc"):
        one, another = ((tmp_path / name / file).read_bytes() for name in ("one", "another"))
        assert WRITTEN_AT.sub(b"", one) == WRITTEN_AT.sub(b"", another), file


@pytest.mark.slow
def test_a_binary_for_another_hexagon_than_the_targets_is_not_filed(workspace):
    wrong = {"socs": {"mine": {"soc_model": 43, "arch": "v75", "vtcm_mb": 8, "fp16": True}}}
    config = workspace.config(qnn("htp", target="mine", options=wrong))
    (row,) = npucore.build(config, workspace.out).results
    assert "made a binary for soc_model 43 (v73), but mine is 43 (v75)" in row.error


ASK_EVERY_CHIP = """
import sys
from npucore_qualcomm.native import provider
from npucore_qualcomm.target import socs
for name, soc in socs.SOCS.items():
    if not soc.has_htp:
        continue
    print("CHIP", name, file=sys.stderr, flush=True)
    provider.open_session("out/ort/model.onnx", {"soc_model": soc.soc_model}, verbose=True)
"""


@pytest.mark.slow
def test_the_table_has_the_vtcm_sizes_that_the_library_knows(workspace):
    npucore.build(workspace.config(), workspace.out)
    command = [sys.executable, "-c", ASK_EVERY_CHIP]
    done = subprocess.run(command, cwd=workspace.path, capture_output=True, text=True, check=True)
    found = re.findall(r"CHIP (\w+).*?Option: vtcm_size = (\d+)", done.stderr, re.DOTALL)
    assert {name: int(size) >> 20 for name, size in found} == {
        n: s.vtcm_mb for n, s in SOCS.items() if s.has_htp
    }


@pytest.mark.slow
def test_each_number_in_the_table_gives_a_binary_for_its_hexagon(tmp_path):
    text = """(float[1,8] x) => (float[1,8] y) {
        a = QuantizeLinear (x, scale, zero)  b = DequantizeLinear (a, scale, zero)  c = Tanh (b)
        d = QuantizeLinear (c, scale, zero)  y = DequantizeLinear (d, scale, zero) }"""
    onnx.save(parse(text, scale=np.float32(0.01), zero=np.uint8(128)), tmp_path / "model.onnx")
    for number, arch in {(soc.soc_model, soc.arch) for soc in SOCS.values() if soc.has_htp}:
        config = {
            "ep.context_enable": "1",
            "ep.context_file_path": str(tmp_path / f"{number}.onnx"),
        }
        provider.open_session(tmp_path / "model.onnx", {"soc_model": number}, config=config)
        made = c_api.describe_binary(tmp_path / f"{number}_qnn.bin")
        assert (made.soc_model, made.arch) == (number, arch)


@pytest.mark.parametrize(
    ("precision", "refused"),
    [("w8a8", ()), ("w8a16", ("prelu",)), ("fp16", ("transposed_depthwise",))],
)
@pytest.mark.slow
def test_the_emulator_does_not_flatter_any_operator(precision, refused, workspace):
    workspace.use(operator_zoo([name for name in BRANCHES if name not in refused]))
    rows = [qnn("htp", samples=2), qnn("ours", samples=2, execute_on="emulator")]
    config = workspace.config(*rows, quantization={"precision": precision})
    htp, ours = npucore.compare(config, workspace.out).results
    assert htp.status == "ok", htp.error
    for name, output in htp.outputs.items():
        # Above 50 dB, the simulator's own approximations of functions show.
        assert output.sqnr_db > min(ours.outputs[name].sqnr_db, 50) - 3, name


@pytest.mark.slow
def test_mixed_precision_stays_on_the_npu_and_fp32_is_called_what_it_is(workspace):
    overrides = {"/stem/*": "w8a16", "/head/Gemm": "fp16"}
    rows = [
        qnn("mixed", quantization={"overrides": overrides}),
        qnn("float", quantization={"precision": "fp32"}),
    ]
    mixed, single = npucore.compare(workspace.config(*rows), workspace.out).results
    assert mixed.metrics["sqnr_db"] > 30
    assert mixed.placement.cpu_nodes == 0
    assert single.precision == "fp16"
    assert single.metrics["sqnr_db"] < 90
    assert "no float32 arithmetic" in single.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_precisions_compiles_and_is_what_the_emulator_says(seed, workspace, tmp_path):
    model, random = random_graph(seed, 9)[0], np.random.default_rng(seed)
    precisions = ["w8a8", "w8a16", "fp16", "w4a8", "w4a16"]
    nodes = normalised(model, tmp_path).model.nodes
    recipe = {"overrides": {n: str(random.choice(precisions)) for n in nodes}}
    rows = [qnn("htp", samples=3), qnn("ours", samples=3, execute_on="emulator")]
    config = workspace.use(model).config(*rows, quantization=recipe | {"per_channel": seed % 3 > 0})
    htp, ours = npucore.compare(config, workspace.out).results
    assert htp.status == "ok", htp.error
    assert htp.metrics["sqnr_db"] == pytest.approx(ours.metrics["sqnr_db"], abs=3)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["w8a8", "w8a16"])
def test_a_channel_of_almost_nothing_stays_almost_nothing(precision, workspace):
    gains = np.float32([1, 1e-6, 1e-12, 1e-30])
    weight = np.random.default_rng(0).normal(size=(4, 64)).astype(np.float32) * gains[:, None]
    text = "(float[8,64] x) => (float[8,4] y) { y = Gemm <transB = 1> (x, w, b) }"
    workspace.use(parse(text, w=weight, b=-gains))
    recipe = {"precision": precision, "overrides": {"Gemm_0": precision}}
    (row,) = npucore.compare(
        workspace.config(qnn("htp", quantization=recipe)), workspace.out
    ).results
    assert row.metrics["sqnr_db"] > 35


@pytest.mark.slow
@pytest.mark.windows
def test_refusals_come_in_the_librarys_words_under_the_users_names(workspace):
    model = parse(
        """(float[1,4,8,8] x) => (float[1,4,8,8] y, float[1,2,2,8,2,4] z) {
            ["/a/conv"] a = Conv (x, w)  ["/a/erf"] b = Erf (a)  ["/a/relu"] y = Relu (b)
            ["/b/reshape"] z = Reshape (y, shape) }""",
        w=(4, 4, 1, 1),
        shape=np.array([1, 2, 2, 8, 2, 4]),
    )
    result = npucore.check(workspace.use(model).config("qnn", calibration=None))
    verdicts = {verdict.node: verdict for verdict in result.results[0].verdicts}
    assert [n for n, v in verdicts.items() if v.status == "unsupported"] == ["/b/reshape"]
    (rewritten,) = result.results[0].rewrites
    assert rewritten.node == "/a/erf"
    assert rewritten.reason == "Operators of type `Erf` are not supported by QNN EP."
    assert "incorrect Rank 6" in verdicts["/b/reshape"].reason
    assert verdicts["/a/conv"].source.startswith("QNN 2.")
    assert result.exit_code == 3
    assert "/b/reshape" in npucore.build(workspace.config("qnn"), workspace.out).results[0].error


def test_what_would_crash_or_fool_the_library_never_reaches_it(workspace):
    model = parse(
        """(float[2,4] x, int64[2] n) => (float[0,4] y, int64[2] m) {
            [cut] a = Slice (x, zero, zero)  [empty] y = Relu (a)  [wide] m = Add (n, big) }""",
        zero=np.array([0]),
        big=np.array([2**33 + 1]),
    )
    (row,) = npucore.check(workspace.use(model).config("qnn")).results
    reasons = {verdict.node: verdict.reason for verdict in row.verdicts}
    assert "crashes" in reasons["empty"]
    assert "32 bits" in reasons["wide"]


@pytest.mark.slow
def test_float16_powers_are_right_at_minus_zero_and_far_below_one(workspace):
    """Minus zero is what any small negative result becomes in float16."""
    exponents = {"two": 2, "three": 3, "four": 4, "half": 0.5, "gamma": 2.2, "ten": 10}
    powers = {f"to_{name}": f"Pow (x, {name})" for name in exponents}
    powers |= {"to_tensor": "Pow (x, e)", "of_two": "Pow (two, low)"}
    outputs = ", ".join(f"float[1,4] {name}" for name in powers)
    steps = " ".join(f"{name} = {power}" for name, power in powers.items())
    model = parse(
        f"(float[1,4] x, float[1,4] e, float[1,4] low) => ({outputs}) {{ {steps} }}",
        **{name: np.float32(number) for name, number in exponents.items()},
    )
    config = workspace.use(model).config("qnn", quantization={"precision": "fp16"}, verify=False)
    assert npucore.build(config, workspace.out).exit_code == 0
    values = {"x": [-0.0, 1e-5, 0.5, 1.25], "e": [2, 2, 3, 2], "low": [-760, -127, -1, 3]}
    sample = {name: np.float32([row]) for name, row in values.items()}
    with npucore.open_bundle(workspace.out / "qnn") as bundle:
        got = bundle.run(sample)
    for name, expected in run_onnx(model, [sample]).items():
        np.testing.assert_allclose(got[name], expected[0], rtol=0.02, atol=1e-3, err_msg=name)


@pytest.mark.slow
def test_a_state_that_is_taken_apart_compiles_for_a_chip_without_float(tmp_path):
    """As in an LSTM, the state stacks a small tensor and one with rare, large values."""
    model = parse(
        """(float[1,64] x, float[2,1,64] state) => (float[1,64] y, float[2,1,64] next) {
            h = Gather (state, zero) c = Gather (state, one)
            square = Mul (x, x) cube = Mul (square, x) kept = Mul (c, decay) cell = Add (kept, cube)
            y = Add (h, cell) small = Mul (x, tiny)
            a = Unsqueeze (small, axes) b = Unsqueeze (cell, axes)
            next = Concat <axis = 0> (a, b) }""",
        zero=np.array(0),
        one=np.array(1),
        axes=np.array([0]),
        decay=np.float32(0.5),
        tiny=np.float32(0.01),
    )
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "data.npy", np.random.default_rng(0).normal(size=(4, 20, 1, 64)))
    config = {
        "model": tmp_path / "model.onnx",
        "state": {"state": "next"},
        "calibration": tmp_path / "data.npy",
        "quantization": {"precision": "w8a16"},
        "backends": [qnn("old", target="sm7325", options={"estimate_for": "none"})],
    }
    (row,) = npucore.build(config, tmp_path / "out").results
    assert row.error is None


def test_pools_that_htp_averages_wrongly_are_rewritten(workspace):
    model = parse(
        """(float[1,4,8,8] x) => (float[] a, float[] b, float[] c) {
            [ceil] a = AveragePool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1> (x)
            [even] b = AveragePool <kernel_shape = [2,2], strides = [2,2], ceil_mode = 1> (x)
            [far] c = AveragePool <kernel_shape = [3,3], pads = [2,2,2,2]> (x) }"""
    )
    (row,) = npucore.check(workspace.use(model).config("qnn")).results
    assert (row.status, [rewrite.node for rewrite in row.rewrites]) == ("ok", ["ceil", "far"])


@pytest.mark.slow
def test_check_warns_of_what_is_slow(workspace):
    model = parse(
        """(float[1,4,16,16] x, float[1,8,320,320] map) => (float[?,?,?,?] y, float[?,?,?,?] z) {
            [wide] a = Conv (x, w9)  [holes] y = Conv <dilations = [2,2]> (a, w3)
            [huge] z = Sigmoid (map) }""",
        w9=(4, 4, 9, 9),
        w3=(4, 4, 3, 3),
    )
    config = workspace.use(model).config(qnn("small", options={"vtcm_mb": 1}))
    (row,) = npucore.check(config).results
    assert row.status == "ok"
    for warning, node in zip(row.warnings, ["wide (9 x 9)", "holes", "huge (1.6 MB)"], strict=True):
        assert node in warning


def test_a_refused_function_is_named_although_its_pieces_have_no_names(workspace):
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 18]> g (float[20,10,3] x) => (float[10,7,3] y)
        <int64[3] size = {10, 7, 3}> { [fine] a = Relu (x)  [crop] y = CenterCropPad (a, size) }"""
    )
    config = workspace.use(model).config(qnn("half", quantization={"precision": "fp16"}))
    (row,) = npucore.check(config).results
    assert (row.status, [rewrite.node for rewrite in row.rewrites]) == ("ok", ["crop"])


@pytest.mark.slow
@pytest.mark.parametrize("axis", [1, 2])
def test_a_dft_that_keeps_its_length_compiles(axis, workspace):
    text = "(float[1,10,10,1] x) => (float[1,10,10,2] y) { y = DFT (x, , axis) }"
    workspace.use(parse(text, opset=20, axis=np.array(axis)))
    config = workspace.config(qnn("htp", samples=1), quantization={"precision": "fp16"})
    assert npucore.compare(config, workspace.out).results[0].metrics["sqnr_db"] > 50


@pytest.mark.slow
def test_a_group_norm_whose_gain_is_one_keeps_the_form_that_htp_gets_right(workspace):
    model = parse(
        """(float[1,16,8,8] x) => (float[1,16,8,8] y) {
            a = Conv (x, w)  rows = Reshape (a, grouped)
            normed = InstanceNormalization (rows, ones, zeros)  b = Reshape (normed, whole)
            c = Mul (b, gain)  d = Add (c, bias)  y = Sigmoid (d) }""",
        w=(16, 16, 1, 1),
        grouped=np.array([1, 4, 256]),
        whole=np.array([1, 16, 8, 8]),
        ones=np.ones(4, np.float32),
        zeros=np.zeros(4, np.float32),
        gain=np.ones((16, 1, 1), np.float32),
        bias=np.zeros((16, 1, 1), np.float32),
    )
    config = workspace.use(model).config(qnn("htp", samples=1), quantization={"precision": "w8a16"})
    (row,) = npucore.compare(config, workspace.out).results
    assert row.metrics["sqnr_db"] > 35
