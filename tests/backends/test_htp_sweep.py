"""Every operator that HTP is sent, on Qualcomm's simulator against our simulation."""

import itertools
import os
import random

import numpy as np
import pytest

import npucore
from support.fused_pairs import pairs_model
from support.htp_deviations import KNOWN
from support.models import parse, rows_of, run_onnx, samples_for
from support.steps import MOST_STEPS, Output, outputs_on_htp
from support.sweep import BRANCHES, NEIGHBOURS, RANGES, sweep_model, sweep_samples

pytestmark = pytest.mark.usefixtures("qualcomm")

PRECISIONS = ("w8a8", "w8a16", "fp16")


def require_agreement(outputs, known):
    """Fail unless exactly the `known` outputs deviate, and none by more steps than is listed."""
    found = {name: output.steps for name, output in outputs.items() if not output.agrees}
    assert outputs
    assert found.keys() == known.keys(), found
    assert {name: steps for name, steps in found.items() if not steps <= known[name]} == {}
    if known:
        pytest.xfail(f"HTP is known to deviate in {', '.join(known)}")


def sweep(workspace, names, precision, span, neighbour):
    model, arrays = sweep_model(names, RANGES[span], neighbour), sweep_samples(RANGES[span], 16, 0)
    if precision == "fp16":  # A build refuses a result that float16 cannot hold.
        results = run_onnx(model, rows_of(arrays))
        names = [name for name in names if np.abs(results[f"{name}_out"]).max() <= 65504]
        model = sweep_model(names, RANGES[span], neighbour)
    return outputs_on_htp(workspace, model, arrays, precision)


@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_seeded_part_of_the_sweep(precision, workspace):
    names = random.Random(precision).sample(sorted(BRANCHES), 12)
    require_agreement(sweep(workspace, names, precision, "unit", "add"), {})


def combinations():
    """A third of them holds every pair of a precision, a range and a neighbour."""
    for choice in itertools.product(*map(enumerate, (PRECISIONS, RANGES, NEIGHBOURS))):
        positions, values = zip(*choice, strict=True)
        if os.environ.get("NPUCORE_TEST_WHOLE_SWEEP") or sum(positions) % 3 == 2:
            yield values


@pytest.mark.slow
@pytest.mark.parametrize("case", list(combinations()), ids="-".join)
def test_the_whole_sweep(case, workspace):
    require_agreement(sweep(workspace, list(BRANCHES), *case), KNOWN.get(case, {}))


@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS)
def test_pairs_that_compilers_fuse(precision, workspace):
    model = pairs_model()
    arrays = samples_for(model, 16)
    for array in arrays.values():
        array[..., -1, :] = 0
    require_agreement(outputs_on_htp(workspace, model, arrays, precision), {})


@pytest.mark.slow
def test_a_constant_fails_every_case_whose_result_varies():
    cases = [(pairs_model(), samples_for(pairs_model(), 1))]
    for span, neighbour in itertools.product(RANGES.values(), NEIGHBOURS):
        cases.append((sweep_model(list(BRANCHES), span, neighbour), sweep_samples(span, 1, 0)))
    names, tried = set(), set()
    for model, arrays in cases:
        for name, result in run_onnx(model, rows_of(arrays)).items():
            right = result.astype(np.float64)
            names.add(name)
            if not np.ptp(right) > 0:  # Relu of negative numbers is rightly a constant.
                continue
            tried.add(name)
            step = np.abs(right).max() / 255
            for kind, constant in itertools.product(MOST_STEPS, (0, right.mean(), right.max())):
                assert Output(right, right, step, kind).agrees, name
                assert not Output(right, np.full_like(right, constant), step, kind).agrees, name
    assert tried == names


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["w8a8", "w8a16"])
def test_whole_numbers_stay_exact(precision, workspace):
    model = parse(
        """(float[1,64] x) => (int64[1,64] row) {
            index = Abs (x) scaled = Mul (index, many) whole = Floor (scaled)
            later = Add (whole, many) row = Cast <to = 7> (later) }""",
        many=np.float32(500),
    )
    workspace.use(model)
    x = (np.arange(64, dtype=np.float32)[None] * 7 + 0.5) / 500
    config = workspace.config("qnn", quantization={"precision": precision})
    assert npucore.build(config, workspace.out).exit_code == 0
    with npucore.open_bundle(workspace.out / "qnn") as bundle:
        assert bundle.run({"x": x})["row"].tolist() == [list(range(500, 500 + 64 * 7, 7))]


@pytest.mark.slow
@pytest.mark.parametrize("offset", [-3, 3])
def test_a_tiny_tensor_keeps_its_place_beside_a_large_one(offset, workspace):
    model = parse(
        """(float[1,8,8,2] x) => (float[1,8,16,2] y) {
            tiny = Mul (x, factor) large = Add (x, offset) y = Concat <axis = 2> (tiny, large) }""",
        factor=np.float32(1e-3),
        offset=np.float32(offset),
    )
    config = workspace.use(model).config({"backend": "qnn", "samples": 1}, verify=False)
    assert npucore.compare(config, workspace.out).results[0].metrics["sqnr_db"] > 45
