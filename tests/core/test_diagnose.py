import json

import numpy as np
import onnx_ir as ir
import pytest
from PIL import Image

import npucore
from npucore.analysis.diagnosis import attribution
from npucore.analysis.diagnosis.attribution import attribute
from npucore.analysis.diagnosis.replay import Replay
from npucore.analysis.diagnosis.rounded_tensors import rounded_tensors
from npucore.evaluation.checks.inputs import data_faults, summarise
from npucore.sdk import TargetRules
from support.models import parse, rows_of, run_onnx, samples_for, sqnr
from support.planted import PLAIN, planted
from support.random_graphs import random_graph
from support.stages import quantized


def diagnosed(workspace, *rows, **keys):
    keys = {"quantization": {"precision": "w8a8"}} | keys
    return npucore.diagnose(workspace.config(*rows, **keys), workspace.out).results


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("fault", "kind"), [("outlier", "activation"), ("wide weight", "weight")])
def test_a_planted_fault_is_named_first_and_its_remedy_works(fault, kind, seed, workspace):
    model, node = planted(seed, fault)
    (row,) = diagnosed(workspace.use(model), quantization=PLAIN)
    worst = row.culprits[0]
    assert (worst.node, worst.kind) == (node, kind)
    assert worst.share > 0.8
    assert worst.clipping < 0.2
    assert [(alarm.cause, alarm.node) for alarm in row.alarms] == [(kind, node)]
    assert json.dumps(worst.overrides) in worst.remedy
    cured = quantized(model, workspace.path, **PLAIN, overrides=worst.overrides)
    samples = rows_of(workspace.evaluation)
    (expected,), (actual,) = (run_onnx(m, samples).values() for m in (model, cured.model.path))
    assert sqnr(expected, actual) > row.stages[-1].sqnr_db + 10


@pytest.mark.slow
def test_a_healthy_model_raises_no_alarm_on_any_backend(workspace, qualcomm):
    rows = diagnosed(workspace.use(planted(0)[0]), "ort", "qnn", "snpe", "ascend")
    for row in rows:
        assert row.status == "ok", row.error
        assert row.alarms == (), row.name
        assert row.warnings[1:] == (), row.name
        assert row.summary[0].startswith("No fault found")
    assert [row.layers_tapped for row in rows[1:]] == [6, 6, 10]
    content = json.loads((workspace.out / "diagnosis.json").read_text())["results"][1]
    assert [stage["stage"] for stage in content["stages"]] == [
        *("original", "graph_rewrites", "weights_quantized", "activations_quantized", "backend")
    ]
    assert content["stages"][-1]["executed_on"] == "vendor_simulator"
    page = (workspace.out / "diagnosis.html").read_text()
    assert page.count('class="waterfall"') == page.count('class="depth"') == 4
    assert page.count('class="encoded"') > 12


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_plugins")
def test_a_backend_that_miscomputes_is_caught_at_the_layer_with_a_reproducer(workspace):
    rows = [
        {"backend": "faulty", "name": f, "options": {"fault": f}} for f in ("miscompute", "raise")
    ]
    wrong, broken = diagnosed(workspace.use(planted(0)[0]), *rows)
    assert [(alarm.cause, alarm.node) for alarm in wrong.alarms] == [("backend", "act0")]
    folder = workspace.out / wrong.divergence.reproducer
    kinds = [node.op_type for node in ir.load(folder / "model.onnx").graph]
    assert kinds == [
        "QuantizeLinear",
        "DequantizeLinear",
        "Tanh",
        "QuantizeLinear",
        "DequantizeLinear",
    ]
    inputs, expected, actual = (
        dict(np.load(folder / f"{n}.npz")) for n in ("inputs", "expected", "actual")
    )
    np.testing.assert_array_equal(
        run_onnx(folder / "model.onnx", [inputs])["t1"][0], expected["t1"]
    )
    assert sqnr(expected["t1"], actual["t1"]) < 10
    assert (broken.status, broken.stages[-1].stage) == ("failed", "activations_quantized")


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_plugins")
def test_a_conversion_bug_is_told_from_rounding(workspace):
    (row,) = diagnosed(workspace.use(planted(0)[0]), extensions="forgetful")
    assert [alarm.cause for alarm in row.alarms] == ["graph_rewrites"]


@pytest.mark.slow
def test_brighter_evaluation_data_is_named_and_its_noise_is_clipping(workspace):
    workspace.use(planted(0)[0])
    np.savez(workspace.path / "evaluation.npz", t0=workspace.evaluation["t0"] * 3)
    (row,) = diagnosed(workspace)
    assert row.alarms[0].cause == "data"
    assert "outside the calibrated range" in row.alarms[0].text
    assert row.culprits[0].clipping > 0.9
    assert "Calibrate on data" in row.culprits[0].remedy
    (compared,) = npucore.compare(workspace.config(), workspace.out).results
    assert row.alarms[0].text in compared.warnings


@pytest.mark.slow
def test_a_wrong_preprocess_step_is_named_and_fusing_and_cuts_are_stages(workspace):
    text = """(float[1,3,8,8] x) => (float[1,3] y) {
        [mix] c = Conv (x, w) [pool] p = GlobalAveragePool (c) [flat] y = Flatten (p) }"""
    workspace.use(parse(text, w=np.eye(3, dtype=np.float32)[..., None, None]))
    for at in range(60):
        pixels = np.random.default_rng(at).integers(0, 100, (8, 8, 3), np.uint8)
        pixels[..., at % 3] += 150
        (folder := workspace.path / ("a" if at < 30 else "b") / str(at % 3)).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels).save(folder / f"{at}.png")
    steps = [{"frame_size": 8}, {"color_order": "bgr"}, {"normalize": {"std": 255}}]
    rows = [{"backend": "ort", "fuse": "auto"}, {"backend": "ort", "name": "cut", "cuts": "pool"}]
    fused, cut = diagnosed(
        workspace, *rows, calibration="a", evaluation="b", metrics="top1", preprocess=steps
    )
    assert "gets 33% right, but 100% with its channels swapped" in fused.alarms[0].text
    assert {stage.stage: stage.sqnr_db for stage in fused.stages}["fused_preprocessing"] > 100
    assert cut.stages[-2].stage == "partitioning"
    assert sorted(loss.name for loss in fused.worst_classes) == ["0", "1", "2"]


def photos(seed, count=40):
    """Smooth, warmer than they are blue, and with more detail down than across."""
    random = np.random.default_rng(seed)
    steps = random.normal(size=(count, 1, 3, 16, 1)) + 0.1 * random.normal(
        size=(count, 1, 3, 16, 16)
    )
    images = 0.1 * steps.cumsum(3) + np.reshape([0.7, 0.5, 0.3], (3, 1, 1))
    return images.clip(0, 1).astype(np.float32)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x: x * 255, "unnormalised"),
        (lambda x: x[:, :, ::-1], "channel-swapped"),
        (lambda x: x.swapaxes(3, 4), "transposed"),
        (lambda x: x.transpose(0, 1, 3, 4, 2).reshape(x.shape), "transposed"),
        (lambda x: x * 0.3, "outside the calibrated range"),
        (lambda x: x[:5], "only 5 different"),
        (lambda x: np.concatenate([x, x]), "40 of 80 calibration samples are duplicates"),
        (lambda x: np.concatenate([x, photos(1)[:9]]), "9 of 40 evaluation samples are also"),
    ],
)
def test_each_fault_of_the_data_has_its_own_words(spoil, words):
    sets = (summarise({"x": x} for x in images) for images in (spoil(photos(0)), photos(1)))
    (fault,) = data_faults(*sets)
    assert words in fault.text


@pytest.mark.parametrize("seed", range(20))
def test_two_draws_of_the_same_data_raise_nothing(seed):
    sets = (photos(seed, 30), photos(seed + 100, 4 + seed))
    assert data_faults(*(summarise({"x": x} for x in images) for images in sets)) == []


@pytest.mark.parametrize("seed", range(6))
def test_an_activations_noise_is_what_rounding_it_alone_gives(seed, tmp_path):
    model = random_graph(seed)[0]
    result, samples = quantized(model, tmp_path, **PLAIN), rows_of(samples_for(model, 3, seed=1))
    graph = ir.load(result.source.path)
    tensors = list(rounded_tensors(graph.graph, graph.graph, result.plan, TargetRules()))
    contributions = attribute(Replay(graph, tensors, result.plan), tensors, samples)
    worst = next(each for each in contributions if each.tensor.kind == "activation")
    tensor, encoding = worst.tensor.value, worst.tensor.encoding
    contents = {"s": np.float32(encoding.scale[0]), "z": np.uint8(encoding.zero_point[0])}
    constants = [ir.val(n, const_value=ir.tensor(contents[n], name=n)) for n in contents]
    down = ir.node("QuantizeLinear", [None, *constants])
    up = ir.node("DequantizeLinear", [down.outputs[0], *constants])
    tensor.replace_all_uses_with(up.outputs[0], replace_graph_outputs=True)
    down.replace_input_with(0, tensor)
    for value in constants:
        graph.graph.register_initializer(value)
    graph.graph.extend([down, up])
    graph.graph.sort()
    pairs = zip(*(run_onnx(m, samples).values() for m in (model, ir.to_proto(graph))), strict=True)
    assert worst.noise == pytest.approx(sum(10 ** (-sqnr(*pair) / 10) for pair in pairs), rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    "row", ["ascend", {"backend": "ort", "quantization": {"precision": "fp16"}}]
)
def test_tensors_between_two_float16_nodes_are_followed(row, workspace):
    model = parse(
        """(float[1,4,8,8] x) => (float[1,4,8,8] y) {
            a = Conv (x, w) b = Pow (a, two) c = Sqrt (b) y = Conv (c, w) }""",
        w=(4, 4, 1, 1),
        two=np.float32(2),
    )
    (result,) = npucore.diagnose(workspace.use(model).config(row), workspace.out).results
    assert result.status == "ok", result.error
    assert len(result.depth) == 3
    assert result.divergence is None


@pytest.mark.parametrize(("fault", "kind"), [("outlier", "activation"), ("wide weight", "weight")])
def test_screening_in_groups_finds_the_same_culprit(fault, kind, workspace, monkeypatch):
    limits = {"_MOST_SCREENED_ALONE": 4, "_GROUPS": 4, "_OPENED_GROUPS": 1, "MEASURED_EXACTLY": 1}
    for name, limit in limits.items():
        monkeypatch.setattr(attribution, name, limit)
    model, node = planted(1, fault)
    (row,) = diagnosed(workspace.use(model), quantization=PLAIN)
    assert (row.culprits[0].node, row.culprits[0].kind) == (node, kind)
    assert row.culprits[0].share > 0.8
