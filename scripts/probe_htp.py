"""Hold the emulator's rules for HTP against Qualcomm's simulator, on small random graphs.

Run it after a change of QNN's version. It prints each graph whose integers differ although the
emulator calls them exact, and then exits with 1.

Usage: python scripts/probe_htp.py [TRIALS [CHIP [PROBE ...]]]
"""

import math
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from npucore.graph.sessions import cpu_session, infer
from npucore.quant.emulation.emulator import emulate
from npucore_qualcomm.arithmetic.operators import compute
from npucore_qualcomm.arithmetic.tables import FUNCTIONS
from npucore_qualcomm.native import provider
from npucore_qualcomm.target.socs import SOCS

Grid = tuple[np.float32, np.integer[Any]]
_GRAINS = (*["per channel"] * 4, "per tensor")


class Graph:
    """Writes a QDQ graph, and chooses each encoding from the values that it sees."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.feeds: dict[str, np.ndarray] = {}
        self.grids: dict[str, Grid] = {}
        self.notes: list[object] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def choose(self, *options: Any) -> Any:
        self.notes.append(options[self.random.integers(len(options))])
        return self.notes[-1]

    def node(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        name = f"{op_type}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def rounded(self, tensor: str, bits: int = 8, like: str | None = None) -> str:
        grid = self.grids[like] if like else self._grid(self.values(tensor), bits)
        result = self.node("DequantizeLinear", self.node("QuantizeLinear", tensor, *grid), *grid)
        self.grids[result] = grid
        return result

    def stored(self, values: np.ndarray, bits: int = 8) -> str:
        scale, zero = self._grid(values, bits)
        integers = (np.rint(values / scale) + zero).clip(0, 2**bits - 1).astype(zero.dtype)
        return self.node("DequantizeLinear", integers, scale, zero)

    def input(self, *shape: int, bits: int = 8) -> str:
        """Return a tensor that a layer has made, since HTP picks kernels by where data lies."""
        name = f"input_{len(self.feeds)}"
        self.feeds[name] = self.random.normal(0.3, 1, shape).astype(np.float32)
        source = self.rounded(name, bits)
        if len(shape) == 4:
            return self.layer("Conv", source, (shape[1], 1, 1, 1), bits, group=shape[1])
        return self.layer("MatMul", source, (shape[-1], shape[-1]), bits)

    def layer(self, op_type: str, x: str, shape: tuple[int, ...], bits: int, **keys: Any) -> str:
        axis = int(op_type in {"ConvTranspose", "MatMul"})
        weights = self.random.normal(0, 45, shape).clip(-127, 127).astype(np.int8)
        is_per_channel = math.prod(shape[1:]) == 1 or self.choose(*_GRAINS) == "per channel"
        scales = np.float32(self.random.uniform(1, 4, shape[axis] if is_per_channel else ()))
        scales = scales / np.float32(100 * np.sqrt(weights.size / shape[axis]))
        operands = [self._dequantized(weights, scales, axis)]
        if op_type != "MatMul":
            scales = scales * self.grids[x][0]
            operands.append(
                self._dequantized(
                    np.int32(self.random.normal(0, 0.3, shape[axis]) / scales), scales, 0
                )
            )
        return self.rounded(self.node(op_type, x, *operands, **keys), bits)

    def model(self, output: str) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape)
            for name, array in self.feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=output)]
        graph = helper.make_graph(self._nodes, "probe", inputs, outputs, self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        return onnx.shape_inference.infer_shapes(model)

    def values(self, tensor: str) -> np.ndarray:
        if tensor in self.feeds:
            return self.feeds[tensor]
        session = cpu_session(self.model(tensor).SerializeToString(), optimise=False, threads=1)
        return infer(session, self.feeds)[tensor]

    def _constant(self, content: Any) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(content), name))
        return name

    def _dequantized(self, integers: np.ndarray, scales: np.ndarray, axis: int) -> str:
        zeros = np.zeros(scales.shape, integers.dtype)
        return self.node("DequantizeLinear", integers, scales, zeros, axis=axis)

    def _grid(self, values: np.ndarray, bits: int) -> Grid:
        shares = self.random.uniform(0.6, 1.2, 2) * [self.random.random() < 0.8, 1]
        low, high = shares * [min(values.min(), 0), max(values.max(), 0.1)]
        scale = np.float32((high - low) / (2**bits - 1))
        return scale, np.dtype(f"uint{bits}").type(round(-low / scale))


def convolution(g: Graph, bits: int = 8) -> str:
    size, stride, channels = g.choose(1, 2, 3, 5, 7), g.choose(1, 2), g.choose(3, 16, 40)
    keys = {"strides": [stride] * 2, "pads": [g.choose(0, size // 2)] * 4}
    dilation = g.choose(1, 2) if stride == 1 else 1
    x = g.input(1, channels, 20, 20, bits=bits)
    return g.layer("Conv", x, (24, channels, size, size), bits, dilations=[dilation] * 2, **keys)


def depthwise(g: Graph, bits: int = 8) -> str:
    kernel = g.choose((2, 2), (3, 3), (3, 3), (5, 5), (7, 7), (1, 3), (3, 1))
    strides, channels = g.choose((1, 1), (2, 2), (2, 2), (2, 1), (1, 2)), g.choose(8, 48, 96)
    keys = {"strides": strides, "pads": [size // 2 for size in kernel] * 2, "group": channels}
    x = g.input(1, channels, *[g.choose(14, 28)] * 2, bits=bits)
    return g.layer("Conv", x, (channels, 1, *kernel), bits, **keys)


def deconvolution(g: Graph) -> str:
    size, pad = g.choose((2, 0), (4, 1), (3, 1))
    keys = {"strides": [2, 2], "pads": [pad] * 4}
    return g.layer(
        "ConvTranspose", g.input(1, 16, 12, 12), (16, g.choose(1, 8), size, size), 8, **keys
    )


def dense(g: Graph, bits: int = 8) -> str:
    x = g.input(g.choose(1, 50), 96, bits=bits)
    if g.choose("Gemm", "MatMul") == "MatMul":
        return g.layer("MatMul", x, (96, 400), bits)
    return g.layer("Gemm", x, (400, 96), bits, transB=1)


def binary(op_type: str, g: Graph, bits: int = 8) -> str:
    shape = g.choose((1, 32, 16, 16), (1, 32, 16, 16), (1, 64, 96))
    other = g.choose(shape, shape, (1, shape[1], *[1] * (len(shape) - 2)), ())
    operands = [g.input(*shape, bits=bits)]
    if (
        other
        and other[-1] + len(other) > 4
        and g.choose("tensor", "tensor", "constant") == "tensor"
    ):
        operands.append(g.input(*other, bits=bits))
    else:
        operands.append(g.stored(g.random.uniform(0.2, 2, other), bits))
    return g.rounded(g.node(op_type, *operands[:: g.choose(1, -1)]), bits)


def function(g: Graph) -> str:
    op_type, x = g.choose(*sorted(FUNCTIONS)), g.input(1, 32, 16, 16)
    if op_type in {"Log", "Sqrt"}:
        x = g.rounded(g.node("Abs", x))
        x = g.rounded(g.node("Add", x, g.stored(np.ones(()))))
    if op_type == "Swish":
        return g.rounded(g.node("Mul", x, g.rounded(g.node("Sigmoid", x))))
    return g.rounded(g.node(op_type, x))


def global_pool(g: Graph, bits: int = 8) -> str:
    side = g.choose(2, 7, 14, 28, 64)
    x = g.input(1, 256 if side < 20 else 64, side, side, bits=bits)
    if g.choose("GlobalAveragePool", "ReduceMean") == "ReduceMean":
        return g.rounded(g.node("ReduceMean", x, np.int64([2, 3])), bits)
    return g.rounded(g.node("GlobalAveragePool", x), bits)


def pool(g: Graph) -> str:
    size, stride, pad = g.choose((2, 2, 0), (3, 1, 0), (3, 2, 0), (3, 1, 1), (3, 2, 1), (4, 4, 0))
    keys = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
    x = g.input(1, 32, 24, 24)
    return g.rounded(g.node("AveragePool", x, count_include_pad=g.choose(0, 1), **keys))


def resize(g: Graph) -> str:
    mode, corners = g.choose(
        ("nearest", "asymmetric"), ("linear", "half_pixel"), ("linear", "asymmetric")
    )
    keys = {"mode": mode, "coordinate_transformation_mode": corners, "nearest_mode": "floor"}
    x, factor = g.input(1, 32, 8, 8), g.choose(2, 4)
    return g.rounded(g.node("Resize", x, "", np.float32([1, 1, factor, factor]), **keys), like=x)


def concat(g: Graph, bits: int = 8) -> str:
    moves = {
        "Identity": ([], {}),
        "MaxPool": ([], {"kernel_shape": [3, 3], "pads": [1] * 4}),
        "Transpose": ([], {"perm": [0, 1, 3, 2]}),
        "Slice": ([np.int64([end]) for end in (0, 16, 1)], {}),
    }
    op_type, x = g.choose(*moves), g.input(1, 32, 16, 16, bits=bits)
    if op_type != "Identity":
        x = g.rounded(g.node(op_type, x, *moves[op_type][0], **moves[op_type][1]), like=x)
    other = g.input(1, 32, 16, 16, bits=bits)
    other = g.rounded(g.node("Add", other, other), bits)
    return g.layer(
        "Conv",
        g.rounded(g.node("Concat", x, other, axis=1), bits),
        (8, 48 if op_type == "Slice" else 64, 1, 1),
        bits,
    )


def conversion(g: Graph) -> str:
    before, after = g.choose((8, 16), (16, 8))
    x = g.rounded(g.input(1, 32, 16, 16, bits=before), after)
    return g.layer("Conv", x, (32, 32, 1, 1), after)


def softmax(g: Graph, bits: int = 8) -> str:
    shape, axis = g.choose(((1, 64, 96), -1), ((1, 4, 32, 32), -1), ((1, 16, 4, 100), 1))
    scores = g.node("Softmax", g.input(*shape, bits=bits), axis=axis)
    g.grids["unit"] = np.float32(1 / (2**bits - 1)), np.dtype(f"uint{bits}").type(0)
    return g.rounded(scores, like="unit")


def norm(g: Graph, bits: int = 8) -> str:
    width = g.choose(96, 384)
    x = g.input(1, 64, width, bits=bits)
    gain = g.stored(g.random.uniform(0.5, 2, width))
    return g.rounded(g.node("LayerNormalization", x, gain), bits)


def attention(g: Graph) -> str:
    return g.rounded(g.node("MatMul", g.input(1, 4, 48, 32), g.input(1, 4, 32, 48)))


_BOTH_WIDTHS: dict[str, Callable[..., str]] = {
    **{one.__name__: one for one in (convolution, depthwise, dense, global_pool, concat)},
    **{op_type.lower(): partial(binary, op_type) for op_type in ("Add", "Sub", "Mul")},
    **{one.__name__: one for one in (softmax, norm)},
}
PROBES: dict[str, Callable[[Graph], str]] = {
    **_BOTH_WIDTHS,
    **{one.__name__: one for one in (deconvolution, function, pool, resize, conversion, attention)},
    **{f"{name}_16": partial(probe, bits=16) for name, probe in _BOTH_WIDTHS.items()},
}


def trial(probe: str, seed: int, chip: str) -> tuple[bool, float, list[object]]:
    """Return whether the emulator calls itself exact, its share of equal integers, and the case."""
    graph = Graph(seed)
    output = PROBES[probe](graph)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "probe.onnx")
        onnx.save(graph.model(output), file)
        emulation = emulate(file, compute)
        simulator = provider.open_session(file, {"soc_model": SOCS[chip].soc_model})
    ours, theirs = (infer(one, graph.feeds)[output] for one in (emulation.session, simulator))
    is_equal = np.abs(ours - theirs) < graph.grids[output][0] / 2
    return emulation.is_exact, float(is_equal.mean()), graph.notes


def main(trials: str = "20", chip: str = "sm8650", *probes: str) -> bool:
    is_broken = False
    for probe in probes or PROBES:
        results = [trial(probe, seed, chip) for seed in range(int(trials))]
        exact = sum(is_exact for is_exact, _, _ in results)
        equal = 100 * np.mean([share for _, share, _ in results])
        print(f"{probe}: {exact} of {trials} have a rule, and {equal:.3f}% of all values are equal")
        for seed, (is_exact, share, case) in enumerate(results):
            if is_exact and share < 1:
                is_broken = True
                print(f"  seed {seed} has only {100 * share:.3f}%: {case}")
    return is_broken


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
