"""Graphs that HTP, float16 or 8 bits get wrong as they stand: each is right, or is refused."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import npucore
from npucore.building.verifying.forms import forms_for
from npucore.sdk import Recipe, TargetRules
from support.awkward_graphs import GRAPHS, joined_model, joined_samples, peaked
from support.models import parse, rows_of, run_onnx, sqnr
from support.stages import normalised
from support.workspace import require_qualcomm

# In 8 bits, squares and powers leave less than this whatever the form.
NEED_16_BITS = {"huge_squares", "vanishing_power"}
LEAST_DB = 22


def built(workspace, model, calibration, backend, precision, **row):
    if backend == "qnn":
        require_qualcomm()
        row["options"] = {"estimate_for": "none"}
    onnx.save(model, workspace.path / "model.onnx")
    np.savez(workspace.path / "calibration.npz", **calibration)
    row |= {"backend": backend, "quantization": {"precision": precision}}
    config = workspace.config(row, evaluation=None)
    return npucore.build(config, workspace.out).results[0]


def misses(workspace, model, samples, backend):
    """Return the decibels of each output that is too far off. Whole numbers must be equal."""
    where = "vendor_simulator" if backend == "qnn" else None
    with npucore.open_bundle(workspace.out / backend, execute_on=where) as bundle:
        results = [bundle.run(sample) for sample in samples]
    found = {}
    for name, expected in run_onnx(model, samples).items():
        actual = np.stack([result[name] for result in results])
        is_whole = np.array_equal(expected, np.rint(expected)) and not name.endswith("picture")
        is_equal = np.array_equal(expected, actual)
        if not is_equal and (is_whole or not sqnr(expected, actual) >= LEAST_DB):
            found[name] = round(sqnr(expected, actual), 1)
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "precision"),
    [("qnn", "w8a8"), ("qnn", "w8a16"), ("qnn", "fp16"), ("ascend", "w8a8"), ("ascend", "fp16")],
)
def test_each_graph_is_right_and_whole_on_the_npu(backend, precision, workspace):
    names = [
        name
        for name in GRAPHS
        if (backend, precision) != ("qnn", "w8a8") or name not in NEED_16_BITS
    ]
    model = joined_model(names)
    row = built(workspace, model, joined_samples(names, 32), backend, precision)
    assert row.status == "ok", row.error
    assert row.verified_on == ("vendor_simulator" if backend == "qnn" else "emulator")
    assert not row.repairs  # Each would cost a user several builds.
    assert row.placement.cpu_nodes == 0
    samples = rows_of(joined_samples(names, 2, is_later=True))
    assert not misses(workspace, model, samples, backend)


TOKEN_AND_SCORE = """(float[1,4,5000] x) => (float[1,4,2] y) { ids = ArgMax <axis = 2> (x)
    [cast] token = Cast <to = 1> (ids) score = ReduceMax <axes = [2]> (x)
    [join] y = Concat <axis = 2> (token, score) }"""


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "node"), [("ascend", "cast"), ("qnn", "join")])
def test_an_index_that_float16_would_round_is_refused_or_left_to_the_cpu(backend, node, workspace):
    model, data = parse(TOKEN_AND_SCORE), {"x": peaked(4, 5000)(np.random.default_rng(0), 4)}
    refused = built(workspace, model, data, backend, "fp16")
    assert f'"{node}"' in str(refused.error)
    assert 'list "ids" under outputs' in str(refused.error)
    assert built(workspace, model, data, backend, "fp16", allow_cpu_fallback=True).status == "ok"
    with npucore.open_bundle(workspace.out / backend) as bundle:
        tokens = bundle.run({"x": data["x"][0]})["y"][..., 0]
    np.testing.assert_array_equal(tokens, data["x"][0].argmax(-1))


def test_an_output_beyond_float16_fails_the_row_where_there_is_no_float32(workspace):
    model = parse("(float[1,8] x) => (float[1,8] y) { [square] y = Mul (x, x) }")
    data = {"x": np.random.default_rng(0).uniform(-900, 900, (8, 1, 8)).astype(np.float32)}
    row = built(workspace, model, data, "qnn", "fp16")
    assert '"square" needs "y", which reaches' in str(row.error)


@pytest.mark.parametrize("limits", ["most", "most, overlap", "most, , least"])
def test_atc_gets_all_five_inputs_of_a_suppression(limits, workspace):
    model = parse(
        f"""(float[1,6,4] boxes, float[1,1,6] scores) => (int64[?,3] kept) {{
            kept = NonMaxSuppression (boxes, scores, {limits}) }}""",
        most=np.array([4]),
        overlap=np.float32([0.5]),
        least=np.float32([-1]),
    )
    random = np.random.default_rng(0)
    scores = np.stack([random.permutation(6) - 4 for _ in range(4)]).reshape(4, 1, 1, 6)
    data = {"boxes": random.integers(0, 64, (4, 1, 6, 4)), "scores": scores}
    data = {name: array.astype(np.float32) for name, array in data.items()}
    assert built(workspace, model, data, "ascend", "fp16").status == "ok"
    (node,) = onnx.load(workspace.out / "ascend/deploy.onnx").graph.node
    assert len(list(filter(None, node.input))) == 5
    assert not misses(workspace, model, rows_of(data)[:1], "ascend")


def test_an_input_that_htp_would_cut_to_32_bits_is_refused(workspace):
    model = parse("(int64[1,4] x) => (int64[1,4] y) { y = Add (x, one) }", one=np.array(1))
    data = {"x": np.arange(16).reshape(4, 1, 4)}
    assert built(workspace, model, data, "qnn", "fp16").status == "ok"
    with npucore.open_bundle(workspace.out / "qnn", execute_on="vendor_simulator") as bundle:
        assert bundle.run({"x": np.full((1, 4), 2**30)})["y"].tolist() == [[2**30 + 1] * 4]
        with pytest.raises(npucore.BackendError, match='input "x" holds integers beyond int32'):
            bundle.run({"x": np.full((1, 4), 2**33)})


def test_a_fault_in_a_node_that_quantizing_added_is_repaired_at_the_node_it_serves(tmp_path):
    model = parse("(float[1,8] x) => (float[1,8] y) { [neg] n = Neg (x) [wave] y = Sin (n) }")
    plugins = SimpleNamespace(rewrites=lambda row: {})
    row = SimpleNamespace(plugins=plugins, for_plugins=None, rules=TargetRules(), recipe=Recipe())
    form = next(forms_for(["wave/Round"], normalised(model, tmp_path).model, row))
    assert (form.kind, form.nodes) == ("barrier", ("wave",))
