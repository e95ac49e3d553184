import platform
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import npucore
from npucore.graph.sessions import cpu_session, infer
from support.models import parse, sqnr
from support.workspace import skip_unless

WITHOUT_VNNI = """
import numpy, onnxruntime, npucore
samples = [{"x": x} for x in numpy.load("evaluation.npz")["x"]]
plain = onnxruntime.InferenceSession("out/ort/model.onnx")
with npucore.open_bundle("out/ort") as ours:
    numpy.savez("y", ours=[ours.run(s)["y"] for s in samples],
                plain=[plain.run(None, s)[0] for s in samples])
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the fault is one of x86")
def test_int8_does_not_saturate_on_a_cpu_without_vnni(workspace):
    skip_unless(shutil.which("valgrind"), "needs valgrind, which presents a CPU without VNNI")
    weight = np.random.default_rng(0).uniform(-1, 1, (256, 64)).astype(np.float32)
    workspace.use(parse("(float[1,256] x) => (float[1,64] y) { y = MatMul (x, w) }", w=weight))
    npucore.build(workspace.config(), workspace.out)
    command = ["valgrind", "--quiet", "--tool=none", sys.executable, "-c", WITHOUT_VNNI]
    subprocess.run(command, cwd=workspace.path, check=True)
    results, expected = np.load(workspace.path / "y.npz"), workspace.expected()["y"]
    assert sqnr(expected, results["plain"]) < 20
    assert sqnr(expected, results["ours"]) > 30


@pytest.mark.slow
def test_another_provider_never_falls_back_silently(workspace):
    if "AzureExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs a provider that loads but takes no node")
    idle = {"provider": "Azure", "processor": "gpu"}
    rows = [
        {"backend": "ort", "name": "absent", "options": {"provider": "cann"}},
        {"backend": "ort", "name": "idle", "options": idle},
        {"backend": "ort", "name": "lenient", "options": idle, "allow_cpu_fallback": True},
    ]
    absent, strict, lenient = npucore.build(workspace.config(*rows), workspace.out).results
    assert absent.status == "unavailable"
    assert "no CANNExecutionProvider" in absent.error
    assert strict.status == "failed"
    assert '"/stem/Conv" (Conv)' in strict.error
    assert lenient.status == "failed"
    assert "takes no node" in lenient.error


def test_a_misspelt_provider_is_a_config_error(workspace):
    with pytest.raises(npucore.InputError, match='Did you mean "CUDA"'):
        npucore.check(workspace.config({"backend": "ort", "options": {"provider": "cuba"}}))


@pytest.mark.parametrize(
    "recipe",
    [
        {"precision": "w8a16"},
        {"precision": "w4a16"},
        {"precision": "w4a16", "block_size": 32},
        {"precision": "w8a16", "overrides": {"other": "w8a8"}},
    ],
)
@pytest.mark.parametrize("layer", ["MatMul (x, w)", "Gemm (x, w, bias)"])
def test_16_bit_activations_are_not_cut_to_8_bits(layer, recipe, workspace):
    text = f"""(float[1,64] x, float[1,64] u) => (float[1,32] y, float[1,32] z) {{
        y = {layer}  [other] z = MatMul (u, v) }}"""
    workspace.use(parse(text, w=(64, 32), bias=(32,), v=(64, 32)))
    npucore.build(workspace.config(quantization=recipe, verify=False), workspace.out)
    sample = {name: arrays[:1].reshape(1, 64) for name, arrays in workspace.evaluation.items()}
    node_by_node = cpu_session(workspace.out / "ort/model.onnx", optimise=False)
    with npucore.open_bundle(workspace.out / "ort") as model:
        assert sqnr(infer(node_by_node, sample)["y"], model.run(sample)["y"]) > 70


def test_a_layer_left_in_float_between_integer_ones_keeps_its_weights(workspace):
    # One huge weight on a dead input would round all the others to zero.
    weight = np.random.default_rng(0).normal(size=(4, 4, 1, 1)).astype(np.float32)
    weight[:, 0] = 1e4
    text = """(float[1,4,8,8] x) => (float[1,4,8,8] y) {
        a = Conv (x, mute)  [kept] b = Conv (a, w, bias)  y = Conv (b, last) }"""
    mute = np.diag(np.float32([0, 1, 1, 1]))[..., None, None]
    workspace.use(parse(text, mute=mute, w=weight, bias=(4,), last=(4, 4, 1, 1)))
    recipe = {"algorithms": [], "overrides": {"kept": "fp32"}}
    (row,) = npucore.compare(workspace.config(quantization=recipe), workspace.out).results
    assert row.metrics["sqnr_db"] > 30
