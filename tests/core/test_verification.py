"""Verification finds what a target gets wrong, whatever the samples' order, and repairs it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npucore
from npucore.building.verifying.deviation import Run, find_deviation
from npucore.building.verifying.samples import neighbours
from npucore.quant.statistics.extremes import extreme_samples
from support.models import parse, sqnr

pytestmark = pytest.mark.usefixtures("faulty_plugins")
W8A8 = {"precision": "w8a8"}


@pytest.fixture
def curves(workspace):
    text = """(float[1,16] x) => (float[1,16] y) {
        [first] a = Gemm (x, w) [soft] b = Softplus (a) [second] c = Gemm (b, v)
        [wave] d = Sin (c) [last] y = Gemm (d, u) }"""
    return workspace.use(parse(text, w=(16, 16), v=(16, 16), u=(16, 16)))


def built(workspace, bug, op="Sin", quantization=W8A8, **keys):
    row = {"backend": "buggy", "options": {"bug": bug, "op": op}} | keys
    return npucore.build(workspace.config(row, quantization=quantization), workspace.out).results[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bug", "op", "node", "remedy"),
    [
        ("always", "Softplus", "soft", "a rewrite of it"),
        ("fused", "Sin", "wave", "a barrier against fusing it"),
        ("in 8 bits", "Sin", "wave", "w8a16 for it"),
        ("crashes in compile", "Softplus", "soft", "a rewrite of it"),
        ("crashes in run", "Softplus", "soft", "a rewrite of it"),
    ],
)
def test_a_faulty_node_is_found_and_given_a_form_that_works(bug, op, node, remedy, curves):
    row = built(curves, bug, op)
    assert row.status == "ok", row.error
    assert [(repair.nodes, repair.remedy) for repair in row.repairs] == [((node,), remedy)]
    assert f'"{node}" ({op})' in row.repairs[0].fault
    actual = npucore.run(curves.out / "buggy", curves.path / "evaluation.npz")
    assert actual.executed_on == "vendor_simulator"
    assert sqnr(curves.expected()["y"], actual.arrays["y"]) > 25


@pytest.mark.slow
def test_a_crash_of_the_checker_is_traced_and_rewritten_for_check_too(curves):
    row = {"backend": "buggy", "options": {"bug": "crashes in check", "op": "Softplus"}}
    (checked,) = npucore.check(curves.config(row)).results
    assert checked.status == "ok", checked.error
    assert [(one.node, one.op_type) for one in checked.rewrites] == [("soft", "Softplus")]
    assert npucore.build(curves.config(row), curves.out).results[0].fitness.verdict == "fit"


@pytest.mark.slow
def test_two_faults_are_repaired_one_after_the_other(workspace):
    text = """(float[1,16] x) => (float[1,8] y) {
        a = Gemm (x, w) [wide] b = Sin (a) c = Gemm (b, v) [narrow] y = Sin (c) }"""
    row = built(workspace.use(parse(text, w=(16, 16), v=(16, 8))), "fused")
    assert [repair.nodes for repair in row.repairs] == [("wide",), ("narrow",)], row.error
    assert row.simulator.metrics["sqnr_db"] > 25


@pytest.mark.slow
def test_without_a_form_that_works_the_row_fails_with_advice_that_does(curves):
    row = built(curves, "always", quantization={"precision": "fp32"})
    assert (row.status, row.stage, row.bundle) == ("failed", "verify", None)
    assert '"wave" (Sin) is computed wrongly' in row.error
    assert "These did not help: a barrier against fusing it" in row.error
    assert """add "wave" to the row's cpu_until""" in row.error
    advised = built(curves, "always", quantization={"precision": "fp32"}, cpu_until=["wave"])
    assert (advised.cached, advised.fitness.verdict) == (True, "fit")


@pytest.mark.slow
def test_a_repair_leaves_a_precision_that_names_the_node_alone(curves):
    row = built(curves, "in 8 bits", quantization=W8A8 | {"overrides": {"wave": "w8a8"}})
    assert (row.status, row.stage) == ("failed", "verify")


@pytest.mark.slow
def test_the_vendors_code_also_checks_a_row_that_executes_on_the_emulator(curves):
    row = built(curves, "fused", execute_on="emulator")
    assert (row.executed_on, row.verified_on) == ("emulator", "vendor_simulator")
    assert len(row.repairs) == 1


@pytest.mark.slow
def test_an_output_far_from_the_simulation_fails_although_no_form_is_at_fault(curves):
    row = built(curves, "noisy", quantization={"precision": "fp32"})
    assert (row.status, row.stage, row.verified_on) == ("failed", "verify", None)


@pytest.mark.slow
@pytest.mark.parametrize("position", [0, 23, 47])
def test_the_one_sample_that_shows_a_fault_is_found_anywhere(position, workspace):
    text = """(float[1,16] x) => (float[1,16] y) { a = MatMul (x, w) [soft] y = Softplus (a) }"""
    # The inputs' own extremes say nothing here: only one direction is amplified.
    weights = np.eye(16, dtype=np.float32) + 1.5
    workspace.use(parse(text, w=weights))
    samples = np.random.default_rng(0).uniform(-1, 1, (48, 1, 16)).astype(np.float32)
    samples -= samples.mean(axis=2, keepdims=True)
    samples[position] = 0.7
    np.savez(workspace.path / "calibration.npz", x=samples)
    row = built(workspace, "above 10", "Softplus", {"precision": "fp32"})
    assert [repair.nodes for repair in row.repairs] == [("soft",)], row.error


@given(st.integers(0, 2**32 - 1), st.integers(1, 40), st.integers(1, 3))
def test_the_extreme_samples_are_the_same_in_any_order_and_hold_every_peak(seed, count, tensors):
    random = np.random.default_rng(seed)
    spans = np.sort(random.normal(size=(count, tensors, 2)), axis=2)
    order = random.permutation(count)
    chosen = extreme_samples(spans)
    assert [order[at] for at in extreme_samples(spans[order])] == chosen
    assert len(set(chosen)) == len(chosen) == min(count, 8)
    if tensors <= 2:
        assert (spans[chosen, :, 1].max(axis=0) == spans[:, :, 1].max(axis=0)).all()
        assert (spans[chosen, :, 0].min(axis=0) == spans[:, :, 0].min(axis=0)).all()


def runs(exact, simulated, actual):
    sides = zip(*map(np.float32, (exact, simulated, actual)), strict=True)
    return [Run({}, *({"y": array} for array in side)) for side in sides]


def test_a_result_near_zero_on_one_sample_raises_no_alarm():
    exact = np.array([[0.0] * 8, [-60.0] * 8])
    assert find_deviation(runs(exact, exact, exact + 0.05)) is None


def test_noise_that_the_simulation_has_on_nearby_inputs_is_no_fault():
    exact, noise = np.random.default_rng(0).normal(size=(2, 1, 1000))
    (run,) = runs(exact, exact + 0.05 * noise, exact - 0.2 * noise)
    assert find_deviation([run]).is_far
    for nearby, is_far in ((0.15, False), (0.06, True)):
        swinging = replace(run, nearby_noise={"y": float(np.square(nearby * noise).sum())})
        assert find_deviation([swinging]).is_far == is_far


def test_neighbours_keep_the_range_the_zeros_and_the_masks():
    x = np.float32([0, *np.random.default_rng(0).normal(size=99)])
    for near in neighbours({"x": x, "mask": np.float32(x > 0)}):
        assert 0 < np.abs(near["x"] - x).max() <= np.ptp(x) / 255
        assert x.min() <= near["x"].min() < near["x"][0] == 0 < near["x"].max() <= x.max()
        np.testing.assert_array_equal(near["mask"], x > 0)


def test_nan_is_a_fault_even_if_the_simulation_has_it_too():
    deviation = find_deviation(runs([[1.0, 2.0]], [[1.0, np.nan]], [[1.0, np.nan]]))
    assert (deviation.how, deviation.is_far) == ("holds NaN", True)


def test_one_wrong_whole_number_is_a_fault_and_one_flipped_index_is_not():
    exact = np.arange(4000.0, 4064).reshape(1, -1)
    off = runs(exact, exact, exact + (exact == 4001))
    assert find_deviation(off, exact=["y"]).is_far
    assert not find_deviation(off, counted=["y"]).is_far
