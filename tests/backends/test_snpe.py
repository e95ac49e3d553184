"""Real DLCs, from Qualcomm's own writer, on the real simulator."""

import json
import subprocess
import sys

import numpy as np
import pytest

import npucore
from npucore_qualcomm.formats.dlc import read_dlc
from npucore_qualcomm.native import abi, c_api, library
from support.models import awkward_model, parse, sqnr

pytestmark = pytest.mark.usefixtures("qualcomm")


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["w8a8", "fp16"])
def test_a_dlc_runs_as_the_context_binary_does_and_says_who_ran_it(precision, workspace):
    config = workspace.use(awkward_model()).config(
        "qnn", "snpe", quantization={"precision": precision}
    )
    qnn, snpe = npucore.compare(config, workspace.out).results
    assert snpe.simulator.outputs == qnn.simulator.outputs
    assert snpe.metrics["sqnr_db"] > 28
    assert "not libSNPE" in snpe.warnings[0]
    found = npucore.inspect(workspace.out / "snpe" / "model.dlc")
    assert {spec.name: spec.dtype for spec in found.inputs} == {
        "in put:0": "float32",
        "/side": "float32",
        "ids": "int64",
    }
    assert found.details["quantized"] == ("yes" if precision == "w8a8" else "no")


@pytest.mark.slow
def test_a_legacy_dsp_has_its_own_rules_and_runs_on_the_emulator(workspace):
    model = parse(
        """(float[1,2,8,8] x) => (float[1,2,8,8] y, float[1,2,8,8] faint) {
            y = Conv <group = 2> (x, w)  faint = Mul (x, k) }""",
        w=np.float32([1, 0.003]).reshape(2, 1, 1, 1),
        k=np.float32(1e-3),
    )
    config = workspace.use(model).config({"backend": "snpe", "target": ["sm8250", "sm8550"]})
    legacy, htp = npucore.compare(config, workspace.out).results
    assert (legacy.executed_on, legacy.processor, legacy.latency) == ("emulator", "dsp", None)
    assert legacy.outputs["faint"].sqnr_db < htp.outputs["faint"].sqnr_db - 10
    encodings = json.loads((workspace.out / "snpe-sm8250" / "encodings.json").read_text())
    (weight,), (faint,) = (
        encodings["param_encodings"]["w"],
        encodings["activation_encodings"]["faint"],
    )
    assert weight["is_symmetric"] == "False"
    assert faint["max"] - faint["min"] == pytest.approx(0.01)
    for quantization, message in [
        ({"precision": "fp16"}, "cannot run fp16"),
        ({"per_channel": True}, "no per-channel"),
    ]:
        with pytest.raises(npucore.InputError, match=message):
            npucore.check(
                workspace.config({"backend": "snpe", "target": "sm8250"}, quantization=quantization)
            )


@pytest.mark.slow
def test_operators_are_checked_by_runtime(workspace):
    model = parse(
        """(float[1,2,4,4] x) => (float[1,2,4,4] y) {
            [sin] a = Sin (x)  [ceil] b = Ceil (a)  [plus] c = Softplus (b)
            [new] y = HardSigmoid (c) }"""
    )
    floats = {"quantization": {"precision": "fp32"}}
    rows = [
        {"name": "cpu", "options": {"runtime": "cpu"}, **floats},
        {"name": "gpu", "options": {"runtime": "gpu"}, **floats},
        {"name": "dsp", "target": "sm8250"},
        {"name": "aip", "target": "sm8250", "options": {"runtime": "aip", "toolchain": "script"}},
        {"name": "htp", "options": {"toolchain": "script"}},
    ]
    results = npucore.check(
        workspace.use(model).config(*({"backend": "snpe"} | r for r in rows))
    ).results
    refused = [[v.node for v in row.verdicts if v.status == "unsupported"] for row in results]
    assert refused == [[], ["ceil"], ["sin"], ["sin"], []]
    rewritten = [[rewrite.node for rewrite in row.rewrites] for row in results]
    assert rewritten == [[], ["plus"], ["plus"], ["plus"], ["plus"]]
    assert {row.verdicts[3].status for row in results} == {"unknown"}


def test_an_untested_c_api_is_refused_before_any_call(monkeypatch):
    provider = abi.BackendProvider(core_version=abi.Version(2, 41, 0))
    monkeypatch.setattr(library, "_interface", lambda *_: provider)
    monkeypatch.setattr(library, "interfaces", library.interfaces.__wrapped__)  # Without its cache.
    with pytest.raises(npucore.UnavailableError, match=r"C API 2\.41 is untested"):
        c_api.LoadedGraph("any.dlc", is_dlc=True, soc_model=57)


def test_an_snpe_1_dlc_names_the_layers_that_make_its_outputs(real_data):
    assert read_dlc(real_data / "snpe" / "test_abs.dlc").last_layers == ("elementwise_unary_abs_0",)


SOMEONE_ELSES_BUILD = """
from npucore_qualcomm.native import provider
options = {"soc_model": 43, "offload_graph_io_quantization": 1}
saving = {"ep.context_enable": "1", "ep.context_file_path": "theirs.onnx"}
provider.open_session("out/ort/model.onnx", options, config=saving, allow_cpu=True)
dumping = {"dump_qnn_ir_dlc": 1, "dump_qnn_ir_dlc_dir": "."}
provider.open_session("out/ort/model.onnx", options | dumping, allow_cpu=True)
"""


@pytest.mark.slow
def test_someone_elses_quantized_channels_last_files_are_inspected_run_and_compared(workspace):
    body = "{ %s a = Conv (t, w) y = Relu (a) }"
    ours = parse("(float[1,3,4,5] t) => (float[1,2,4,5] y)" + body % "", w=(2, 3, 1, 1))
    theirs = parse(
        "(float[1,4,5,3] x) => (float[1,2,4,5] y)" + body % "t = Transpose <perm = [0,3,1,2]> (x)",
        w=(2, 3, 1, 1),
    )
    npucore.build(workspace.use(theirs).config(), workspace.out)
    subprocess.run([sys.executable, "-c", SOMEONE_ELSES_BUILD], cwd=workspace.path, check=True)
    binary, dlc = next(workspace.path.glob("*.bin")), next(workspace.path.glob("*.dlc"))

    from_library, from_our_reader = npucore.inspect(binary), npucore.inspect(dlc)
    assert (from_library.target, from_library.inputs[0].dtype) == ("sm8550", "uint8")
    assert list(from_library.encodings.values()) == list(from_our_reader.encodings.values())
    (outputs,) = npucore.run(binary, workspace.path / "evaluation.npz").arrays.values()
    assert sqnr(workspace.expected()["y"], outputs) > 28

    rows = [
        {"backend": "qnn", "target": "sm8550", "precompiled": binary.name},
        {"backend": "snpe", "precompiled": dlc.name},
        {"backend": "qnn", "target": "sm8650", "precompiled": binary.name},
    ]
    *right, wrong = npucore.compare(
        workspace.use(ours).config(*rows, calibration=None), workspace.out
    ).results
    for row in right:
        assert row.metrics["sqnr_db"] > 28
        assert row.placement is None
        assert row.precision is None
        assert "channels-last" in row.warnings[0]
    assert "is for HTP v73" in wrong.error

    for file in (binary, dlc):
        file.write_bytes(file.read_bytes()[:-40])
        for action in (
            npucore.inspect,
            lambda path: npucore.run(path, workspace.path / "evaluation.npz"),
        ):
            with pytest.raises(npucore.InputError, match=f"{file.name}: not a whole"):
                action(file)


@pytest.mark.slow
def test_no_damage_to_a_dlc_gives_anything_but_a_clear_error(workspace):
    npucore.build(workspace.config({"backend": "snpe", "target": "sm8250"}), workspace.out)
    content = (workspace.out / "snpe" / "model.dlc").read_bytes()
    random, refusals = np.random.default_rng(0), 0
    for _ in range(300):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.integers(0, len(content), 20)] = random.integers(0, 256, 20)
        (workspace.path / "damaged.dlc").write_bytes(damaged)
        try:
            read_dlc(workspace.path / "damaged.dlc")
        except npucore.BackendError:
            refusals += 1
    assert refusals > 100


@pytest.mark.slow
def test_a_refused_node_can_run_on_the_cpu_between_two_real_binaries(workspace):
    model = parse(
        """(float[1,4,8,8] x) => (float[1,4,8,8] y) {
            a = Conv (x, w)  b = Relu (a)  [warp] c = GridSample <mode = "cubic"> (b, grid)
            d = Conv (c, w)  y = Add (d, b) }""",
        opset=20,
        grid=(1, 8, 8, 2),
        w=(4, 4, 1, 1),
    )
    rows = [{"backend": backend, "allow_cpu_fallback": True} for backend in ("qnn", "snpe")]
    for row in npucore.compare(workspace.use(model).config(*rows), workspace.out).results:
        assert min(row.metrics["sqnr_db"], row.simulator.metrics["sqnr_db"]) > 28
        assert row.placement.model_dump() == {
            "accelerator_nodes": 4,
            "cpu_nodes": 1,
            "fallback": ("warp",),
            "parts": 3,
            "crossing_bytes": 2048,
        }
        assert row.estimate.is_partial
        assert not row.latency.is_partial
        assert any("middle of heavy layers, at warp" in warning for warning in row.warnings)
    assert len(list(workspace.out.glob("qnn/part-*/*.bin"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("op_type", "gates"), [("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_is_unrolled_for_the_wheels_writer(op_type, gates, workspace, qualcomm):
    text = f"(float[5,1,8] x) => (float[5,1,1,6] y) {{ y = {op_type} <hidden_size = 6> (x, w, r) }}"
    workspace.use(parse(text, w=(1, 6 * gates, 8), r=(1, 6 * gates, 6)))
    row = {"backend": "snpe", "samples": 2}
    config = workspace.config(row, quantization={"precision": "w8a16"})
    (row,) = npucore.compare(config, workspace.out).results
    assert [entry.op_type for entry in row.rewrites] == [op_type], row.error
    assert row.metrics["sqnr_db"] > 30
