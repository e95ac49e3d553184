"""The work that is counted, the fit, the predictions, and where they are shown."""

import json
import math
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npucore
from npucore.contracts.artifacts import Latency
from npucore.contracts.precision import Precision
from npucore.latency.fitting import Timing, fit_costs, relative_times, time_of
from npucore.latency.layers import read_layers
from npucore.latency.predict import predict
from npucore.latency.refining import Measurement
from npucore.latency.work import KINDS, Network
from npucore.report.html.plots import Axis
from npucore.sdk import LatencyModel, Predictor
from support.models import parse

ROOT = Path(__file__).parents[2]
SHIPPED = {
    path.relative_to(ROOT).parts[1]: LatencyModel.read(path)
    for path in ROOT.glob("plugins/**/latency.json")
}
FP16 = {"quantization": {"precision": "fp16"}}


def wide_model(batch=1):
    """It has 0.13 billion MACs, and so lies within the sizes of the timed models."""
    return parse(
        f"""(float[{batch},32,56,56] x) => (float[{batch},64,56,56] y) {{
            [wide] a = Conv <pads = [1,1,1,1]> (x, w1)  [relu] b = Relu (a)
            [second] c = Conv <pads = [1,1,1,1], group = 2> (b, w2)  [add] y = Add (c, b) }}""",
        w1=(64, 32, 3, 3),
        w2=(64, 32, 3, 3),
    )


@pytest.fixture
def wide(workspace):
    onnx.save(wide_model(), workspace.path / "model.onnx")
    return workspace


def estimated(workspace, *rows, **keys):
    config = workspace.config(*rows, calibration=None, evaluation=None, **keys)
    return npucore.estimate(config).results


def width(latency):
    return latency.high_ms / latency.low_ms


def layers_of(model, folder):
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "sized.onnx")
    return read_layers(folder / "sized.onnx")


def test_work_is_counted_as_by_hand(tmp_path):
    layers = layers_of(wide_model(), tmp_path)
    (work,) = Network(layers, {}, Precision.W8A16).workload().work.values()
    pixels = 56 * 56
    assert work["macs"] == 2 * pixels * 64 * 32 * 9
    assert work["weight_bytes"] == 2 * 64 * 32 * 9
    assert work["io_bytes"] == 2 * pixels * (32 + 64)
    assert work["vector_bytes"] == 2 * pixels * 64
    assert (work["calls"], work["layers"], work["serial_layers"]) == (1, 3, 3)
    mixed = Network(layers, {"second": Precision.W8A16}, Precision.W8A8).workload()
    assert mixed.total("layers") == 3 + 2  # There is a conversion on either side.


def test_the_shipped_costs_name_known_work_and_their_source():
    assert len(SHIPPED) == 2
    for model in SHIPPED.values():
        assert "Measured by" in model.source
        for costs in (costs for chip in model.chips.values() for costs in chip.values()):
            assert costs.ms_per_unit.keys() <= KINDS.keys()
            assert min(costs.ms_per_unit.values()) > 0
            assert costs.interval[0] < 1 < costs.interval[1]


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_the_fit_finds_planted_costs_despite_an_outlier(seed):
    random = np.random.default_rng(seed)
    planted = {"calls": 0.2, "macs": 1e-10, "weight_bytes": 2e-8}

    def any_work():
        return {
            "calls": 1,
            "macs": 10 ** random.uniform(8, 11),
            "weight_bytes": 10 ** random.uniform(6, 8),
        }

    timings = []
    for index in range(40):
        work = any_work()
        for chip, speed in (("fast", 1), ("slow", 3)):
            ms = speed * time_of(work, planted) * (20 if index == 0 else 1)
            # The slow chip has one graph, so its speed must come from the ratios.
            known = work if chip == "fast" or index == 1 else None
            timings.append(Timing(str(index), chip, Precision.FP16, ms, known))
    ratios = relative_times(timings)
    assert math.exp(ratios["slow", "fp16"] - ratios["fast", "fp16"]) == pytest.approx(3)
    costs, work = fit_costs(timings, list(planted)), any_work()
    assert time_of(work, costs["fast", "fp16"]) == pytest.approx(time_of(work, planted), rel=0.1)
    assert time_of(work, costs["slow", "fp16"]) == pytest.approx(
        3 * time_of(work, planted), rel=0.15
    )


@pytest.mark.parametrize(
    ("backend", "target", "precision", "measured_ms"),
    [
        ("qnn", "sm8750", "w8a8", 0.30),
        ("qnn", "qcs6490", "w8a8", 1.8),
        ("qnn", "sm8650", "fp16", 0.916),
        ("ascend", "Ascend310P3", "fp16", 0.349),
    ],
)
def test_resnet18_lies_near_what_the_vendors_measured(
    backend, target, precision, measured_ms, real_data
):
    row = {"backend": backend, "target": target, "quantization": {"precision": precision}}
    (result,) = npucore.estimate(
        {"model": real_data / "models/resnet18.onnx", "backends": row}
    ).results
    assert result.latency.low_ms < measured_ms < result.latency.high_ms


def test_a_model_gets_one_table_of_every_chip_and_its_dearest_layers(wide):
    results = {
        row["name"]: row
        for row in json.loads(wide.cli("estimate", "model.onnx", "--json").stdout)["results"]
    }
    assert {"qnn-sm7750-w8a8", "qnn-sa8775-fp16", "ascend-Ascend310P3-fp16"} <= results.keys()
    assert not any(re.search("snpe|sm8250|Ascend910|qcs6490-fp16", name) for name in results)
    for row in results.values():
        latency = row["latency"]
        assert latency["source"] == "predicted"
        assert latency["low_ms"] < latency["p50_ms"] < latency["high_ms"]
        assert {layer["node"] for layer in row["layers"][:2]} <= {"wide", "second", "add"}
        assert sum(layer["ms"] for layer in row["layers"]) < latency["p50_ms"]
    fast, slow = (
        results[f"qnn-{chip}-w8a8"]["latency"]["p50_ms"] for chip in ("sm8750", "qcs6490")
    )
    assert slow > 3 * fast
    printed = wide.cli("estimate", "model.onnx").stdout
    # A pipe that takes no UTF-8, as on Windows, gets a table with bars between its columns.
    assert re.search(r"Predicted ms[ |]+fp16[ |]+w8a16[ |]+w8a8", printed)
    assert "not\n    measurements" in printed or "not measurements" in printed


@pytest.mark.parametrize(
    ("row", "remark"),
    [
        ({"target": "qcs9100"}, "borrows the costs of qcs9075"),
        ({"quantization": {"precision": "w4a8"}}, "nothing was timed on sm8650 in w4a8"),
        ({"options": {"performance_mode": "power_saver"}}, "at full speed"),
        ({"options": {"vtcm_mb": 2}}, "all of the chip's VTCM"),
    ],
)
def test_the_interval_widens_with_a_remark_where_timings_are_lacking(row, remark, wide):
    plain, other = estimated(wide, "qnn", {"backend": "qnn", "name": "other"} | row)
    assert plain.warnings == ()
    assert width(other.latency) > 1.03 * width(plain.latency)
    assert any(remark in warning for warning in other.warnings)


def test_ascend_has_no_int8_timings_and_some_chips_have_none_at_all(wide):
    rows = [{"backend": "ascend", "name": "half"} | FP16, "ascend"]
    rows += [{"backend": "ascend", "name": "big", "target": "Ascend910B1"}, "ort"]
    half, int8, *others = estimated(wide, *rows)
    assert int8.latency.p50_ms < half.latency.p50_ms
    assert width(int8.latency) > 1.3 * width(half.latency)
    assert "nothing was timed on Ascend310P3 in w8a8" in int8.warnings[0]
    assert [row.latency for row in others] == [None, None]


def test_a_model_unlike_the_timed_ones(workspace):
    (tiny,) = estimated(workspace, "qnn")
    assert "smaller than any timed one" in tiny.warnings[0]
    onnx.save(wide_model(batch=4), workspace.path / "model.onnx")
    qnn, ascend = estimated(workspace, "qnn", "ascend", **FP16)
    assert "no batch above 1" in qnn.warnings[0]
    assert ascend.warnings == ()
    einsum = """(float[5,1,8] x) => (float[] y) {
        [memory] y = Einsum <equation = "abc,abc,abc->ab"> (x, x, x) }"""
    workspace.use(parse(einsum))
    (row,) = estimated(workspace, "qnn")
    assert row.latency is None
    assert "memory cannot be counted" in row.warnings[0]


def test_a_recurrent_layer_takes_longer_with_each_step(workspace):
    times = []
    for steps in (10, 20, 30):
        text = f"(float[{steps},1,8] x) => (float[] y) {{ y = LSTM <hidden_size = 4> (x, w, r) }}"
        workspace.use(parse(text, w=(1, 16, 8), r=(1, 16, 4)))
        (row,) = estimated(workspace, "qnn", **FP16)
        assert any("no recurrent layer was timed" in warning for warning in row.warnings)
        times.append(row.latency.p50_ms)
    assert times[2] - times[1] == pytest.approx(times[1] - times[0], rel=0.02)
    assert times[1] > 1.3 * times[0]


@pytest.fixture
def workload(tmp_path):
    return Network(layers_of(wide_model(), tmp_path), {}, Precision.W8A8).workload()


def beside_an_estimate(workload, factor, *measurements):
    """Predict with a compiler's estimate that is `factor` times our figure for its chip."""
    predictor = Predictor(SHIPPED["qualcomm"], "sm8650", {}, {"qcs9100": "qcs9075"})
    twin_ms = predict(workload, Predictor(predictor.model, "qcs9075"), "qcs9075").p50_ms
    estimate = Latency(source="vendor_estimate", p50_ms=factor * twin_ms, estimated_for="qcs9100")
    return predict(workload, predictor, "sm8650", estimate, measurements)


def test_a_slow_path_that_only_the_compiler_sees_raises_the_prediction(workload):
    plain = predict(workload, Predictor(SHIPPED["qualcomm"], "sm8650"), "sm8650")
    slow = beside_an_estimate(workload, 10)
    assert beside_an_estimate(workload, 0.5) == plain
    assert slow.p50_ms == pytest.approx(10 * plain.p50_ms, rel=0.01)
    assert slow.low_ms == plain.low_ms
    assert "slow path" in slow.warnings[0]


def test_the_prediction_follows_the_compilers_estimate_without_a_step(workload):
    times = [beside_an_estimate(workload, factor).p50_ms for factor in 1.02 ** np.arange(80)]
    growth = np.divide(times[1:], times[:-1])
    assert growth.min() >= 1
    assert 1.02 < growth.max() < 1.05


def test_a_timing_refines_the_raised_prediction(workload, tmp_path):
    slow = beside_an_estimate(workload, 10)
    other = Network(layers_of(wide_model(batch=64), tmp_path), {}, Precision.FP16).workload()
    as_predicted = Measurement(other, beside_an_estimate(other, 1).p50_ms)
    refined = beside_an_estimate(workload, 10, as_predicted)
    assert refined.p50_ms == pytest.approx(slow.p50_ms, rel=0.1)
    assert "slow path" in refined.warnings[0]
    for ms in (slow.p50_ms, slow.p50_ms / 10):
        timed = beside_an_estimate(workload, 10, Measurement(workload, ms))
        assert timed.p50_ms == pytest.approx(ms, rel=0.02)
        assert width(timed) < 1.2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the compiler makes no estimate there")
def test_compare_shows_the_prediction_beside_the_estimate_and_gates_its_top(workspace, qualcomm):
    asked = {"backend": "qnn", "name": "asked", "options": {"estimate_for": "qcs9100"}}
    rows = [{"backend": "qnn", "samples": 1}, asked | {"samples": 1}, "ascend", "ort"]
    (alone,) = estimated(workspace, "qnn")
    limit = (alone.latency.p50_ms + alone.latency.high_ms) / 2
    report = npucore.compare(
        workspace.config(*rows, gates={"max_latency_ms": limit}), workspace.out
    )
    qnn, asked, ascend, ort = report.results
    assert qnn.latency.p50_ms == pytest.approx(alone.latency.p50_ms, rel=0.05)
    assert (qnn.gates[0].value, qnn.gates[0].passed) == (qnn.latency.high_ms, False)
    sources = [(row.latency.source, row.estimate and row.estimate.source) for row in report.results]
    assert sources == [
        ("predicted", "vendor_estimate"),
        ("vendor_estimate", None),
        ("predicted", "roofline"),
        ("measured", None),
    ]
    assert asked.latency == qnn.estimate
    page = (workspace.out / "report.html").read_text()
    assert page.partition('id="trade-off"')[2].partition("</figure>")[0].count("<circle") == 4
    assert npucore.bench(workspace.out / "ascend").latency == ascend.latency
    assert ort.latency.runs == 5


def test_a_split_model_counts_its_cpu_part(wide):
    whole, split = estimated(
        wide, {"backend": "ascend", "name": "whole"}, {"backend": "ascend", "cuts": "relu"}
    )
    assert split.latency.p50_ms > 3 * whole.latency.p50_ms
    assert not split.latency.is_partial
    assert "for the CPU's parts" in split.warnings[-1]


@pytest.mark.parametrize(
    "table",
    [
        "target,precision,ms\nsm8650,w8a8,2.5\n",
        "\ufeff\r\nModel;Target;Precision;MS;Who\r\nmodel.onnx;SM8650;W8A8;2,5;me\r\n;;;;\r\n",
        "ms\tprecision\ttarget\n 2.5\tw8a8\tsm8650",
    ],
)
def test_a_timing_of_the_model_itself_replaces_the_prediction(table, wide):
    rows = [
        "qnn",
        {"backend": "qnn", "name": "half"} | FP16,
        {"backend": "qnn", "name": "elite", "target": "sm8750"},
    ]
    before = [row.latency for row in estimated(wide, *rows)]
    (wide.path / "timings.csv").write_bytes(table.encode())
    same, half, elite = (row.latency for row in estimated(wide, *rows, measurements="timings.csv"))
    assert same.source == "predicted"
    assert same.p50_ms == pytest.approx(2.5, rel=0.1)
    assert width(same) < 1.2 < width(half)
    assert before[1].p50_ms < half.p50_ms < before[1].p50_ms * 2.5 / before[0].p50_ms
    assert elite == before[2]


def test_a_timing_settles_a_borrowed_chip_but_not_another_power_mode(wide):
    (wide.path / "timings.csv").write_text("target,precision,ms\nqcs9100,w8a8,2.5\n")
    row = {"backend": "qnn", "target": "qcs9100", "quantization": {"precision": "w8a8"}}
    saving = row | {"name": "saving", "options": {"performance_mode": "power_saver"}}
    burst, saving = estimated(wide, row, saving, measurements="timings.csv")
    assert width(burst.latency) < 1.2
    assert burst.warnings == ("The prediction is refined by 1 timing of yours.",)
    assert width(saving.latency) > 3
    assert "not in power_saver" in saving.warnings[0]


def test_a_timed_bundle_speaks_for_the_rows_that_have_its_options(workspace):
    usual = {"backend": "ascend"} | FP16
    mixed = usual | {"name": "mixed", "options": {"precision_mode": "mixed_float16"}}
    npucore.build(workspace.config(mixed), workspace.out)
    (workspace.path / "timings.csv").write_text("model,ms\nout/mixed,0.5\n")
    usual, mixed = estimated(workspace, usual, mixed, measurements="timings.csv")
    assert mixed.latency.p50_ms == pytest.approx(0.5, rel=0.1)
    assert (width(mixed.latency) < 1.2, len(mixed.warnings)) == (True, 1)
    assert width(usual.latency) > 1.8
    assert "mixed_float16" in usual.warnings[0]


@pytest.mark.slow
def test_a_bundle_can_be_the_timed_model(workspace):
    npucore.build(workspace.config("ascend"), workspace.out)
    (workspace.path / "timings.csv").write_text("model,ms\nout/ascend,0.5\n")
    (row,) = npucore.compare(
        workspace.config("ascend", measurements="timings.csv"), workspace.out
    ).results
    assert row.latency.p50_ms == pytest.approx(0.5, rel=0.1)
    assert "refined by 1 timing of yours" in row.latency.warnings[0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("target,precision,time\nsm8650,w8a8,1", 'has no column "ms"'),
        ("", 'has no column "ms"'),
        ("target,precision,ms\n", "has 0 timings"),
        ("target,precision,ms\nsm8650,w8a8,2,5", "line 2: has more cells"),
        ("target,precision,ms\nsm8650,w8a8,-1", "line 2: ms"),
        ("target,precision,ms\nsm8650,w8a8,nan", "line 2: ms"),
        ("target,precision,ms\n\nsm8650,int9,1", "line 3: precision"),
        ("target,ms\nsm8650,1", "line 2: give the target and the precision"),
        (
            "target,precision,ms\nsm8650,fp32,1\nqcs6490,fp16,1",
            "line 3: qcs6490 has no timings in fp16",
        ),
    ],
)
def test_a_wrong_table_of_timings_is_refused_by_its_line(table, message, workspace):
    (workspace.path / "timings.csv").write_text(table)
    with pytest.raises(npucore.InputError, match=message):
        estimated(
            workspace,
            {"backend": "qnn", "target": ["sm8650", "qcs6490"]},
            measurements="timings.csv",
        )


def test_timings_that_no_row_uses_are_named(workspace):
    (workspace.path / "timings.csv").write_text("target,precision,ms\nsm865,w8a8,1")
    notes = npucore.estimate(workspace.config("qnn", measurements="timings.csv")).notes
    assert "No row's prediction uses the timings on sm865." in notes


@given(st.lists(st.floats(1e-4, 1e4), min_size=1, max_size=5))
def test_a_logarithmic_axis_holds_its_values_and_spaces_ratios_evenly(values):
    axis = Axis.logarithmic(values)
    assert all(0 < axis.at(value) < 100 for value in values)
    assert axis.at(math.sqrt(axis.low * axis.high)) == pytest.approx(50, abs=0.01)
