"""Channels are equalised through SiLU, HardSwish and squeeze-excite, by measured sensitivity."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npucore
from npucore.analysis.diagnosis.attribution import attribute
from npucore.analysis.diagnosis.replay import Replay
from npucore.analysis.diagnosis.rounded_tensors import RoundedTensor
from npucore.analysis.tuning.effort import QUICK, TuningData
from npucore.analysis.tuning.subsets import best_subsets
from npucore.config.gates import Gates
from npucore.contracts.plan import Encoding
from npucore.graph.files import load_model
from npucore.quant.algorithms.mean_matching import samples_to_match
from npucore.quant.sensitivity.probing import probe
from support.models import parse, rows_of, run_onnx, samples_for, sqnr
from support.stages import normalised, quantized, worst_sqnr

ACTIVATIONS = {"SiLU": "s = Sigmoid (a) b = Mul (a, s)", "HardSwish": "b = HardSwish (a)"}


def block(activation, width=16):
    """Its channels differ 300-fold in size, as a trained network's do, and its gates are shy."""
    random = np.random.default_rng(0)
    sizes = np.geomspace(0.1, 30, width, dtype=np.float32).reshape(-1, 1, 1, 1)
    first, depthwise, squeeze, excite, last = (
        np.float32(random.normal(size=shape) / np.prod(shape[1:]) ** 0.5)
        for shape in [
            (width, 4, 1, 1),
            (width, 1, 3, 3),
            (4, width, 1, 1),
            (width, 4, 1, 1),
            (8, width, 1, 1),
        ]
    )
    return parse(
        f"""(float[1,4,8,8] x) => (float[1,8,8,8] y) {{
            a = Conv (x, first) {ACTIVATIONS[activation]}
            c = Conv <group = {width}, pads = [1,1,1,1]> (b, depthwise) d = Relu (c)
            m = GlobalAveragePool (d) n = Conv (m, squeeze) o = Relu (n) p = Conv (o, excite, shy)
            gate = HardSigmoid (p) e = Mul (d, gate) y = Conv (e, last) }}""",
        first=first * sizes,
        depthwise=depthwise / sizes,
        squeeze=squeeze,
        excite=excite / 10,
        shy=np.full(width, -2.2, np.float32),
        last=last,
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_equalising_keeps_the_float_result_and_gains_ten_decibels(activation, tmp_path):
    model = block(activation)
    exact = quantized(model, tmp_path, algorithms=["cle"])
    samples = rows_of(samples_for(model, 4))
    assert sqnr(run_onnx(model, samples)["y"], run_onnx(exact.source.path, samples)["y"]) > 90
    plain, default = quantized(model, tmp_path, algorithms=[]), quantized(model, tmp_path)
    assert worst_sqnr(model, default) > worst_sqnr(model, plain) + 10


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["w8a8", "w8a16"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_htp_runs_the_added_layers_with_no_repair(activation, precision, workspace, qualcomm):
    """In 16 bits, one tap for each of over 256 channels would crash its compiler."""
    row = {"backend": "qnn", "execute_on": "vendor_simulator", "samples": 2}
    config = workspace.use(block(activation, 288)).config(
        row, quantization={"precision": precision}
    )
    (result,) = npucore.compare(config, workspace.out).results
    assert (result.error, result.repairs) == (None, ())
    assert result.metrics["sqnr_db"] > 22
    assert result.fp16_speedup > (1 if precision == "w8a8" else 0.5)


@pytest.mark.parametrize(
    ("nodes", "weight"),
    [
        ("a = Conv <strides = [2,1], pads = [1,0,2,1], dilations = [1,2]> (x, w)", (3, 4, 3, 2)),
        ('a = Conv <group = 2, auto_pad = "SAME_UPPER", strides = [2,2]> (x, w)', (6, 2, 3, 3)),
        ("c = Conv <group = 4> (x, w) h = HardSwish (c) a = GlobalAveragePool (h)", (4, 1, 3, 3)),
        ("c = ConvTranspose <strides = [2,2], pads = [1,1,0,0]> (x, w) a = Tanh (c)", (4, 2, 3, 3)),
        (
            "c = Conv (x, w) l, r = Split <axis = 1> (c) h = HardSigmoid (l) a = Mul (h, r)",
            (4, 4, 1, 1),
        ),
    ],
)
def test_a_gradient_predicts_what_a_small_change_does(nodes, weight, tmp_path):
    model = parse(f"(float[1,4,7,6] x) => (float[] a) {{ {nodes} }}", w=weight)
    graph = load_model(normalised(model, tmp_path).model)
    sample, change = rows_of(samples_for(model, 2))
    found = {value.name: gradient for value, _, gradient in probe(graph, [sample])}
    ends = [
        {"x": sample["x"] + step * change["x"]} for step in (np.float32(-2e-3), np.float32(2e-3))
    ]
    before, after = run_onnx(model, ends)["a"]
    expected = (found["a"] * (after - before)).sum() / 4e-3
    assert (found["x"] * change["x"]).sum() == pytest.approx(expected, rel=0.03, abs=2e-3)


@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_no_set_of_nodes_earns_more_for_less_than_a_chosen_one(seed):
    random, names = np.random.default_rng(seed), list("abcde")
    prices = {name: random.uniform(0.1, 1) for name in names}
    edges = {pair: random.uniform(0, 2) for pair in itertools.pairwise(names)}
    rewards = [(set(pair), random.random() ** 4 + 1e-3) for pair in edges]

    def price_and_worth(chosen):
        price = sum(map(prices.get, chosen))
        price += sum(cost for (a, b), cost in edges.items() if (a in chosen) != (b in chosen))
        return price, sum(worth for nodes, worth in rewards if nodes <= chosen)

    every = [price_and_worth({*c}) for n in range(6) for c in itertools.combinations(names, n)]
    sets = list(best_subsets(prices, edges, rewards))
    assert sets[-1] == set(names)
    assert all(smaller < larger for smaller, larger in itertools.pairwise(sets))
    for price, worth in map(price_and_worth, sets):
        assert not any(p < price - 1e-4 and w > worth + 1e-6 for p, w in every)


def detector():
    """Its scores sit beside its boxes, and hardly any is above a hundredth."""
    random = np.random.default_rng(0)
    return parse(
        """(float[1,4,8,8] x) => (float[1,6,64] y) {
            a = Conv (x, stem) s = Sigmoid (a) b = Mul (a, s)
            boxes = Conv (b, place) logits = Conv (b, kind, rare) scores = Sigmoid (logits)
            both = Concat <axis = 1> (boxes, scores) y = Reshape (both, flat) }""",
        stem=np.float32(random.normal(size=(8, 4, 1, 1))),
        place=np.float32(random.normal(size=(4, 8, 1, 1)) / 20),
        kind=np.float32(random.normal(size=(2, 8, 1, 1)) / 4),
        rare=np.float32([-9, -9]),
        flat=np.int64([1, 6, 64]),
    )


def test_scores_have_room_above_those_that_calibration_saw(tmp_path):
    model = detector()
    assert run_onnx(model, rows_of(samples_for(model, 64)))["y"][:, :, 4:].max() < 0.25
    encodings = quantized(model, tmp_path).plan.activations
    logits, scores = (encodings[name] for name in ("logits", "scores"))
    assert (255 - logits.zero_point[0]) * logits.scale[0] == pytest.approx(4.6, abs=0.1)
    assert 255 * scores.scale[0] > 0.98


def test_biases_are_matched_in_turn_only_where_outputs_are_no_maps(tmp_path):
    text = "(float[1,4,8,8] x) => (float[1,2,1,1] y) { c = Conv (x, w) y = GlobalAveragePool (c) }"
    graphs = [
        load_model(normalised(model, tmp_path).model).graph
        for model in (detector(), parse(text, w=(2, 4, 1, 1)))
    ]
    assert list(map(samples_to_match, graphs)) == [0, 32]


def test_a_layer_whose_result_goes_on_along_another_axis_is_equalised(tmp_path):
    """A recurrent layer's gate is such a one, as a convolution of one position."""
    model = parse(
        """(float[1,4,8] x) => (float[1,6,8] y) {
            a = Conv (x, first) s = Sigmoid (a) b = Mul (a, s) c = Conv (b, second) r = Relu (c)
            d = MatMul (r, along) e = Conv (d, third) f = Relu (e) m = ReduceMean <axes = [2]> (f)
            n = Flatten (m) o = Gemm (n, dense) p = Relu (o) q = Gemm (p, wide)
            g = Reshape (q, shape) y = Conv (g, last) }""",
        first=(8, 4, 1),
        second=(6, 8, 1),
        along=(8, 8),
        third=(5, 6, 1),
        dense=(5, 7),
        wide=(7, 16),
        last=(6, 2, 1),
        shape=np.int64([1, 2, 8]),
    )
    assert worst_sqnr(model, quantized(model, tmp_path)) > 20


@pytest.mark.parametrize("reader", ["y = Conv (t, w)", "y = Conv <pads = [1,1,0,0]> (t, w)"])
def test_the_offsets_of_a_norm_move_into_a_reader_without_padding(reader, tmp_path):
    random = np.random.default_rng(0)
    weights = np.float32(random.normal(size=(8, 16, 2, 2)))
    offsets = np.float32(random.choice([-20, 20], 16))
    weights -= offsets[:, None, None] * np.einsum("oihw,i->ohw", weights, offsets)[:, None] / 6400
    model = parse(
        f"""(float[1,6,6,16] x) => (float[] y) {{ n = LayerNormalization (x, gain, offsets)
            t = Transpose <perm = [0,3,1,2]> (n) {reader} }}""",
        gain=np.ones(16, np.float32),
        offsets=offsets,
        w=weights,
    )
    centred, plain = (quantized(model, tmp_path, algorithms=one) for one in (["cle"], []))
    samples = rows_of(samples_for(model, 4))
    assert sqnr(run_onnx(model, samples)["y"], run_onnx(centred.source.path, samples)["y"]) > 80
    steps = [one.plan.activations["n"].scale[0] for one in (centred, plain)]
    assert (steps[0] < steps[1] / 4) == ("pads" not in reader)


def test_noise_in_the_scores_beside_large_boxes_counts_by_their_own_size(workspace):
    model = parse(
        """(float[1,4,8,8] x) => (float[1,6,8,8] y) {
            boxes = Conv (x, place) logits = Conv (x, kind) scores = Sigmoid (logits)
            y = Concat <axis = 1> (boxes, scores) }""",
        place=np.full((4, 4, 1, 1), 100, np.float32),
        kind=(2, 4, 1, 1),
    )
    plain = quantized(model, workspace.path, algorithms=[])
    graph = load_model(plain.source)
    value = next(v for node in graph.graph for v in node.outputs if v.name == "logits")
    coarse = Encoding(bits=8, signed=False, scale=(1.0,), zero_point=(128,))
    tensor = RoundedTensor("activation", value.producer(), value, coarse, ())
    replay = Replay(graph, [tensor], plain.plan)
    (found,) = attribute(replay, [tensor], rows_of(samples_for(model, 2)))
    assert 1e-3 < found.noise < 0.1


def test_the_search_prefers_samples_with_answers():
    boxes = [3 * (position % 10 == 4) for position in range(100)]
    reference = SimpleNamespace(dataset=boxes, task_trials=boxes, gates=Gates())
    search = TuningData(reference, QUICK).search
    assert len(set(search)) == 24
    assert {*range(4, 100, 10)} < {*search} <= {*range(0, 100, 2)}
