"""Nodes that Huawei's parsers refuse or misread must reach atc in a form that they get right."""

import numpy as np
import onnx
import pytest

import npucore
from support.models import parse, rows_of, run_onnx, samples_for
from support.stand_ins.ascend_parsers import as_parsed

INPUTS = """float[1,4,6,6] x, float[1,4,6] line, float[1,2,4,4,4] cube, float[1,1,19,19] wide,
    float[4,4] square, int64[4] ids, int64[4,1] rows"""
NUMBERS = {
    "twice": [1, 1, 2, 2], "thrice": [1, 1, 3, 3], "odd": [1, 1, 1.3, 1.3], "longer": [1, 1, 2],
    "deeper": [1, 2, 1, 1], "off_on": [0, 1],
}  # fmt: skip
INDICES = {
    "axes": [2], "nine": [1, 4, 9, 9], "three": 3, "two": 2, "minus": -3, "pads": [1, 2],
    "first": [0],
}  # fmt: skip
WEIGHTS = {
    "kernel": (4, 4, 3, 3), "kernel3": (2, 2, 2, 2, 2), "slopes": (6,), "channels": (4, 1, 1),
    "gru_w": (1, 9, 6), "gru_r": (1, 9, 3), "lstm_w": (1, 12, 6), "lstm_r": (1, 12, 3),
    **{name: np.array(content, np.float32) for name, content in NUMBERS.items()},
    **{name: np.array(content, np.int64) for name, content in INDICES.items()},
}  # fmt: skip
ASYMMETRIC = 'coordinate_transformation_mode = "asymmetric"'
GATES = "hidden_size = 3, linear_before_reset = 1"

# These keep their operator, and only its attributes or its inputs are written another way.
RESPELLED = [
    "Y = Conv (x, kernel)",
    "Y = Conv <kernel_shape = [2,2,2]> (cube, kernel3)",
    'Y = Conv <kernel_shape = [2,2,2], auto_pad = "SAME_LOWER"> (cube, kernel3)',
    "Y = ConvTranspose <strides = [2,2]> (x, kernel)",
    'Y = ConvTranspose <strides = [2,2], auto_pad = "SAME_UPPER"> (x, kernel)',
    "Y = ConvTranspose <kernel_shape = [3,3], strides = [2,2], output_shape = [12,14]> (x, kernel)",
    'Y = MaxPool <kernel_shape = [2,2], auto_pad = "SAME_LOWER"> (x)',
    'Y = MaxPool <kernel_shape = [16,16], auto_pad = "SAME_UPPER"> (wide)',
    "Y, Y_unread = MaxPool <kernel_shape = [2,2], storage_order = 1> (x)",
    'Y = AveragePool <kernel_shape = [2,3], strides = [1,2], auto_pad = "SAME_LOWER"> (x)',
    'Y = AveragePool <kernel_shape = [2,2,2], auto_pad = "SAME_UPPER"> (cube)',
    *(f"Y = Reduce{kind} (x, axes)" for kind in ("L1", "L2", "Max", "Mean", "SumSquare")),
    "Y = ReduceLogSumExp (x)",
    "Y = ArgMin (x)",
    "Y, Y_b, Y_c, Y_d = Split <axis = 2, num_outputs = 4> (wide)",
]
REWRITTEN = [
    'Y = Resize <nearest_mode = "ceil"> (x, , twice)',
    f"Y = Resize <{ASYMMETRIC}> (x, , thrice)",
    "Y = Resize (x, , , nine)",
    f'Y = Resize <{ASYMMETRIC}, nearest_mode = "floor"> (x, , odd)',
    "Y = Resize (x, , deeper)",
    "Y = Resize (line, , longer)",
    'Y = Resize <mode = "linear"> (x, , odd)',
    'Y = Resize <mode = "cubic", cubic_coeff_a = -0.5> (x, , twice)',
    'Y = Resize <mode = "cubic", exclude_outside = 1> (x, , twice)',
    "Y = MaxPool <kernel_shape = [2,2], dilations = [2,2]> (x)",
    "Y = MaxPool <kernel_shape = [16,16], strides = [2,2], ceil_mode = 1> (wide)",
    "Y_values, Y = MaxPool <kernel_shape = [3,2], strides = [2,2], pads = [1,1,1,0]> (x)",
    "Y_values, Y = MaxPool <kernel_shape = [2,2], storage_order = 1> (x)",
    "Y = LpPool <kernel_shape = [2,2], p = 1> (x)",
    "Y = LpPool <kernel_shape = [2,2], dilations = [2,2]> (x)",
    "Y = GlobalMaxPool (cube)",
    "Y = ArgMax <select_last_index = 1> (x)",
    "Y = Gemm <alpha = 2.0> (square, square)",
    "Y = GatherND <batch_dims = 1> (square, rows)",
    'Y = ScatterND <reduction = "add"> (square, rows, square)',
    "Y = Selu <alpha = 1.0> (x)",
    "Y = Mod (ids, minus)",
    "Y = OneHot (ids, two, off_on)",
    "Y = PRelu (x, slopes)",
    "Y = Pad (x, pads, , axes)",
    "Y = GRU <hidden_size = 3> (steps, gru_w, gru_r)",
    f'Y = GRU <{GATES}, direction = "reverse"> (steps, gru_w, gru_r)',
    f"Y = GRU <{GATES}, clip = 0.1> (steps, gru_w, gru_r)",
    "Y = LSTM <hidden_size = 3, input_forget = 1> (steps, lstm_w, lstm_r)",
    'Y = LSTM <hidden_size = 3, activations = ["Sigmoid","Relu","Relu"]> (steps, lstm_w, lstm_r)',
]
ALREADY_RIGHT = [
    "Y = Resize (x, , twice)",
    f"Y = Resize <{ASYMMETRIC}> (x, , twice)",
    f'Y = Resize <{ASYMMETRIC}, nearest_mode = "floor"> (x, , , nine)',
    'Y = Resize <mode = "linear"> (x, , , nine)',
    "Y = MaxPool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1> (x)",
    "Y = LpPool <kernel_shape = [2,2]> (x)",
    "Y = PRelu (x, channels)",
    "Y = LRN <size = 3> (x)",
    "Y = Selu (x)",
    f"Y = GRU <{GATES}> (steps, gru_w, gru_r)",
    'Y = LSTM <hidden_size = 3, activations = ["Sigmoid","Tanh","Tanh"]> (steps, lstm_w, lstm_r)',
]


def model_of(cases, opset=18):
    """Node and output number N are case N's."""
    nodes = [f"[case{at}] {case.replace('Y', f'y{at}')}" for at, case in enumerate(cases)]
    text = f"({INPUTS}) => () {{ steps = Transpose <perm = [1,0,2]> (line) {' '.join(nodes)} }}"
    model = parse(text, opset, **WEIGHTS)
    inferred = {v.name: v for v in onnx.shape_inference.infer_shapes(model).graph.value_info}
    model.graph.output.extend(inferred[f"y{at}"] for at in range(len(cases)))
    return model


def results_of(model, inputs_of):
    """The outputs in order. Types are left for ONNX Runtime to find, as atc does."""
    for output in model.graph.output:
        output.ClearField("type")
    taken = {value.name for value in model.graph.input}
    samples = {name: a for name, a in samples_for(inputs_of, 2).items() if name in taken}
    return list(run_onnx(model, rows_of(samples)).values())


def is_same(expected, actual):
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return False
    return np.allclose(expected, actual, rtol=1e-4, atol=1e-5)


def is_parsed_right(case):
    model = model_of([case])
    (expected,) = results_of(model_of([case]), model)
    try:
        parsed = as_parsed(model)
    except ValueError:
        return False
    return is_same(expected, *results_of(parsed, model))


def test_the_stand_in_gets_wrong_what_the_parsers_do_and_nothing_else():
    assert [case for case in RESPELLED + REWRITTEN if is_parsed_right(case)] == []
    assert [case for case in ALREADY_RIGHT if not is_parsed_right(case)] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "opset"),
    [
        (RESPELLED + REWRITTEN + ALREADY_RIGHT, 17),
        (["Y = BitwiseAnd (ids, three)", *RESPELLED, "Y = Pad (x, pads, , axes)"], 18),
    ],
    ids=["opset 17", "opset 18, which alone has bitwise operators"],
)
def test_the_parsers_compute_the_users_model_from_the_deploy_model(cases, opset, workspace):
    workspace.use(source := model_of(cases))
    config = workspace.config("ascend", quantization={"precision": "fp32"}, verify=False)
    (row,) = npucore.build(config, workspace.out).results
    assert not row.error
    deploy = onnx.load(workspace.out / "ascend/deploy.onnx")
    onnx.checker.check_model(deploy, full_check=True)
    assert deploy.opset_import[0].version == opset
    pairs = zip(results_of(source, source), results_of(as_parsed(deploy), source), strict=True)
    assert [case for case, pair in zip(cases, pairs, strict=True) if not is_same(*pair)] == []
    if opset == 17:
        rewritten = {cases[int(entry.node.removeprefix("case"))] for entry in row.rewrites}
        assert rewritten == set(REWRITTEN)


def test_what_has_no_exact_rewrite_is_refused_with_a_reason_and_a_remedy(workspace):
    cases = {
        'Y = ScatterND <reduction = "mul"> (square, rows, square)': "reduction",
        'Y = RoiAlign <mode = "max"> (x, box, first)': "mode",
        'Y = Resize <nearest_mode = "ceil"> (x, , computed)': "nearest_mode",
        "Y = GridSample (cube, grid)": "four axes",
    }
    nodes = [f"[case{at}] {case.replace('Y', f'y{at}')}" for at, case in enumerate(cases)]
    outputs = ", ".join(f"float[] y{at}" for at in range(len(cases)))
    helpers = (
        "zeros = Sub (ids, ids) nothing = Cast <to = 1> (zeros) computed = Add (twice, nothing)"
    )
    text = f"({INPUTS}) => ({outputs}) {{ {helpers} {' '.join(nodes)} }}"
    box = np.array([[0, 0, 4, 4]], np.float32)
    workspace.use(parse(text, 20, box=box, grid=(1, 2, 2, 2, 3), **WEIGHTS))
    verdicts = npucore.check(workspace.config("ascend")).results[0].verdicts
    refused = {verdict.node: verdict for verdict in verdicts if verdict.status == "unsupported"}
    assert len(refused) == len(cases)
    for at, word in enumerate(cases.values()):
        assert word in refused[f"case{at}"].reason
        assert refused[f"case{at}"].remedy


def test_image_gears_keep_same_padding_and_refuse_a_rewrite_for_one_size(workspace):
    def build(body):
        text = f"(float[1,4,6,6] x) => (float[1,4,?,?] y) {{ [node] y = {body} }}"
        row = {"backend": "ascend", "options": {"image_gears": [[6, 6], [7, 7]]}}
        config = workspace.use(parse(text, **WEIGHTS)).config(
            row, quantization={"precision": "fp16"}, verify=False
        )
        return npucore.build(config, workspace.out).results[0]

    assert not build('Conv <strides = [2,2], auto_pad = "SAME_UPPER"> (x, kernel)').error
    (conv,) = onnx.load(workspace.out / "ascend/deploy.onnx").graph.node
    assert onnx.helper.get_node_attr_value(conv, "auto_pad") == b"SAME_UPPER"
    assert "image_gears" in build('Resize <nearest_mode = "ceil"> (x, , twice)').error
