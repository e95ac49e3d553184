"""Spelled-out norms and activations, in the forms that exporters write."""

import numpy as np
import pytest

from support.models import parse, rows_of, run_onnx, samples_for, sqnr
from support.stages import normalised

NUMBERS = {
    "one": 1, "two": 2, "three": 3, "six": 6, "zero": 0, "half": 0.5, "epsilon": 1e-5,
    "root_two": 2**0.5, "cubic": 0.044715, "slope": 0.7978846, "tenth": 0.1,
}  # fmt: skip
MEAN = "ReduceMean <axes = [-1]>"
CENTRED = f"m = {MEAN} (x) d = Sub (x, m)"
SPELLINGS = {
    "PyTorch's layer norm": (
        "LayerNormalization",
        f"""{CENTRED} s = Pow (d, two) v = {MEAN} (s) e = Add (v, epsilon) r = Sqrt (e)
        n = Div (d, r) g = Mul (n, gain) y = Add (g, bias)""",
    ),
    "TensorFlow's layer norm": (
        "LayerNormalization",
        f"""{CENTRED} s = Mul (d, d) v = {MEAN} (s) e = Add (v, epsilon) r = Sqrt (e)
        i = Reciprocal (r) g = Mul (i, gain) a = Mul (x, g) b = Mul (m, g) c = Sub (bias, b)
        y = Add (a, c)""",
    ),
    "JAX's layer norm": (
        "LayerNormalization",
        f"""{CENTRED} s = Mul (x, x) q = {MEAN} (s) k = Mul (m, m) u = Sub (q, k) v = Max (u, zero)
        e = Add (v, epsilon) r = Sqrt (e) i = Reciprocal (r) g = Mul (i, gain) n = Mul (d, g)
        y = Add (n, bias)""",
    ),
    "Llama's RMS norm": (
        "RMSNormalization",
        f"""s = Pow (x, two) v = {MEAN} (s) e = Add (v, epsilon) r = Sqrt (e) i = Div (one, r)
        n = Mul (x, i) y = Mul (gain, n)""",
    ),
    "the exact Gelu": (
        "Gelu",
        "a = Div (x, root_two) b = Erf (a) c = Add (b, one) d = Mul (x, c) y = Mul (d, half)",
    ),
    "GPT-2's Gelu": (
        "Gelu",
        """a = Pow (x, three) b = Mul (a, cubic) c = Add (x, b) d = Mul (c, slope) e = Tanh (d)
        f = Add (e, one) g = Mul (x, half) y = Mul (g, f)""",
    ),
    "Paddle's hard swish": (
        "HardSwish",
        "a = Add (x, three) b = Clip (a, zero, six) c = Mul (x, b) y = Div (c, six)",
    ),
    "a leaky Relu by Max": ("LeakyRelu", "a = Mul (x, tenth) y = Max (a, x)"),
    "a Softmax": (
        "Softmax",
        """m = ReduceMax <axes = [-1]> (x) d = Sub (x, m) e = Exp (d) s = ReduceSum (e, last)
        y = Div (e, s)""",
    ),
}
LOOK_ALIKES = {
    "epsilon outside the root": f"""{CENTRED} s = Mul (d, d) v = {MEAN} (s) r = Sqrt (v)
        e = Add (r, tenth) y = Div (d, e)""",
    "a mean of magnitudes": f"{CENTRED} s = Abs (d) v = {MEAN} (s) y = Div (d, v)",
    "Erf without its scale": "b = Erf (x) c = Add (b, one) d = Mul (x, c) y = Mul (d, half)",
    "a hard swish with another knee": """a = Add (x, two) b = Clip (a, zero, six) c = Mul (x, b)
        y = Div (c, six)""",
}


def operators_after_normalising(nodes, tmp_path):
    numbers = {name: np.float32(number) for name, number in NUMBERS.items()}
    model = parse(
        f"(float[1,5,16] x) => (float[1,5,16] y) {{ {nodes} }}",
        opset=13,
        gain=(16,),
        bias=(16,),
        last=np.array([-1]),
        **numbers,
    )
    result = normalised(model, tmp_path).model
    samples = rows_of({"x": samples_for(model, 3)["x"] * 5})
    assert sqnr(run_onnx(model, samples)["y"], run_onnx(result.path, samples)["y"]) > 80
    return list(result.nodes.values())


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelled_out_operator_becomes_one_node(spelling, tmp_path):
    op_type, nodes = SPELLINGS[spelling]
    assert operators_after_normalising(nodes, tmp_path) == [op_type]


@pytest.mark.parametrize("form", LOOK_ALIKES)
def test_a_look_alike_stays_as_it_is(form, tmp_path):
    joined = {op_type for op_type, _ in SPELLINGS.values()}
    assert not joined.intersection(operators_after_normalising(LOOK_ALIKES[form], tmp_path))
