"""The default algorithms must not lose to plain rounding on data that calibration did not see."""

import itertools

import pytest

from npucore.sdk import TargetRules
from support.models import rows_of, run_onnx, sqnr
from support.shifted_data import Shift, data_of, model_of
from support.stages import quantized

# Where nothing can be gained, two roundings of the same weights differ by up to this much.
CHANCE_DB = 0.25
SHIFTS = {
    "half at 1%": Shift(loudness=0.01),
    "half at 10%": Shift(loudness=0.1),
    "half at 30%, waking alone": Shift(loudness=0.3, wakes_alone=True),
    "most at 10%, waking alone": Shift(quiet_share=0.9, loudness=0.1, wakes_alone=True),
    "few at 10%, waking alone": Shift(quiet_share=0.1, loudness=0.1, wakes_alone=True),
    "independent, half at 10%": Shift(loudness=0.1, sources=0),
    "one sample, independent": Shift(samples=1, sources=0),
    "one sample, half at 10%": Shift(samples=1, loudness=0.1, wakes_alone=True),
    "means appear": Shift(means=(0, 0.5)),
    "means halve": Shift(means=(2, 1)),
}
ONE_SCALE = TargetRules(signed_weights=False, per_channel_ops=frozenset())
BLOCKS = TargetRules(block_sizes=frozenset({16}))
SETUPS = {
    "MatMul w8a16": ("MatMul", {"precision": "w8a16"}),
    "MatMul in blocks": ("MatMul", {"precision": "w4a16", "block_size": 16, "rules": BLOCKS}),
    "Gemm w4a8": ("Gemm", {"precision": "w4a8"}),
    "Conv w4a16": ("Conv", {"precision": "w4a16"}),
    "two layers w8a8": ("two layers", {"precision": "w8a8"}),
    "two dense layers w8a8": ("two dense layers", {"precision": "w8a8"}),
    "one scale": ("two layers", {"precision": "w8a16", "rules": ONE_SCALE}),
}
CASES = list(enumerate(itertools.product(sorted(SETUPS.keys() - {"one scale"}), SHIFTS)))


def gain_db(setup, shift, seed, tmp_path):
    """Return by how much the default algorithms beat plain rounding on the held-out samples."""
    kind, recipe = SETUPS[setup]
    model, (calibration, later) = model_of(kind), data_of(kind, shift, seed)
    samples = rows_of(later)
    expected = run_onnx(model, samples)["y"]

    def decibels(**algorithms):
        result = quantized(model, tmp_path, data=calibration, **recipe, **algorithms)
        return sqnr(expected, run_onnx(result.simulation.path, samples)["y"])

    return decibels() - decibels(algorithms=[])


@pytest.mark.parametrize(("seed", "case"), CASES, ids=str)
def test_the_algorithms_are_no_worse_than_plain_rounding(seed, case, tmp_path):
    setup, shift = case
    assert gain_db(setup, SHIFTS[shift], seed, tmp_path) > -CHANCE_DB


@pytest.mark.slow
def test_with_one_scale_for_all_weights_they_win_on_average(tmp_path):
    """Equalization must lift some quiet channels there, so a single case can lose by clipping."""
    gains = [gain_db("one scale", each, n, tmp_path) for n, each in enumerate(SHIFTS.values())]
    assert sum(gains) > 0


@pytest.mark.parametrize("setup", ["MatMul w8a16", "Conv w4a16"])
def test_caution_leaves_the_gain_on_data_like_the_calibration_set(setup, tmp_path):
    assert gain_db(setup, Shift(), 0, tmp_path) > 5
