"""Each output is judged as what it is."""

import numpy as np
import onnx_ir as ir
import pytest

import npucore
from npucore.evaluation.output_tasks import task_from_values
from npucore.graph.output_kinds import output_kinds
from npucore.metrics.equality import Equality
from support.models import parse, samples_for
from support.stages import normalised

W8A8 = {"precision": "w8a8"}


@pytest.mark.parametrize(
    ("output", "nodes", "content"),
    [
        ("int64[1,8]", "y = Mod (ids, seven)", "whole_numbers"),
        ("float[1,8]", "f = Cast <to = 1> (ids) y = Mul (f, f)", "whole_numbers"),
        ("bool[1,8]", "y = Less (ids, seven)", "whole_numbers"),
        ("int64[1,1]", "y = ArgMax <axis = 1> (x)", "indices"),
        (
            "float[1,1]",
            "a = ArgMax <axis = 1> (x) m = Mod (a, seven) y = Cast <to = 1> (m)",
            "indices",
        ),
        (
            "float[1,1]",
            "a = ArgMax <axis = 1> (x) f = Cast <to = 1> (a) d = Div (f, half) y = Floor (d)",
            "indices",
        ),
        ("int64[1,8]", "y = Cast <to = 7> (x)", "indices"),
        ("bool[1,8]", "y = Greater (x, half)", "mask"),
        ("uint8[1,8]", "g = Greater (x, half) y = Cast <to = 2> (g)", "mask"),
        ("float[1,8]", "g = Greater (x, half) y = Cast <to = 1> (g)", "mask"),
        ("float[1,8]", "g = Greater (x, half) f = Cast <to = 1> (g) y = Mul (f, x)", None),
        ("float[1,1]", "g = Greater (x, half) f = Cast <to = 1> (g) y = ReduceSum (f)", None),
        ("uint8[1,8]", "y = Cast <to = 2> (x)", None),
        (
            "uint8[1,8]",
            "f = Cast <to = 1> (ids) s = Sin (f) r = Floor (s) y = Cast <to = 2> (r)",
            None,
        ),
        ("int64[2]", "found = NonZero (x) y = Shape (found)", "indices"),
        ("float[1,8]", "y = Gather (table, ids)", None),
        ("float[1,8]", "y = Softmax (x)", "distribution"),
        ("float[1,8]", "y = Sigmoid (x)", "decision"),
    ],
)
def test_the_graph_shows_what_an_output_holds(output, nodes, content, tmp_path):
    text = f"(float[1,8] x, int64[1,8] ids) => ({output} y) {{ {nodes} }}"
    model = parse(text, seven=np.int64(7), half=np.float32(0.5), table=(8,))
    assert normalised(model, tmp_path).output_kinds["y"].content == content


def test_scores_that_are_joined_to_boxes_are_found_behind_a_transpose():
    text = """(float[1,4,9] boxes, float[1,2,9] x) => (float[1,9,6] y) <float[1,2,9] s> {
        s = Sigmoid (x) j = Concat <axis = 1> (boxes, s) y = Transpose <perm = [0, 2, 1]> (j) }"""
    kind = output_kinds(ir.from_proto(parse(text)).graph)["y"]
    assert (kind.score_axis, kind.scores) == (2, (4, 5))


@pytest.mark.parametrize("width", [4, 10, 136, 1404])
def test_values_tell_a_classifier_from_a_regression(width):
    random = np.random.default_rng(width)
    noise = random.normal(size=(32, 1, width))
    winners = np.eye(width)[random.integers(width, size=32)][:, None]
    assert task_from_values(list(noise + 8 * winners), width) == "classes"
    assert task_from_values(list(noise), width) == "values"
    assert task_from_values(list(128 + 3 * noise), width) == "values"
    assert task_from_values(list(noise + 8 * winners[0]), width) == "values"


def test_an_empty_mask_does_not_pass_on_its_background():
    expected = np.zeros((1, 100, 100), bool)
    expected[0, :5, :5] = True
    equality = Equality("mask", is_whole=True, is_probability=False)
    equality.add(expected, np.zeros_like(expected))
    assert (equality.percent, equality.compared) == (0, 25)


@pytest.mark.slow
def test_coordinates_get_no_top_1_unless_tasks_calls_them_classes(workspace):
    text = "(float[1,64] x) => (float[1,300] points) { points = Gemm (x, w, centre) }"
    workspace.use(parse(text, w=(64, 300), centre=np.full(300, 128, np.float32)))
    np.savez(workspace.path / "evaluation.npz", **samples_for(workspace.model, 120, seed=1))
    (row,) = npucore.compare(workspace.config(quantization=W8A8), workspace.out).results
    assert (row.fitness.verdict, row.outputs["points"].task) == ("fit", "values")
    assert "top1_agreement" not in row.metrics
    config = workspace.config(quantization=W8A8, tasks={"points": "Classes"})
    assert "top1_agreement" in npucore.compare(config, workspace.out).results[0].metrics
    with pytest.raises(npucore.InputError, match='tasks: unknown output "point"'):
        npucore.check(workspace.config(tasks={"point": "keypoints"}))


def test_indices_are_counted_and_no_gate_in_decibels_passes_them(workspace):
    text = """(float[1,8,4000] x) => (float[1,8,1] token, float[1,8,1] score) {
        a = ArgMax <axis = 2> (x) token = Cast <to = 1> (a) score = ReduceMax <axes = [2]> (x) }"""
    config = workspace.use(parse(text)).config(quantization=W8A8, gates={"min_sqnr_db": 20})
    report = npucore.compare(config, workspace.out)
    (row,) = report.results
    actual = npucore.run(workspace.out / "ort", workspace.path / "evaluation.npz").arrays["token"]
    share = 100 * np.mean(actual == workspace.expected()["token"])
    assert row.metrics["equal_values"] == pytest.approx(share)
    assert row.metrics["sqnr_db"] == row.outputs["score"].sqnr_db
    assert (report.exit_code, [gate.passed for gate in row.gates]) == (1, [True])
    assert 'of the values in output "token"' in row.fitness.reason
    assert "dB" not in row.fitness.reason


def test_a_stated_mask_of_scores_is_judged_by_its_pixels(workspace):
    text = "(float[1,3,8,8] x) => (float[1,1,8,8] y) { c = Conv (x, w) y = Sigmoid (c) }"
    config = workspace.use(parse(text, w=(1, 3, 1, 1))).config(tasks={"y": "mask"})
    (row,) = npucore.compare(config, workspace.out).results
    actual = npucore.run(workspace.out / "ort", workspace.path / "evaluation.npz").arrays["y"] > 0.5
    expected = workspace.expected()["y"] > 0.5
    overlap = 100 * (actual & expected).sum() / (actual | expected).sum()
    axes = tuple(range(1, actual.ndim))
    each = 100 * (actual & expected).sum(axes) / (actual | expected).sum(axes)
    assert row.metrics == pytest.approx({"equal_values": overlap, "mask_iou": each.mean()})
