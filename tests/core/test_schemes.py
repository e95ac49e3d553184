"""A target that is unlike HTP is described by data, and reads integers in place of QDQ."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npucore
from npucore.quant import affine
from npucore.sdk import Scheme
from support.models import parse, rows_of, run_onnx, sqnr

pytestmark = pytest.mark.usefixtures("faulty_plugins")
NETWORK = """(float[1,3,8,8] x) => (float[1,8] y) {
    [stem] a = Conv (x, w1, b1) b = Relu (a) [side] c = Conv (b, w2, b2) d = Add (c, shift)
    [join] e = Concat <axis = 1> (b, d) pooled = GlobalAveragePool (e) flat = Flatten (pooled)
    [head] y = MatMul (flat, w3) }"""


def network():
    weights = {"w1": (16, 3, 3, 3), "b1": (16,), "w2": (16, 16, 1, 1), "b2": (16,)}
    return parse(NETWORK, **weights, shift=(16, 1, 1), w3=(32, 8))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "least_db"),
    [
        ({"precision": "w8a8"}, 35),
        ({"precision": "w8a16"}, 42),
        ({"precision": "w8a8", "overrides": {"side": "w8a16", "head": "w8a16"}}, 35),
        ({"precision": "w4a16", "block_size": 16, "eight_bit_share": 0}, 20),
    ],
)
def test_integer_kernels_give_what_the_emulator_does(recipe, least_db, workspace):
    config = workspace.use(network()).config("micro", quantization=recipe)
    (row,) = npucore.build(config, workspace.out).results
    assert (row.error, row.verified_on, row.repairs) == (None, "vendor_simulator", ())
    bundle = workspace.out / "micro"
    actual = npucore.run(bundle, workspace.path / "evaluation.npz").arrays["y"]
    simulated = run_onnx(bundle / "model.onnx", rows_of(workspace.evaluation))
    assert sqnr(workspace.expected()["y"], actual) > least_db
    assert sqnr(simulated["y"], actual) > 70

    graph = pickle.loads((bundle / "graph.pickle").read_bytes())
    assert [one.op_type for one in graph.operations].count("Transpose") == 1
    if "block_size" in recipe:
        scales = next(one for one in graph.operations if one.name == "head").inputs[1].block_scales
        multiples = 16 * scales / scales.max(0)
        assert not np.allclose(multiples, np.rint(multiples), atol=0.01)
        entries = json.loads((bundle / "encodings.json").read_bytes())["param_encodings"]
        (entry,) = (entry for entry in entries if entry["enc_type"] == "PER_BLOCK")
        np.testing.assert_allclose(entry["scale"], scales.T.ravel(), rtol=1e-6)


@given(st.floats(-1e3, 1e3), st.floats(1e-3, 1e3), st.sampled_from([8, 16]))
def test_each_scheme_covers_the_range_and_is_settled_at_once(low, width, bits):
    for kind in ("unsigned", "signed", "symmetric"):
        scheme = Scheme(activations=kind)
        encoding = affine.in_scheme(affine.asymmetric(low, low + width, bits), scheme)
        assert affine.covers(encoding, low, low + width)
        assert encoding.signed == (kind != "unsigned")
        assert kind != "symmetric" or encoding.zero_point == (0,)
        assert affine.in_scheme(encoding, scheme) == encoding


@given(st.integers(-2000, 0), st.integers(0, 2000))
def test_whole_numbers_stay_exact_in_a_symmetric_scheme(low, high):
    encoding = affine.for_whole_numbers(low, high, 16)
    encoding = affine.in_scheme(encoding, Scheme(activations="symmetric"))
    numbers = np.arange(low, high + 1, dtype=np.float32)
    np.testing.assert_array_equal(encoding.quantize(numbers) * encoding.scale[0], numbers)
