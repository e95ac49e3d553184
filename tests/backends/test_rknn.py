"""The `rknn` backend, held to the real RKNN-Toolkit2 in an environment of its own."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npucore
from npucore_rknn.log_parsing import errors_in, layers_in, memory_in
from support.models import detector_head, parse, rows_of, run_onnx, sqnr
from support.workspace import rknn_python

W8A8 = {"precision": "w8a8"}
LAYERS = """(float[1,8,6,6] x) => (float[1,16,6,6] inner, float[1,16,6,6] y) {
    [first] a = Conv <pads = [1,1,1,1]> (x, w1, b1) inner = Relu (a)
    [second] y = Conv (inner, w2) }"""


def entry(**keys):
    return {"backend": "rknn", "python": str(rknn_python()), **keys}


@pytest.mark.slow
def test_the_toolkit_keeps_our_very_integers(workspace, monkeypatch):
    workspace.use(parse(LAYERS, w1=(16, 8, 3, 3), b1=(16,), w2=(16, 16, 1, 1)))
    (row,) = npucore.compare(workspace.config(entry(), quantization=W8A8), workspace.out).results
    bundle, data = workspace.out / "rknn", workspace.path / "evaluation.npz"
    assert (row.error, row.verified_on, row.latency) == (None, "vendor_simulator", None)
    assert (bundle / "model.rknn").read_bytes().startswith(b"RKNN")
    assert row.costs["cycles"] == sum(own["cycles"] for own in row.layer_costs.values()) > 0
    assert row.layer_costs.keys() == {"first", "second"}
    assert str(rknn_python()) not in (bundle / "manifest.json").read_text()

    without = npucore.run(bundle, data)
    assert without.executed_on == "emulator"
    assert "npucore env rknn" in without.warnings[0]
    monkeypatch.setenv("NPUCORE_RKNN_PYTHON", str(rknn_python()))
    simulated = npucore.run(bundle, data)
    assert simulated.executed_on == "vendor_simulator"
    for name, ours in run_onnx(bundle / "model.onnx", rows_of(workspace.evaluation)).items():
        assert sqnr(ours, simulated.arrays[name]) > 65


@pytest.mark.slow
@pytest.mark.parametrize("target", ["rk3588", "rk3576", "rk3566", "rv1106"])
def test_a_detectors_head_is_wholly_on_the_npu(target, workspace):
    config = workspace.use(detector_head()).config(entry(target=target), quantization=W8A8)
    (row,) = npucore.build(config, workspace.out).results
    assert (row.error, row.repairs, row.placement.cpu_nodes) == (None, (), 0)
    assert row.simulator.metrics["sqnr_db"] > 25


@pytest.mark.slow
def test_what_the_toolkit_leaves_to_the_cpu_is_refused_unless_allowed(workspace):
    text = "(float[1,4,4,4] x) => (float[1,4,4,4] y) { a = Conv (x, w) [odd] y = Round (a) }"
    workspace.use(parse(text, w=(4, 4, 1, 1)))
    (refused,) = npucore.check(workspace.config(entry(), quantization=W8A8)).results
    assert '"odd" (Round): The toolkit leaves its Round to the CPU' in refused.error
    config = workspace.config(entry(allow_cpu_fallback=True), quantization=W8A8)
    (row,) = npucore.build(config, workspace.out).results
    assert (row.error, row.placement.fallback, row.placement.parts) == (None, ("odd",), 1)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the toolkit exists only for Linux")
def test_a_board_runs_the_shipped_file_and_gives_its_own_time(workspace, monkeypatch):
    wrapper, stand_ins = workspace.path / "python", Path(__file__).parents[1] / "support/stand_ins"
    wrapper.write_text(
        f"#!{rknn_python()} -u\nimport runpy, sys\nsys.path.append({str(stand_ins)!r})\n"
        "import rknn_board\nrknn_board.install()\nsys.argv = sys.argv[2:]\n"
        "runpy.run_path(sys.argv[0], run_name='__main__')\n"
    )
    wrapper.chmod(0o755)
    record, model = workspace.path / "cores", workspace.path / "model.onnx"
    board = {"chip": "rk3588", "serial": "abc", "model": str(model), "record": str(record)}
    monkeypatch.setenv("RKNN_BOARD", json.dumps(board))
    rows = [
        entry(name=serial, python=os.fspath(wrapper), options={"serial": serial, "cores": "all"})
        for serial in ("abc", "absent")
    ]
    config = workspace.config(*rows, quantization={"precision": "fp16"}, verify=False)
    there, absent = npucore.compare(config, workspace.out).results
    assert (there.executed_on, there.latency.source) == ("device", "measured")
    assert (there.latency.p50_ms, record.read_text()) == (1.25, "7")
    assert there.metrics["sqnr_db"] > 50
    assert absent.status == "unavailable"
    assert "rknn_server" in absent.error


def test_a_missing_toolkit_says_how_to_get_it_and_harms_no_other_row(workspace):
    missing, other = npucore.check(workspace.config("rknn", "ort")).results
    assert (missing.status, other.status) == ("unavailable", "ok")
    assert "npucore env rknn" in missing.error


@given(
    st.lists(
        st.tuples(st.sampled_from(["NPU", "CPU"]), st.integers(0, 10**9), st.integers(0, 9999))
    )
)
def test_the_table_of_layers_is_read_whatever_its_figures(layers):
    lead = "D RKNN: [09:32:24.840]"
    lines = [f"{lead} 0    InputOperator INT8  CPU  \\  (1,3,8,8)  0/0/0  0  InputOperator:x"]
    lines += [
        f"{lead} {at:<4} ConvAdd  INT8 {unit}  (1,3,8,8),(4),...  (1,4,8,8) 7/9/{cycles:<8} "
        f"{kb:<4} Conv:node{at}#2 "
        for at, (unit, cycles, kb) in enumerate(layers)
    ]
    lines += [f"{lead} Total Internal Memory Size: 1.5KB", "E RKNN: [1] Unkown op target: 0"]
    printed = "\n".join(lines)
    found = [(one.is_on_npu, one.cycles, one.ddr_bytes) for one in layers_in(printed)]
    assert found == [(unit == "NPU", cycles, 1024 * kb) for unit, cycles, kb in layers]
    assert (memory_in(printed), errors_in(printed)) == ({"peak_memory_bytes": 1536}, [])


def test_moving_zero_points_changes_no_weight(tmp_path):
    import onnx

    from npucore_rknn.source_model import write_source

    weights = np.int8([[-128, 127], [-127, 127], [0, 5]])
    text = """(float[3,2] x) => (float[3,2] y) {
        real = DequantizeLinear <axis = 0> (w, scales, zeros) y = Add (x, real) }"""
    model = parse(text, w=weights, scales=np.float32([1, 2, 3]), zeros=np.zeros(3, np.int8))
    onnx.save(model, tmp_path / "model.onnx")
    source, sample = write_source(tmp_path / "model.onnx", tmp_path), {"x": np.zeros((3, 2), "f")}
    np.testing.assert_array_equal(*(run_onnx(m, [sample])["y"] for m in (model, source.path)))
    stored = {
        t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(source.path).graph.initializer
    }
    assert stored["zeros"].tolist() == [0, -1, -1]
