"""A compiler's figures add up over parts, and gates on memory and size hold for every backend."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import npucore
from npucore.contracts.costs import joined_costs, memory_bytes
from support.models import parse


@given(st.lists(st.tuples(st.integers(0, 10**9), st.integers(0, 10**9)), min_size=1))
def test_work_adds_up_over_parts_and_a_peak_does_not(parts):
    whole = joined_costs({"cycles": c, "peak_sram_bytes": p, "peak_cycles": 7} for c, p in parts)
    assert whole["cycles"] == sum(cycles for cycles, _ in parts)
    assert memory_bytes(whole) == max(peak for _, peak in parts)


@pytest.mark.slow
def test_auto_takes_fewer_bits_to_meet_a_gate_on_size(workspace):
    text = "(float[1,256] x) => (float[1,256] y) { y = MatMul (x, w) }"
    workspace.use(parse(text, w=(256, 256)))
    rows = {}
    for limit in (1, 0.05, 0.01):
        config = workspace.config(gates={"max_size_mb": limit, "min_sqnr_db": 15})
        (rows[limit],) = npucore.build(config, workspace.out).results
    assert [row.precision.weight_bits for row in rows.values()] == [8, 4, 4]
    assert [row.fitness.verdict for row in rows.values()] == ["fit", "fit", "unfit"]
    assert "max_size_mb is 0.01" in rows[0.01].fitness.reason


@pytest.mark.slow
def test_a_gate_on_memory_fails_where_no_compiler_gives_the_figure(workspace):
    config = workspace.config(gates={"max_memory_kb": 1e6}, quantization={"precision": "w8a8"})
    (row,) = npucore.build(config, workspace.out).results
    assert (row.fitness.verdict, row.gates[0].value) == ("unfit", None)


@pytest.mark.slow
def test_a_gate_on_size_needs_no_samples(workspace):
    config = {"model": workspace.path / "model.onnx", "backends": ["ort"]}
    config |= {"quantization": {"precision": "fp32"}, "gates": {"max_size_mb": 0.001}}
    assert npucore.build(config, workspace.out).exit_code == 1
