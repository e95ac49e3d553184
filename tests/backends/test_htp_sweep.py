"""Every operator that HTP is sent, on Qualcomm's simulator against our simulation."""

import itertools
import os
import random

import numpy as np
import onnx
import pytest

import npucore
from support.models import parse, rows_of, run_onnx, sqnr
from support.sweep import BRANCHES, NEIGHBOURS, RANGES, sweep_model, sweep_samples

pytestmark = pytest.mark.usefixtures("qualcomm")

PRECISIONS = ("w8a8", "w8a16", "fp16")
# The two sides may round differently: by a step in 8 bits, and by a table's error in 16.
LEAST_DB = {"w8a8": 28, "w8a16": 38, "fp16": 38}


# HTP's Gelu is off by 2e-3 on its negative tail, where that is all of a small result. The
# neighbours of the sweep triple that.
NEGLIGIBLE = 1e-2
# A steep operator magnifies an input that was rounded the other way. It is then far from our
# simulation, but no further from the float model than the simulation is.
MOST_EXTRA_NOISE_DB = 6


def disagreements(workspace, names, precision, span, neighbour):
    model = sweep_model(names, RANGES[span], neighbour)
    onnx.save(model, workspace.path / "model.onnx")
    np.savez(workspace.path / "calibration.npz", **sweep_samples(RANGES[span], 16, seed=0))
    config = workspace.config("qnn", quantization={"precision": precision}, verify=False)
    (row,) = npucore.build(config, workspace.out).results
    assert row.status == "ok", row.error
    (sample,) = rows_of(sweep_samples(RANGES[span], 1, seed=0))
    results = []
    for where in ("emulator", "vendor_simulator"):
        with npucore.open_bundle(workspace.out / "qnn", execute_on=where) as bundle:
            results.append(bundle.run(sample))
    ours, theirs = results
    exact = run_onnx(model, [sample])

    def agrees(name):
        if not np.isfinite(ours[name]).all():
            return any("beyond float16" in warning for warning in row.warnings)
        extra_noise = sqnr(exact[name][0], ours[name]) - sqnr(exact[name][0], theirs[name])
        # TopK shares a coarse encoding here. One step of it is 0.016, which a neighbour triples.
        is_coarse = (name, precision, span) == ("TopK_out", "w8a8", "tiny")
        return (
            np.abs(ours[name] - theirs[name]).max() < (0.05 if is_coarse else NEGLIGIBLE)
            or sqnr(ours[name], theirs[name]) >= LEAST_DB[precision]
            or extra_noise <= MOST_EXTRA_NOISE_DB
        )

    with np.errstate(divide="ignore", invalid="ignore"):
        return {name: round(sqnr(ours[name], theirs[name]), 1) for name in ours if not agrees(name)}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_seeded_part_of_the_sweep(precision, workspace):
    chance = random.Random(precision)
    names = chance.sample(sorted(BRANCHES), 12)
    span, neighbour = chance.choice(sorted(RANGES)), chance.choice(sorted(NEIGHBOURS))
    assert not disagreements(workspace, names, precision, span, neighbour)


def combinations():
    """A third of them holds every pair of a precision, a range and a neighbour."""
    for choice in itertools.product(*map(enumerate, (PRECISIONS, RANGES, NEIGHBOURS))):
        positions, values = zip(*choice, strict=True)
        if os.environ.get("NPUCORE_TEST_WHOLE_SWEEP") or sum(positions) % 3 == 2:
            yield values


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "span", "neighbour"), list(combinations()))
def test_the_whole_sweep(precision, span, neighbour, workspace):
    names = list(BRANCHES)
    if (precision, span) == ("fp16", "large"):
        names.remove("Cos")  # Its error grows with its input, as docs/qualcomm.md says.
    found = disagreements(workspace, names, precision, span, neighbour)
    assert not found, str(found)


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
