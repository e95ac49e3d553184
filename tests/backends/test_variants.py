"""Variants on each vendor's backend, against the dynamic model on ONNX Runtime."""

import sys

import numpy as np
import pytest

import npucore
from support.models import sqnr
from support.variants import attention_by_hand, attention_config, line_config, prefill_then_decode

TWO_WIDTHS = {"narrow": {"x": [1, 3, 8, 16]}, "wide": {"x": [1, 3, 8, 64]}}


def compared(folder, backend, **keys):
    config = line_config(folder, backend, variants=TWO_WIDTHS)
    (row,) = npucore.compare(config, folder / "out", **keys).results
    assert row.error is None
    assert {name: variant.samples for name, variant in row.variants.items()} == {
        "narrow": 3,
        "wide": 2,
    }
    assert min(variant.sqnr_db for variant in row.variants.values()) > 25
    assert row.variants["narrow"].latency.p50_ms < row.variants["wide"].latency.p50_ms
    assert row.latency == row.variants["wide"].latency
    return row


@pytest.mark.slow
@pytest.mark.usefixtures("qualcomm")
def test_qnn_has_one_context_binary_for_all(tmp_path):
    row = compared(tmp_path, "qnn", jobs=2)
    assert (row.verified_on, row.simulator.samples) == ("vendor_simulator", row.samples)
    binaries = list((tmp_path / "out" / "qnn").rglob("*.bin"))
    assert len(binaries) == (1 if sys.platform == "linux" else 2)  # Only Linux shares weights.


@pytest.mark.slow
@pytest.mark.usefixtures("qualcomm")
def test_qnn_keeps_one_integer_state_from_prefill_to_decode(tmp_path):
    (row,) = npucore.build(attention_config(tmp_path, "qnn"), tmp_path / "out").results
    assert row.error is None
    tokens = np.random.default_rng(5).normal(size=(9, 32)).astype(np.float32)
    with npucore.open_bundle(tmp_path / "out" / "qnn") as model:
        assert model.execution.takes_integer_state
        outputs = prefill_then_decode(model, tokens, 5, 3)
    assert min(map(sqnr, attention_by_hand(tokens), outputs)) > 28


@pytest.mark.slow
@pytest.mark.usefixtures("qualcomm")
def test_snpe_has_a_dlc_for_each_and_says_so(tmp_path):
    row = compared(tmp_path, "snpe")
    dlcs = (tmp_path / "out" / "snpe").glob("*/model.dlc")
    assert {path.parent.name for path in dlcs} == {"narrow", "wide"}
    assert any("each variant has a copy" in warning for warning in row.warnings)


@pytest.mark.slow
def test_ascend_emulates_each(tmp_path):
    assert compared(tmp_path, "ascend").executed_on == "emulator"
