"""The emulator has the bits of Qualcomm's simulator, and says so only where that holds."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npucore
from npucore_qualcomm.arithmetic.elementwise import _offset_for_float32
from support.models import parse

pytestmark = pytest.mark.usefixtures("qualcomm")
PROBES = Path(__file__).parents[2] / "scripts/probe_htp.py"
BLOCK = """(float[1,8,12,12] x) => (float[1,6] y) {{
    a = Conv <pads = [1,1,1,1]> (x, w1, b1)
    gate = Sigmoid (a)
    b = Mul (a, gate)
    c = Conv <group = 8, pads = [1,1,1,1]> (b, w2)
    d = Add (c, x)
    e = GlobalAveragePool (d)
    f = Flatten (e)
    g = Gemm <transB = 1> (f, w3)
    y = {} (g) }}"""


def compared(workspace, last="Relu", keys=(), **row):
    shapes = {"w1": (8, 8, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (6, 8)}
    workspace.use(parse(BLOCK.format(last), **shapes))
    keys = dict(keys, quantization={"precision": "w8a8"})
    config = workspace.config({"backend": "qnn", **row}, **keys)
    (result,) = npucore.compare(config, workspace.out).results
    assert result.error is None
    return result


def outputs_on(executed_on, workspace):
    with npucore.open_bundle(workspace.out / "qnn", execute_on=executed_on) as model:
        return np.stack([model.run({"x": x})["y"] for x in workspace.evaluation["x"]])


def test_a_convolutional_network_has_the_simulators_bits(workspace):
    assert compared(workspace).is_emulated_exactly
    ours, theirs = (outputs_on(one, workspace) for one in ("emulator", "vendor_simulator"))
    assert len(np.unique(theirs)) > 20
    np.testing.assert_array_equal(ours, theirs)
    assert "gave the very same bits" in (workspace.out / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("last", "target"), [("Softmax", "sm8650"), ("Relu", "sm8350")])
def test_without_a_rule_nothing_is_claimed(last, target, workspace):
    assert not compared(workspace, last, target=target).is_emulated_exactly


def test_a_wrong_rule_loses_the_claim_and_not_the_row(workspace, faulty_plugins):
    assert not compared(workspace, keys={"extensions": "misrounding"}).is_emulated_exactly


@pytest.mark.slow
def test_the_rules_hold_on_random_graphs():
    kinds = "convolution depthwise deconvolution dense add mul function global_pool pool concat"
    command = [sys.executable, PROBES, "4", "sm8650", *kinds.split(), "resize"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(": 4 of 4 have a rule") >= 6


@given(st.floats(1e-5, 0.5), st.floats(-0.4, 0.4))
def test_the_float32_shortcut_rounds_every_sum_as_float64_does(multiplier, offset):
    multiplier = float(np.float32(multiplier))
    near = _offset_for_float32(multiplier, offset, np.arange(-7, 9))
    sums = np.arange(int(-7.4 / multiplier), int(7.4 / multiplier))
    if near is not None:
        got = np.rint(np.float32(sums) * np.float32(multiplier) + near)
        wanted = np.floor(sums * multiplier + offset + 0.5)
        np.testing.assert_array_equal(got.clip(-8, 8), wanted.clip(-8, 8))
